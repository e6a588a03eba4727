/* The product of a sparse matrix and a dense one. */
#pragma once

#include "common/dtype.h"
#include "kernels/isa.h"
#include "kernels/parallel.h"

/* Entry i has the value values[i], in row rows[2 * i] and column columns[2 * i]. */
typedef struct SparseProduct {
    int64_t count, width;
    const int64_t *rows, *columns;
    const void *values, *dense;
    void *result;
} SparseProduct;

/* Each takes a SparseProduct and a range of the result's rows. For float, double, int32 and complex. */
typedef struct SparseProductLoops {
    ParallelRange by_type[DT_COUNT];
} SparseProductLoops;

ISA_DECLARE(SparseProductLoops, sparse_product_loops);
