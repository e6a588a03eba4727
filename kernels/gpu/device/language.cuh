/* What the C library's headers would give, which NVRTC does not have. */
#pragma once

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;

#include "kernels/half.h"

#define INFINITY float_from_bits(0x7f800000)
#define NAN float_from_bits(0x7fc00000)
#define M_PI 3.14159265358979323846
#define M_SQRT1_2 0.70710678118654752440
#define M_2_SQRTPI 1.12837916709551257390
#define __builtin_popcountll __popcll
