/* Projective transforms of images. Positions are worked out in float, as in TensorFlow. */
#include <math.h>

#include "kernels/image/images.h"
#include "kernels/math/elements.h"
#include "kernels/nn/adapter.h"
#include "kernels/parallel.h"

typedef enum FillMode { FILL_CONSTANT, FILL_NEAREST, FILL_REFLECT, FILL_WRAP } FillMode;

typedef struct TransformOp {
    DType dtype;
    bool bilinear;
    FillMode mode;
    Adapter adapter;
} TransformOp;

typedef struct Transform {
    const TransformOp *op;
    const Tensor *in, *out, *matrices;
    void *filler; /* A whole pixel. */
} Transform;

#define MATRIX_SIZE 8

static int transform_init(const OpNode *node, void *state, Status *status) {
    int bilinear = attr_choice(node, "interpolation", "NEAREST|BILINEAR", status);
    TRY(bilinear);
    int mode = attr_choice(node, "fill_mode", "CONSTANT|NEAREST|REFLECT|WRAP", status);
    *(TransformOp *)state =
        (TransformOp){node->input_types[0], bilinear, mode, adapter_for(node, DT_FLOAT, bilinear, bilinear)};
    return MIN(mode, 0);
}

/* The result is in [-2, size + 1] even for NaN, so it converts to an integer. */
static inline float fold_position(FillMode mode, float at, float size) {
    if (at >= 0 && at <= size - 1)
        return at;
    if (mode == FILL_CONSTANT)
        return at > -2 ? MIN(at, size + 1) : -2;
    if (mode == FILL_REFLECT) {
        at -= 2 * size * truncf(at / (2 * size));
        at = at < -size ? at + 2 * size : at < 0 ? -at - 1 : at >= size ? 2 * size - at - 1 : at;
    } else if (mode == FILL_WRAP) {
        /* TensorFlow counts the turns in size - 1, and takes them in size. */
        at -= size * (truncf(at / (size - 1)) - (float)(at < 0));
    }
    return at > 0 ? MIN(at, size - 1) : 0;
}

static inline const void *pixel_at(const Transform *job, const char *image, int64_t y, int64_t x, size_t bytes) {
    const int64_t *dims = job->in->shape.dims;
    bool inside = (uint64_t)y < (uint64_t)dims[HEIGHT] && (uint64_t)x < (uint64_t)dims[WIDTH];
    return inside ? image + (y * dims[WIDTH] + x) * bytes : job->filler;
}

static void transform_line(const Transform *job, int64_t number, int64_t row) {
    const int64_t *dims = job->in->shape.dims;
    const float *m = (float *)job->matrices->data + (job->matrices->count > MATRIX_SIZE ? number * MATRIX_SIZE : 0);
    const char *image = line_of(job->in, number, 0);
    size_t bytes = dims[CHANNELS] * dtype_size(job->in->dtype);
    char *pixel = line_of(job->out, number, row);
    for (int64_t column = 0; column < job->out->shape.dims[WIDTH]; column++, pixel += bytes) {
        float u = (float)column, v = (float)row, depth = m[6] * u + m[7] * v + 1;
        float x = fold_position(job->op->mode, (m[0] * u + m[1] * v + m[2]) / depth, (float)dims[WIDTH]);
        float y = fold_position(job->op->mode, (m[3] * u + m[4] * v + m[5]) / depth, (float)dims[HEIGHT]);
        if (depth == 0 || !job->op->bilinear) {
            copy_item(pixel, depth == 0 ? job->filler : pixel_at(job, image, lroundf(y), lroundf(x), bytes), bytes);
            continue;
        }
        int64_t left = (int64_t)x - (x < (float)(int64_t)x), top = (int64_t)y - (y < (float)(int64_t)y);
        const float *a = pixel_at(job, image, top, left, bytes), *b = pixel_at(job, image, top, left + 1, bytes);
        const float *c = pixel_at(job, image, top + 1, left, bytes),
                    *d = pixel_at(job, image, top + 1, left + 1, bytes);
        float before = (float)left + 1 - x, after = x - (float)left, above = (float)top + 1 - y, below = y - (float)top;
        for (int64_t i = 0; i < dims[CHANNELS]; i++)
            ((float *)pixel)[i] = above * (before * a[i] + after * b[i]) + below * (before * c[i] + after * d[i]);
    }
}

static void transform_lines(void *context, int64_t begin, int64_t end) {
    const Transform job = *(Transform *)context;
    for (int64_t line = begin, height = job.out->shape.dims[HEIGHT]; line < end; line++)
        transform_line(&job, line / height, line % height);
}

static int transform(Call *call) {
    Transform job = {call->state, call->in[0], .matrices = call->in[1]};
    Shape shape;
    float fill_value = 0;
    TRY(shape_with_size(job.in, call->in[2], &shape, call->status));
    TRY(check_shape(job.matrices, SHAPE(job.matrices->count == MATRIX_SIZE ? 1 : shape.dims[BATCH], MATRIX_SIZE),
                    "transforms", call->status));
    if (call->n_in > 3)
        TRY(call_float(call, 3, "fill_value", &fill_value));
    if (!(job.out = call_output(call, 0, &shape)) || job.out->count == 0)
        return job.out ? 0 : -1;
    uint64_t in_own_type, element;
    elements_convert(job.op->dtype, &in_own_type, DT_FLOAT, &fill_value, 1);
    elements_convert(job.in->dtype, &element, job.op->dtype, &in_own_type, 1);
    if (!(job.filler = call_scratch(call, shape.dims[CHANNELS], sizeof element)))
        return -1;
    elements_fill(job.filler, &element, dtype_size(job.in->dtype), shape.dims[CHANNELS]);
    parallel_for(shape.dims[BATCH] * shape.dims[HEIGHT],
                 (double)shape.dims[WIDTH] * (15 + (double)shape.dims[CHANNELS]), transform_lines, &job);
    return 0;
}

static int transform_cpu(Call *call) {
    return adapter_run(&((const TransformOp *)call->state)->adapter, call, transform);
}

/* clang-format off */
#define TRANSFORM(more) "images: dtype, transforms: float, output_shape: int32" more " -> transformed_images: dtype", \
    "interpolation: string; fill_mode: string = 'CONSTANT'", TYPES_REAL, OP_STATE(TransformOp, transform_init), \
    .cpu = transform_cpu

OP_TABLE(
    {"ImageProjectiveTransformV2", TRANSFORM("")},
    {"ImageProjectiveTransformV3", TRANSFORM(", fill_value: float")},
);
/* clang-format on */
