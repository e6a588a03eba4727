/* A ragged tensor is levels of row splits over dense values. Row i of a level is the rows of the next level, or of the
 * values, from splits[i] up to splits[i + 1]. */
#pragma once

#include "kernels/array/access.h"

typedef enum SplitsRule { SPLITS_COVER_ALL, SPLITS_STAY_WITHIN } SplitsRule;

/* Checks one level against the number of rows below it. */
const int64_t *ragged_read_splits(Call *call, const Tensor *tensor, int64_t rows_below, SplitsRule rule);

typedef struct Ragged {
    int levels;
    const int64_t *splits[SHAPE_MAX_RANK];
    int64_t rows; /* Of the first level, or of the values if there is none. */
    DType splits_type;
    Tensor *values;
} Ragged;

/* `parts` are the splits of each level, and then the values. */
int ragged_read(Call *call, Tensor *const *parts, int64_t levels, SplitsRule rule, Ragged *ret);

/* A vector for the splits of `rows` rows with `total` rows below, with its first element set. */
Tensor *ragged_new_splits(DType dtype, int64_t rows, int64_t total, Status *status);
/* The splits of rows that all have one length. */
Tensor *ragged_uniform_splits(DType dtype, int64_t rows, int64_t length, Status *status);

typedef struct RowRange {
    int64_t begin, end;
} RowRange;

/* Makes the parts of a ragged tensor from ranges of the rows of level `first`. It overwrites the ranges. */
int ragged_take(const Ragged *ragged, int first, RowRange *ranges, int64_t count, Tensor **parts, Status *status);
