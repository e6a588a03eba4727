/* The 8-bit floats, as bits. They are only stored and converted. Narrowing rounds to nearest, ties to even. */
#pragma once

#include <math.h>

#include "common/dtype.h"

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
    int magnitude = code & ~FLOAT8_SIGN, exponent = MAX(magnitude >> format.mantissa_bits, 1);
    if (magnitude > format.largest + format.has_infinity || (code == FLOAT8_SIGN && !float8_has_negative_zero(format)))
        return NAN;
    float value = ldexpf((float)(magnitude - ((exponent - 1) << format.mantissa_bits)),
                         exponent - format.bias - format.mantissa_bits);
    return copysignf(magnitude > format.largest ? INFINITY : value, code & FLOAT8_SIGN ? -1 : 1);
}

static inline uint8_t float_to_float8(float value, Float8Format format) {
    int magnitude = FLOAT8_SIGN;
    if (isfinite(value)) {
        int exponent = value == 0 ? 1 : MAX(ilogbf(value) + format.bias, 1);
        magnitude = (int)rintf(ldexpf(fabsf(value), format.mantissa_bits + format.bias - exponent)) +
                    ((exponent - 1) << format.mantissa_bits);
    }
    if (magnitude > format.largest && !float8_has_negative_zero(format))
        return FLOAT8_SIGN;
    if (magnitude > format.largest)
        magnitude = format.largest + 1 + 2 * (format.has_infinity && isnan(value));
    return magnitude | (signbit(value) && (magnitude > 0 || float8_has_negative_zero(format)) ? FLOAT8_SIGN : 0);
}
