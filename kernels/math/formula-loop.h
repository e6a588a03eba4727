/* Defines F(loop), the FormulaLoop for the type T. A template with the parameters of scalar.h, or T_IS_BOOL, which it
 * undefines. */
#include "kernels/math/scalar.h"

/* An element of the result depends only on the same element of each operand, so they may be the same array. */
#define LOOP_CASE(Result, name, expression) \
    case FORMULA_##name: \
        _Pragma("GCC ivdep") for (int64_t i = 0; i < count; i++) { \
            G_GNUC_UNUSED T x = xs[i], y = ys[i], z = zs[i]; \
            ((Result *)out)[i] = (Result)(expression); \
        } \
        break;
#define VALUE_CASE(name, cost, expression) LOOP_CASE(T, name, expression)
#define TEST_CASE(name, cost, expression) LOOP_CASE(uint8_t, name, expression)

static void F(loop)(Formula formula, void *out, const void *first, const void *second, const void *third, int64_t count,
                    float attribute) {
    const T *xs = first, *ys = second, *zs = third;
    G_GNUC_UNUSED T parameter = (T)attribute;
    /* clang-format off */
    switch (formula) {
#ifdef T_IS_BOOL
    FORMULAS_BOOL_TESTS(TEST_CASE)
#else
    FORMULAS_NUMBER(VALUE_CASE)
    FORMULAS_NUMBER_TESTS(TEST_CASE)
#endif
#if defined(T_IS_FLOAT) || defined(T_IS_INTEGER)
    FORMULAS_REAL(VALUE_CASE)
    FORMULAS_REAL_TESTS(TEST_CASE)
#endif
#if (defined(T_IS_FLOAT) || defined(T_IS_COMPLEX)) && !defined(ARITHMETIC_ONLY)
    FORMULAS_INEXACT(VALUE_CASE)
#endif
#if defined(T_IS_INTEGER)
    FORMULAS_INTEGER(VALUE_CASE)
#elif defined(T_IS_FLOAT)
    FORMULAS_FLOAT(VALUE_CASE)
    FORMULAS_FLOAT_TESTS(TEST_CASE)
#elif defined(T_IS_COMPLEX) && !defined(ARITHMETIC_ONLY)
    FORMULAS_COMPLEX(VALUE_CASE)
#endif
    default: g_assert_not_reached();
    }
    /* clang-format on */
}

#undef T
#undef F
#undef T_IS_FLOAT
#undef T_IS_INTEGER
#undef T_IS_COMPLEX
#undef T_IS_BOOL
#undef ARITHMETIC_ONLY
