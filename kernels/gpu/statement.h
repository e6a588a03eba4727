/* Writing the statements that map.h runs. */
#pragma once

#include "common/dtype.h"
#include "kernels/math/formulas.h"

/* The type of a variable that holds an element of `dtype`. */
DType statement_type(DType dtype);

/* These add an expression to a statement. `operands` are the numbers of the variables x, y and z. */
void statement_formula(GString *statement, Formula formula, DType working, const int operands[3], float parameter);
void statement_cast(GString *statement, DType to, int operand);
void statement_float(GString *statement, float value);
/* "v0 = formula(v0, v1);", to release with g_free(). */
char *statement_combine(Formula formula, DType dtype);
/* The device function for a formula of (x, y, z, parameter). */
void statement_function(GString *statement, Formula formula, DType working);
