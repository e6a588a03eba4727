/* Converting between RGB and HSV, and adjusting hue, saturation and contrast. */
#include "kernels/image/images.h"
#include "kernels/image/loops.h"
#include "kernels/math/elements.h"
#include "kernels/nn/adapter.h"
#include "kernels/parallel.h"

typedef struct ColorJob {
    const Tensor *in, *out;
    float amount;
    ColorChange change;
    int64_t pixels, channels; /* Of one image, for contrast. */
    float *means;
} ColorJob;

static int color_init(const OpNode *node, void *state, Status *status) {
    *(Adapter *)state = adapter_for(node, elements_working_type(node->input_types[0]), 1, 1);
    return 0;
}

static void recolor_pixels(void *context, int64_t begin, int64_t end) {
    const ColorJob *job = context;
    ISA_PICK(image_loops)
        .recolor[job->in->dtype == DT_DOUBLE](job->change, job->amount, element_at(job->out, 3 * begin),
                                              element_at(job->in, 3 * begin), end - begin);
}

static int recolor(Call *call) {
    ColorJob job = {call->in[0], .change = *(const ColorChange *)call->kernel->op->variant};
    const Shape *shape = &job.in->shape;
    TRY(check_min_rank(job.in, call->n_in > 1 ? 3 : 1, "input", call->status));
    if (shape->dims[shape->rank - 1] != 3)
        return status_set(call->status, call->n_in > 1 ? STATUS_INVALID_ARGUMENT : STATUS_FAILED_PRECONDITION,
                          "The input must have 3 channels, but has shape %s", SHAPE_TEXT(shape));
    if (call->n_in > 1)
        TRY(call_float(call, 1, job.change == ROTATE_HUE ? "delta" : "scale", &job.amount));
    if (!(job.out = call_output(call, 0, shape)))
        return -1;
    parallel_for(job.in->count / 3, 2, recolor_pixels, &job);
    return 0;
}

static void contrast_images(void *context, int64_t begin, int64_t end) {
    const ColorJob *job = context;
    int64_t size = job->pixels * job->channels;
    for (int64_t image = begin; image < end; image++)
        ISA_PICK(image_loops)
            .contrast((float *)job->out->data + image * size, (float *)job->in->data + image * size, job->pixels,
                      job->channels, job->amount, job->means + begin * job->channels * CONTRAST_LANES);
}

static int contrast(Call *call) {
    ColorJob job = {call->in[0]};
    const Shape *shape = &job.in->shape;
    TRY(check_min_rank(job.in, 3, "input", call->status));
    TRY(call_float(call, 1, "contrast_factor", &job.amount));
    if (!(job.out = call_output(call, 0, shape)) || job.out->count == 0)
        return job.out ? 0 : -1;
    int64_t images = shape_product(shape, 0, shape->rank - 3);
    job.pixels = shape_product(shape, shape->rank - 3, shape->rank - 1);
    job.channels = shape->dims[shape->rank - 1];
    if (!(job.means = call_scratch(call, images * job.channels, CONTRAST_LANES * sizeof(float))))
        return -1;
    parallel_for(images, 0.5 * (double)(job.pixels * job.channels), contrast_images, &job);
    return 0;
}

static int color_cpu(Call *call) {
    return adapter_run(call->state, call, call->kernel->op->variant ? recolor : contrast);
}

/* clang-format off */
#define COLOR(allowed) "T: type = float", allowed, OP_STATE(Adapter, color_init), .cpu = color_cpu
#define CHANGE(change) .variant = &(const ColorChange){change}
#define SINGLE (TYPE(DT_FLOAT) | TYPE(DT_HALF))

OP_TABLE(
    {"RGBToHSV", "images: T -> output: T", COLOR(TYPES_FLOAT), CHANGE(RGB_TO_HSV)},
    {"HSVToRGB", "images: T -> output: T", COLOR(TYPES_FLOAT), CHANGE(HSV_TO_RGB)},
    {"AdjustHue", "images: T, delta: float -> output: T", COLOR(SINGLE), CHANGE(ROTATE_HUE)},
    {"AdjustSaturation", "images: T, scale: float -> output: T", COLOR(SINGLE), CHANGE(SCALE_SATURATION)},
    {"AdjustContrastv2", "images: T, contrast_factor: float -> output: T", COLOR(SINGLE)},
);
/* clang-format on */
