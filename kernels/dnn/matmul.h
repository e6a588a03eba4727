#pragma once

#include "kernels/dnn/gemm.h"
#include "kernels/tensor.h"

/* Multiplies the matrices in the last two dimensions and broadcasts the others. Both tensors are of one gemm_type(). */
Tensor *matmul(const Tensor *a, Orientation a_orientation, const Tensor *b, Orientation b_orientation, Status *status);
