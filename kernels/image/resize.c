/* Bilinear and nearest-neighbour resizing of images, and their gradients. Positions are worked out in float, step for
 * step as TensorFlow does, since a different rounding would pick a different pixel. */
#include <math.h>

#include "kernels/array/access.h"
#include "kernels/math/elements.h"
#include "kernels/nn/adapter.h"
#include "kernels/parallel.h"

typedef struct ResizeKind {
    bool bilinear, gradient;
} ResizeKind;

typedef struct ResizeOp {
    ResizeKind kind;
    bool align_corners, half_pixel_centers;
    Adapter adapter;
} ResizeOp;

/* A row or column of the resized image lies `fraction` of the way from one of the original to another. */
typedef struct Sample {
    int32_t low, high;
    float fraction;
} Sample;

/* In a gradient these are the gradients of the two images. */
typedef struct Resize {
    ResizeKind kind;
    Tensor *original, *resized;
    const Sample *rows, *columns;
} Resize;

enum { BATCH, HEIGHT, WIDTH, CHANNELS };

static int resize_init(const OpNode *node, void *state, Status *status) {
    ResizeOp *op = state;
    op->kind = *(const ResizeKind *)node->op->variant;
    op->align_corners = attr_bool(node, "align_corners");
    op->half_pixel_centers = attr_bool(node, "half_pixel_centers");
    if (op->align_corners && op->half_pixel_centers)
        return status_invalid(status, "align_corners and half_pixel_centers cannot both be true");
    if (op->kind.bilinear)
        op->adapter = adapter_for(node, DT_FLOAT, 1, 1);
    return 0;
}

static Sample *place_samples(Call *call, int64_t original, int64_t resized) {
    const ResizeOp *op = call->state;
    Sample *samples = call_scratch(call, resized, sizeof(Sample));
    int corners = op->align_corners && original > 1 && resized > 1;
    float scale = (float)(original - corners) / (float)(resized - corners), half = op->half_pixel_centers ? 0.5F : 0;
    for (int64_t i = 0; samples && i < resized; i++) {
        float position = ((float)i + half) * scale - (op->kind.bilinear ? half : 0);
        float low = op->align_corners && !op->kind.bilinear ? roundf(position) : floorf(position);
        samples[i] = (Sample){(int32_t)CLAMP((int64_t)low, 0, original - 1),
                              (int32_t)CLAMP((int64_t)ceilf(position), 0, original - 1), position - low};
    }
    return samples;
}

static void *line_of(const Tensor *images, int64_t image, int64_t row) {
    const int64_t *dims = images->shape.dims;
    return element_at(images, (image * dims[HEIGHT] + row) * dims[WIDTH] * dims[CHANNELS]);
}

static inline float interpolate(float from, float to, float fraction) {
    return from + (to - from) * fraction;
}

static void bilinear_line(const Resize *resize, int64_t image, int64_t y) {
    int64_t width = resize->resized->shape.dims[WIDTH], channels = resize->resized->shape.dims[CHANNELS];
    Sample row = resize->rows[y];
    float *top = line_of(resize->original, image, row.low), *bottom = line_of(resize->original, image, row.high);
    float *pixel = line_of(resize->resized, image, y);
    for (int64_t x = 0; x < width; x++, pixel += channels) {
        Sample column = resize->columns[x];
        int64_t left = column.low * channels, right = column.high * channels;
        if (resize->kind.gradient) {
            for (int64_t c = 0; c < channels; c++) {
                float upper = pixel[c] * (1 - row.fraction), lower = pixel[c] * row.fraction;
                top[left + c] += upper * (1 - column.fraction);
                top[right + c] += upper * column.fraction;
                bottom[left + c] += lower * (1 - column.fraction);
                bottom[right + c] += lower * column.fraction;
            }
        } else {
#pragma omp simd
            for (int64_t c = 0; c < channels; c++)
                pixel[c] = interpolate(interpolate(top[left + c], top[right + c], column.fraction),
                                       interpolate(bottom[left + c], bottom[right + c], column.fraction), row.fraction);
        }
    }
}

static void nearest_line(const Resize *resize, int64_t image, int64_t y) {
    int64_t width = resize->resized->shape.dims[WIDTH], channels = resize->resized->shape.dims[CHANNELS];
    DType dtype = resize->resized->dtype;
    size_t bytes = channels * dtype_size(dtype);
    char *line = line_of(resize->original, image, resize->rows[y].low), *pixel = line_of(resize->resized, image, y);
    for (int64_t x = 0; x < width; x++, pixel += bytes) {
        char *nearest = line + resize->columns[x].low * bytes;
        if (resize->kind.gradient)
            elements_apply(FORMULA_ADD, dtype, nearest, nearest, pixel, channels);
        else
            copy_item(pixel, nearest, bytes);
    }
}

