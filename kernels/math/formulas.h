/* Every elementwise formula, once: X(name, cost, expression), in lists by the types that they serve.
 *
 * An expression may use the operands x, y and z and the op's attribute `parameter`, all of type T. F(name) is the
 * function of that name in scalar.h for T. The cost is in units of a float addition. The _TESTS give bool. This file
 * and scalar.h hold no loops and need only type-generic maths functions, so that a GPU compiler can read them too. */
#pragma once

#include <stdbool.h>

/* clang-format off */
#define FORMULAS_NUMBER(X) \
    X(ADD, 1, x + y) \
    X(SUB, 1, x - y) \
    X(MUL, 1, F(multiply)(x, y)) \
    X(DIV, 2, F(divide)(x, y)) \
    X(POW, 20, F(pow)(x, y)) \
    X(NEG, 1, -x) \
    X(SIGN, 1, F(sign)(x)) \
    X(ABS, 1, F(abs)(x)) \
    X(CLIP, 1, F(clip)(x, y, z)) \
    X(SQUARE, 1, F(multiply)(x, x)) \
    X(SQUARED_DIFFERENCE, 1, F(multiply)(F(conj)(x - y), x - y))

#define FORMULAS_NUMBER_TESTS(X) \
    X(EQUAL, 1, x == y) \
    X(NOT_EQUAL, 1, x != y)

#define FORMULAS_REAL(X) \
    X(MIN, 1, F(min)(x, y)) \
    X(MAX, 1, F(max)(x, y)) \
    X(TRUNCATE_DIV, 2, F(truncate_divide)(x, y)) \
    X(FLOOR_DIV, 2, F(floor_divide)(x, y)) \
    X(MOD, 40, F(mod)(x, y)) \
    X(FLOOR_MOD, 40, F(floor_mod)(x, y)) \
    X(ROUND, 1, F(round)(x)) \
    X(RELU, 1, F(relu)(x)) \
    X(RELU_GRAD, 1, x * (T)(y > 0)) \
    X(RELU6, 1, x > 6 ? 6 : F(relu)(x)) \
    X(RELU6_GRAD, 1, x * (T)((y > 0) & (y < 6))) \
    X(LEAKY_RELU, 1, x > 0 ? x : x * parameter) \
    X(LEAKY_RELU_GRAD, 1, y > 0 ? x : x * parameter)

#define FORMULAS_REAL_TESTS(X) \
    X(LESS, 1, x < y) \
    X(LESS_EQUAL, 1, x <= y) \
    X(GREATER, 1, x > y) \
    X(GREATER_EQUAL, 1, x >= y)

/* The parameter is the width in bits of the tensor's own type, which may be narrower than T. */
#define FORMULAS_INTEGER(X) \
    X(INVERT, 1, ~x) \
    X(BITWISE_AND, 1, x & y) \
    X(BITWISE_OR, 1, x | y) \
    X(BITWISE_XOR, 1, x ^ y) \
    X(LEFT_SHIFT, 1, F(left_shift)(x, y, parameter)) \
    X(RIGHT_SHIFT, 1, x >> F(shift_count)(y, parameter)) \
    X(POPULATION_COUNT, 4, F(population_count)(x, parameter))

/* Floating point, real or complex. */
#define FORMULAS_INEXACT(X) \
    X(RECIPROCAL, 2, 1 / x) \
    X(RECIPROCAL_GRAD, 1, y == 0 ? 0 : -y * F(conj)(x * x)) \
    X(SQRT, 3, sqrt(x)) \
    X(SQRT_GRAD, 2, y == 0 ? 0 : y / (2 * F(conj)(x))) \
    X(RSQRT, 4, 1 / sqrt(x)) \
    X(RSQRT_GRAD, 1, y == 0 ? 0 : y * F(conj)(x) * F(conj)(x * x) / -2) \
    X(EXP, 4, exp(x)) \
    X(EXPM1, 6, F(expm1)(x)) \
    X(LOG, 4, log(x)) \
    X(LOG1P, 6, F(log1p)(x)) \
    X(SIN, 5, sin(x)) \
    X(COS, 5, cos(x)) \
    X(TAN, 8, tan(x)) \
    X(ASIN, 8, asin(x)) \
    X(ACOS, 8, acos(x)) \
    X(ATAN, 8, atan(x)) \
    X(SINH, 8, sinh(x)) \
    X(COSH, 8, cosh(x)) \
    X(TANH, 4, F(tanh)(x)) \
    X(TANH_GRAD, 1, y * (1 - x * x)) \
    X(ASINH, 10, asinh(x)) \
    X(ACOSH, 10, acosh(x)) \
    X(ATANH, 10, atanh(x)) \
    X(SIGMOID, 6, F(sigmoid)(x)) \
    X(SIGMOID_GRAD, 1, y * x * (1 - x)) \
    X(MUL_NO_NAN, 1, y == 0 ? 0 : x * y) \
    X(DIV_NO_NAN, 2, y == 0 ? 0 : x / y) \
    X(XDIVY, 2, x == 0 ? 0 : x / y) \
    X(XLOGY, 5, F(times_unless_zero)(x, log(y))) \
    X(XLOG1PY, 7, F(times_unless_zero)(x, F(log1p)(y)))

