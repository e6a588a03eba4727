/* Sampling a grid of points in each of some boxes, and the gradients of that for the images and for the boxes. */
#include <math.h>

#include "kernels/image/images.h"
#include "kernels/math/elements.h"
#include "kernels/nn/adapter.h"
#include "kernels/parallel.h"

typedef enum CropPass { TO_CROPS, TO_IMAGES, TO_BOXES } CropPass;

typedef struct CropOp {
    CropPass pass;
    bool nearest;
    float outside;
    Adapter adapter;
} CropOp;

/* What a pass does not compute, it reads. In a gradient, `crops` and the result are gradients. */
typedef struct Crop {
    const CropOp *op;
    const Tensor *images, *crops;
    const float *boxes;
    const int32_t *owners;
    float *box_gradients;
} Crop;

/* `along` is how far the point is from the box's first edge to its second. */
typedef struct Point {
    bool inside;
    int64_t low, high;
    float fraction, along;
} Point;

static int crop_init(const OpNode *node, void *state, Status *status) {
    CropOp *op = state;
    op->pass = *(const CropPass *)node->op->variant;
    op->outside = op->pass == TO_CROPS ? attr_float(node, "extrapolation_value") : 0;
    op->adapter = adapter_for(node, DT_FLOAT, op->pass == TO_BOXES ? 2 : node->input_types[0] != DT_UINT8, 1);
    int method = attr_choice(node, "method", op->pass == TO_BOXES ? "bilinear" : "bilinear|nearest", status);
    op->nearest = method == 1;
    return MIN(method, 0);
}

static inline Point place(const Crop *crop, int64_t box, int axis, int64_t i) {
    const float *edges = crop->boxes + 4 * box + axis - HEIGHT;
    float last = (float)(crop->images->shape.dims[axis] - 1), gaps = (float)(crop->crops->shape.dims[axis] - 1);
    float at = gaps > 0 ? edges[0] * last + (float)i * ((edges[2] - edges[0]) * last / gaps)
                        : (edges[0] + edges[2]) / 2 * last;
    if (!(at >= 0 && at <= last))
        return (Point){false};
    int64_t low = MIN((int64_t)at, crop->images->shape.dims[axis] - 1);
    float fraction = at - (float)low;
    int64_t high = MIN(low + (fraction > 0), crop->images->shape.dims[axis] - 1),
            nearest = fraction < 0.5F ? low : high;
    return crop->op->nearest ? (Point){true, nearest, nearest}
                             : (Point){true, low, high, fraction, gaps > 0 ? (float)i / gaps : 0.5F};
}

static void add_box_gradient(const Crop *crop, int64_t box, int axis, Point point, float slope) {
    float *edges = crop->box_gradients + 4 * box + axis - HEIGHT, last = (float)(crop->images->shape.dims[axis] - 1);
    edges[0] += slope * last * (1 - point.along);
    edges[2] += slope * last * point.along;
}

static void crop_line(const Crop *crop, int64_t box, int64_t row) {
    int64_t width = crop->crops->shape.dims[WIDTH], channels = crop->crops->shape.dims[CHANNELS];
    Point y = place(crop, box, HEIGHT, row);
    float *top = line_of(crop->images, crop->owners[box], y.low),
          *bottom = line_of(crop->images, crop->owners[box], y.high);
    float *pixel = line_of(crop->crops, box, row);
    for (int64_t column = 0; column < width; column++, pixel += channels) {
        Point x = place(crop, box, WIDTH, column);
        int64_t left = x.low * channels, right = x.high * channels;
        if (!x.inside || !y.inside) {
            if (crop->op->pass == TO_CROPS)
                elements_fill(pixel, &crop->op->outside, sizeof *pixel, channels);
        } else if (crop->images->dtype == DT_UINT8) {
            interpolate_pixel(pixel, channels, top, bottom, y.fraction, left, right, x.fraction, true);
        } else if (crop->op->pass == TO_CROPS && crop->op->nearest) {
            memcpy(pixel, top + left, channels * sizeof *pixel);
        } else if (crop->op->pass == TO_CROPS) {
            interpolate_pixel(pixel, channels, top, bottom, y.fraction, left, right, x.fraction, false);
        } else if (crop->op->pass == TO_IMAGES) {
            float *corners[] = {top + left, top + right, bottom + left, bottom + right};
            for (int k = 0; k < (crop->op->nearest ? 1 : 4); k++) {
                float weight = (k & 1 ? x.fraction : 1 - x.fraction) * (k & 2 ? y.fraction : 1 - y.fraction),
                      *corner = corners[k];
#pragma omp simd
                for (int64_t i = 0; i < channels; i++)
                    corner[i] += weight * pixel[i];
            }
        } else {
            const float *a = top + left, *b = top + right, *c = bottom + left, *d = bottom + right;
            float down = 0, across = 0;
#pragma omp simd reduction(+ : down, across)
            for (int64_t i = 0; i < channels; i++) {
                down += pixel[i] * interpolate(c[i] - a[i], d[i] - b[i], x.fraction);
                across += pixel[i] * interpolate(b[i] - a[i], d[i] - c[i], y.fraction);
            }
            add_box_gradient(crop, box, HEIGHT, y, down);
            add_box_gradient(crop, box, WIDTH, x, across);
        }
    }
}

