/* Tensors made from a few scalars. */
#include <math.h>

#include "kernels/array/region.h"
#include "kernels/array/scatter.h"
#include "kernels/collections/arithmetic.h"
#include "kernels/math/elements.h"
#include "kernels/parallel.h"

static int output_filled(Call *call, const Shape *shape, const void *element) {
    Tensor *out = call_output(call, 0, shape);
    if (!out)
        return -1;
    tensor_fill(out, element);
    return 0;
}

static int fill_cpu(Call *call) {
    Shape shape;
    if (call->in[0]->shape.rank == 0)
        shape = *SHAPE(tensor_index(call->in[0], 0));
    else
        TRY(tensor_to_shape(call->in[0], &shape, call->status));
    TRY(check_single(call->in[1], "value", call->status));
    return output_filled(call, &shape, call->in[1]->data);
}

/* Zeroed whatever `init` says, so that no step sees another's memory. */
static int empty_cpu(Call *call) {
    Shape shape;
    TRY(tensor_to_shape(call->in[0], &shape, call->status));
    return output_filled(call, &shape, NULL);
}

static int zeros_like_cpu(Call *call) {
    if (call->in[0]->dtype == DT_VARIANT)
        return variant_zeros_like_cpu(call);
    return output_filled(call, &call->in[0]->shape, NULL);
}

static int ones_like_cpu(Call *call) {
    Tile one;
    elements_convert(call->in[0]->dtype, &one, DT_INT32, &(int32_t){1}, 1);
    return output_filled(call, &call->in[0]->shape, &one);
}

static int one_hot_init(const OpNode *node, void *state, Status *status) {
    *(int64_t *)state = attr_int(node, "axis");
    return 0;
}

static int set_hot_on_gpu(Call *call, int64_t depth, int64_t inner) {
    const Tensor *indices = call->in[0];
    int64_t *places = call_scratch(call, indices->count, sizeof *places);
    if (!places)
        return -1;
    for (int64_t i = 0; i < indices->count; i++) {
        int64_t hot = element_integer(indices, i);
        places[i] = hot >= 0 && hot < depth ? (i / inner * depth + hot) * inner + i % inner : ROW_NONE;
    }
    return scatter_rows(call, call->out[0], &(Rows){places, indices->count, 1}, call->in[2]);
}

static int one_hot_cpu(Call *call) {
    const Tensor *indices = call->in[0];
    TRY(check_integers(indices, "indices", call->status));
    TRY(tensor_check_rank(call->in[1], 0, "depth", call->status));
    TRY(tensor_check_rank(call->in[2], 0, "on_value", call->status));
    TRY(tensor_check_rank(call->in[3], 0, "off_value", call->status));
    Shape shape = indices->shape;
    int64_t axis = *(int64_t *)call->state, depth = tensor_index(call->in[1], 0);
    if (axis < -1 || axis > shape.rank)
        return call_invalid(call, "axis is %" PRId64 ", but must be in [-1, %d]", axis, shape.rank);
    axis = axis < 0 ? shape.rank : axis;
    int64_t inner = shape_product(&shape, (int)axis, shape.rank);
    TRY(shape_insert(&shape, (int)axis, depth, call->status));
    TRY(output_filled(call, &shape, call->in[3]->data));
    if (call->out[0]->gpu)
        return set_hot_on_gpu(call, depth, inner);
    for (int64_t first = 0; first < indices->count; first += inner)
        for (int64_t i = 0; i < inner; i++) {
            int64_t hot = element_integer(indices, first + i);
            if (hot >= 0 && hot < depth)
                copy_item(element_at(call->out[0], first * depth + hot * inner + i), call->in[2]->data,
                          dtype_size(call->out[0]->dtype));
        }
    return 0;
}

static double as_double(const Tensor *scalar) {
    double value;
    elements_convert(DT_DOUBLE, &value, scalar->dtype, scalar->data, 1);
    return value;
}

typedef struct Progression {
    Tensor *out;
    const void *start, *step;
} Progression;

/* out[i] = start + i * step, rounded at each stage as the element type would. */
static void write_rounded(void *context, int64_t begin, int64_t end) {
    const Progression *progression = context;
    DType dtype = progression->out->dtype;
    double positions[TILE_BYTES / sizeof(double)];
    int most = (int)MIN((int64_t)G_N_ELEMENTS(positions), end - begin);
    Tile starts, steps;
    elements_fill(&starts, progression->start, dtype_size(dtype), most);
    elements_fill(&steps, progression->step, dtype_size(dtype), most);
    for (; begin < end; begin += most) {
        int count = (int)MIN(most, end - begin);
#pragma omp simd
        for (int i = 0; i < count; i++)
            positions[i] = (double)begin + i;
        char *values = element_at(progression->out, begin);
        elements_convert(dtype, values, DT_DOUBLE, positions, count);
        elements_apply(FORMULA_MUL, dtype, values, values, &steps, count);
        elements_apply(FORMULA_ADD, dtype, values, values, &starts, count);
    }
}

#define COUNT_UP(T) \
    { \
        T step = *(const T *)progression->step, value = *(const T *)progression->start + (T)begin * step; \
        T *out = progression->out->data; \
        _Pragma("omp simd linear(value : step)") for (int64_t i = begin; i < end; i++) { \
            out[i] = value; \
            value += step; \
        } \
    }

