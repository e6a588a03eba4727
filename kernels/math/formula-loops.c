/* The formulas' loops for the real working types, and complex64's arithmetic, for one instruction set. */
#include "kernels/math/loops.h"
#include "kernels/math/vector-math.h"

#include <tgmath.h>

#define T float
#define F(name) name##_float
#define T_IS_FLOAT
#include "kernels/math/formula-loop.h"

#define T double
#define F(name) name##_double
#define T_IS_FLOAT
#include "kernels/math/formula-loop.h"

#define T int32_t
#define F(name) name##_int32
#define T_IS_INTEGER
#include "kernels/math/formula-loop.h"

#define T int64_t
#define F(name) name##_int64
#define T_IS_INTEGER
#include "kernels/math/formula-loop.h"

#define T float _Complex
#define F(name) name##_complex64
#define T_IS_COMPLEX
#define ARITHMETIC_ONLY
#include "kernels/math/formula-loop.h"

#define T uint8_t
#define F(name) name##_bool
#define T_IS_BOOL
#include "kernels/math/formula-loop.h"

ISA_DEFINE(FormulaLoops, formula_loops) = {{
    [DT_FLOAT] = &loops_float,
    [DT_DOUBLE] = &loops_double,
    [DT_INT32] = &loops_int32,
    [DT_INT64] = &loops_int64,
    [DT_COMPLEX64] = &loops_complex64,
    [DT_BOOL] = &loops_bool,
}};
