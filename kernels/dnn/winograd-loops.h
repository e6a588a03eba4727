/* The transforms of Winograd's F(2x2, 3x3). Each maps a square of pixels to a square, for all their channels at once.
 * A transformed square has 16 points, which lie in planes of their own. */
#pragma once

#include "kernels/isa.h"

#define WINOGRAD_SIDE 4
#define WINOGRAD_POINTS 16
#define WINOGRAD_MIN_CHANNELS 8

typedef enum WinogradTransform {
    WINOGRAD_FROM_INPUT,  /* 4 by 4. */
    WINOGRAD_FROM_FILTER, /* 3 by 3. */
    WINOGRAD_FROM_OUTPUT, /* 2 by 2, of the output's gradient. */
    WINOGRAD_TO_OUTPUT,
    WINOGRAD_TO_FILTER, /* Its gradient. */
    WINOGRAD_TRANSFORMS,
} WinogradTransform;

typedef struct WinogradLoops {
    /* `pixels` are in row-major order. The transforms to pixels return false if a result is not finite. */
    bool (*of[WINOGRAD_TRANSFORMS])(float *const *pixels, float *points, int64_t plane, int64_t channels);
} WinogradLoops;

ISA_DECLARE(WinogradLoops, winograd_loops);
