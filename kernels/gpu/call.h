/* Running a kernel in a process that has GPUs. No plan has instructions for copies: each call decides where it runs,
 * from its op's GpuUse and its node's device, and fetches the inputs that are elsewhere. So an op without a kernel for
 * the GPU runs on the host, whatever its device is called. */
#pragma once

#include "kernels/gpu/transfer.h"
#include "kernels/kernel.h"

/* The inputs of a call that it only borrows. */
typedef struct Constants {
    Tensor *const *by_input; /* NULL for each of the others. */
    Uploads *uploads;
} Constants;

/* The types of all inputs and outputs of a bound node. */
DTypeSet op_node_types(const OpNode *node);
/* Whether the op has a kernel for the GPU that takes the bound node's types. */
bool op_node_suits_gpu(const OpNode *node);
/* Takes the place of the op's `cpu`, and may replace the references in call->in. `constants` may be NULL. */
int gpu_run_call(Call *call, const Constants *constants);
/* Starts what the step has queued, and with `wait` waits for it. */
int gpu_end_step(StepContext *step, bool wait, Status *status);
