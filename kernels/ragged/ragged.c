/* Checking row splits, and taking rows. */
#include "kernels/ragged/ragged.h"

#include "kernels/array/rows.h"
#include "kernels/reduce/fold.h"

static int check_splits(const int64_t *splits, int64_t count, int64_t rows_below, SplitsRule rule, Status *status) {
    if (count == 0)
        return status_invalid(status, "Ragged splits may not be empty");
    if (rule == SPLITS_COVER_ALL ? splits[0] != 0 : splits[0] < 0)
        return status_invalid(status, "Ragged splits must start with 0, not with %" PRId64, splits[0]);
    for (int64_t i = 1; i < count; i++)
        if (splits[i] < splits[i - 1])
            return status_invalid(status, "Ragged splits must be sorted, but %" PRId64 " follows %" PRId64, splits[i],
                                  splits[i - 1]);
    if (rule == SPLITS_COVER_ALL ? splits[count - 1] != rows_below : splits[count - 1] > rows_below)
        return status_invalid(status, "Ragged splits end with %" PRId64 ", but there are %" PRId64 " values or rows",
                              splits[count - 1], rows_below);
    return 0;
}

const int64_t *ragged_read_splits(Call *call, const Tensor *tensor, int64_t rows_below, SplitsRule rule) {
    if (tensor_check_rank(tensor, 1, "Ragged splits", call->status) < 0)
        return NULL;
    const int64_t *splits = read_integers(call, tensor, "Ragged splits");
    return !splits || check_splits(splits, tensor->count, rows_below, rule, call->status) < 0 ? NULL : splits;
}

int ragged_read(Call *call, Tensor *const *parts, int64_t levels, SplitsRule rule, Ragged *ret) {
    if (levels >= SHAPE_MAX_RANK)
        return call_invalid(call, "A ragged tensor can have at most %d levels", SHAPE_MAX_RANK - 1);
    Ragged ragged = {(int)levels, .splits_type = parts[0]->dtype, .values = parts[levels]};
    TRY(check_min_rank(ragged.values, 1, "The values of a ragged tensor", call->status));
    ragged.rows = ragged.values->shape.dims[0];
    for (int level = ragged.levels - 1; level >= 0; level--) {
        if (!(ragged.splits[level] = ragged_read_splits(call, parts[level], ragged.rows, rule)))
            return -1;
        ragged.rows = parts[level]->count - 1;
    }
    *ret = ragged;
    return 0;
}

Tensor *ragged_new_splits(DType dtype, int64_t rows, int64_t total, Status *status) {
    if (dtype == DT_INT32 && total > INT32_MAX) {
        status_invalid(status, "The row splits overflowed: %" PRId64 " needs int64", total);
        return NULL;
    }
    Tensor *splits = tensor_new(dtype, SHAPE(rows + 1), status);
    if (splits)
        tensor_set_index(splits, 0, 0);
    return splits;
}

Tensor *ragged_uniform_splits(DType dtype, int64_t rows, int64_t length, Status *status) {
    Tensor *splits = ragged_new_splits(dtype, rows, rows * length, status);
    for (int64_t i = 1; splits && i <= rows; i++)
        tensor_set_index(splits, i, i * length);
    return splits;
}

static int64_t total_length(const RowRange *ranges, int64_t count, const int64_t *splits, Status *status) {
    int64_t total = 0;
    for (const RowRange *range = ranges; range < ranges + count; range++)
        if (__builtin_add_overflow(
                total, splits ? splits[range->end] - splits[range->begin] : range->end - range->begin, &total))
            return status_invalid(status, "The row splits overflowed");
    return total;
}

int ragged_take(const Ragged *ragged, int first, RowRange *ranges, int64_t count, Tensor **parts, Status *status) {
    int64_t rows = total_length(ranges, count, NULL, status);
    TRY(rows);
    for (int level = first; level < ragged->levels; level++) {
        const int64_t *splits = ragged->splits[level];
        int64_t total = total_length(ranges, count, splits, status), row = 0, end = 0;
        TRY(total);
        Tensor *out = *parts++ = ragged_new_splits(ragged->splits_type, rows, total, status);
        if (!out)
            return -1;
        for (RowRange *range = ranges; range < ranges + count; range++) {
            for (int64_t i = range->begin; i < range->end; i++)
                tensor_set_index(out, ++row, end += splits[i + 1] - splits[i]);
            *range = (RowRange){splits[range->begin], splits[range->end]};
        }
        rows = total;
    }
    Shape shape = ragged->values->shape;
    shape.dims[0] = rows;
    if (!(*parts = tensor_new(ragged->values->dtype, &shape, status)))
        return -1;
    size_t bytes = shape_product(&shape, 1, shape.rank) * dtype_size(ragged->values->dtype);
    char *next = (*parts)->data;
    for (const RowRange *range = ranges; range < ranges + count; range++)
        next = mempcpy(next, (char *)ragged->values->data + range->begin * bytes, (range->end - range->begin) * bytes);
    tensor_own_elements(*parts);
    return 0;
}

static int gather_cpu(Call *call) {
    const Tensor *indices = call->in[call->n_in - 1];
    Ragged params;
    Rows rows;
    TRY(ragged_read(call, call->in, call->n_in - 2, SPLITS_STAY_WITHIN, &params));
    int uniform = indices->shape.rank - 1;
    if (params.levels < 1 || call->n_out - 1 != uniform + params.levels)
        return call_invalid(call, "Gathering from %d ragged levels by indices of shape %s does not give %d",
                            params.levels, SHAPE_TEXT(&indices->shape), call->n_out - 1);
    TRY(rows_from_indices(call, indices, SHAPE(params.rows), 0, &rows));
    for (int level = 0; level < uniform; level++)
        if (!(call->out[level] = ragged_uniform_splits(params.splits_type, shape_product(&indices->shape, 0, level + 1),
                                                       indices->shape.dims[level + 1], call->status)))
            return -1;
    RowRange *ranges = call_scratch(call, rows.count, sizeof *ranges);
    if (!ranges)
        return -1;
    /* A scalar index takes what is in its row. */
    bool scalar = uniform < 0;
    for (int64_t i = 0; i < rows.count; i++) {
        int64_t row = rows.picked[i];
        ranges[i] = scalar ? (RowRange){params.splits[0][row], params.splits[0][row + 1]} : (RowRange){row, row + 1};
    }
    return ragged_take(&params, scalar, ranges, rows.count, call->out + MAX(uniform, 0), call->status);
}

OP_TABLE({"RaggedGather",
          "params_nested_splits: PARAMS_RAGGED_RANK * Tsplits, params_dense_values: Tvalues, indices: Tindices -> "
          "output_nested_splits: OUTPUT_RAGGED_RANK * Tsplits, output_dense_values: Tvalues",
          "Tindices: index; Tsplits: index = int64", .cpu = gather_cpu});
