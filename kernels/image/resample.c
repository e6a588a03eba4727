/* Resizing by a separable filter: bicubic, by area, and the kernels of ScaleAndTranslate. A gradient is the same with
 * the filters transposed. Positions are worked out in float, as in TensorFlow. */
#include <float.h>
#include <math.h>

#include "kernels/image/images.h"
#include "kernels/image/loops.h"
#include "kernels/math/elements.h"
#include "kernels/nn/adapter.h"
#include "kernels/parallel.h"

typedef enum Method { LANCZOS1, LANCZOS3, LANCZOS5, GAUSSIAN, BOX, TRIANGLE, KEYS, MITCHELL, BICUBIC, AREA } Method;
static const float radii[] = {1, 3, 5, 1.5F, 1, 1, 2, 2, 2, 0.5F};

typedef struct ResampleKind {
    Method method; /* Unless the op has a kernel_type. */
    bool gradient;
} ResampleKind;

typedef struct ResampleOp {
    ResampleKind kind;
    Alignment alignment;
    bool antialias;
    Adapter adapter;
} ResampleOp;

static int resample_init(const OpNode *node, void *state, Status *status) {
    ResampleOp *op = state;
    op->kind = *(const ResampleKind *)node->op->variant;
    op->adapter = adapter_for(node, DT_FLOAT, 0, 1);
    if (!attr_declared(node, "kernel_type"))
        return alignment_init(node, &op->alignment, status);
    int method = attr_choice(node, "kernel_type",
                             "lanczos1|lanczos3|lanczos5|gaussian|box|triangle|keyscubic|mitchellcubic", status);
    op->kind.method = method;
    op->antialias = attr_bool(node, "antialias");
    return MIN(method, 0);
}

/* Mitchell and Netravali's family, which includes Keys's with b = 0. */
static double cubic(double x, double b, double c) {
    if (x < 1)
        return (((12 - 9 * b - 6 * c) * x - 18 + 12 * b + 6 * c) * x * x + 6 - 2 * b) / 6;
    return x < 2 ? ((((-b - 6 * c) * x + 6 * b + 30 * c) * x - 12 * b - 48 * c) * x + 8 * b + 24 * c) / 6 : 0;
}

static float kernel_at(Method method, float x) {
    float radius = radii[method], angle = (float)M_PI * x;
    switch (method) {
    case GAUSSIAN: return x < radius ? expf(-2 * x * x) : 0;
    case BOX: return x < 0.5F ? 1 : x == 0.5F ? 0.5F : 0;
    case TRIANGLE: return MAX(1 - x, 0);
    case KEYS: return (float)cubic(x, 0, 0.5);
    case MITCHELL: return (float)cubic(x, 1.0 / 3, 1.0 / 3);
    default: return x > radius ? 0 : x <= 1e-3F ? 1 : radius * sinf(angle) * sinf(angle / radius) / (angle * angle);
    }
}

/* One axis. Resized pixel i has its centre at (i + 0.5) * step + shift in the original. */
typedef struct Placement {
    int64_t original, resized;
    float step, shift, stretch;
} Placement;

static int64_t normalize(Tap *taps, int64_t count) {
    float total = 0;
    for (int64_t i = 0; i < count; i++)
        total += taps[i].weight;
    for (int64_t i = 0; i < count; i++)
        taps[i].weight *= 1 / total;
    return fabsf(total) >= 1000 * FLT_MIN ? count : 0;
}

static int32_t nearest_inside(const Placement *axis, float position) {
    return (int32_t)fmin(fmax(position, 0), (double)axis->original - 1);
}

/* These three write the taps of one resized pixel, at most `room`, and return how many there are. */
static int64_t kernel_taps(const ResampleOp *op, const Placement *axis, int64_t i, Tap *taps, int64_t room) {
    float centre = ((float)i + 0.5F) * axis->step + axis->shift, reach = radii[op->kind.method] * axis->stretch;
    if (!(centre >= 0 && centre <= (float)axis->original))
        return 0;
    int32_t first = nearest_inside(axis, ceilf(centre - reach - 0.5F));
    int64_t count = MIN(nearest_inside(axis, floorf(centre + reach - 0.5F)) - first + 1, room);
    for (int32_t j = 0; j < count; j++)
        taps[j] = (Tap){first + j,
                        kernel_at(op->kind.method, fabsf(((float)(first + j) + 0.5F - centre) * (1 / axis->stretch)))};
    return normalize(taps, MAX(count, 0));
}

