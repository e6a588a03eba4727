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

/* Decoded images are bytes, and resizing one reads too few of them for converting them all to pay. `bytes` should be a
 * constant. */
static inline float sample_at(const void *line, int64_t index, bool bytes) {
    return bytes ? ((const uint8_t *)line)[index] : ((const float *)line)[index];
}

/* The pixel between those that start at elements `left` and `right` of two lines. */
static inline __attribute__((always_inline)) void interpolate_pixel(float *pixel, int64_t channels, const void *top,
                                                                    const void *bottom, float down, int64_t left,
                                                                    int64_t right, float across, bool bytes) {
#pragma omp simd
    for (int64_t c = 0; c < channels; c++)
        pixel[c] = interpolate(
            interpolate(sample_at(top, left + c, bytes), sample_at(top, right + c, bytes), across),
            interpolate(sample_at(bottom, left + c, bytes), sample_at(bottom, right + c, bytes), across), down);
}
