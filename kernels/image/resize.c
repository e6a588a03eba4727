/* Bilinear and nearest-neighbour resizing of images, and their gradients. Positions are worked out in float, step for
 * step as TensorFlow does, since a different rounding would pick a different pixel. */
#include <math.h>

#include "kernels/image/images.h"
#include "kernels/math/elements.h"
#include "kernels/nn/adapter.h"
#include "kernels/parallel.h"

typedef struct ResizeKind {
    bool bilinear, gradient;
} ResizeKind;

typedef struct ResizeOp {
    ResizeKind kind;
    Alignment alignment;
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

static int resize_init(const OpNode *node, void *state, Status *status) {
    ResizeOp *op = state;
    op->kind = *(const ResizeKind *)node->op->variant;
    TRY(alignment_init(node, &op->alignment, status));
    if (op->kind.bilinear)
        op->adapter = adapter_for(node, DT_FLOAT, node->input_types[0] != DT_UINT8, 1);
    return 0;
}

static Sample *place_samples(Call *call, int64_t original, int64_t resized) {
    const ResizeOp *op = call->state;
    Sample *samples = call_scratch(call, resized, sizeof(Sample));
    float scale = resize_step(op->alignment, original, resized), half = op->alignment == ALIGN_CENTERS ? 0.5F : 0;
    for (int64_t i = 0; samples && i < resized; i++) {
        float position = ((float)i + half) * scale - (op->kind.bilinear ? half : 0);
        float low = op->alignment == ALIGN_CORNERS && !op->kind.bilinear ? roundf(position) : floorf(position);
        samples[i] = (Sample){(int32_t)CLAMP((int64_t)low, 0, original - 1),
                              (int32_t)CLAMP((int64_t)ceilf(position), 0, original - 1), position - low};
    }
    return samples;
}

static void bilinear_line(const Resize *resize, int64_t image, int64_t y) {
    int64_t width = resize->resized->shape.dims[WIDTH], channels = resize->resized->shape.dims[CHANNELS];
    Sample row = resize->rows[y];
    float *top = line_of(resize->original, image, row.low), *bottom = line_of(resize->original, image, row.high);
    float *pixel = line_of(resize->resized, image, y);
    int64_t x = 0, last_column = resize->original->shape.dims[WIDTH] - 1;
    /* Three channels are cheaper as a vector of four. The next pixel overwrites the extra one. */
    if (channels == 3 && !resize->kind.gradient && resize->original->dtype == DT_FLOAT)
        for (const Sample *at = resize->columns; x + 1 < width && at->high < last_column; x++, at++, pixel += 3)
            interpolate_pixel(pixel, 4, top, bottom, row.fraction, at->low * 3L, at->high * 3L, at->fraction, false);
    for (; x < width; x++, pixel += channels) {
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
        } else if (resize->original->dtype == DT_UINT8) {
            interpolate_pixel(pixel, channels, top, bottom, row.fraction, left, right, column.fraction, true);
        } else {
            interpolate_pixel(pixel, channels, top, bottom, row.fraction, left, right, column.fraction, false);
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
        if (resize->kind.gradient && dtype == DT_FLOAT && channels < 16)
            for (int64_t c = 0; c < channels; c++)
                ((float *)nearest)[c] += ((float *)pixel)[c];
        else if (resize->kind.gradient)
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

static int resize_kernel(Call *call) {
    ResizeKind kind = ((const ResizeOp *)call->state)->kind;
    Shape shape;
    TRY(resized_shape(call, kind.bilinear && kind.gradient, &shape));
    Tensor *given = call->in[0];
    if (shape_equal(&shape, &given->shape) && given->dtype == call->kernel->output_types[0])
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

int resize_bilinear(Tensor *images, Tensor *size, Alignment alignment, Tensor **ret, Status *status) {
    unsigned converted = images->dtype != DT_FLOAT;
    Call call = {.kernel = &(Kernel){.output_types = &images->dtype},
                 .state = &(ResizeOp){{.bilinear = true}, alignment, {DT_FLOAT, converted, converted}},
                 .in = (Tensor *[]){images, size},
                 .out = ret,
                 .n_in = 2,
                 .n_out = 1,
                 .status = status};
    int result = resize_cpu(&call);
    call_release(&call);
    return result;
}

#define RESIZE(...) .variant = &(const ResizeKind){__VA_ARGS__}, OP_STATE(ResizeOp, resize_init), .cpu = resize_cpu

OP_TABLE({"ResizeBilinear", "images: T, size: int32 -> resized_images: float", ALIGNMENT_ATTRS, TYPES_REAL,
          RESIZE(.bilinear = true)},
         {"ResizeBilinearGrad", "grads: float, original_image: T -> output: T", ALIGNMENT_ATTRS, TYPES_FLOAT,
          RESIZE(.bilinear = true, .gradient = true)},
         {"ResizeNearestNeighbor", "images: T, size: int32 -> resized_images: T", ALIGNMENT_ATTRS, TYPES_REAL,
          RESIZE(.bilinear = false)},
         {"ResizeNearestNeighborGrad", "grads: T, size: int32 -> output: T", ALIGNMENT_ATTRS, TYPES_REAL,
          RESIZE(.gradient = true)});
