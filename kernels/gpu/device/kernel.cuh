/* What every kernel starts from. Its Arguments are words of 8 bytes, in the order in which the host adds them. */
#pragma once

#include <stdint.h>

#define BLOCK_THREADS 256
#define KERNEL extern "C" __global__ void __launch_bounds__(BLOCK_THREADS) kernel

static inline int64_t thread_number() {
    return (int64_t)blockIdx.x * BLOCK_THREADS + threadIdx.x;
}

struct Half {
    uint16_t bits;
    Half() = default;
    Half(float value) : bits(float_to_half(value)) {
    }
    operator float() const {
        return half_to_float(bits);
    }
};

struct BFloat16 {
    uint16_t bits;
    BFloat16() = default;
    BFloat16(float value) : bits(float_to_bfloat16(value)) {
    }
    operator float() const {
        return bfloat16_to_float(bits);
    }
};
