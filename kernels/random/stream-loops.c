#include <Random123/philox.h>

#include "kernels/random/stream.h"

#ifdef __AVX2__
#include <immintrin.h>

/* A block in each 64-bit lane, whose upper halves are ignored. The compiler would shuffle around every product. Returns
 * how many blocks it has made. */
static int64_t blocks_by_four(philox4x32_ctr_t first, philox4x32_key_t key, uint32_t stride, uint32_t *words,
                              int64_t count) {
    int64_t step = stride, done = 0;
    /* In the order that the stores undo. */
    __m256i lowest = _mm256_set1_epi64x(first.v[0]) + (__m256i){0, 2 * step, step, 3 * step};
    for (; done + 4 <= count; done += 4, lowest += 4 * step) {
        __m256i a = lowest, b = _mm256_set1_epi64x(first.v[1]), c = _mm256_set1_epi64x(first.v[2]),
                d = _mm256_set1_epi64x(first.v[3]);
#pragma GCC unroll 10
        for (uint32_t round = 0; round < PHILOX4x32_DEFAULT_ROUNDS; round++) {
            __m256i of_a = _mm256_mul_epu32(a, _mm256_set1_epi64x(PHILOX_M4x32_0));
            __m256i of_c = _mm256_mul_epu32(c, _mm256_set1_epi64x(PHILOX_M4x32_1));
            a = _mm256_srli_epi64(of_c, 32) ^ (b ^ (int64_t)(key.v[0] + round * PHILOX_W32_0));
            c = _mm256_srli_epi64(of_a, 32) ^ (d ^ (int64_t)(key.v[1] + round * PHILOX_W32_1));
            b = of_c;
            d = of_a;
        }
        __m256i front = _mm256_blend_epi32(a, _mm256_slli_epi64(b, 32), 0xaa);
        __m256i back = _mm256_blend_epi32(c, _mm256_slli_epi64(d, 32), 0xaa);
        _mm256_storeu_si256((__m256i *)(words + 4 * done), _mm256_unpacklo_epi64(front, back));
        _mm256_storeu_si256((__m256i *)(words + 4 * done + 8), _mm256_unpackhi_epi64(front, back));
    }
    return done;
}
#endif

static void blocks(Stream stream, uint32_t stride, uint32_t *restrict words, int64_t count) {
    philox4x32_key_t key = {{(uint32_t)stream.key, (uint32_t)(stream.key >> 32)}};
    while (count > 0) {
        /* Up to the next carry only the counter's lowest word changes, which vectorises. */
        uint32_t low = (uint32_t)stream.counter, second = (uint32_t)(stream.counter >> 32);
        uint32_t third = (uint32_t)(stream.counter >> 64), fourth = (uint32_t)(stream.counter >> 96);
        int64_t run = MIN(count, (int64_t)((UINT32_MAX - low) / stride) + 1);
        int64_t i = 0;
#ifdef __AVX2__
        i = blocks_by_four((philox4x32_ctr_t){{low, second, third, fourth}}, key, stride, words, run);
#endif
        for (low += (uint32_t)i * stride; i < run; i++, low += stride) {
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
