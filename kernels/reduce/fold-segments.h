/* Folds rows into the rows that a list names, in the order of the list. */
#pragma once

#include "kernels/reduce/fold.h"

typedef struct SegmentFold {
    Formula fold;
    DType dtype; /* A working type. */
    int64_t width;
    int64_t count;
    const int64_t *sources; /* The row of `in` for each entry of the list, or NULL for its own position. */
    const int64_t *targets; /* An entry is skipped if this is not a row of `out`. */
    const void *in;
    void *out; /* Holds the starting values. */
    int64_t out_rows;
} SegmentFold;

void fold_segments(SegmentFold *job);
