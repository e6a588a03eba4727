/* Starts an embedding from a checkpoint that had another vocabulary. */
#include "kernels/array/access.h"
#include "kernels/io/file-op.h"
#include "kernels/io/restore.h"

static int size_init(const OpNode *node, void *state, Status *status) {
    *(Shape *)state = *SHAPE(attr_int(node, "num_rows"), attr_int(node, "num_cols"));
    return shape_count(state, status) < 0 ? -1 : 0;
}

/* Negative for what is new. */
static int64_t old_position(const Tensor *remapping, int64_t position) {
    return remapping->count > 0 ? tensor_index(remapping, position) : position;
}

static int remap(Call *call, const Tensor *old, Tensor *out) {
    const Tensor *fresh = call->in[4];
    int64_t used = 0;
    float *to = out->data;
    for (int64_t row = 0; out->count > 0 && row < out->shape.dims[0]; row++)
        for (int64_t column = 0; column < out->shape.dims[1]; column++, to++) {
            int64_t old_row = old_position(call->in[2], row), old_column = old_position(call->in[3], column);
            if (old_row >= 0 && old_row < old->shape.dims[0] && old_column >= 0 && old_column < old->shape.dims[1])
                *to = ((float *)old->data)[old_row * old->shape.dims[1] + old_column];
            else if (old_row >= 0 && old_column >= 0)
                return call_invalid(call, "[%" PRId64 ",%" PRId64 "] is outside the saved matrix, of shape %s", old_row,
                                    old_column, SHAPE_TEXT(&old->shape));
            else if (used++ < fresh->count)
                *to = ((float *)fresh->data)[used - 1];
        }
    if (used != fresh->count)
        return call_invalid(call, "initializing_values has %" PRId64 " elements, but %" PRId64 " values are missing",
                            fresh->count, used);
    return 0;
}

static int load_and_remap(Call *call) {
    const Shape *shape = call->state;
    TRY(check_single(call->in[1], "old_tensor_name", call->status));
    TRY(check_shape(call->in[2], SHAPE(shape->dims[0]), "row_remapping", call->status));
    if (call->in[3]->count > 0)
        TRY(check_shape(call->in[3], SHAPE(shape->dims[1]), "col_remapping", call->status));
    TRY(restore_outputs(call, call->in[1], NULL));
    _cleanup_(tensor_unrefp) Tensor *old = g_steal_pointer(&call->out[0]);
    TRY(tensor_check_rank(old, 2, "The saved tensor", call->status));
    if (call->in[3]->count == 0)
        TRY(check_shape(old, SHAPE(old->shape.dims[0], shape->dims[1]), "The saved tensor", call->status));
    return call_output(call, 0, shape) ? remap(call, old, call->out[0]) : -1;
}

OP_TABLE({"LoadAndRemapMatrix",
          "ckpt_path: string, old_tensor_name: string, row_remapping: int64, col_remapping: int64, "
          "initializing_values: float -> output_matrix: float",
          "num_rows: int; num_cols: int; max_rows_in_memory: int = -1", OP_STATE(Shape, size_init),
          FILE_OP(load_and_remap)}, );
