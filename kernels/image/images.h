/* What the ops on batches of images share. */
#pragma once

#include "kernels/array/access.h"

enum { BATCH, HEIGHT, WIDTH, CHANNELS };

/* Which points of an image and of its resized form coincide. */
typedef enum Alignment { ALIGN_ORIGINS, ALIGN_CORNERS, ALIGN_CENTERS } Alignment;

#define ALIGNMENT_ATTRS "align_corners: bool = false; half_pixel_centers: bool = false"
int alignment_init(const OpNode *node, Alignment *ret, Status *status);

/* How far apart the resized pixels lie in the original. */
static inline float resize_step(Alignment alignment, int64_t original, int64_t resized) {
    int corners = alignment == ALIGN_CORNERS && original > 1 && resized > 1;
    return (float)(original - corners) / (float)(resized - corners);
}

/* Checks that it is a batch of images, and that those have some pixels. */
int check_images(const Shape *shape, Status *status);
/* The shape of `images`, with the height and width that `size` holds. */
int shape_with_size(const Tensor *images, const Tensor *size, Shape *ret, Status *status);
/* The shape of input 0, with the height and width that input 1 holds, or with `by_example` has. */
int resized_shape(Call *call, bool by_example, Shape *ret);

/* For another op's use: `ret` gets a new reference to images of the same type, also if it fails later. */
int resize_bilinear(Tensor *images, Tensor *size, Alignment alignment, Tensor **ret, Status *status);

static inline void *line_of(const Tensor *images, int64_t image, int64_t row) {
    const int64_t *dims = images->shape.dims;
    return element_at(images, (image * dims[HEIGHT] + row) * dims[WIDTH] * dims[CHANNELS]);
}

static inline float interpolate(float from, float to, float fraction) {
    return from + (to - from) * fraction;
}

/* Reads a scalar of a real type. */
int call_float(Call *call, int index, const char *what, float *ret);
