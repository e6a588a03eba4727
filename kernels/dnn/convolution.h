/* One pass of a convolution, and the ways of computing it. No tensor is empty. */
#pragma once

#include "kernels/dnn/epilogue.h"
#include "kernels/dnn/window.h"

/* The three tensors of a convolution. A pass computes one of them, or its gradient, from the other two. */
typedef enum ConvTensor { CONV_INPUT, CONV_FILTER, CONV_OUTPUT, CONV_TENSORS } ConvTensor;

/* The filter is stored as [taps][input channels of a group][output channels]. */
typedef struct ConvShape {
    Window window;
    int64_t groups, out_channels;
} ConvShape;

typedef struct Convolution {
    ConvShape shape;
    DType dtype; /* float, double or int32. */
    ConvTensor result;
    void *data[CONV_TENSORS];
} Convolution;

/* The number of input elements behind one output element. */
static inline int64_t convolution_patch_size(const ConvShape *shape) {
    return window_taps(&shape->window) * (shape->window.channels / shape->groups);
}

static inline double convolution_nanoseconds(const ConvShape *shape) {
    double outputs = (double)(shape->window.batch * window_out_pixels(&shape->window) * shape->out_channels);
    return outputs * (0.1 + 0.025 * (double)convolution_patch_size(shape));
}

/* Returns PRIMITIVE_UNAVAILABLE where oneDNN has nothing, or nothing as fast as convolve_patches(). */
int convolve_onednn(Call *call, const Convolution *convolution);
/* These two also apply the epilogue, which has steps only if they compute the output.
 * The first returns PRIMITIVE_UNAVAILABLE unless the filter is 3 by 3, the layer large enough and the result finite. */
int convolve_winograd(Call *call, const Convolution *convolution, EpilogueJob *epilogue);
/* Handles every case, as matrix products over tiles of unrolled windows. */
int convolve_patches(Call *call, const Convolution *convolution, EpilogueJob *epilogue);

/* Whether it is 2-D, and each of several groups has one input channel. */
static inline bool convolution_is_channelwise(const Convolution *convolution) {
    const ConvShape *shape = &convolution->shape;
    const WindowAxis *depth = &shape->window.axes[0];
    return shape->groups > 1 && shape->groups == shape->window.channels && depth->in * depth->size * depth->out == 1 &&
           convolution->dtype != DT_INT32;
}

int convolve_channelwise(Call *call, const Convolution *convolution);
