/* How random words become values. A GPU compiles this too. */
#pragma once

#include <math.h>

#include "kernels/half.h"

/* A stateful op moves on by this many blocks for each value, however few it uses. */
#define STREAM_BLOCKS_PER_VALUE 256

typedef enum Distribution { UNIFORM, NORMAL, TRUNCATED_NORMAL, BOUNDED_INTEGER, FULL_INTEGER } Distribution;

static inline float uniform_float(uint32_t word) {
    return float_from_bits(0x3f800000 | (word & 0x7fffff)) - 1;
}

static inline double uniform_double(const uint32_t words[2]) {
    return (double)((int64_t)(words[0] & 0xfffff) << 32 | words[1]) * 0x1p-52;
}

/* Box-Muller. These use the C library's scalar functions, as TensorFlow does: vector ones round differently. */
static inline void normal_floats(const uint32_t words[2], float pair[2]) {
    float uniform = uniform_float(words[0]), radius = sqrtf(-2 * logf(uniform > 1e-7F ? uniform : 1e-7F)), sine, cosine;
    sincosf((float)(2 * M_PI * uniform_float(words[1])), &sine, &cosine);
    pair[0] = sine * radius;
    pair[1] = cosine * radius;
}

static inline void normal_doubles(const uint32_t words[4], double pair[2]) {
    double uniform = uniform_double(words), radius = sqrt(-2 * log(uniform > 1e-7 ? uniform : 1e-7)), sine, cosine;
    sincos(2 * M_PI * uniform_double(words + 2), &sine, &cosine);
    pair[0] = sine * radius;
    pair[1] = cosine * radius;
}
