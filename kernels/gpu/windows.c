/* Convolution and pooling, brought into the forms that cuDNN takes. */
#include "kernels/array/pad.h"
#include "kernels/gpu/dnn.h"
#include "kernels/gpu/launch.h"

/* The library visits all of a window, where the CPU skips what lies outside the image. */
#define MOST_POOLING_PADDING 64

G_STATIC_ASSERT(WINDOW_AXES == GPU_SPATIAL_AXES);

static bool fit_the_library(Tensor *const *tensors, int count, const Window *window) {
    bool fit = true;
    for (int i = 0; i < count; i++)
        fit &= tensors[i]->count <= INT32_MAX;
    for (const WindowAxis *axis = window->axes; axis < window->axes + WINDOW_AXES; axis++)
        fit &=
            MAX(MAX(axis->size, axis->stride), MAX(axis->dilation, axis->in + axis->before + axis->after)) <= INT32_MAX;
    if (!fit)
        launch_decline("slide a window over 2^31 elements");
    return !launch_failure()->code;
}

static GpuWindowAxis describe_axis(const WindowAxis *axis) {
    return (GpuWindowAxis){axis->in, axis->out, axis->size, axis->stride, axis->dilation, axis->before};
}

/* How many more outputs there are than with the front padding on both sides. */
static int64_t extra_outputs(const WindowAxis *axis) {
    int64_t room = axis->in + 2 * axis->before - ((axis->size - 1) * axis->dilation + 1);
    return room < 0 ? INT64_MAX : axis->out - (room / axis->stride + 1);
}

/* Fills `to`, seen as a matrix of `rows` rows, with the transpose of `from`. */
static void transpose_into(Tensor *to, int64_t rows, Tensor *from) {
    Region region;
    region_init_as(&region, from, SHAPE(from->count / rows, rows));
    region_permute(&region, (int[]){1, 0});
    region_pack(to, &region);
}

static void convolve_evenly_padded(const ConvShape *shape, ConvTensor result, Tensor *const tensors[CONV_TENSORS]) {
    Tensor *filter = tensors[CONV_FILTER];
    if (!fit_the_library(tensors, CONV_TENSORS, &shape->window))
        return;
    _cleanup_(tensor_unrefp) Tensor *by_output =
        tensor_new_on(filter->gpu, filter->dtype, &filter->shape, launch_failure());
    if (!by_output)
        return;
    if (result != CONV_FILTER)
        transpose_into(by_output, shape->out_channels, filter);

    Launch launch;
    launch_begin(&launch, filter->gpu);
    GpuLibraryCall call;
    launch_describe(&launch, GPU_CONVOLUTION, filter->dtype, &call);
    call.convolution.batch = shape->window.batch;
    call.convolution.channels = shape->window.channels;
    call.convolution.out_channels = shape->out_channels;
    call.convolution.groups = shape->groups;
    call.convolution.result = result == CONV_INPUT    ? GPU_CONV_INPUT
                              : result == CONV_FILTER ? GPU_CONV_FILTER
                                                      : GPU_CONV_OUTPUT;
    for (int i = 0; i < WINDOW_AXES; i++)
        call.convolution.axes[i] = describe_axis(&shape->window.axes[i]);
    for (ConvTensor i = 0; i < CONV_TENSORS; i++)
        (i == result ? launch_write : launch_read_aligned)(&launch, i == CONV_FILTER ? by_output : tensors[i]);
    launch_library(&launch, &call);

    if (result == CONV_FILTER)
        transpose_into(filter, filter->count / shape->out_channels, by_output);
}

void gpu_convolve(const ConvShape *shape, ConvTensor result, Tensor *const tensors[CONV_TENSORS]) {
    const Window *window = &shape->window;
    ConvShape padded = *shape;
    Margins margins = {0};
    Shape inside = *SHAPE(window->batch, window->axes[0].in, window->axes[1].in, window->axes[2].in, window->channels);
    Shape outside = inside;
    for (int i = 0; i < WINDOW_AXES; i++) {
        WindowAxis *axis = &padded.window.axes[i];
        if (extra_outputs(axis) == 0)
            continue;
        margins.before[i + 1] = axis->before;
        margins.after[i + 1] = axis->after;
        outside.dims[i + 1] = axis->in += axis->before + axis->after;
        axis->before = axis->after = 0;
    }
    if (shape_equal(&inside, &outside)) {
        convolve_evenly_padded(shape, result, tensors);
        return;
    }

    Tensor *input = tensors[CONV_INPUT];
    Status *failure = launch_failure();
    _cleanup_(tensor_unrefp) Tensor *images =
        failure->code ? NULL : tensor_view(input, input->dtype, &inside, 0, failure);
    _cleanup_(tensor_unrefp) Tensor *wider = !images ? NULL
                                             : result == CONV_INPUT
                                                 ? tensor_new_on(input->gpu, input->dtype, &outside, failure)
                                                 : tensor_pad(images, &margins, NULL, failure);
    if (!wider)
        return;
    convolve_evenly_padded(&padded, result, (Tensor *[]){wider, tensors[CONV_FILTER], tensors[CONV_OUTPUT]});
    if (result == CONV_INPUT) {
        Region region;
        region_init_inside(&region, wider, &margins, inside.rank);
        region_pack(input, &region);
    }
}

void gpu_pool(const Window *window, PoolPass pass, Tensor *const *in, Tensor *result) {
    for (const WindowAxis *axis = window->axes; axis < window->axes + WINDOW_AXES; axis++)
        if (extra_outputs(axis) < 0 || extra_outputs(axis) > 1 || axis->before >= axis->size ||
            axis->before > MOST_POOLING_PADDING)
            launch_decline("pool with such wide or uneven padding");
    if (!fit_the_library((Tensor *[]){in[0], result}, 2, window))
        return;
    /* The library wants the images for an average's gradient too, though the op has only their shape. */
    _cleanup_(tensor_unrefp) Tensor *unread =
        pass == POOL_AVERAGE_GRAD ? tensor_new_on(result->gpu, result->dtype, &result->shape, launch_failure()) : NULL;

    Launch launch;
    launch_begin(&launch, result->gpu);
    GpuLibraryCall call;
    launch_describe(&launch, GPU_POOLING, result->dtype, &call);
    call.pooling.batch = window->batch;
    call.pooling.channels = window->channels;
    call.pooling.average = pass == POOL_AVERAGE || pass == POOL_AVERAGE_GRAD;
    call.pooling.gradient = pool_scatters(pass);
    for (int i = 0; i < WINDOW_AXES; i++)
        call.pooling.axes[i] = describe_axis(&window->axes[i]);
    launch_read_aligned(&launch, unread ?: in[0]);
    if (call.pooling.gradient) {
        launch_read_aligned(&launch, in[1]);
        launch_read_aligned(&launch, in[call.pooling.average ? 1 : 2]);
    }
    launch_write(&launch, result);
    launch_library(&launch, &call);
}
