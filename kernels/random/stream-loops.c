#include <Random123/philox.h>

#include "kernels/random/stream.h"

static void blocks(Stream stream, uint32_t stride, uint32_t *restrict words, int64_t count) {
    philox4x32_key_t key = {{(uint32_t)stream.key, (uint32_t)(stream.key >> 32)}};
    while (count > 0) {
        /* Up to the next carry only the counter's lowest word changes, which vectorises. */
        uint32_t low = (uint32_t)stream.counter, second = (uint32_t)(stream.counter >> 32);
        uint32_t third = (uint32_t)(stream.counter >> 64), fourth = (uint32_t)(stream.counter >> 96);
        int64_t run = MIN(count, (int64_t)((UINT32_MAX - low) / stride) + 1);
        for (int64_t i = 0; i < run; i++, low += stride) {
            philox4x32_ctr_t block = philox4x32(((philox4x32_ctr_t){{low, second, third, fourth}}), key);
            words[4 * i] = block.v[0];
            words[4 * i + 1] = block.v[1];
            words[4 * i + 2] = block.v[2];
            words[4 * i + 3] = block.v[3];
        }
        stream = stream_skip(stream, run * stride);
        words += 4 * run;
        count -= run;
    }
}

static void uniform_floats(const uint32_t *restrict words, int bits, float *restrict values, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        values[i] = uniform_float(words[i] << (23 - bits));
}

ISA_DEFINE(StreamLoops, stream_loops) = {blocks, uniform_floats};
