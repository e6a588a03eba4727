/* Tells the vectoriser which functions libmvec has for whole vectors, which glibc's own header does only under
 * -ffast-math. They treat NaN and infinity like the scalar ones, and are within 4 units in the last place. */
#pragma once

#include <math.h>

#if defined(__x86_64__) && !defined(__clang__) && !defined(__CUDACC__)
#define VECTOR_UNARY(name) \
    __attribute__((simd("notinbranch"))) extern double name(double); \
    __attribute__((simd("notinbranch"))) extern float name##f(float)
#define VECTOR_BINARY(name) \
    __attribute__((simd("notinbranch"))) extern double name(double, double); \
    __attribute__((simd("notinbranch"))) extern float name##f(float, float)

VECTOR_UNARY(acos);
VECTOR_UNARY(acosh);
VECTOR_UNARY(asin);
VECTOR_UNARY(asinh);
VECTOR_UNARY(atan);
VECTOR_UNARY(atanh);
VECTOR_UNARY(cos);
VECTOR_UNARY(cosh);
VECTOR_UNARY(erf);
VECTOR_UNARY(erfc);
VECTOR_UNARY(exp);
VECTOR_UNARY(expm1);
VECTOR_UNARY(log);
VECTOR_UNARY(log1p);
VECTOR_UNARY(sin);
VECTOR_UNARY(sinh);
VECTOR_UNARY(tan);
VECTOR_UNARY(tanh);
VECTOR_BINARY(atan2);
VECTOR_BINARY(pow);
#endif
