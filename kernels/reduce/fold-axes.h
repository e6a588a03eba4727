/* Folds a tensor along some of its axes. */
#pragma once

#include "kernels/reduce/fold.h"

typedef struct AxesFold {
    Formula fold;
    bool squares; /* Fold the squared magnitudes of the elements. */
    DType working;
    unsigned axes; /* Bit i stands for axis i. */
} AxesFold;

/* `out` gets an element of the working type for each position along the other axes. `input` is not empty. */
int fold_axes(Call *call, const AxesFold *how, const Tensor *input, void *out);
