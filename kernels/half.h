/* IEEE half and bfloat16, stored as bits and computed on as float. Narrowing rounds to nearest, ties to even. The
 * functions have no branches that a vectoriser cannot turn into selects. A GPU compiles them too, as C++. */
#pragma once

#include <stdint.h>

typedef union FloatBits {
    uint32_t bits;
    float value;
} FloatBits;

static inline uint32_t float_to_bits(float value) {
    FloatBits both;
    both.value = value;
    return both.bits;
}

static inline float float_from_bits(uint32_t bits) {
    FloatBits both;
    both.bits = bits;
    return both.value;
}

static inline float bfloat16_to_float(uint16_t value) {
    return float_from_bits((uint32_t)value << 16);
}

static inline uint16_t float_to_bfloat16(float value) {
    uint32_t bits = float_to_bits(value);
    uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);
    return (uint16_t)(((bits & 0x7fffffff) > 0x7f800000 ? bits | 0x400000 : rounded) >> 16);
}

static inline float half_to_float(uint16_t value) {
    uint32_t magnitude = value & 0x7fffU;
    uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 224U << 23 : 112U << 23);
    uint32_t subnormal = float_to_bits((float)(int32_t)magnitude * 0x1p-24F);
    return float_from_bits((magnitude < 0x400 ? subnormal : normal) | (value & 0x8000U) << 16);
}

static inline uint16_t float_to_half(float value) {
    uint32_t bits = float_to_bits(value), magnitude = bits & 0x7fffffff;
    /* Floats in [0.5, 1) are spaced like subnormal halves, so this addition does the rounding. */
    uint32_t subnormal = float_to_bits(float_from_bits(magnitude) + 0.5F) - float_to_bits(0.5F);
    uint32_t normal = (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    uint32_t too_large = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
    uint32_t half = magnitude < 113U << 23 ? subnormal : magnitude < 143U << 23 ? normal : too_large;
    return (uint16_t)(half | (bits >> 16 & 0x8000));
}
