/* The libraries' stand-ins work in double, on elements of any of their types. */
#pragma once

#include "common/dtype.h"
#include "kernels/half.h"

static inline double number_load(DType dtype, const void *array, int64_t index) {
    switch (dtype) {
    case DT_DOUBLE: return ((const double *)array)[index];
    case DT_HALF: return half_to_float(((const uint16_t *)array)[index]);
    case DT_BFLOAT16: return bfloat16_to_float(((const uint16_t *)array)[index]);
    default: return ((const float *)array)[index];
    }
}

static inline void number_store(DType dtype, void *array, int64_t index, double value) {
    switch (dtype) {
    case DT_DOUBLE: ((double *)array)[index] = value; break;
    case DT_HALF: ((uint16_t *)array)[index] = float_to_half((float)value); break;
    case DT_BFLOAT16: ((uint16_t *)array)[index] = float_to_bfloat16((float)value); break;
    default: ((float *)array)[index] = (float)value;
    }
}

/* A scaling factor, which is on the host. */
static inline double number_factor(DType dtype, const void *factor) {
    return number_load(dtype == DT_DOUBLE ? DT_DOUBLE : DT_FLOAT, factor, 0);
}

/* To 10 bits of mantissa. */
static inline double number_to_tf32(double value) {
    return __builtin_isfinite(value) ? float_from_bits((float_to_bits((float)value) + 0x1000) & ~0x1fffU) : value;
}
