/* ArgMax and ArgMin. Of equal elements the first wins, and NaN loses to every number. */
#include "kernels/gpu/reduce.h"
#include "kernels/parallel.h"
#include "kernels/reduce/fold.h"
#include "kernels/reduce/keys.h"
#include "kernels/reduce/loops.h"

/* Over [outer, length, inner], in strips of `inner` that each fit a tile. */
typedef struct Search {
    const Tensor *input;
    bool lowest;
    int64_t length, inner, strips;
    int64_t *winners;
} Search;

static void search_strips(void *context, int64_t begin, int64_t end) {
    const Search *search = context;
    int64_t best[KEYS_AT_ONCE], rows_at_once = MAX(KEYS_AT_ONCE / search->inner, 1);
    KeyWindow window;
    keys_open(&window, search->input, search->lowest);
    for (int64_t task = begin; task < end; task++) {
        int64_t outer = task / search->strips, column = task % search->strips * KEYS_AT_ONCE;
        int64_t columns = MIN(KEYS_AT_ONCE, search->inner - column);
        int64_t *winners = search->winners + outer * search->inner + column;
        for (int64_t i = 0; i < columns; i++) {
            best[i] = INT64_MIN;
            winners[i] = 0;
        }
        for (int64_t row = 0; row < search->length; row += rows_at_once) {
            int64_t rows = MIN(rows_at_once, search->length - row);
            const int64_t *keys =
                keys_at(&window, (outer * search->length + row) * search->inner + column, rows * columns);
            ISA_PICK(reduce_loops).track_highest(best, winners, keys, row, rows, columns);
        }
    }
}

static int arg_extreme_cpu(Call *call) {
    const Tensor *input = call->in[0];
    int64_t dimension;
    TRY(read_integer_scalar(call, call->in[1], "dimension", &dimension));
    int axis = shape_axis(dimension, input->shape.rank, call->status);
    TRY(axis);
    int64_t length = input->shape.dims[axis];
    if (length == 0)
        return call_invalid(call, "Reduction axis %" PRId64 " is empty in shape %s", dimension,
                            SHAPE_TEXT(&input->shape));
    TRY(keys_check_index_type(call->kernel->output_types[0], length, call->status));

    Shape shape = {0};
    for (int i = 0; i < input->shape.rank; i++)
        if (i != axis)
            shape.dims[shape.rank++] = input->shape.dims[i];
    Tensor *output = call_output(call, 0, &shape);
    int64_t *winners = output ? fold_buffer(call, output, DT_INT64) : NULL;
    if (!winners)
        return -1;
    if (output->count == 0)
        return 0;
    bool lowest = *(const bool *)call->kernel->op->variant;
    if (input->gpu) {
        gpu_arg_extreme(input, axis, lowest, output);
        return 0;
    }

    int64_t inner = shape_product(&shape, axis, shape.rank), strips = (inner + KEYS_AT_ONCE - 1) / KEYS_AT_ONCE;
    Search search = {input, lowest, length, inner, strips, winners};
    parallel_for(output->count / inner * strips, 0.5 * (double)(length * MIN(inner, KEYS_AT_ONCE)), search_strips,
                 &search);
    fold_store(output, DT_INT64, winners);
    return 0;
}

#define ARG_EXTREME(lowest) \
    "input: T, dimension: Tidx -> output: output_type", "Tidx: type = int32; output_type: type = int64", \
        .types = TYPES_REAL | TYPE(DT_BOOL), .variant = &(const bool){lowest}, .cpu = arg_extreme_cpu, \
        .gpu = GPU_COMPUTES

OP_TABLE({"ArgMax", ARG_EXTREME(false)}, {"ArgMin", ARG_EXTREME(true)});