static int64_t bicubic_taps(const ResampleOp *op, const Placement *axis, int64_t i, Tap *taps, int64_t room) {
    bool centred = op->alignment == ALIGN_CENTERS;
    float half = centred ? 0.5F : 0, position = ((float)i + half) * axis->step - half, low = floorf(position);
    /* TensorFlow looks its weights up in a table of this many steps. */
    float fraction = rintf((position - low) * 1024) / 1024;
    for (int j = -1; j <= 2; j++) {
        int32_t source = nearest_inside(axis, low + (float)j);
        bool dropped = centred && (float)source != low + (float)j;
        taps[j + 1] = (Tap){source, dropped ? 0 : (float)cubic(fabsf((float)j - fraction), 0, centred ? 0.5 : 0.75)};
    }
    return centred ? normalize(taps, 4) : 4;
}

static int64_t area_taps(const ResampleOp *op, const Placement *axis, int64_t i, Tap *taps, int64_t room) {
    float begin = (float)i * axis->step, end = (float)(i + 1) * axis->step;
    int64_t count = MIN((int64_t)(ceilf(end) - floorf(begin)), room);
    for (int64_t j = 0; j < count; j++) {
        float source = floorf(begin) + (float)j;
        taps[j] = (Tap){nearest_inside(axis, source), (MIN(end, source + 1) - MAX(begin, source)) / axis->step};
    }
    return count;
}

static int filter_new(Call *call, int64_t positions, int64_t taps, Filter *ret) {
    ret->starts = call_scratch(call, positions + 2, sizeof *ret->starts);
    return ret->starts && (ret->taps = call_scratch(call, taps, sizeof *ret->taps)) ? 0 : -1;
}

static int transpose(Call *call, const Placement *axis, Filter *filter) {
    Filter from = *filter;
    int64_t taps = from.starts[axis->resized];
    TRY(filter_new(call, axis->original, taps, filter));
    int64_t *starts = memset(filter->starts, 0, (axis->original + 2) * sizeof *starts);
    for (int64_t i = 0; i < taps; i++)
        starts[from.taps[i].source + 2L]++;
    for (int64_t i = 2; i <= axis->original; i++)
        starts[i] += starts[i - 1];
    for (int32_t position = 0; position < axis->resized; position++)
        for (const Tap *tap = from.taps + from.starts[position]; tap < from.taps + from.starts[position + 1]; tap++)
            filter->taps[starts[tap->source + 1]++] = (Tap){position, tap->weight};
    return 0;
}

static int make_filter(Call *call, int dimension, int64_t given, int64_t result, Filter *ret) {
    const ResampleOp *op = call->state;
    Method method = op->kind.method;
    Placement axis = {op->kind.gradient ? result : given, op->kind.gradient ? given : result};
    axis.step = resize_step(op->alignment, axis.original, axis.resized);
    if (call->n_in > 2) {
        TRY(check_shape(call->in[2], SHAPE(2), "scale", call->status));
        TRY(check_shape(call->in[3], SHAPE(2), "translation", call->status));
        float scale = ((float *)call->in[2]->data)[dimension - HEIGHT];
        if (!(scale > 0))
            return call_invalid(call, "Scale must be greater than zero, but is %g", scale);
        axis.step = 1 / scale;
        axis.shift = -axis.step * ((float *)call->in[3]->data)[dimension - HEIGHT];
    }
    axis.stretch = op->antialias || method == AREA ? MAX(axis.step, 1) : 1;
    int64_t room = (int64_t)fmin(2 * radii[method] * axis.stretch, (double)axis.original) + 4;
    TRY(filter_new(call, axis.resized, axis.resized * room, ret));
    ret->starts[0] = 0;
    for (int64_t i = 0; i < axis.resized; i++)
        ret->starts[i + 1] =
            ret->starts[i] + (method == AREA      ? area_taps
                              : method == BICUBIC ? bicubic_taps
                                                  : kernel_taps)(op, &axis, i, ret->taps + ret->starts[i], room);
    return op->kind.gradient ? transpose(call, &axis, ret) : 0;
}

