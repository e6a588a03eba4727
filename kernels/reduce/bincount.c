#include <math.h>
#include <string.h>

#include "kernels/parallel.h"
#include "kernels/reduce/fold-segments.h"

/* Counts each of `rows` equal parts of the values in a row of bins. */
typedef struct Tally {
    const Tensor *values;
    int64_t size, rows;
    bool binary;
    /* The bins of a tile of values. One from `size` up is dropped. */
    const int64_t *(*find_bins)(struct Tally *tally, Tile *tile, int64_t begin, int64_t count);
    double lowest, width; /* These three are a histogram's. */
    atomic_bool has_nan;
    int64_t *bins;
} Tally;

static const int64_t *values_as_bins(Tally *tally, Tile *tile, int64_t begin, int64_t count) {
    const Tensor *values = tally->values;
    return elements_as(DT_INT64, tile, values->dtype, elements_at(values->data, values->dtype, begin), count);
}

static void tally_rows(void *context, int64_t first, int64_t past) {
    Tally *tally = context;
    int64_t size = tally->size, total = tally->values->count, length = (total + tally->rows - 1) / tally->rows;
    bool binary = tally->binary;
    Tile tile;
    for (int64_t row = first; row < past; row++) {
        int64_t *bins = memset(tally->bins + row * size, 0, size * sizeof *bins);
        for (int64_t begin = row * length, end = MIN(begin + length, total), count; begin < end; begin += count) {
            const int64_t *ids =
                tally->find_bins(tally, &tile, begin, count = MIN(elements_per_tile(DT_INT64), end - begin));
            for (int64_t i = 0; i < count; i++)
                if (ids[i] < size)
                    bins[ids[i]] = binary ? 1 : bins[ids[i]] + 1;
        }
    }
}

/* One long row is counted as several, which are then added up. */
static int tally_into(Call *call, Tally *tally, Tensor *output) {
    int64_t *bins = tally->bins = fold_buffer(call, output, DT_INT64), size = tally->size;
    double nanoseconds = (double)tally->values->count;
    int shares = tally->rows == 1 && size < tally->values->count / 16 ? parallel_threads(nanoseconds) : 1;
    if (!bins || (shares > 1 && !(tally->bins = call_scratch(call, shares, size * sizeof *bins))))
        return -1;
    tally->rows *= shares;
    parallel_for(tally->rows, nanoseconds / (double)tally->rows + (double)size / 4, tally_rows, tally);
    for (int64_t bin = 0; shares > 1 && bin < size; bin++) {
        int64_t sum = 0;
        for (int share = 0; share < shares; share++)
            sum += tally->bins[share * size + bin];
        bins[bin] = tally->binary ? sum > 0 : sum;
    }
    fold_store(output, DT_INT64, bins);
    return 0;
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
    Tensor *output = call_output(call, 0, by_row ? SHAPE(rows, size) : SHAPE(size));
    if (!output || output->count == 0)
        return output ? 0 : -1;
    if (weights->count == 0 || binary)
        return tally_into(call, &(Tally){values, size, rows, binary, values_as_bins}, output);

    DType working = elements_working_type(weights->dtype);
    const int64_t *ids = read_integers(call, values, "values");
    const void *terms = ids ? fold_input(call, weights, working) : NULL;
    void *bins = terms ? fold_buffer(call, output, working) : NULL;
    if (!bins)
        return -1;
    memset(bins, 0, output->count * dtype_size(working));
    for (int64_t row = 0, length = values->count / rows; row < rows; row++)
        fold_segments(&(SegmentFold){FORMULA_ADD, working, .width = 1, .count = length, .targets = ids + row * length,
                                     .in = elements_at(terms, working, row * length),
                                     .out = elements_at(bins, working, row * size), .out_rows = size});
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
static const int64_t *place_in_range(Tally *tally, Tile *tile, int64_t begin, int64_t count) {
    const Tensor *values = tally->values;
    Tile widened;
    const double *x =
        elements_as(DT_DOUBLE, &widened, values->dtype, elements_at(values->data, values->dtype, begin), count);
    int64_t *bins = (int64_t *)tile;
    double lowest = tally->lowest, width = tally->width, last = (double)(tally->size - 1);
    double nans = 0;
#pragma omp simd reduction(+ : nans)
    for (int64_t i = 0; i < count; i++) {
        double place = (x[i] - lowest) / width;
        place = place > 0 ? place : 0;
        bins[i] = (int32_t)(place < last ? place : last);
        nans += isnan(x[i]) ? 1.0 : 0.0;
    }
    if (nans > 0)
        tally->has_nan = true;
    return bins;
}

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
    Tally tally = {values, size, 1, false, place_in_range, range[0], range[1] / (double)size - range[0] / (double)size};
    if (!output || tally_into(call, &tally, output) < 0)
        return -1;
    return tally.has_nan ? call_invalid(call, "Histogram values must not contain NaN") : 0;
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
