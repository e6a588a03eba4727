#include "kernels/dnn/channelwise.h"

#include "kernels/array/access.h"
#include "kernels/dnn/loops.h"
#include "kernels/dnn/primitive.h"
#include "kernels/math/elements.h"
#include "kernels/nn/adapter.h"
#include "kernels/parallel.h"

typedef struct Parts {
    Channelwise job;
    DType dtype;
    int64_t count;
    char *filters; /* The gradient of the filter from each part but the first, which uses the result. */
} Parts;

static size_t filter_bytes(const Parts *parts) {
    return window_taps(&parts->job.window) * parts->job.window.channels * dtype_size(parts->dtype);
}

static void run_parts(void *context, int64_t begin, int64_t end) {
    const Parts *parts = context;
    Channelwise job = parts->job;
    int64_t per_image = window_out_pixels(&job.window), pixels = job.window.batch * per_image;
    size_t image_bytes = window_in_pixels(&job.window) * job.window.channels * dtype_size(parts->dtype);
    void (*loop)(const Channelwise *, int64_t, int64_t) = ISA_PICK(dnn_loops).channelwise[parts->dtype];
    for (int64_t part = begin; part < end; part++) {
        if (job.result == CONV_FILTER)
            job.data[CONV_FILTER] =
                memset(part ? parts->filters + (part - 1) * filter_bytes(parts) : job.data[CONV_FILTER], 0,
                       filter_bytes(parts));
        if (job.result != CONV_INPUT) {
            loop(&job, pixels * part / parts->count, pixels * (part + 1) / parts->count);
            continue;
        }
        /* Windows overlap, so one thread takes a whole image. */
        for (int64_t image = part; image < job.window.batch; image += parts->count) {
            memset((char *)job.data[CONV_INPUT] + image * image_bytes, 0, image_bytes);
            loop(&job, image * per_image, (image + 1) * per_image);
        }
    }
}

/* No tensor is empty. */
static int channelwise_run(Call *call, const Channelwise *job, DType dtype) {
    const Window *window = &job->window;
    double nanoseconds = (double)(window->batch * window_out_pixels(window)) * (double)window_taps(window) *
                         (2 + 0.1 * (double)window->channels);
    Parts parts = {*job, dtype, parallel_threads(nanoseconds)};
    int64_t extra = job->result == CONV_FILTER ? parts.count - 1 : 0;
    if (!(parts.filters = call_scratch(call, extra, filter_bytes(&parts))))
        return -1;
    parallel_for(parts.count, nanoseconds, run_parts, &parts);
    for (int64_t i = 0; i < extra; i++)
        elements_apply(FORMULA_ADD, dtype, job->data[CONV_FILTER], job->data[CONV_FILTER],
                       parts.filters + i * filter_bytes(&parts), window_taps(window) * window->channels);
    return 0;
}

typedef struct Repeat {
    DType dtype;
    void *narrow, *wide;
    int64_t times;
    bool fold;
} Repeat;

static void repeat_range(void *context, int64_t begin, int64_t end) {
    const Repeat *r = context;
    ISA_PICK(dnn_loops).repeat[r->dtype](elements_at(r->narrow, r->dtype, begin),
                                         elements_at(r->wide, r->dtype, begin * r->times), end - begin, r->times,
                                         r->fold);
}

