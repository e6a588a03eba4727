/* The CPU's formulas and optimisers, in a namespace for each working type. */
#pragma once

#include "kernels/gpu/device/kernel.cuh"
#include "kernels/math/formulas.h"
#include "kernels/train/optimizers.h"

#define FORMULA_FUNCTION(Result, name, expression) \
    static inline Result name(T x, T y, T z, float attribute) { \
        [[maybe_unused]] T parameter = (T)attribute; \
        return (Result)(expression); \
    }
#define VALUE_FUNCTION(name, cost, expression) FORMULA_FUNCTION(T, formula_##name, expression)
#define TEST_FUNCTION(name, cost, expression) FORMULA_FUNCTION(uint8_t, formula_##name, expression)
#define F(name) scalar_##name
#define TYPED(name) optimizer_##name

namespace as_float {
typedef float T;
#define T_IS_FLOAT
#include "kernels/gpu/device/formulas-for-type.cuh"
} // namespace as_float

namespace as_double {
typedef double T;
#define T_IS_FLOAT
#include "kernels/gpu/device/formulas-for-type.cuh"
} // namespace as_double

namespace as_int32_t {
typedef int32_t T;
#define T_IS_INTEGER
#include "kernels/gpu/device/formulas-for-type.cuh"
} // namespace as_int32_t

namespace as_int64_t {
typedef int64_t T;
#define T_IS_INTEGER
#include "kernels/gpu/device/formulas-for-type.cuh"
} // namespace as_int64_t

namespace as_uint64_t {
typedef uint64_t T;
#define T_IS_INTEGER
#include "kernels/gpu/device/formulas-for-type.cuh"
} // namespace as_uint64_t

namespace as_uint8_t {
typedef uint8_t T;
FORMULAS_BOOL_TESTS(TEST_FUNCTION)
} // namespace as_uint8_t
