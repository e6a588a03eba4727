/* The executor. A step is one run of a plan.
 *
 * One thread at a time runs a step's instructions, and kernels fan out by themselves where that pays. A step starts on
 * the caller's thread and moves to a worker when it meets real work, unless the plan's last step was short. While all
 * it has left are blocked ops, it holds no thread at all. */
#pragma once

#include "daemon/exec/dataflow.h"
#include "daemon/exec/rendezvous.h"
#include "daemon/exec/workers.h"
#include "kernels/function.h"

typedef struct Step Step;
typedef struct CollectiveScope CollectiveScope;

/* Sees to it that the tensor `key` gets from another task into the step's rendezvous, or aborts the rendezvous. */
typedef int (*RemoteSource)(void *context, const char *task, const char *key, Status *status);

typedef struct StepOptions {
    Containers *containers;
    Rendezvous *rendezvous; /* NULL if the plan has no transfers. */
    RemoteSource want;
    void *want_context;
    int64_t deadline;
    bool trace;
    /* Results may stay on a GPU, and the step does not wait for the card. */
    bool leaves_gpu_busy;
    /* An Object that the step keeps alive while it runs. */
    void *owner;
    /* Called once, on success or at the first failure, with `status` and `results` final. Not called after
     * step_cancel(), unless it is already on its way. */
    void (*done)(void *owner, Step *step);
    const CollectiveScope *collective_scope; /* The owner's. */
    /* For step_run_on_strand(), in place of all the above. */
    const FunctionScope *scope;
} StepOptions;

/* In microseconds of the real-time clock. For an instruction in a loop: its first start and its total time. */
typedef struct InstructionTiming {
    int64_t start, duration;
    int64_t blocked; /* Besides that. */
} InstructionTiming;

/* Shorter waits are not remembered. */
#define NOTABLE_WAIT_US 100000

typedef struct PastWait {
    const Kernel *kernel; /* NULL if there was none. */
    char *waited_for;
    int64_t microseconds;
} PastWait;

typedef struct ParkedCall ParkedCall;

struct Step {
    Object object;
    Plan *plan;
    Status status;
    Tensor **results;
    InstructionTiming *timings; /* If traced. */

    StepOptions options;
    StepContext context;
    Arena arena;
    Dataflow flow;
    Uploads uploads;
    Job job;
    Strand *strand; /* If set, the only thread that runs the step. */
    Tensor **arguments, **outputs;
    int n_arguments, current;
    bool failed;
    int64_t started_at, on_thread_since;
    int64_t light_elements, most_elements; /* Of a kernel's inputs: what this thread allows, and the most so far. */
    bool met_heavy;                        /* On this thread. */
    bool has_sent;                         /* Since the rendezvous was last flushed. */

    GMutex lock; /* For what follows. */
    bool running, finished;
    PastWait longest_wait;
    atomic_bool has_news;
    LIST_HEAD(, ParkedCall) parked;
    STAILQ_HEAD(, ParkedCall) resumed;
};

/* The caller puts a reference into each of the step's `arguments`, then starts it. */
Step *step_new(Plan *plan, const StepOptions *options, size_t n_arguments, Status *status);
/* May run the whole step, and call `done`, before it returns. */
void step_start(Step *step);
/* Instead of that: runs the whole step on the calling strand, which sleeps while the step is blocked. */
int step_run_on_strand(Step *step, Tensor **results, Status *status);
/* From any thread. From now on the step takes nothing from a queue, and it stops after its current kernel. */
void step_cancel(Step *step);

typedef void (*BlockedVisitor)(void *context, const Kernel *kernel, const char *waits_for, int64_t since);
void step_visit_blocked(Step *step, BlockedVisitor visit, void *context);
/* The kernel that the step runs or has just run. NULL while it is blocked, and at its end. */
const Kernel *step_latest_kernel(Step *step);

static inline Step *call_step(const Call *call) {
    return container_of(call->step, Step, context);
}
