/* One pass of pooling. oneDNN is not used: its gradient needs a record from the forward pass, which TensorFlow's
 * graphs do not carry, and it lacks most of the types. */
#pragma once

#include "kernels/dnn/window.h"

typedef enum PoolPass {
    POOL_AVERAGE,
    POOL_MAX,
    /* These three take the first of equal maxima. */
    POOL_MAX_WITH_ARGMAX,
    POOL_MAX_GRAD_GRAD,
    POOL_MAX_GRAD,
    /* TensorFlow's 3-D gradient instead goes to every element within POOL_TIE of the maximum. */
    POOL_MAX_GRAD_TO_TIES,
    POOL_AVERAGE_GRAD,
} PoolPass;

#define POOL_TIE 1e-5
/* Set by the planner on a MaxPoolGrad that also does the work of a ReluGrad of its images. Not for a GPU. */
#define POOL_RECTIFIES_ATTR "_rectifies"

/* Whether the result has the shape of the images. It must start as zeros. */
static inline bool pool_scatters(PoolPass pass) {
    return pass >= POOL_MAX_GRAD;
}

typedef struct Pool {
    Window window; /* An image has fewer than 2^31 pixels. */
    PoolPass pass;
    DType dtype;
    const void *images, *maxima, *gradient;
    void *result;
    Tensor *argmax;
    bool argmax_counts_batch, rectifies;
    /* For fractional pooling, where each window starts along the last two axes. It reaches `overlap` into the next. */
    const int64_t *edges[WINDOW_AXES];
    int overlap;
} Pool;

/* The type that the passes compute `dtype` in. */
DType pool_type(DType dtype);
void pool_run(Pool *pool, Tensor *result);

/* The part of one window that lies inside the image. It is never empty. */
typedef struct PoolBox {
    int64_t first; /* The number of its first pixel in the image. */
    int64_t sizes[WINDOW_AXES], line, plane;
} PoolBox;

static inline PoolBox pool_box(const Pool *pool, const WindowCursor *cursor) {
    const Window *window = &pool->window;
    PoolBox box = {.line = window->axes[2].in, .plane = window->axes[1].in * window->axes[2].in};
#pragma GCC unroll 3
    for (int i = 0; i < WINDOW_AXES; i++) {
        const WindowAxis *axis = &window->axes[i];
        const int64_t *edges = pool->edges[i];
        int64_t start = edges ? edges[cursor->at[i]] : window_start(axis, cursor->at[i]);
        int64_t end = edges ? edges[cursor->at[i] + 1] + pool->overlap : start + axis->size;
        box.first = box.first * axis->in + MAX(start, 0);
        box.sizes[i] = MIN(end, axis->in) - MAX(start, 0);
    }
    return box;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `pixel` is a name to declare. */
#define FOR_EACH_PIXEL(pixel, box) \
    for (int64_t z_ = 0; z_ < (box)->sizes[0]; z_++) \
        for (int64_t y_ = 0; y_ < (box)->sizes[1]; y_++) \
            for (int64_t x_ = 0, pixel = (box)->first + z_ * (box)->plane + y_ * (box)->line; x_ < (box)->sizes[2]; \
                 x_++, pixel++)
/* NOLINTEND(bugprone-macro-parentheses) */
