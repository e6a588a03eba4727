#include "kernels/image/loops.h"

#include <string.h>
#include <tgmath.h>

#define T float
#define F(name) name##_float
#include "kernels/image/color-loop.h"

#define T double
#define F(name) name##_double
#include "kernels/image/color-loop.h"

static void add_line(float *restrict sum, const float *restrict line, float weight, int64_t count, bool first) {
    if (first)
        for (int64_t i = 0; i < count; i++)
            sum[i] = weight * line[i];
    else
        for (int64_t i = 0; i < count; i++)
            sum[i] += weight * line[i];
}

/* For a small constant number of lanes, whose sums then stay in registers. */
static inline __attribute__((always_inline)) void filter_lanes(float *restrict out, const float *restrict line,
                                                               const Filter *filter, int64_t pixels, int64_t channels,
                                                               int lanes) {
    for (int64_t x = 0; x < pixels; x++) {
        float sums[8] = {0};
        for (const Tap *tap = filter->taps + filter->starts[x]; tap < filter->taps + filter->starts[x + 1]; tap++) {
#pragma GCC unroll 8
            for (int c = 0; c < lanes; c++)
                sums[c] += tap->weight * line[tap->source * channels + c];
        }
#pragma GCC unroll 8
        for (int c = 0; c < lanes; c++)
            out[x * channels + c] = sums[c];
    }
}

static void filter_pixels(float *out, const float *line, const Filter *filter, int64_t pixels, int64_t channels) {
    int64_t c = 0;
    for (; c + 8 <= channels; c += 8)
        filter_lanes(out + c, line + c, filter, pixels, channels, 8);
    for (; c + 3 <= channels; c += 3)
        filter_lanes(out + c, line + c, filter, pixels, channels, 3);
    for (; c < channels; c++)
        filter_lanes(out + c, line + c, filter, pixels, channels, 1);
}

/* It goes by runs of whole pixels, which vectorises however few channels there are. */
static void contrast(float *restrict out, const float *restrict in, int64_t pixels, int64_t channels, float factor,
                     float *restrict means) {
    int64_t count = pixels * channels, run = channels * CONTRAST_LANES;
    memset(means, 0, run * sizeof *means);
    for (int64_t done = 0; done < count; done += run)
        add_line(means, in + done, 1, MIN(run, count - done), false);
    for (int64_t c = 0; c < channels; c++) {
        double sum = 0;
        for (int64_t i = c; i < run; i += channels)
            sum += means[i];
        for (int64_t i = c; i < run; i += channels)
            means[i] = (float)(sum / (double)pixels);
    }
    for (int64_t done = 0; done < count; done += run)
        for (int64_t i = 0, length = MIN(run, count - done); i < length; i++)
            out[done + i] = (in[done + i] - means[i]) * factor + means[i];
}

ISA_DEFINE(ImageLoops, image_loops) = {add_line, filter_pixels, {recolor_float, recolor_double}, contrast};
