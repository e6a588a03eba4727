/* Zeros and sums of whole tensors, which reach into lists and optionals. Gradients are made of these. */
#pragma once

#include "kernels/kernel.h"

Tensor *tensor_zeros(DType dtype, const Shape *shape, Status *status);
/* Replaces the reference in `sum`, and reuses its memory if nobody else holds it. NULL counts as zero on either side.
 * After a failure, a sum of numbers is as it was. */
int tensor_accumulate(Tensor **sum, Tensor *term, Status *status);

/* ZerosLike and AddN for DT_VARIANT. */
int variant_zeros_like_cpu(Call *call);
int variant_add_n_cpu(Call *call);