static void resize_lines(void *context, int64_t begin, int64_t end) {
    const Resize *resize = context;
    int64_t height = resize->resized->shape.dims[HEIGHT];
    for (int64_t line = begin; line < end; line++)
        (resize->kind.bilinear ? bilinear_line : nearest_line)(resize, line / height, line % height);
}

/* Several lines add to one line of a gradient, so a thread takes whole images. */
static void scatter_images(void *context, int64_t begin, int64_t end) {
    const Resize *resize = context;
    char *first = line_of(resize->original, begin, 0);
    memset(first, 0, (char *)line_of(resize->original, end, 0) - first);
    int64_t height = resize->resized->shape.dims[HEIGHT];
    resize_lines(context, begin * height, end * height);
}

static int result_shape(Call *call, Shape *ret) {
    const ResizeOp *op = call->state;
    const Tensor *given = call->in[0], *other = call->in[1];
    TRY(tensor_check_rank(given, 4, "input", call->status));
    Shape shape = given->shape;
    if (op->kind.bilinear && op->kind.gradient) {
        TRY(tensor_check_rank(other, 4, "original_image", call->status));
        shape.dims[HEIGHT] = other->shape.dims[HEIGHT];
        shape.dims[WIDTH] = other->shape.dims[WIDTH];
    } else {
        TRY(check_shape(other, SHAPE(2), "size", call->status));
        shape.dims[HEIGHT] = tensor_index(other, 0);
        shape.dims[WIDTH] = tensor_index(other, 1);
    }
    for (int i = HEIGHT; i <= WIDTH; i++)
        if (MIN(shape.dims[i], given->shape.dims[i]) < 1 || MAX(shape.dims[i], given->shape.dims[i]) > INT32_MAX)
            return call_invalid(call, "Image dimensions must be positive and below 2^31, but are %s and %s",
                                SHAPE_TEXT(&given->shape), SHAPE_TEXT(&shape));
    if (shape.dims[CHANNELS] == 0 && !op->kind.gradient)
        return call_invalid(call, "An image must have at least one channel");
    *ret = shape;
    return 0;
}

static int resize_kernel(Call *call) {
    ResizeKind kind = ((const ResizeOp *)call->state)->kind;
    Shape shape;
    TRY(result_shape(call, &shape));
    Tensor *given = call->in[0];
    if (shape_equal(&shape, &given->shape))
        return call_forward(call, 0, given);
    Tensor *result = call_output(call, 0, &shape);
    if (!result)
        return -1;
    if (result->count == 0)
        return 0;

    Resize resize = {kind, kind.gradient ? result : given, kind.gradient ? given : result};
    const int64_t *original = resize.original->shape.dims, *resized = resize.resized->shape.dims;
    if (!(resize.rows = place_samples(call, original[HEIGHT], resized[HEIGHT])) ||
        !(resize.columns = place_samples(call, original[WIDTH], resized[WIDTH])))
        return -1;
    double each_line = (double)resized[WIDTH] * (3 + 0.5 * (double)resized[CHANNELS]);
    if (kind.gradient)
        parallel_for(resized[BATCH], each_line * (double)resized[HEIGHT], scatter_images, &resize);
    else
        parallel_for(resized[BATCH] * resized[HEIGHT], each_line, resize_lines, &resize);
    return 0;
}

static int resize_cpu(Call *call) {
    return adapter_run(&((const ResizeOp *)call->state)->adapter, call, resize_kernel);
}

#define ATTRS "align_corners: bool = false; half_pixel_centers: bool = false"
#define RESIZE(...) .variant = &(const ResizeKind){__VA_ARGS__}, OP_STATE(ResizeOp, resize_init), .cpu = resize_cpu

OP_TABLE({"ResizeBilinear", "images: T, size: int32 -> resized_images: float", ATTRS, TYPES_REAL,
          RESIZE(.bilinear = true)},
         {"ResizeBilinearGrad", "grads: float, original_image: T -> output: T", ATTRS, TYPES_FLOAT,
          RESIZE(.bilinear = true, .gradient = true)},
         {"ResizeNearestNeighbor", "images: T, size: int32 -> resized_images: T", ATTRS, TYPES_REAL,
          RESIZE(.bilinear = false)},
         {"ResizeNearestNeighborGrad", "grads: T, size: int32 -> output: T", ATTRS, TYPES_REAL,
          RESIZE(.gradient = true)});
