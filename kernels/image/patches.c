/* Copying parts of images as they are: every position of a sliding window, or one glimpse of each. */
#include <math.h>

#include "kernels/array/pad.h"
#include "kernels/dnn/window.h"
#include "kernels/image/images.h"
#include "kernels/random/sampler.h"

static int patches_init(const OpNode *node, void *state, Status *status) {
    WindowAttrs *attrs = state;
    TRY(window_attrs_init(attrs, node, attr_declared(node, "rates") ? 4 : 5, status));
    for (int i = 0; i < attrs->rank; i += attrs->rank - 1)
        if (attrs->sizes[i] != 1 || attrs->strides[i] != 1 || attrs->dilations[i] != 1)
            return status_set(status, STATUS_UNIMPLEMENTED, "Patches can only be taken across space");
    return 0;
}

static int patches_cpu(Call *call) {
    const WindowAttrs *attrs = call->state;
    Window window;
    TRY(window_init(&window, attrs, &call->in[0]->shape, attrs->sizes + 1, call->status));
    int64_t depth = shape_count(SHAPE(window.axes[0].size, window.axes[1].size, window.axes[2].size, window.channels),
                                call->status);
    TRY(depth);
    Shape shape = window_output_shape(&window, attrs->rank, depth);
    Tensor *out = call_output(call, 0, &shape);
    if (!out || out->count == 0)
        return out ? 0 : -1;
    int spatial = attrs->rank - 2;
    const WindowAxis *axes = window.axes + WINDOW_AXES - spatial;
    Margins margins = {0};
    for (int i = 0; i < spatial; i++) {
        margins.before[1 + i] = axes[i].before;
        margins.after[1 + i] = axes[i].after;
    }
    _cleanup_(tensor_unrefp) Tensor *padded = tensor_pad(call->in[0], &margins, NULL, call->status);
    if (!padded)
        return -1;
    Region region;
    region_init(&region, padded);
    for (int i = 0; i < spatial; i++) {
        region_insert(&region, 1 + spatial + i, (Axis){axes[i].size, region.axes[1 + i].stride * axes[i].dilation});
        region_narrow(&region, 1 + i, 0, axes[i].out, axes[i].stride);
    }
    region_pack(out, &region);
    return 0;
}

typedef enum Noise { NOISE_UNIFORM, NOISE_GAUSSIAN, NOISE_ZERO, NOISE_UNSET } Noise;

typedef struct GlimpseOp {
    bool centered, normalized, original; /* The original op takes every offset as that of a centre. */
    Noise noise;
} GlimpseOp;

static int glimpse_init(const OpNode *node, void *state, Status *status) {
    int noise = attr_choice(node, "noise", "uniform|gaussian|zero|", status);
    bool uniform = attr_bool(node, "uniform_noise");
    TRY(noise);
    if (uniform && noise != NOISE_UNIFORM && noise != NOISE_UNSET)
        return status_invalid(status, "uniform_noise and noise disagree");
    *(GlimpseOp *)state = (GlimpseOp){attr_bool(node, "centered"), attr_bool(node, "normalized"), node->op->variant,
                                      noise != NOISE_UNSET ? (Noise)noise
                                      : uniform            ? NOISE_UNIFORM
                                                           : NOISE_GAUSSIAN};
    return 0;
}

static int64_t glimpse_start(const GlimpseOp *op, float offset, float image, float glimpse) {
    bool of_centre = op->original || (op->normalized && op->centered);
    offset *= op->normalized ? image : 1;
    if (op->centered)
        offset = (of_centre ? offset / 2 : offset) + image / 2;
    return (int64_t)fminf(fmaxf(offset - (of_centre ? glimpse / 2 : 0), -glimpse), image);
}

