/* The geometry of a window that slides over a batch of images, for convolution and pooling. Tensors here have their
 * channels last, and every window has three axes: a 2-D one starts with an axis of size 1. */
#pragma once

#include "kernels/kernel.h"

#define WINDOW_AXES 3
#define WINDOW_MAX_RANK (WINDOW_AXES + 2)

typedef enum Padding { PADDING_VALID, PADDING_SAME, PADDING_EXPLICIT } Padding;

/* What the attributes say. The lists have an entry for each dimension of the images, with the channels' last. */
typedef struct WindowAttrs {
    int rank;
    bool channels_first; /* In the op's own tensors and lists. */
    Padding padding;
    int64_t sizes[WINDOW_MAX_RANK], strides[WINDOW_MAX_RANK], dilations[WINDOW_MAX_RANK];
    int64_t before[WINDOW_MAX_RANK], after[WINDOW_MAX_RANK];
} WindowAttrs;

typedef struct WindowAxis {
    int64_t in, out, size, stride, dilation, before, after;
} WindowAxis;

typedef struct Window {
    int64_t batch, channels;
    WindowAxis axes[WINDOW_AXES];
} Window;

/* Reads those of data_format, padding, explicit_paddings, ksize or ksizes, strides, and dilations or rates that the op
 * has. */
int window_attrs_init(WindowAttrs *attrs, const OpNode *node, int rank, Status *status);
/* Sets one of the lists of `attrs` from an input that takes the place of the attribute. */
int window_attrs_set(const WindowAttrs *attrs, int64_t *list, const Tensor *values, const char *what, Status *status);
/* Reads an input that holds the shape of the images, in the op's data format. */
int window_image_shape(const WindowAttrs *attrs, const Tensor *sizes, Shape *ret, Status *status);

/* `sizes` has the window's extent in each spatial dimension. */
int window_init(Window *window, const WindowAttrs *attrs, const Shape *images, const int64_t *sizes, Status *status);
Shape window_output_shape(const Window *window, int rank, int64_t channels);

static inline int64_t window_in_pixels(const Window *window) {
    return window->axes[0].in * window->axes[1].in * window->axes[2].in;
}

static inline int64_t window_out_pixels(const Window *window) {
    return window->axes[0].out * window->axes[1].out * window->axes[2].out;
}

static inline int64_t window_taps(const Window *window) {
    return window->axes[0].size * window->axes[1].size * window->axes[2].size;
}

/* Where the window of output `position` starts, which may be in the padding. */
static inline int64_t window_start(const WindowAxis *axis, int64_t position) {
    return position * axis->stride - axis->before;
}

/* Walks the output pixels of a batch in storage order. */
typedef struct WindowCursor {
    int64_t image, at[WINDOW_AXES];
} WindowCursor;

static inline WindowCursor window_cursor(const Window *window, int64_t pixel) {
    WindowCursor cursor;
    for (int i = WINDOW_AXES - 1; i >= 0; i--) {
        cursor.at[i] = pixel % window->axes[i].out;
        pixel /= window->axes[i].out;
    }
    cursor.image = pixel;
    return cursor;
}

static inline void window_advance(const Window *window, WindowCursor *cursor) {
    for (int i = WINDOW_AXES - 1; i >= 0; i--) {
        if (++cursor->at[i] < window->axes[i].out)
            return;
        cursor->at[i] = 0;
    }
    cursor->image++;
}
