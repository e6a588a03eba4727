#include <math.h>

#include "kernels/ragged/ragged.h"
#include "kernels/reduce/fold.h"

enum { STARTS, LIMITS, DELTAS, BOUNDS };

/* int64 or double. A scalar serves for every row. */
typedef struct Bounds {
    const void *data[BOUNDS];
    bool by_row[BOUNDS];
} Bounds;

#define BOUND(T, which) (((const T *)bounds->data[which])[bounds->by_row[which] ? row : 0])

/* -1 for a step of zero, and INT64_MAX if it is at least that. */
static int64_t row_length(const Bounds *bounds, DType dtype, int64_t row) {
    if (dtype_in(dtype, TYPES_INDEX)) {
        int64_t start = BOUND(int64_t, STARTS), limit = BOUND(int64_t, LIMITS), delta = BOUND(int64_t, DELTAS);
        if (delta == 0 || (delta > 0 ? limit <= start : limit >= start))
            return delta ? 0 : -1;
        uint64_t span = delta > 0 ? limit - start : start - limit, step = delta > 0 ? delta : -delta;
        return (int64_t)MIN((span - 1) / step + 1, INT64_MAX);
    }
    double start = BOUND(double, STARTS), limit = BOUND(double, LIMITS), delta = BOUND(double, DELTAS);
    double steps = dtype == DT_FLOAT ? ((float)limit - (float)start) / (float)delta : (limit - start) / delta;
    return delta == 0 ? -1 : steps <= 0 ? 0 : steps < 0x1p63 ? (int64_t)ceil(steps) : INT64_MAX;
}

/* By repeated addition, which rounds as TensorFlow does. */
#define FILL(T, Wide) \
    do { \
        T value = (T)BOUND(Wide, STARTS), delta = (T)BOUND(Wide, DELTAS); \
        for (int64_t i = begin; i < end; i++) { \
            ((T *)values->data)[i] = value; \
            value += delta; \
        } \
    } while (0)

static void fill_row(const Bounds *bounds, int64_t row, Tensor *values, int64_t begin, int64_t end) {
    switch (values->dtype) {
    case DT_FLOAT: FILL(float, double); break;
    case DT_DOUBLE: FILL(double, double); break;
    case DT_INT32: FILL(int32_t, int64_t); break;
    default: FILL(int64_t, int64_t);
    }
}

static int range_cpu(Call *call) {
    DType dtype = call->in[0]->dtype;
    Bounds bounds;
    int64_t rows = SHAPE_UNKNOWN, total = 0;
    for (int i = 0; i < BOUNDS; i++) {
        const Tensor *bound = call->in[i];
        bounds.by_row[i] = bound->shape.rank > 0;
        if (bound->shape.rank > 1 || (bounds.by_row[i] && rows >= 0 && bound->count != rows))
            return call_invalid(call, "starts, limits and deltas must be scalars, or vectors of the same shape");
        rows = bounds.by_row[i] ? bound->count : rows;
        if (!(bounds.data[i] = fold_input(call, bound, dtype_in(dtype, TYPES_INDEX) ? DT_INT64 : DT_DOUBLE)))
            return -1;
    }
    rows = rows < 0 ? 1 : rows;
    Tensor *splits = call->out[0] = ragged_new_splits(call->kernel->output_types[0], rows, 0, call->status);
    if (!splits)
        return -1;
    int64_t most = splits->dtype == DT_INT32 ? INT32_MAX : INT64_MAX - 1;
    for (int64_t row = 0; row < rows; row++) {
        int64_t length = row_length(&bounds, dtype, row);
        if (length < 0)
            return call_invalid(call, "Requires delta != 0");
        if (length > most - total)
            return call_invalid(
                call, "The row splits overflowed. Requires ((limit - start) / delta) <= %" PRId64 " in all", most);
        tensor_set_index(splits, row + 1, total += length);
    }
    if (!call_output(call, 1, SHAPE(total)))
        return -1;
    for (int64_t row = 0; row < rows; row++)
        fill_row(&bounds, row, call->out[1], tensor_index(splits, row), tensor_index(splits, row + 1));
    return 0;
}

OP_TABLE({"RaggedRange", "starts: T, limits: T, deltas: T -> rt_nested_splits: Tsplits, rt_dense_values: T",
          "T: type = int32; Tsplits: index = int64", TYPES_INDEX | TYPE(DT_FLOAT) | TYPE(DT_DOUBLE), .cpu = range_cpu});
