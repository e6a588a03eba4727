/* A thread makes one group of values, from the blocks of the stream that the CPU would use. */
#include "kernels/gpu/device/kernel.cuh"
#include "kernels/random/values.h"

struct Arguments {
    OUT *out;
    const uint64_t *stream; /* The two halves of the counter, and the key. */
    int64_t count;
};

/* Philox4x32-10. Random123's own needs system headers. */
static inline void draw_block(const uint64_t *stream, uint64_t skipped, uint32_t words[4]) {
    uint64_t low = stream[0] + skipped, high = stream[1] + (low < skipped);
    uint32_t a = (uint32_t)low, b = (uint32_t)(low >> 32), c = (uint32_t)high, d = (uint32_t)(high >> 32);
    uint32_t key[2] = {(uint32_t)stream[2], (uint32_t)(stream[2] >> 32)};
#pragma unroll
    for (int round = 0; round < 10; round++, key[0] += 0x9e3779b9, key[1] += 0xbb67ae85) {
        uint64_t first = (uint64_t)a * 0xd2511f53, second = (uint64_t)c * 0xcd9e8d57;
        a = (uint32_t)(second >> 32) ^ b ^ key[0];
        b = (uint32_t)second;
        c = (uint32_t)(first >> 32) ^ d ^ key[1];
        d = (uint32_t)first;
    }
    words[0] = a, words[1] = b, words[2] = c, words[3] = d;
}

static inline void make_pair(const uint32_t *words, int index, float pair[2]) {
    if (DISTRIBUTION != UNIFORM)
        normal_floats(words + index, pair);
    else
        for (int i = 0; i < 2; i++)
            pair[i] = uniform_float(words[index + i] << (23 - FRACTION_BITS));
}

static inline void make_pair(const uint32_t *words, int, double pair[2]) {
    if (DISTRIBUTION != UNIFORM)
        normal_doubles(words, pair);
    else
        for (int i = 0; i < 2; i++)
            pair[i] = uniform_double(words + 2 * i);
}

template <typename T> static inline void make_group(const Arguments &a) {
    const int size = 16 / sizeof(T);
    int64_t next = thread_number() * size, end = next + size < a.count ? next + size : a.count;
    uint64_t block = thread_number() * (DISTRIBUTION == TRUNCATED_NORMAL ? size * STREAM_BLOCKS_PER_VALUE / 4 : 1);
    while (next < end) {
        uint32_t words[4];
        draw_block(a.stream, block++, words);
#pragma unroll
        for (int index = 0; index < size; index += 2) {
            T pair[2];
            make_pair(words, index, pair);
            for (int i = 0; i < 2; i++)
                if (next < end && (DISTRIBUTION != TRUNCATED_NORMAL || fabs(pair[i]) < 2))
                    a.out[next++] = (OUT)pair[i];
        }
    }
}

KERNEL(Arguments a) {
    if (sizeof(OUT) == sizeof(double))
        make_group<double>(a);
    else
        make_group<float>(a);
}