#define FORMULAS_FLOAT(X) \
    X(FLOOR, 1, floor(x)) \
    X(CEIL, 1, ceil(x)) \
    X(ERF, 6, erf(x)) \
    X(ERFC, 10, erfc(x)) \
    X(ATAN2, 12, atan2(x, y)) \
    X(NEXT_AFTER, 20, nextafter(x, y)) \
    X(LOG_ADD_EXP, 12, F(log_add_exp)(x, y)) \
    X(ELU, 6, F(elu)(x, 1, 1)) \
    X(ELU_GRAD, 1, y < 0 ? x * (y + 1) : x) \
    X(SELU, 6, F(elu)(x, (T)SELU_SCALE, (T)SELU_SATURATION)) \
    X(SELU_GRAD, 1, x * (y < 0 ? y + (T)SELU_SATURATION : (T)SELU_SCALE)) \
    X(SOFTPLUS, 12, F(softplus)(x)) \
    X(SOFTPLUS_GRAD, 6, x * F(sigmoid)(y)) \
    X(SOFTSIGN, 2, x / (1 + fabs(x))) \
    X(SOFTSIGN_GRAD, 2, x / ((1 + fabs(y)) * (1 + fabs(y)))) \
    X(GELU, 8, x * erfc(x * (T)-M_SQRT1_2) / 2) \
    X(GELU_APPROXIMATE, 8, x * (1 + F(tanh)((T)(M_2_SQRTPI * M_SQRT1_2) * (x + (T)0.044715 * x * x * x))) / 2) \
    X(HARD_SWISH, 2, x * F(min)(F(relu)(x + 3), 6) / 6) \
    X(SWISH, 6, x * F(sigmoid)(x)) \
    X(MISH, 18, x * F(tanh)(F(softplus)(x)))

#define FORMULAS_FLOAT_TESTS(X) \
    X(IS_NAN, 1, isnan(x)) \
    X(IS_INF, 1, fabs(x) == INFINITY) \
    X(IS_FINITE, 1, fabs(x) < INFINITY) \
    X(APPROXIMATE_EQUAL, 1, fabs(x - y) <= parameter)

/* Real operands and results travel as complex numbers with no imaginary part. */
#define FORMULAS_COMPLEX(X) \
    X(COMPLEX, 1, __builtin_complex(creal(x), creal(y))) \
    X(REAL_PART, 1, creal(x)) \
    X(IMAGINARY_PART, 1, cimag(x)) \
    X(CONJ, 1, conj(x)) \
    X(ANGLE, 20, carg(x))

#define FORMULAS_BOOL_TESTS(X) \
    X(NOT, 1, x == 0) \
    X(AND, 1, (x != 0) & (y != 0)) \
    X(OR, 1, (x | y) != 0)

#define FORMULAS_VALUES(X) \
    FORMULAS_NUMBER(X) FORMULAS_REAL(X) FORMULAS_INTEGER(X) FORMULAS_INEXACT(X) FORMULAS_FLOAT(X) FORMULAS_COMPLEX(X)
#define FORMULAS_TESTS(X) \
    FORMULAS_NUMBER_TESTS(X) FORMULAS_REAL_TESTS(X) FORMULAS_FLOAT_TESTS(X) FORMULAS_BOOL_TESTS(X)
/* clang-format on */

#define SELU_SCALE 1.0507009873554805
#define SELU_SATURATION 1.7580993408473768

#define FORMULA_ENUMERATOR(name, cost, expression) FORMULA_##name,
typedef enum Formula { FORMULAS_VALUES(FORMULA_ENUMERATOR) FORMULAS_TESTS(FORMULA_ENUMERATOR) FORMULA_COUNT } Formula;

/* Whether it is one of FORMULAS_NUMBER. */
static inline bool formula_is_arithmetic(Formula formula) {
    return formula < FORMULA_MIN;
}

static inline bool formula_is_test(Formula formula) {
    return formula >= FORMULA_EQUAL;
}