static void crop_boxes(void *context, int64_t begin, int64_t end) {
    const Crop *crop = context;
    for (int64_t box = begin; box < end; box++)
        for (int64_t row = 0; row < crop->crops->shape.dims[HEIGHT]; row++)
            crop_line(crop, box, row);
}

/* Boxes overlap, so one thread takes all those of an image. */
static void scatter_images(void *context, int64_t begin, int64_t end) {
    const Crop *crop = context;
    char *first = line_of(crop->images, begin, 0);
    memset(first, 0, (char *)line_of(crop->images, end, 0) - first);
    for (int64_t box = 0; box < crop->crops->shape.dims[BATCH]; box++)
        if (crop->owners[box] >= begin && crop->owners[box] < end)
            crop_boxes(context, box, box + 1);
}

static int read_boxes(Call *call, Crop *crop, const Shape *images, const Shape *crops) {
    const Tensor *boxes = call->in[1 + (crop->op->pass == TO_BOXES)],
                 *owners = call->in[2 + (crop->op->pass == TO_BOXES)];
    int64_t count = crops->dims[BATCH];
    TRY(check_images(images, call->status));
    TRY(check_images(crops, call->status));
    if (images->dims[CHANNELS] != crops->dims[CHANNELS])
        return call_invalid(call, "The images and the gradients must have the same depth");
    if (count > 0 || boxes->count > 0 || owners->count > 0) {
        TRY(check_shape(boxes, SHAPE(count, 4), "boxes", call->status));
        TRY(check_shape(owners, SHAPE(count), "box_index", call->status));
    }
    crop->boxes = boxes->data;
    crop->owners = owners->data;
    for (int64_t i = 0; i < count; i++)
        if (crop->owners[i] < 0 || crop->owners[i] >= images->dims[BATCH])
            return status_set(call->status, STATUS_OUT_OF_RANGE, "box_index has values outside [0, %" PRId64 ")",
                              images->dims[BATCH]);
    if (crop->op->pass == TO_CROPS && !elements_all_finite(DT_FLOAT, boxes->data, boxes->count))
        return call_invalid(call, "The boxes must be finite");
    return 0;
}

static int crop_kernel(Call *call) {
    const CropOp *op = call->state;
    Crop crop = {op, call->in[op->pass == TO_BOXES], call->in[0]};
    Shape images = crop.images->shape, crops = crop.crops->shape;
    if (op->pass == TO_CROPS) {
        TRY(shape_with_size(crop.images, call->in[3], &crops, call->status));
        crops.dims[BATCH] = call->in[2]->count;
    } else if (op->pass == TO_IMAGES) {
        TRY(tensor_to_shape(call->in[3], &images, call->status));
    }
    TRY(read_boxes(call, &crop, &images, &crops));
    Tensor *out = call_output(call, 0,
                              op->pass == TO_CROPS    ? &crops
                              : op->pass == TO_IMAGES ? &images
                                                      : SHAPE(crops.dims[BATCH], 4));
    if (!out)
        return -1;
    if (op->pass == TO_BOXES)
        crop.box_gradients = memset(out->data, 0, tensor_bytes(out));
    else
        *(op->pass == TO_CROPS ? &crop.crops : &crop.images) = out;
    if (crops.dims[CHANNELS] == 0)
        return 0;
    double each_box = (double)shape_product(&crops, HEIGHT, CHANNELS) * (8 + (double)crops.dims[CHANNELS]);
    if (op->pass == TO_IMAGES)
        parallel_for(images.dims[BATCH], each_box * (double)crops.dims[BATCH] / (double)images.dims[BATCH],
                     scatter_images, &crop);
    else
        parallel_for(crops.dims[BATCH], each_box, crop_boxes, &crop);
    return 0;
}

static int crop_cpu(Call *call) {
    return adapter_run(&((const CropOp *)call->state)->adapter, call, crop_kernel);
}

/* clang-format off */
#define CROP(pass) .variant = &(const CropPass){pass}, OP_STATE(CropOp, crop_init), .cpu = crop_cpu
#define METHOD "method: string = 'bilinear'"

OP_TABLE(
    {"CropAndResize", "image: T, boxes: float, box_ind: int32, crop_size: int32 -> crops: float",
     METHOD "; extrapolation_value: float = 0", TYPES_REAL, CROP(TO_CROPS)},
    {"CropAndResizeGradImage", "grads: float, boxes: float, box_ind: int32, image_size: int32 -> output: T", METHOD,
     TYPES_FLOAT, CROP(TO_IMAGES)},
    {"CropAndResizeGradBoxes", "grads: float, image: T, boxes: float, box_ind: int32 -> output: float", METHOD,
     TYPES_REAL, CROP(TO_BOXES)},
);
/* clang-format on */
