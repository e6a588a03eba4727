/* Defines F(loops), the TypeLoops for the type T. A template with the parameters of scalar.h, or T_IS_BOOL, which it
 * undefines. */
#include "kernels/math/scalar.h"

#define NUMBER(VALUE, TEST) FORMULAS_NUMBER(VALUE) FORMULAS_NUMBER_TESTS(TEST)
#define REAL(VALUE, TEST) NUMBER(VALUE, TEST) FORMULAS_REAL(VALUE) FORMULAS_REAL_TESTS(TEST)
#if defined(T_IS_BOOL)
#define FORMULAS_OF_T(VALUE, TEST) FORMULAS_BOOL_TESTS(TEST)
#elif defined(ARITHMETIC_ONLY)
#define FORMULAS_OF_T NUMBER
#elif defined(T_IS_COMPLEX)
#define FORMULAS_OF_T(VALUE, TEST) NUMBER(VALUE, TEST) FORMULAS_INEXACT(VALUE) FORMULAS_COMPLEX(VALUE)
#elif defined(T_IS_INTEGER)
#define FORMULAS_OF_T(VALUE, TEST) REAL(VALUE, TEST) FORMULAS_INTEGER(VALUE)
#else
#define FORMULAS_OF_T(VALUE, TEST) \
    REAL(VALUE, TEST) FORMULAS_INEXACT(VALUE) FORMULAS_FLOAT(VALUE) FORMULAS_FLOAT_TESTS(TEST)
#endif

/* An element of the result depends only on the same element of each operand, so they may be the same array. */
#define DEFINE_LOOP(Result, name, expression) \
    static void F(loop_##name)(Formula formula, void *out, const void *xs, const void *ys, const void *zs, \
                               int64_t count, float attribute) { \
        G_GNUC_UNUSED T parameter = (T)attribute; \
        _Pragma("GCC ivdep") for (int64_t i = 0; i < count; i++) { \
            G_GNUC_UNUSED T x = ((const T *)xs)[i], y = ((const T *)ys)[i], z = ((const T *)zs)[i]; \
            ((Result *)out)[i] = (Result)(expression); \
        } \
    } \
    static void F(once_##name)(const ScalarStep *step) { \
        G_GNUC_UNUSED T parameter = (T)step->parameter; \
        G_GNUC_UNUSED T x = *(const T *)step->x, y = *(const T *)step->y, z = *(const T *)step->z; \
        *(Result *)step->out = (Result)(expression); \
        scalar_step_next(step); \
    }
#define VALUE_LOOP(name, cost, expression) DEFINE_LOOP(T, name, expression)
#define TEST_LOOP(name, cost, expression) DEFINE_LOOP(uint8_t, name, expression)
#define LOOP_ENTRY(name, cost, expression) [FORMULA_##name] = F(loop_##name),
#define ONCE_ENTRY(name, cost, expression) [FORMULA_##name] = F(once_##name),

static const TypeLoops F(loops);

static void F(any_loop)(Formula formula, void *out, const void *x, const void *y, const void *z, int64_t count,
                        float parameter) {
    F(loops).only[formula](formula, out, x, y, z, count, parameter);
}

FORMULAS_OF_T(VALUE_LOOP, TEST_LOOP)

static const TypeLoops F(loops) = {
    F(any_loop), {FORMULAS_OF_T(LOOP_ENTRY, LOOP_ENTRY)}, {FORMULAS_OF_T(ONCE_ENTRY, ONCE_ENTRY)}};

#undef FORMULAS_OF_T
#undef T
#undef F
#undef T_IS_FLOAT
#undef T_IS_INTEGER
#undef T_IS_COMPLEX
#undef T_IS_BOOL
#undef ARITHMETIC_ONLY
