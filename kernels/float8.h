/* The 8-bit floats, as bits. They are only stored and converted. Narrowing rounds to nearest, ties to even. */
#pragma once

#include "common/dtype.h"
#include "kernels/half.h"

typedef struct Float8Format {
    int mantissa_bits, bias;
    uint8_t largest;   /* The code of the largest finite value. */
    bool has_infinity; /* As the next code. */
} Float8Format;

#define FLOAT8_SIGN 0x80

static inline Float8Format float8_format(DType dtype) {
    switch (dtype) {
    case DT_FLOAT8_E5M2: return (Float8Format){2, 15, 0x7b, true};
    case DT_FLOAT8_E4M3FN: return (Float8Format){3, 7, 0x7e};
    case DT_FLOAT8_E4M3FNUZ: return (Float8Format){3, 8, 0x7f};
    case DT_FLOAT8_E4M3B11FNUZ: return (Float8Format){3, 11, 0x7f};
    default: return (Float8Format){2, 16, 0x7f};
    }
}

/* A format that uses every magnitude has its NaN in the place of negative zero. */
static inline bool float8_has_negative_zero(Float8Format format) {
    return format.largest < FLOAT8_SIGN - 1;
}

static inline float float8_to_float(uint8_t code, Float8Format format) {
    int32_t magnitude = code & ~FLOAT8_SIGN;
    uint32_t normal = (magnitude << (23 - format.mantissa_bits)) + ((127 - format.bias) << 23);
    float step = float_from_bits((128 - format.bias - format.mantissa_bits) << 23);
    uint32_t bits = magnitude >> format.mantissa_bits ? normal : float_to_bits((float)magnitude * step);
    bool is_nan = (magnitude > format.largest + format.has_infinity) |
                  ((code == FLOAT8_SIGN) & !float8_has_negative_zero(format));
    bits = is_nan ? 0x7fc00000 : magnitude > format.largest ? 0x7f800000 : bits;
    return float_from_bits(bits | (uint32_t)(code & FLOAT8_SIGN) << 24);
}

static inline uint8_t float_to_float8(float value, Float8Format format) {
    uint32_t bits = float_to_bits(value), magnitude = bits & 0x7fffffff, dropped = 23 - format.mantissa_bits;
    /* Floats from this one on are spaced like the format's subnormals, so adding it does the rounding. */
    uint32_t coarse = (128 - format.bias + dropped) << 23;
    uint32_t subnormal = float_to_bits(float_from_bits(magnitude) + float_from_bits(coarse)) - coarse;
    uint32_t normal =
        (magnitude - ((127 - format.bias) << 23) + (1 << (dropped - 1)) - 1 + (magnitude >> dropped & 1)) >> dropped;
    uint32_t code = magnitude < (uint32_t)(128 - format.bias) << 23 ? subnormal : normal;
    uint32_t too_large = format.largest + 1 + (format.has_infinity & (magnitude > 0x7f800000) ? 2 : 0);
    code = code > format.largest ? too_large : code;
    return (uint8_t)(code | ((code > 0) | float8_has_negative_zero(format) ? bits >> 24 & FLOAT8_SIGN : 0));
}