/* Noise like the values at every `step` of an image: over their range, or with their mean and deviation. */
static void add_noise(Noise noise, Sampler *sampler, const float *image, int64_t count, float *glimpse, int64_t length,
                      int64_t step) {
    float low = INFINITY, high = -INFINITY;
    double sum = 0, squares = 0, values = (double)count / (double)step;
    for (int64_t i = 0; i < count; i += step) {
        low = MIN(low, image[i]);
        high = MAX(high, image[i]);
        sum += image[i];
        squares += (double)image[i] * image[i];
    }
    float mean = (float)(sum / values), deviation = (float)sqrt(fmax(squares - sum * sum / values, 0) / values),
          pair[2];
    for (int64_t i = 0; i < length; i += step) {
        uint32_t words[] = {sampler_word(sampler), sampler_word(sampler)};
        if (noise == NOISE_GAUSSIAN)
            normal_floats(words, pair);
        float value =
            noise == NOISE_GAUSSIAN ? mean + deviation * pair[0] : interpolate(low, high, uniform_float(words[0]));
        glimpse[i] = CLAMP(value, low, high);
    }
}

static int glimpse_cpu(Call *call) {
    const GlimpseOp *op = call->state;
    Tensor *images = call->in[0], *out;
    TRY(check_images(&images->shape, call->status));
    TRY(check_shape(call->in[1], SHAPE(2), "size", call->status));
    const int64_t *dims = images->shape.dims;
    TRY(check_shape(call->in[2], SHAPE(dims[BATCH], 2), "offsets", call->status));
    const int32_t *size = call->in[1]->data;
    Sampler sampler = {0};
    if (!(out = call_output(call, 0, SHAPE(dims[BATCH], size[0], size[1], dims[CHANNELS]))))
        return -1;
    TRY(call_stream(call, SOURCE_ENTROPY, 0, 0, &sampler.stream));
    for (int64_t image = 0; image < dims[BATCH] && out->count > 0; image++) {
        Region from, to;
        region_init(&from, images);
        region_init(&to, out);
        region_narrow(&from, BATCH, image, 1, 1);
        region_narrow(&to, BATCH, image, 1, 1);
        int64_t covered = dims[CHANNELS], length = out->count / dims[BATCH];
        for (int axis = HEIGHT; axis <= WIDTH; axis++) {
            int64_t wanted = size[axis - HEIGHT];
            int64_t start = glimpse_start(op, ((float *)call->in[2]->data)[2 * image + axis - HEIGHT],
                                          (float)dims[axis], (float)wanted);
            int64_t first = MAX(start, 0), count = MAX(MIN(start + wanted, dims[axis]) - first, 0);
            region_narrow(&from, axis, first, count, 1);
            region_narrow(&to, axis, first - start, count, 1);
            covered *= count;
        }
        float *glimpse = line_of(out, image, 0);
        int64_t step = op->noise == NOISE_GAUSSIAN ? dims[CHANNELS] : 1;
        if (covered < length && op->noise == NOISE_ZERO)
            memset(glimpse, 0, length * sizeof *glimpse);
        for (int64_t c = 0; covered < length && op->noise != NOISE_ZERO && c < step; c++)
            add_noise(op->noise, &sampler, (float *)line_of(images, image, 0) + c, images->count / dims[BATCH],
                      glimpse + c, length, step);
        if (covered > 0)
            region_copy(&to, &from);
    }
    return 0;
}

/* clang-format off */
#define PATCHES(more) "ksizes: list(int); strides: list(int); padding: string" more, TYPES_WITH_ZERO, \
    OP_STATE(WindowAttrs, patches_init), .cpu = patches_cpu
#define GLIMPSE "input: float, size: int32, offsets: float -> glimpse: float", \
    "centered: bool = true; normalized: bool = true; uniform_noise: bool = true; noise: string = 'uniform'", \
    OP_STATE(GlimpseOp, glimpse_init), .cpu = glimpse_cpu

OP_TABLE(
    {"ExtractImagePatches", "images: T -> patches: T", PATCHES("; rates: list(int)")},
    {"ExtractVolumePatches", "input: T -> patches: T", PATCHES("")},
    {"ExtractGlimpse", GLIMPSE, .variant = "original"},
    {"ExtractGlimpseV2", GLIMPSE},
);
/* clang-format on */
