/* The instructions that only route tensors, and so need no kernel call. Failures go in the step's status. */
#pragma once

#include "daemon/exec/step.h"

/* Leaves the outputs in the step's `outputs`. Returns 1 if the instruction turns out dead. */
int builtin_run(Step *step, const Instruction *instruction, bool dead);
/* Replaces a DT_REF tensor by its variable's value. */
int builtin_read_ref(Tensor **slot, DType dtype, Status *status);
/* At the end of a step. A fetched ref variable shows the value that it has then, as in TensorFlow. */
int builtin_read_results(Step *step);