/* With several outputs for each input channel, the input is first given that many copies of each. */
int convolve_channelwise(Call *call, const Convolution *convolution) {
    Convolution wide = *convolution;
    Window *window = &wide.shape.window;
    int64_t count = window->batch * window_in_pixels(window) * window->channels;
    Repeat repeat = {wide.dtype, wide.data[CONV_INPUT], NULL, wide.shape.out_channels / window->channels,
                     wide.result == CONV_INPUT};
    int outcome = PRIMITIVE_UNAVAILABLE;
    if (repeat.times > 1) {
        if (!(wide.data[CONV_INPUT] = repeat.wide = call_scratch(call, count, repeat.times * dtype_size(wide.dtype))))
            return -1;
        window->channels = wide.shape.groups = wide.shape.out_channels;
        if (!repeat.fold)
            parallel_for(count, 0.3 * (double)repeat.times, repeat_range, &repeat);
        TRY(outcome = convolve_onednn(call, &wide));
    }
    void *const *data = wide.data;
    if (outcome == PRIMITIVE_UNAVAILABLE)
        TRY(channelwise_run(
            call,
            &(Channelwise){
                *window, false, wide.result, {data[0], data[1], data[2]}, data[CONV_INPUT], data[CONV_FILTER]},
            wide.dtype));
    if (repeat.times > 1 && repeat.fold)
        parallel_for(count, 0.3 * (double)repeat.times, repeat_range, &repeat);
    return 0;
}

typedef struct DilationOp {
    WindowAttrs attrs;
    Adapter adapter;
} DilationOp;

static int dilation_init(const OpNode *node, void *state, Status *status) {
    DilationOp *op = state;
    TRY(window_attrs_init(&op->attrs, node, 4, status));
    for (int i = 0; i < 4; i += 3)
        if (op->attrs.strides[i] != 1 || op->attrs.dilations[i] != 1)
            return status_set(status, STATUS_UNIMPLEMENTED, "Strides and rates are only supported across space");
    DType dtype = node->output_types[0];
    op->adapter =
        adapter_for(node, dtype_in(dtype, TYPES_INTEGER) ? DT_INT64 : elements_working_type(dtype), ADAPT_ALL, 1);
    return 0;
}

static int dilate(Call *call) {
    const Tensor *images = call->in[CONV_INPUT], *filter = call->in[CONV_FILTER];
    Channelwise job = {.dilates = true,
                       .result = *(const ConvTensor *)call->kernel->op->variant,
                       .images = images->data,
                       .weights = filter->data};
    TRY(tensor_check_rank(filter, 3, "filter", call->status));
    TRY(window_init(&job.window, &((DilationOp *)call->state)->attrs, &images->shape, filter->shape.dims,
                    call->status));
    TRY(check_shape(filter, SHAPE(MAX(filter->shape.dims[0], 1), MAX(filter->shape.dims[1], 1), job.window.channels),
                    "filter", call->status));
    Shape shape = window_output_shape(&job.window, 4, job.window.channels);
    if (job.result != CONV_OUTPUT) {
        TRY(check_shape(call->in[CONV_OUTPUT], &shape, "out_backprop", call->status));
        job.data[CONV_OUTPUT] = call->in[CONV_OUTPUT]->data;
    }
    Tensor *out = call_output(call, 0, job.result == CONV_OUTPUT ? &shape : &call->in[job.result]->shape);
    if (!out)
        return -1;
    job.data[job.result] = out->data;
    if (images->count > 0 && window_out_pixels(&job.window) > 0)
        return channelwise_run(call, &job, out->dtype);
    memset(out->data, 0, tensor_bytes(out));
    return 0;
}

static int dilation_cpu(Call *call) {
    return adapter_run(&((const DilationOp *)call->state)->adapter, call, dilate);
}

/* clang-format off */
#define DILATION(result) "strides: list(int); rates: list(int); padding: string", TYPES_REAL, \
    .variant = &(const ConvTensor){result}, OP_STATE(DilationOp, dilation_init), .cpu = dilation_cpu

OP_TABLE(
    {"Dilation2D", "input: T, filter: T -> output: T", DILATION(CONV_OUTPUT)},
    {"Dilation2DBackpropInput", "input: T, filter: T, out_backprop: T -> in_backprop: T", DILATION(CONV_INPUT)},
    {"Dilation2DBackpropFilter", "input: T, filter: T, out_backprop: T -> filter_backprop: T", DILATION(CONV_FILTER)},
);
/* clang-format on */
