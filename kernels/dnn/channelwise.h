/* A 2-D window in which each channel has weights of its own: depthwise convolution, and greyscale dilation. */
#pragma once

#include "kernels/dnn/convolution.h"

/* The three tensors have the same channels. */
typedef struct Channelwise {
    Window window;
    bool dilates; /* Takes the greatest of input + weight, and not the sum of input * weight. */
    ConvTensor result;
    void *data[CONV_TENSORS];
    const void *images, *weights; /* The forward pass's operands. A gradient of dilation needs both. */
} Channelwise;

/* The taps of one axis that fall inside the image. */
typedef struct TapRange {
    int64_t start, first, end;
} TapRange;

static inline TapRange taps_inside(const WindowAxis *axis, int64_t position) {
    TapRange range = {window_start(axis, position), 0, axis->size};
    if (range.start < 0)
        range.first = (axis->dilation - 1 - range.start) / axis->dilation;
    if (range.start + (axis->size - 1) * axis->dilation >= axis->in)
        range.end = (axis->in - range.start + axis->dilation - 1) / axis->dilation;
    return range;
}
