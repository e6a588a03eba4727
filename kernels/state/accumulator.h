/* Sums the gradients that workers send for the current step, drops stale ones, and hands out the result once there are
 * enough. Blocked takers are served in the order they came. */
#pragma once

#include "kernels/state/waitable.h"

typedef struct AccumulatorSpec {
    DType dtype;
    bool sparse, averages;
    Shape shape; /* May be partly known. */
} AccumulatorSpec;

typedef struct GradientSum {
    Tensor *values; /* NULL before the first gradient. */
    /* For a sparse sum: the ascending index of each row of `values`, and how many gradients had that row. */
    Tensor *indices, *counts;
} GradientSum;

typedef struct Accumulator {
    Waitable waitable;
    AccumulatorSpec spec;
    int64_t global_step, count;
    GradientSum sum;
} Accumulator;

extern const ResourceKind accumulator_kind;

void accumulator_setup(Accumulator *accumulator, const AccumulatorSpec *spec);
/* These take the call of an op whose type and scalar input have been checked. Taking may return CALL_PARKED. */
int accumulator_apply(Accumulator *accumulator, Call *call);
int accumulator_take(Accumulator *accumulator, Call *call);

/* Adds the rows of `values` at `indices`, which may repeat and come in any order. A failure changes nothing. */
int sparse_sum_add(GradientSum *sum, const Tensor *indices, const Tensor *values, Status *status);
void gradient_sum_clear(GradientSum *sum);
