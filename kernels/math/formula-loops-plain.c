/* The formulas' loops for the working types that are too rare to compile for each instruction set. */
#include "kernels/math/loops.h"

#include <tgmath.h>

#define T uint64_t
#define F(name) name##_uint64
#define T_IS_INTEGER
#include "kernels/math/formula-loop.h"

#define T double _Complex
#define F(name) name##_complex
#define T_IS_COMPLEX
#include "kernels/math/formula-loop.h"

const FormulaLoops formula_loops_plain = {{[DT_UINT64] = &loops_uint64, [DT_COMPLEX128] = &loops_complex}};
