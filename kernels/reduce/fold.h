/* What reductions, segments and scans share. A fold is an associative formula, such as FORMULA_ADD. */
#pragma once

#include "kernels/kernel.h"
#include "kernels/math/elements.h"

/* Fills `out` with the value that the fold leaves others unchanged by. With `finite`, the furthest finite value stands
 * in for an infinity. */
void fold_fill_identity(Formula fold, bool finite, DType dtype, void *out, int64_t count);
/* Divides elements of a working type in place. For integers the divisor is whole. */
void fold_divide(DType dtype, void *data, int64_t count, double divisor);

/* Where to compute `output` in the type `working`: its own memory, or else scratch for fold_store() to convert. */
void *fold_buffer(Call *call, Tensor *output, DType working);
void fold_store(Tensor *output, DType working, const void *buffer);
/* The elements of `input` as `dtype`: its own memory, or else scratch. */
const void *fold_input(Call *call, const Tensor *input, DType dtype);

/* Read tensors that an op allows in several integer types. Errors call the tensor `what`. */
const int64_t *read_integers(Call *call, const Tensor *tensor, const char *what);
int read_integer_scalar(Call *call, const Tensor *tensor, const char *what, int64_t *ret);
