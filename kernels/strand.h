/* Threads for work that is written as plain blocking code: input pipelines and the functions that they call. Such work
 * would starve the RPC thread and the workers, so each piece gets a strand, a job on a thread of its own.
 *
 * Every wait here ends when the strand is cancelled. The threads come from a pool and end when they have been idle. */
#pragma once

#include "kernels/kernel.h"

typedef struct Strand {
    Object object;
    atomic_bool cancelled;
    void (*run)(void *context);
    void *context;
    LIST_ENTRY(Strand) link;
    GMutex lock;
    GCond wake;
    bool woken;
} Strand;

/* NULL on any other thread. */
extern _Thread_local Strand *current_strand;

void strands_start(int cores);
/* Cancels all strands, present and future, and waits for them. False if some still run at `deadline`. */
bool strands_drain(int64_t deadline);
bool strands_idle(void);
/* Once they are idle for good. A later strand runs on the thread that starts it. */
void strands_stop(void);
int strands_cores(void);
/* Whether there are so many that work which could wait should not get another. */
bool strands_crowded(void);

/* Returns a reference. */
Strand *strand_start(void (*run)(void *context), void *context);
void strand_cancel(Strand *strand);
void strand_wake(Strand *strand);
/* Until the next strand_wake() or strand_cancel(), or at once if there has been one since the last sleep. */
void strand_sleep(void);
int strand_sleep_for(int64_t microseconds, Status *status);

static inline int strand_check(Status *status) {
    if (G_LIKELY(!atomic_load_explicit(&current_strand->cancelled, memory_order_relaxed)))
        return 0;
    return status_set(status, STATUS_CANCELLED, "The work was cancelled");
}

/* For an OP_BLOCKS kernel: runs `body` on a strand while the call is parked, and cancels that with the step. */
int call_on_strand(Call *call, const char *waits_for, int (*body)(Call *call));

/* From such a body: runs another kernel, which may park, as part of the call. */
int strand_call(const Kernel *kernel, Tensor **in, Tensor **out, Call *outer);

/* A condition variable for strands. It starts as {0}, and both functions need its mutex held. */
typedef LIST_HEAD(Waiters, Waiter) Waiters;
/* May return early, as it does on cancellation. */
void waiters_wait(Waiters *waiters, GMutex *lock);
void waiters_wake(Waiters *waiters);

/* A lock that may be held for long. It starts as {0}. */
typedef struct Turn {
    GMutex lock;
    Waiters waiters;
    bool taken;
} Turn;

/* NULL if the strand was cancelled first. */
Turn *turn_take(Turn *turn, Status *status);
void turn_end(Turn *turn);
DEFINE_CLEANUP(Turn, turn_end)
