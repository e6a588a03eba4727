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

/* Joins neighbours that are both folded or both kept, and drops axes of length 1. `merged` starts empty. Returns which
 * of its axes are folded. */
unsigned fold_merge_axes(const Shape *shape, unsigned axes, Shape *merged);
/* The longest of the folded axes, which leaves the least for the later passes. */
int fold_next_axis(const Shape *shape, unsigned folded);