/* Most ranges are axes or indices, which need no such care. */
static void write_indices(void *context, int64_t begin, int64_t end) {
    const Progression *progression = context;
    if (progression->out->dtype == DT_INT32)
        COUNT_UP(uint32_t)
    else
        COUNT_UP(uint64_t)
}

static void write_progression(Tensor *out, const void *start, const void *step) {
    parallel_for(out->count, 0.3, dtype_in(out->dtype, TYPES_INDEX) ? write_indices : write_rounded,
                 &(Progression){out, start, step});
}

/* (to - from) / divisor in the element type. */
static void span_over(DType dtype, void *quotient, const void *from, const void *to, const void *divisor) {
    elements_apply(FORMULA_SUB, dtype, quotient, to, from, 1);
    elements_apply(FORMULA_DIV, dtype, quotient, quotient, divisor, 1);
}

static int64_t range_size(Call *call) {
    Tensor **in = call->in;
    bool integers = dtype_in(in[0]->dtype, TYPES_INTEGER);
    long double bounds[3]; /* Exact for int64. */
    for (int i = 0; i < 3; i++)
        bounds[i] = integers ? (long double)element_integer(in[i], 0) : as_double(in[i]);
    long double start = bounds[0], limit = bounds[1], delta = bounds[2];
    if (delta == 0)
        return call_invalid(call, "Requires delta != 0");
    if (!(delta > 0 ? start <= limit : start >= limit))
        return call_invalid(call, "Cannot count from %Lg to %Lg in steps of %Lg", start, limit, delta);
    long double size = (limit - start) / delta;
    if (!integers) {
        Tile quotient;
        span_over(in[0]->dtype, &quotient, in[0]->data, in[1]->data, in[2]->data);
        size = as_double(&(Tensor){.dtype = in[0]->dtype, .data = &quotient});
    }
    if (!(size < 0x1p63L))
        return call_invalid(call, "The range from %Lg to %Lg in steps of %Lg is too long", start, limit, delta);
    return (int64_t)ceill(size);
}

static int range_cpu(Call *call) {
    if (!dtype_in(call->in[0]->dtype, TYPES_REAL))
        return call_invalid(call, "Cannot make a range of %s", dtype_name(call->in[0]->dtype));
    TRY(check_single(call->in[0], "start", call->status));
    TRY(check_single(call->in[1], "limit", call->status));
    TRY(check_single(call->in[2], "delta", call->status));
    int64_t size = range_size(call);
    if (size < 0 || !call_output(call, 0, SHAPE(size)))
        return -1;
    write_progression(call->out[0], call->in[0]->data, call->in[2]->data);
    return 0;
}

static int lin_space_cpu(Call *call) {
    TRY(tensor_check_rank(call->in[0], 0, "start", call->status));
    TRY(tensor_check_rank(call->in[1], 0, "stop", call->status));
    TRY(tensor_check_rank(call->in[2], 0, "num", call->status));
    int64_t count = tensor_index(call->in[2], 0);
    if (count <= 0)
        return call_invalid(call, "Requires num > 0, but it is %" PRId64, count);
    Tensor *out = call_output(call, 0, SHAPE(count));
    if (!out)
        return -1;
    Tile gaps, step;
    elements_convert(out->dtype, &gaps, DT_INT64, &(int64_t){count - 1}, 1);
    span_over(out->dtype, &step, call->in[0]->data, call->in[1]->data, &gaps);
    write_progression(out, call->in[0]->data, &step);
    /* The ends are exact, and a single point is the start. */
    memcpy(element_at(out, count - 1), call->in[1]->data, dtype_size(out->dtype));
    memcpy(out->data, call->in[0]->data, dtype_size(out->dtype));
    return 0;
}

OP_TABLE({"Fill", "dims: index_type, value: T -> output: T", "index_type: index = int32", .cpu = fill_cpu,
          .gpu = GPU_CREATES},
         {"Empty", "shape: int32 -> output: dtype", "init: bool = false", .types = TYPES_WITH_ZERO,
          .flags = OP_STATEFUL, .cpu = empty_cpu, .gpu = GPU_CREATES},
         {"ZerosLike", "x: T -> y: T", .types = TYPES_WITH_ZERO | TYPE(DT_VARIANT), .cpu = zeros_like_cpu,
          .gpu = GPU_ELEMENTWISE},
         {"OnesLike", "x: T -> y: T", .types = TYPES_NUMBER | TYPE(DT_BOOL), .cpu = ones_like_cpu,
          .gpu = GPU_ELEMENTWISE},
         {"OneHot", "indices: TI, depth: int32, on_value: T, off_value: T -> output: T",
          "axis: int = -1; TI: type = int64", OP_STATE(int64_t, one_hot_init), .cpu = one_hot_cpu, .gpu = GPU_CREATES},
         {"Range", "start: Tidx, limit: Tidx, delta: Tidx -> output: Tidx", "Tidx: type = int32", .cpu = range_cpu},
         {"LinSpace", "start: T, stop: T, num: Tidx -> output: T", "Tidx: index = int32", .types = TYPES_FLOAT,
          .cpu = lin_space_cpu}, );
