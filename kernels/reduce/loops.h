#pragma once

#include "kernels/isa.h"
#include "kernels/math/elements.h"

/* Folds each of `rows` rows, of at least one element, with FORMULA_ADD, FORMULA_MIN or FORMULA_MAX. */
typedef void (*FoldRows)(Formula fold, void *out, const void *in, int64_t rows, int64_t length);

typedef struct ReduceLoops {
    FoldRows fold_rows[DT_COUNT]; /* For float, double, int32 and int64. */
    /* Turns the bits of doubles, int64s or uint64s into the keys of keys.h. */
    void (*make_keys)(int64_t *keys, DType dtype, const void *in, int64_t count, bool reverse);
    /* Raises best[column] to the highest key of each column, and sets winner[column] to the first row that has it. The
     * rows are numbered from `first_row`. */
    void (*track_highest)(int64_t *best, int64_t *winner, const int64_t *keys, int64_t first_row, int64_t rows,
                          int64_t columns);
    /* The number of values above the bar, or -1 if one is not finite. */
    int64_t (*count_above)(const float *values, int64_t count, float bar);
} ReduceLoops;

ISA_DECLARE(ReduceLoops, reduce_loops);
