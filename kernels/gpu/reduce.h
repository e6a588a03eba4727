/* The kernels in which several threads work on one result. No tensor is empty. */
#pragma once

#include "kernels/nn/softmax.h"
#include "kernels/reduce/fold-axes.h"

/* As fold_axes(), and then divides by `divisor` and, with `root`, takes the square root. */
void gpu_fold(const AxesFold *how, const Tensor *input, double divisor, bool root, Tensor *output);
/* `output` is on the host. */
void gpu_arg_extreme(const Tensor *input, int axis, bool lowest, Tensor *output);
/* `labels` and `losses` are NULL unless it is a loss. */
void gpu_softmax(SoftmaxKind kind, const Tensor *logits, const Tensor *labels, Tensor *result, Tensor *losses);
