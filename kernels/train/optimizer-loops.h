/* The optimisers' update rules, as loops over float or double arrays. */
#pragma once

#include "kernels/isa.h"
#include "kernels/train/optimizers.h"

/* `settings` is an array, indexed by Setting, of the loop's type. No two arrays overlap. */
typedef void (*OptimizerLoop)(const void *settings, void *const *variables, const void *gradient, int64_t count);

typedef struct OptimizerLoops {
    OptimizerLoop floats[OPTIMIZER_COUNT], doubles[OPTIMIZER_COUNT];
} OptimizerLoops;

ISA_DECLARE(OptimizerLoops, optimizer_loops);
