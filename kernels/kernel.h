/* What a kernel sees. A Kernel is a node made ready to run; a Call is one run of it.
 *
 * The executor promises that a call has the number and types of inputs that the signature gives. All else, shapes and
 * values included, comes from the network and is the kernel's to check. On success a kernel has set every output. On
 * failure it just returns: the executor releases the outputs and adds the node's name to the message. */
#pragma once

#include <inttypes.h>
#include <sys/queue.h>

#include "kernels/op-node.h"
#include "kernels/tensor.h"

typedef struct Containers Containers;
typedef struct FunctionScope FunctionScope;
typedef struct Scratch Scratch;
typedef struct Uploads Uploads;

typedef struct Kernel {
    Object object;
    const Op *op;
    char *name, *device;
    int n_inputs, n_outputs;
    DType *input_types, *output_types;
    void *state;
    GpuShare share;
} Kernel;

/* `node` must be bound. The kernel keeps nothing of it. */
Kernel *kernel_new(const OpNode *node, Status *status);

/* Adds the mark by which clients find the node that an error is about. Returns -1. */
int status_blame_node(Status *status, const char *name);

/* What the calls of one step share. */
typedef struct StepContext {
    Containers *containers;
    atomic_bool cancelled;
    int64_t deadline; /* On the clock of g_get_monotonic_time(); 0 for none. */
    /* Takes back a parked call. Any thread may call it, holding any lock of its own. */
    void (*resume)(Call *call, int result);
    GPtrArray *emptied_at_end;  /* NULL, or an array whose free function does that; see resource_end_with_step(). */
    const FunctionScope *scope; /* NULL unless the step is a function that a kernel runs. */
    Uploads *uploads;           /* May be NULL. */
    uint64_t gpus_used;
} StepContext;

struct Call {
    const Kernel *kernel;
    void *state;
    Tensor **in;  /* Borrowed. A ref argument is a DT_REF tensor. */
    Tensor **out; /* Each holds a reference, which the executor takes. */
    int n_in, n_out;
    Status *status;
    StepContext *step;
    Scratch *scratch;
    Gpu *gpu; /* Where it runs; NULL for the host. */

    /* For the kernel's use while the call is parked. */
    TAILQ_ENTRY(Call) link;
    void *parked_on;
    void *context;
    int64_t progress;
    void (*cancel)(Call *call);
    const char *waits_for;
};

/* An OP_BLOCKS kernel that cannot finish yet calls call_park() and returns its result. It then owes exactly one
 * call_finish(), from any thread, possibly before it has returned. If the step ends early, `cancel` runs once; unless
 * the call is already finished, it must see to that promptly. `on` is an Object or NULL, and is kept alive as
 * call->parked_on. `waits_for` tells an operator what is missing, and must live as long as `on` or the kernel. */
#define CALL_PARKED 1
int call_park(Call *call, void *on, const char *waits_for, void (*cancel)(Call *call));

static inline void call_finish(Call *call, int result) {
    call->step->resume(call, result);
}

/* Whether the step's results are no longer wanted, even if `cancel` has not run yet. */
bool call_abandoned(const Call *call);

#define call_invalid(call, ...) status_invalid((call)->status, __VA_ARGS__)

/* Allocates output `index` with its declared type, where the call runs. */
static inline Tensor *call_output(Call *call, int index, const Shape *shape) {
    return call->out[index] = tensor_new_on(call->gpu, call->kernel->output_types[index], shape, call->status);
}

/* Likewise, but hands back an input of the same type and shape that nobody else holds, if there is one. Bit i of
 * `inputs` says that the kernel can overwrite input i while it reads it. */
Tensor *call_output_in_place(Call *call, int index, const Shape *shape, unsigned inputs);

/* Makes `tensor` output `index` without a copy. Returns 0. */
static inline int call_forward(Call *call, int index, Tensor *tensor) {
    call->out[index] = tensor_ref(tensor);
    return 0;
}

/* Makes output `index` a view of `source` that starts `offset` elements in. The caller has checked that it fits. */
int call_output_view(Call *call, int index, Tensor *source, const Shape *shape, int64_t offset);

/* Uninitialised, aligned memory for `count` items that lasts until the call ends. */
void *call_scratch(Call *call, size_t count, size_t size);
/* For whoever runs a call: releases its scratch memory and what it was parked on. */
void call_release(Call *call);
