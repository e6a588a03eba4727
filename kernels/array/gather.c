/* Look-ups by index. A variable is read under its lock and never through a reference, which would make a concurrent
 * update copy the whole table. */
#include "kernels/array/rows.h"
#include "kernels/state/variable.h"

static const Tensor *borrow_params(Call *call, bool from_handle, VariableAccess *access) {
    if (!from_handle && call->in[0]->dtype != DT_REF)
        return call->in[0];
    return variable_borrow(call, call->kernel->output_types[0], access) < 0 ? NULL : access->values[0];
}

/* Marks the rows whose input 0 is a handle to the table. A plain Gather may pick from a tensor of handles. */
static const char resource_form;

static int gather(Call *call, int64_t wanted_axis, int64_t batch_dims) {
    VARIABLE_ACCESS(access);
    const Tensor *params = borrow_params(call, call->kernel->op->variant, &access), *indices = call->in[1];
    if (!params)
        return -1;
    TRY(check_min_rank(params, 1, "params", call->status));
    if (batch_dims < -indices->shape.rank || batch_dims > indices->shape.rank)
        return call_invalid(call, "batch_dims is %" PRId64 ", but indices have shape %s", batch_dims,
                            SHAPE_TEXT(&indices->shape));
    int batch_rank = (int)(batch_dims < 0 ? batch_dims + indices->shape.rank : batch_dims);
    int axis = shape_axis(call->n_in > 2 ? wanted_axis : batch_rank, params->shape.rank, call->status);
    TRY(axis);
    if (axis < batch_rank)
        return call_invalid(call, "batch_dims (%d) must be less than or equal to axis (%d)", batch_rank, axis);
    if (memcmp(params->shape.dims, indices->shape.dims, batch_rank * sizeof(int64_t)) != 0)
        return call_invalid(call, "params %s and indices %s must agree in their first %d dimensions",
                            SHAPE_TEXT(&params->shape), SHAPE_TEXT(&indices->shape), batch_rank);

    Shape shape = params->shape;
    shape.rank = axis;
    TRY(shape_extend(&shape, &indices->shape, batch_rank, indices->shape.rank, call->status));
    TRY(shape_extend(&shape, &params->shape, axis + 1, params->shape.rank, call->status));
    Tensor *out = call_output(call, 0, &shape);
    if (!out || out->count == 0)
        return out ? 0 : -1;
    Rows rows;
    TRY(rows_from_indices(call, indices, &params->shape, axis, &rows));
    rows_gather_blocks(out, params, &rows, shape_product(&shape, 0, batch_rank),
                       shape_product(&shape, batch_rank, axis), params->shape.dims[axis]);
    tensor_own_elements(out); /* While the variable still holds them. */
    return 0;
}

static int batch_dims_init(const OpNode *node, void *state, Status *status) {
    *(int64_t *)state = attr_int(node, "batch_dims");
    return 0;
}

static int gather_cpu(Call *call) {
    return gather(call, 0, call->state ? *(int64_t *)call->state : 0);
}

static int gather_v2_cpu(Call *call) {
    TRY(tensor_check_rank(call->in[2], 0, "axis", call->status));
    return gather(call, tensor_index(call->in[2], 0), *(int64_t *)call->state);
}

static int gather_nd_cpu(Call *call) {
    VARIABLE_ACCESS(access);
    const Tensor *params = borrow_params(call, call->kernel->op->variant, &access);
    if (!params)
        return -1;
    TRY(check_min_rank(params, 1, "params", call->status));
    Rows rows;
    Shape shape;
    bool ignore_bad = call->state && *(bool *)call->state && dtype_in(params->dtype, TYPES_WITH_ZERO);
    TRY(rows_from_coordinates(call, call->in[1], &params->shape, ignore_bad, &rows, &shape));
    Tensor *out = call_output(call, 0, &shape);
    if (!out)
        return -1;
    rows_gather(out, params, &rows);
    tensor_own_elements(out);
    return 0;
}

OP_TABLE({"Gather", "params: Tparams, indices: Tindices -> output: Tparams",
          "validate_indices: bool = true; Tindices: index", .flags = OP_READS_REF, .cpu = gather_cpu,
          .gpu = GPU_COMPUTES},
         {"GatherV2", "params: Tparams, indices: Tindices, axis: Taxis -> output: Tparams",
          "batch_dims: int = 0; Taxis: index", .flags = OP_READS_REF, OP_STATE(int64_t, batch_dims_init),
          .cpu = gather_v2_cpu, .gpu = GPU_COMPUTES},
         {"ResourceGather", "resource: resource, indices: Tindices -> output: dtype",
          "batch_dims: int = 0; validate_indices: bool = true; Tindices: index", .flags = OP_STATEFUL,
          .variant = &resource_form, OP_STATE(int64_t, batch_dims_init), .cpu = gather_cpu, .gpu = GPU_COMPUTES},
         {"GatherNd", "params: Tparams, indices: Tindices -> output: Tparams", "bad_indices_policy: string = ''",
          .flags = OP_READS_REF, OP_STATE(bool, bad_indices_policy_init), .cpu = gather_nd_cpu, .gpu = GPU_COMPUTES},
         {"ResourceGatherNd", "resource: resource, indices: Tindices -> output: dtype", "Tindices: index",
          .flags = OP_STATEFUL, .variant = &resource_form, .cpu = gather_nd_cpu, .gpu = GPU_COMPUTES}, );
