/* Giving each empty row one entry. A ragged tensor's row numbers are the coordinates of a sparse vector. */
#include "kernels/reduce/fold-segments.h"
#include "kernels/sparse/sparse.h"

/* Turns the number of entries in each row into the place of its first in the result. Returns the result's length. */
static int64_t place_rows(int64_t *places, bool *empty, int64_t rows) {
    int64_t total = 0;
    for (int64_t row = 0; row < rows; row++) {
        int64_t length = places[row];
        empty[row] = length == 0;
        places[row] = total;
        total += MAX(length, 1);
    }
    return total;
}

static int fill_rows(Call *call, const Sparse *sparse) {
    const Tensor *filler = call->in[3];
    TRY(tensor_check_rank(filler, 0, "default_value", call->status));
    int rank = sparse->shape.rank;
    int64_t rows = sparse->shape.dims[0], previous = 0, *places;
    if (!call_output(call, 2, SHAPE(rows)) || !call_output(call, 3, SHAPE(sparse->count)) ||
        !(places = call_scratch(call, rows, sizeof *places)))
        return -1;
    memset(places, 0, rows * sizeof *places);
    bool ordered = true, *empty = call->out[2]->data;
    for (int64_t i = 0; i < sparse->count; i++) {
        int64_t row = *sparse_entry(sparse, i);
        if (row < 0 || row >= rows)
            return call_invalid(call, "indices(%" PRId64 ", 0) is invalid: %" PRId64 " is not in [0, %" PRId64 ")", i,
                                row, rows);
        places[row]++;
        ordered &= row >= previous;
        previous = row;
    }
    int64_t total = place_rows(places, empty, rows), *moves = call->out[3]->data;
    for (int64_t i = 0; i < sparse->count; i++)
        moves[i] = places[*sparse_entry(sparse, i)]++;
    if (ordered && total == sparse->count) {
        call_forward(call, 0, call->in[0]);
        return call_forward(call, 1, sparse->values);
    }

    if (!call_output(call, 0, call->in[0]->shape.rank == 1 ? SHAPE(total) : SHAPE(total, rank)) ||
        !call_output(call, 1, SHAPE(total)))
        return -1;
    int64_t *indices = call->out[0]->data;
    char *values = call->out[1]->data;
    size_t size = dtype_size(filler->dtype);
    for (int64_t i = 0; i < sparse->count; i++) {
        copy_coordinates(indices + moves[i] * rank, sparse_entry(sparse, i), rank);
        copy_item(values + moves[i] * size, (char *)sparse->values->data + i * size, size);
    }
    for (int64_t row = 0; row < rows; row++)
        if (empty[row]) {
            copy_coordinates(indices + places[row] * rank, (int64_t[SHAPE_MAX_RANK]){row}, rank);
            copy_item(values + places[row] * size, filler->data, size);
        }
    return 0;
}

static int sparse_fill_cpu(Call *call) {
    Sparse sparse;
    TRY(sparse_read(call, call->in, &sparse));
    return sparse.shape.rank > 0 ? fill_rows(call, &sparse) : call_invalid(call, "A scalar has no rows to fill");
}

static int ragged_fill_cpu(Call *call) {
    Tensor *ids = call->in[0], *values = call->in[1];
    TRY(tensor_check_rank(ids, 1, "value_rowids", call->status));
    TRY(check_shape(values, &ids->shape, "values", call->status));
    TRY(tensor_check_rank(call->in[2], 0, "nrows", call->status));
    return fill_rows(call, &(Sparse){ids->count, ids->data, values, {1, {tensor_index(call->in[2], 0)}}});
}

static int fill_grad_cpu(Call *call) {
    const Tensor *map = call->in[0], *gradient = call->in[1];
    TRY(tensor_check_rank(map, 1, "reverse_index_map", call->status));
    TRY(tensor_check_rank(gradient, 1, "grad_values", call->status));
    const int64_t *moves = map->data;
    int64_t *targets = call_scratch(call, gradient->count, sizeof *targets);
    if (!targets)
        return -1;
    memset(targets, 0, gradient->count * sizeof *targets);
    for (int64_t i = 0; i < map->count; i++) {
        if (moves[i] < 0 || moves[i] >= gradient->count)
            return call_invalid(call, "Elements in reverse index must be in [0, %" PRId64 "), unlike %" PRId64,
                                gradient->count, moves[i]);
        targets[moves[i]] = ROW_NONE;
    }
    TRY(call_output_picked(call, 0, gradient, moves, map->count));
    SegmentFold job = {FORMULA_ADD,
                       elements_working_type(gradient->dtype),
                       1,
                       gradient->count,
                       .targets = targets,
                       .out = (uint64_t[2]){0},
                       .out_rows = 1};
    if (!call_output(call, 1, SHAPE()) || !(job.in = fold_input(call, gradient, job.dtype)))
        return -1;
    fold_segments(&job);
    fold_store(call->out[1], job.dtype, job.out);
    return 0;
}

/* clang-format off */
#define FILLED "output_values: T, empty_row_indicator: bool, reverse_index_map: int64"
#define GRADIENT "reverse_index_map: int64, grad_values: T -> d_values: T, d_default_value: T", .types = TYPES_NUMBER, \
    .cpu = fill_grad_cpu

OP_TABLE(
    {"SparseFillEmptyRows", "indices: int64, values: T, dense_shape: int64, default_value: T -> "
     "output_indices: int64, " FILLED, .cpu = sparse_fill_cpu},
    {"RaggedFillEmptyRows", "value_rowids: int64, values: T, nrows: int64, default_value: T -> "
     "output_value_rowids: int64, " FILLED, .cpu = ragged_fill_cpu},
    {"SparseFillEmptyRowsGrad", GRADIENT},
    {"RaggedFillEmptyRowsGrad", GRADIENT},
);
/* clang-format on */
