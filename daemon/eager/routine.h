/* All that is worked out once for an op or function with given attributes and its inputs on given devices: a plan for
 * this task, and a component for each other task that takes part. */
#pragma once

#include "daemon/eager/component.h"
#include "daemon/eager/view.h"
#include "daemon/exec/plan.h"

typedef struct RoutineSpec {
    uint64_t context_id;
    View *view;
    const Operation *operation;
    const Device *device;
    const Device **input_devices;
} RoutineSpec;

typedef struct Routine {
    Object object;
    Arena arena;
    uint64_t context_id;
    View *view;
    const char *name;
    StepSpec work; /* For operators: the name, as its only target. */
    bool is_function;

    Plan *plan; /* NULL if this task has nothing to do. Its arguments and results are numbered as the operation's. */
    const Kernel *transfer; /* Set if the op is a _Send or a _Recv. */
    Component *components;
    int n_components;
    const Device **output_devices;
    int n_outputs;

    atomic_bool registered; /* The other tasks have their components. */
    atomic_bool retired;    /* Their contexts live on, so they are told to drop those at the end. */
    atomic_long n_runs, total_microseconds;
} Routine;

/* `graph` has the functions that may be called, and no nodes. */
Routine *routine_new(const RoutineSpec *spec, Graph *graph, KernelCache *kernels, Status *status);
/* Sends one task of the routine items whose outcome does not matter. */
void routine_notify(const Routine *routine, const Component *component, EnqueueItem **items, size_t count);
