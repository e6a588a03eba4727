/* Where values belong in sorted rows. */
#include <math.h>

#include "kernels/array/access.h"
#include "kernels/parallel.h"
#include "kernels/reduce/keys.h"

/* Searches that take turns, so that each need not wait for its own loads. */
#define LANES 8

typedef struct Search {
    DType dtype;
    const void *sorted, *values;
    int64_t length, values_per_row;
    bool after_equals;
    Tensor *out;
} Search;

/* An integer that orders like the element. A row is too long to convert for the few elements that a search reads. */
G_ALWAYS_INLINE static inline int64_t order_of(const void *data, int64_t index, DType dtype, size_t size) {
    uint64_t bits = 0;
    memcpy(&bits, (const char *)data + index * size, size);
    int64_t high = (int64_t)(bits << (64 - 8 * size)), sign = high >> 63;
    return dtype_in(dtype, TYPES_FLOAT)      ? ((high & INT64_MAX) ^ sign) - sign
           : dtype_in(dtype, TYPES_UNSIGNED) ? high ^ INT64_MIN
                                             : high;
}

G_ALWAYS_INLINE static inline void search_as(const Search *search, int64_t begin, int64_t end, DType dtype,
                                             size_t size) {
    int64_t infinity = 0, length = search->length;
    if (dtype_in(dtype, TYPES_FLOAT)) {
        elements_convert(dtype, &infinity, DT_FLOAT, &(float){INFINITY}, 1);
        infinity = order_of(&infinity, 0, dtype, size);
    }
    for (int64_t row = begin / search->values_per_row; begin < end; row++) {
        const char *sorted = (const char *)search->sorted + row * length * size;
        for (int64_t last = MIN(end, (row + 1) * search->values_per_row), count; begin < last; begin += count) {
            int64_t bars[LANES], found[LANES] = {0};
            count = MIN(LANES, last - begin);
            for (int i = 0; i < LANES; i++) {
                bars[i] = order_of(search->values, begin + MIN(i, count - 1), dtype, size);
                if (infinity && ABS(bars[i]) > infinity) /* Nothing is below a NaN, and nothing above. */
                    bars[i] = search->after_equals ? INT64_MAX : -INT64_MAX;
                bars[i] += search->after_equals && bars[i] < INT64_MAX;
            }
            for (int64_t rest = length; rest > 0; rest /= 2)
#pragma GCC unroll 8
                for (int i = 0; i < LANES; i++)
                    found[i] +=
                        (rest - rest / 2) & -(int64_t)(order_of(sorted, found[i] + rest / 2, dtype, size) < bars[i]);
            for (int i = 0; i < count; i++)
                tensor_set_index(search->out, begin + i,
                                 search->after_equals && order_of(search->values, begin + i, dtype, size) == INT64_MAX
                                     ? length
                                     : found[i]);
        }
    }
}

static void search_range(void *context, int64_t begin, int64_t end) {
    const Search *search = context;
    switch (search->dtype) {
    case DT_FLOAT: search_as(search, begin, end, DT_FLOAT, sizeof(float)); break;
    case DT_DOUBLE: search_as(search, begin, end, DT_DOUBLE, sizeof(double)); break;
    case DT_INT32: search_as(search, begin, end, DT_INT32, sizeof(int32_t)); break;
    case DT_INT64: search_as(search, begin, end, DT_INT64, sizeof(int64_t)); break;
    default: search_as(search, begin, end, search->dtype, dtype_size(search->dtype));
    }
}

static int run_search(Call *call, Search *search, const Shape *shape) {
    TRY(keys_check_index_type(call->kernel->output_types[0], search->length + 1, call->status));
    if (!(search->out = call_output(call, 0, shape)))
        return -1;
    parallel_for(search->out->count, 2 * g_bit_storage(search->length), search_range, search);
    return 0;
}

static int bound_cpu(Call *call) {
    const Tensor *sorted = call->in[0], *values = call->in[1];
    TRY(tensor_check_rank(sorted, 2, "sorted_inputs", call->status));
    TRY(tensor_check_rank(values, 2, "values", call->status));
    if (sorted->shape.dims[0] != values->shape.dims[0])
        return call_invalid(call, "sorted_inputs %s and values %s must have as many rows", SHAPE_TEXT(&sorted->shape),
                            SHAPE_TEXT(&values->shape));
    Search search = {sorted->dtype,         sorted->data,          values->data,
                     sorted->shape.dims[1], values->shape.dims[1], *(const bool *)call->kernel->op->variant};
    return run_search(call, &search, &values->shape);
}

#define BOUND(after_equals) \
    "sorted_inputs: T, values: T -> output: out_type", "out_type: index = int32", \
        .types = TYPES_REAL, .variant = &(const bool){after_equals}, .cpu = bound_cpu

OP_TABLE({"LowerBound", BOUND(false)}, {"UpperBound", BOUND(true)});
