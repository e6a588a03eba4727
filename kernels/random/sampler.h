/* Drawing values one at a time, for methods that cannot tell how many they will need. */
#pragma once

#include <Random123/philox.h>
#include <math.h>

#include "kernels/random/stream.h"

/* Starts as {stream}. */
typedef struct Sampler {
    Stream stream;
    int left; /* Words of the block that are still to use. */
    philox4x32_ctr_t block;
} Sampler;

static inline philox4x32_ctr_t stream_next_block(Stream *stream) {
    unsigned __int128 at = stream->counter++;
    philox4x32_ctr_t counter = {{(uint32_t)at, (uint32_t)(at >> 32), (uint32_t)(at >> 64), (uint32_t)(at >> 96)}};
    return philox4x32(counter, ((philox4x32_key_t){{(uint32_t)stream->key, (uint32_t)(stream->key >> 32)}}));
}

static inline uint32_t sampler_word(Sampler *sampler) {
    if (sampler->left == 0) {
        sampler->block = stream_next_block(&sampler->stream);
        sampler->left = 4;
    }
    return sampler->block.v[4 - sampler->left--];
}

static inline float sampler_float(Sampler *sampler) {
    return uniform_float(sampler_word(sampler));
}

static inline double sampler_double(Sampler *sampler) {
    uint32_t first = sampler_word(sampler);
    return uniform_double((uint32_t[]){first, sampler_word(sampler)});
}

/* Uniform in [0, limit), which is not empty, from one word or with `wide` from two. */
static inline uint64_t sampler_below(Sampler *sampler, uint64_t limit, bool wide) {
    /* Leaving out the lowest values makes the rest a whole number of rounds. */
    uint64_t unfair = limit & (limit - 1) ? (wide ? UINT64_MAX : UINT32_MAX) % limit + 1 : 0, bits;
    do {
        bits = sampler_word(sampler);
        bits |= wide ? (uint64_t)sampler_word(sampler) << 32 : 0;
    } while (bits < unfair);
    return bits % limit;
}