typedef struct Resample {
    const Tensor *in, *out;
    Filter rows, columns;
    int shares;
    float *lines; /* Two of the input's for each share. */
} Resample;

static void resample_shares(void *context, int64_t begin, int64_t end) {
    const Resample *job = context;
    const ImageLoops *loops = &ISA_PICK(image_loops);
    const int64_t *dims = job->out->shape.dims;
    int64_t length = shape_product(&job->in->shape, WIDTH, 4), lines = dims[BATCH] * dims[HEIGHT];
    float *sum = job->lines + 2 * begin * length, *converted = sum + length;
    for (int64_t line = lines * begin / job->shares; line < lines * end / job->shares; line++) {
        int64_t image = line / dims[HEIGHT], y = line % dims[HEIGHT];
        const Tap *first = job->rows.taps + job->rows.starts[y], *past = job->rows.taps + job->rows.starts[y + 1];
        if (first == past)
            memset(sum, 0, length * sizeof *sum);
        for (const Tap *tap = first; tap < past; tap++)
            loops->add_line(
                sum, elements_as(DT_FLOAT, converted, job->in->dtype, line_of(job->in, image, tap->source), length),
                tap->weight, length, tap == first);
        loops->filter_pixels(line_of(job->out, image, y), sum, &job->columns, dims[WIDTH], dims[CHANNELS]);
    }
}

static int resample(Call *call) {
    Resample job = {call->in[0]};
    Shape shape;
    TRY(resized_shape(call, ((const ResampleOp *)call->state)->kind.gradient, &shape));
    if (!(job.out = call_output(call, 0, &shape)) || job.out->count == 0)
        return job.out ? 0 : -1;
    TRY(make_filter(call, HEIGHT, job.in->shape.dims[HEIGHT], shape.dims[HEIGHT], &job.rows));
    TRY(make_filter(call, WIDTH, job.in->shape.dims[WIDTH], shape.dims[WIDTH], &job.columns));
    double nanoseconds = (double)job.in->count + 2 * (double)job.out->count;
    job.shares = parallel_threads(nanoseconds);
    if (!(job.lines = call_scratch(call, shape_product(&job.in->shape, WIDTH, 4), 2 * sizeof(float) * job.shares)))
        return -1;
    parallel_for(job.shares, nanoseconds, resample_shares, &job);
    return 0;
}

static int resample_cpu(Call *call) {
    return adapter_run(&((const ResampleOp *)call->state)->adapter, call, resample);
}

/* clang-format off */
#define RESAMPLE(...) .variant = &(const ResampleKind){__VA_ARGS__}, OP_STATE(ResampleOp, resample_init), \
    .cpu = resample_cpu
#define RESIZE "images: T, size: int32 -> resized_images: float"
#define KERNEL "kernel_type: string = 'lanczos3'; antialias: bool = true"

OP_TABLE(
    {"ResizeArea", RESIZE, "align_corners: bool = false", TYPES_REAL, RESAMPLE(AREA)},
    {"ResizeBicubic", RESIZE, ALIGNMENT_ATTRS, TYPES_REAL, RESAMPLE(BICUBIC)},
    {"ResizeBicubicGrad", "grads: float, original_image: T -> output: T", ALIGNMENT_ATTRS, TYPES_FLOAT,
     RESAMPLE(BICUBIC, .gradient = true)},
    {"ScaleAndTranslate", "images: T, size: int32, scale: float, translation: float -> resized_images: float", KERNEL,
     TYPES_REAL, RESAMPLE(.gradient = false)},
    {"ScaleAndTranslateGrad", "grads: T, original_image: T, scale: float, translation: float -> output: T", KERNEL,
     TYPE(DT_FLOAT), RESAMPLE(.gradient = true)},
);
/* clang-format on */
