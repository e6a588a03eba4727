/* Defines formula_NAME() for the type T. A template with the parameters of scalar.h, which it undefines. */
#include "kernels/math/scalar.h"

FORMULAS_NUMBER(VALUE_FUNCTION)
FORMULAS_NUMBER_TESTS(TEST_FUNCTION)
FORMULAS_REAL(VALUE_FUNCTION)
FORMULAS_REAL_TESTS(TEST_FUNCTION)
#ifdef T_IS_FLOAT
FORMULAS_INEXACT(VALUE_FUNCTION)
FORMULAS_FLOAT(VALUE_FUNCTION)
FORMULAS_FLOAT_TESTS(TEST_FUNCTION)

typedef T real;
#include "kernels/train/optimizer-formulas.h"
#else
FORMULAS_INTEGER(VALUE_FUNCTION)
#endif

#undef T_IS_FLOAT
#undef T_IS_INTEGER
