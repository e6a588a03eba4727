/* Convolution by oneDNN's direct kernels. Images stay channels-last, because reordering them to a blocked layout and
 * back costs about as much as it gains. The filter is small, and takes whatever layout the kernel likes. */
#include <string.h>

#include "kernels/dnn/convolution.h"
#include "kernels/dnn/primitive.h"

/* oneDNN unrolls its kernels over the window, addresses an image with 32-bit offsets, and counts the work on a batch in
 * an int. */
#define MAX_SPAN 64
#define MAX_ELEMENTS (INT32_MAX / 16)

/* The floats in one AVX2 register. */
#define VECTOR_LANES 8

typedef struct Key {
    ConvShape shape;
    int64_t result;
} Key;

static bool is_ordinary(const ConvShape *shape) {
    const Window *window = &shape->window;
    for (int i = 0; i < WINDOW_AXES; i++) {
        const WindowAxis *axis = &window->axes[i];
        int64_t span = (axis->size - 1) * axis->dilation + 1;
        if (MAX(span, MAX(axis->stride, axis->dilation)) > MAX_SPAN || MAX(axis->before, axis->after) >= span ||
            span > axis->in)
            return false;
    }
    int64_t image = MAX(window_in_pixels(window) * window->channels, window_out_pixels(window) * shape->out_channels);
    return image <= MAX_ELEMENTS && convolution_patch_size(shape) * shape->out_channels <= MAX_ELEMENTS &&
           window->batch <= MIN(MAX_ELEMENTS, INT32_MAX / image);
}

static bool declines(const void *pointer, const char *implementation) {
    const Key *key = pointer;
    if (strstr(implementation, "ref") || strstr(implementation, "gemm:"))
        return true;
    if (key->shape.groups > 1)
        return false;
    int64_t channels = key->shape.window.channels;
    /* The gradient of the input is vectorised over its channels, so with few of them most lanes do nothing. */
    if (key->result == CONV_INPUT)
        return channels < VECTOR_LANES;
    /* Without AVX-512, the filter's gradient has too few registers to keep up with a matrix product, once there are
     * enough channels to pay for unrolling the windows. */
    return key->result == CONV_FILTER && !strstr(implementation, "avx512") && channels >= VECTOR_LANES &&
           key->shape.out_channels >= (int64_t)4 * VECTOR_LANES;
}

static dnnl_status_t describe(const void *pointer, PrimitiveSpec *spec) {
    const Key *key = pointer;
    const ConvShape *shape = &key->shape;
    const Window *window = &shape->window;
    int spatial = window->axes[0].in == 1 && window->axes[0].out == 1 && window->axes[0].size == 1 ? 2 : 3;
    int64_t group_in = window->channels / shape->groups, group_out = shape->out_channels / shape->groups;

    dnnl_dims_t input = {window->batch, window->channels}, output = {window->batch, shape->out_channels};
    dnnl_dims_t filter = {shape->groups, group_out, group_in}, filter_steps = {group_out, 1, shape->out_channels};
    dnnl_dims_t strides = {0}, gaps = {0}, before = {0}, after = {0};
    int64_t step = group_in * shape->out_channels;
    for (int i = spatial - 1; i >= 0; i--) {
        const WindowAxis *axis = &window->axes[WINDOW_AXES - spatial + i];
        input[2 + i] = axis->in;
        output[2 + i] = axis->out;
        filter[3 + i] = axis->size;
        filter_steps[3 + i] = step;
        step *= axis->size;
        strides[i] = axis->stride;
        gaps[i] = axis->dilation - 1;
        before[i] = axis->before;
        after[i] = axis->after;
    }

    dnnl_memory_desc_t layouts[CONV_TENSORS], any_filter;
    dnnl_memory_desc_t *x = &layouts[CONV_INPUT], *y = &layouts[CONV_OUTPUT];
    dnnl_format_tag_t channels_last = spatial == 2 ? dnnl_nhwc : dnnl_ndhwc;
    int ungrouped = shape->groups == 1, filter_rank = spatial + 3 - ungrouped;
    if (dnnl_memory_desc_init_by_tag(x, spatial + 2, input, dnnl_f32, channels_last) ||
        dnnl_memory_desc_init_by_tag(y, spatial + 2, output, dnnl_f32, channels_last) ||
        dnnl_memory_desc_init_by_tag(&any_filter, filter_rank, filter + ungrouped, dnnl_f32, dnnl_format_tag_any) ||
        dnnl_memory_desc_init_by_strides(&layouts[CONV_FILTER], filter_rank, filter + ungrouped, dnnl_f32,
                                         filter_steps + ungrouped))
        return dnnl_invalid_arguments;

    static const int arguments[CONV_TENSORS][CONV_TENSORS] = {
        [CONV_INPUT] = {DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST},
        [CONV_FILTER] = {DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST},
        [CONV_OUTPUT] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST},
    };
    for (int i = 0; i < CONV_TENSORS; i++)
        primitive_add_operand(spec, arguments[key->result][i], i == key->result, &layouts[i]);
    spec->declines = declines;
    spec->is_backward = key->result != CONV_OUTPUT;

    dnnl_status_t result = dnnl_dilated_convolution_forward_desc_init(&spec->forward.convolution, dnnl_forward_training,
                                                                      dnnl_convolution_direct, x, &any_filter, NULL, y,
                                                                      strides, gaps, before, after);
    if (result != dnnl_success || !spec->is_backward)
        return result;
    if (key->result == CONV_INPUT)
        return dnnl_dilated_convolution_backward_data_desc_init(&spec->backward.convolution, dnnl_convolution_direct, x,
                                                                &any_filter, y, strides, gaps, before, after);
    return dnnl_dilated_convolution_backward_weights_desc_init(&spec->backward.convolution, dnnl_convolution_direct, x,
                                                               &any_filter, NULL, y, strides, gaps, before, after);
}

int convolve_onednn(Call *call, const Convolution *convolution) {
    if (convolution->dtype != DT_FLOAT || !is_ordinary(&convolution->shape))
        return PRIMITIVE_UNAVAILABLE;
    Key key = {convolution->shape, convolution->result};
    return primitive_run(call, describe, &key, sizeof key, convolution_nanoseconds(&key.shape), convolution->data);
}
