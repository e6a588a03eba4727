#include <math.h>
#include <string.h>

#include "kernels/reduce/fold-segments.h"

static void tally(int64_t *bins, int64_t size, const Tensor *values, int64_t begin, int64_t end, bool binary) {
    Tile tile;
    for (int64_t count; begin < end; begin += count) {
        count = MIN(elements_per_tile(DT_INT64), end - begin);
        const int64_t *ids =
            elements_as(DT_INT64, &tile, values->dtype, elements_at(values->data, values->dtype, begin), count);
        for (int64_t i = 0; i < count; i++)
            if (ids[i] < size)
                bins[ids[i]] = binary ? 1 : bins[ids[i]] + 1;
    }
}

/* Values past the last bin are dropped. */
static int count_bins(Call *call, bool by_row, bool binary) {
    const Tensor *values = call->in[0], *weights = call->in[2];
    int64_t size;
    TRY(read_integer_scalar(call, call->in[1], "size", &size));
    if (size < 0)
        return call_invalid(call, "size (%" PRId64 ") must be non-negative", size);
    if (elements_any_negative(values->dtype, values->data, values->count))
        return call_invalid(call, "The values to count must be non-negative");
    if (weights->count != 0 && weights->count != values->count)
        return call_invalid(call, "The weights must be empty or match the values, but their shapes are %s and %s",
                            SHAPE_TEXT(&weights->shape), SHAPE_TEXT(&values->shape));

    int64_t rows = by_row ? values->shape.dims[0] : 1;
    bool weighted = weights->count > 0 && !binary;
    DType working = weighted ? elements_working_type(weights->dtype) : DT_INT64;
    Tensor *output = call_output(call, 0, by_row ? SHAPE(rows, size) : SHAPE(size));
    const int64_t *ids = output && weighted ? read_integers(call, values, "values") : NULL;
    const void *terms = ids ? fold_input(call, weights, working) : NULL;
    void *bins = output && (terms || !weighted) ? fold_buffer(call, output, working) : NULL;
    if (!bins)
        return -1;
    memset(bins, 0, output->count * dtype_size(working));

    for (int64_t row = 0; row < rows && size > 0; row++) {
        int64_t length = values->count / rows;
        void *out = elements_at(bins, working, row * size);
        if (weighted)
            fold_segments(&(SegmentFold){FORMULA_ADD, working, .width = 1, .count = length,
                                         .targets = ids + row * length, .in = elements_at(terms, working, row * length),
                                         .out = out, .out_rows = size});
        else
            tally(out, size, values, row * length, (row + 1) * length, binary);
    }
    fold_store(output, working, bins);
    return 0;
}

static int bincount_cpu(Call *call) {
    return count_bins(call, false, false);
}

static int dense_bincount_init(const OpNode *node, void *binary, Status *status) {
    *(bool *)binary = attr_bool(node, "binary_output");
    return 0;
}

static int dense_bincount_cpu(Call *call) {
    const Shape *shape = &call->in[0]->shape;
    const Tensor *weights = call->in[2];
    if (shape->rank > 2)
        return call_invalid(call, "The input must be at most rank 2, but has shape %s", SHAPE_TEXT(shape));
    if (weights->count != 0 && !shape_equal(&weights->shape, shape))
        return call_invalid(call, "The weights must be empty or have the input's shape %s, but have shape %s",
                            SHAPE_TEXT(shape), SHAPE_TEXT(&weights->shape));
    return count_bins(call, shape->rank == 2, *(bool *)call->state);
}

/* Values outside the range go to the first or last bin. */
static int histogram_cpu(Call *call) {
    const Tensor *values = call->in[0];
    int64_t size;
    TRY(read_integer_scalar(call, call->in[2], "nbins", &size));
    if (size <= 0)
        return call_invalid(call, "nbins should be a positive number, but is %" PRId64, size);
    if (!shape_equal(&call->in[1]->shape, SHAPE(2)))
        return call_invalid(call, "value_range should be a vector of 2 elements, but has shape %s",
                            SHAPE_TEXT(&call->in[1]->shape));
    double range[2];
    elements_convert(DT_DOUBLE, range, values->dtype, call->in[1]->data, 2);
    if (!(range[0] < range[1]))
        return call_invalid(call, "value_range must ascend, but is [%g, %g]", range[0], range[1]);
    Tensor *output = call_output(call, 0, SHAPE(size));
    int64_t *bins = output ? fold_buffer(call, output, DT_INT64) : NULL;
    if (!bins)
        return -1;
    memset(bins, 0, size * sizeof *bins);
    double width = range[1] / (double)size - range[0] / (double)size, last = (double)(size - 1);
    Tile tile;
    for (int64_t done = 0, count; done < values->count; done += count) {
        count = MIN(elements_per_tile(DT_DOUBLE), values->count - done);
        const double *x =
            elements_as(DT_DOUBLE, &tile, values->dtype, elements_at(values->data, values->dtype, done), count);
        for (int64_t i = 0; i < count; i++) {
            if (isnan(x[i]))
                return call_invalid(call, "Histogram values must not contain NaN");
            double place = (x[i] - range[0]) / width;
            place = place > 0 ? place : 0;
            bins[(int64_t)(place < last ? place : last)]++;
        }
    }
    fold_store(output, DT_INT64, bins);
    return 0;
}

/* clang-format off */
OP_TABLE(
    {"Bincount", "arr: int32, size: int32, weights: T -> bins: T", .types = TYPES_NUMBER, .cpu = bincount_cpu},
    {"DenseBincount", "input: Tidx, size: Tidx, weights: T -> output: T", "Tidx: index; binary_output: bool = false",
     .types = TYPES_NUMBER, OP_STATE(bool, dense_bincount_init), .cpu = dense_bincount_cpu},
    {"HistogramFixedWidth", "values: T, value_range: T, nbins: int32 -> out: dtype", "dtype: index = int32",
     .types = TYPES_REAL, .cpu = histogram_cpu},
);
/* clang-format on */
