/* Cross products along the last axis. */
#include "kernels/array/access.h"
#include "kernels/math/formula-op.h"
#include "kernels/parallel.h"

#define VECTORS_AT_ONCE ((int64_t)(TILE_BYTES / sizeof(double) / 3))

#define CROSS(T) \
    for (int64_t i = 0; i < count; i += 3) { \
        const T *x = (const T *)a + i, *y = (const T *)b + i; \
        T *z = (T *)product.bytes + i; \
        z[0] = x[1] * y[2] - x[2] * y[1]; \
        z[1] = x[2] * y[0] - x[0] * y[2]; \
        z[2] = x[0] * y[1] - x[1] * y[0]; \
    }

static void cross_range(void *context, int64_t begin, int64_t end) {
    const Call *call = context;
    DType dtype = call->in[0]->dtype, working = dtype_in(dtype, TYPES_FLOAT) ? DT_DOUBLE : DT_INT64;
    Tile left, right, product;
    for (; begin < end; begin += VECTORS_AT_ONCE) {
        int64_t count = 3 * MIN(VECTORS_AT_ONCE, end - begin);
        const void *a = elements_as(working, &left, dtype, element_at(call->in[0], 3 * begin), count);
        const void *b = elements_as(working, &right, dtype, element_at(call->in[1], 3 * begin), count);
        if (working == DT_DOUBLE)
            CROSS(double)
        else
            CROSS(int64_t)
        elements_convert(dtype, element_at(call->out[0], 3 * begin), working, &product, count);
    }
}

static int cross_cpu(Call *call) {
    const Shape *shape = &call->in[0]->shape;
    TRY(check_same_shapes(call, 0));
    if (shape->rank == 0 || shape->dims[shape->rank - 1] != 3)
        return status_set(call->status, shape->rank ? STATUS_FAILED_PRECONDITION : STATUS_INVALID_ARGUMENT,
                          "A cross product needs vectors of 3 elements, not shape %s", SHAPE_TEXT(shape));
    if (!call_output(call, 0, shape))
        return -1;
    parallel_for(call->in[0]->count / 3, 3, cross_range, call);
    return 0;
}

OP_TABLE({"Cross", "a: T, b: T -> product: T", .types = TYPES_REAL, .cpu = cross_cpu}, );
