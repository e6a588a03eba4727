/* What the scatters into tensors share with those into variables. A row's `variant` is COMBINE(formula), or NULL if
 * updates replace what is there. */
#pragma once

#include "kernels/array/rows.h"
#include "kernels/math/formulas.h"

#define COMBINE(formula) (&(const Formula){FORMULA_##formula})

/* `updates` has one row for each pick, or is a scalar that serves for all. */
int scatter_rows(Call *call, Tensor *target, const Rows *rows, const Tensor *updates);

/* For inputs (target, indices, updates), with the state of bad_indices_policy_init(). */
int scatter_nd_cpu(Call *call);
