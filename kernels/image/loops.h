/* The inner loops of the image ops. */
#pragma once

#include "kernels/isa.h"

/* A resampled row or column is a weighted sum of some of the original's. */
typedef struct Tap {
    int32_t source;
    float weight;
} Tap;

/* Position i has taps[starts[i]] up to taps[starts[i + 1] - 1]. */
typedef struct Filter {
    int64_t *starts;
    Tap *taps;
} Filter;

typedef enum ColorChange { RGB_TO_HSV, HSV_TO_RGB, ROTATE_HUE, SCALE_SATURATION } ColorChange;

typedef struct ImageLoops {
    /* sum += weight * line, or with `first` sum = weight * line. */
    void (*add_line)(float *sum, const float *line, float weight, int64_t count, bool first);
    void (*filter_pixels)(float *out, const float *line, const Filter *filter, int64_t pixels, int64_t channels);
    /* For float and double pixels of three channels. */
    void (*recolor[2])(ColorChange change, float amount, void *out, const void *in, int64_t pixels);
    /* Moves the channels of an image away from their means. `means` is scratch, of channels * CONTRAST_LANES. */
    void (*contrast)(float *out, const float *in, int64_t pixels, int64_t channels, float factor, float *means);
} ImageLoops;

#define CONTRAST_LANES 32

ISA_DECLARE(ImageLoops, image_loops);
