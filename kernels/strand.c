#include "kernels/strand.h"

#include <sys/prctl.h>

#define CROWD_PER_CORE 8
#define SMALLEST_CROWD 128

struct Waiter {
    Strand *strand;
    LIST_ENTRY(Waiter) link;
};

_Thread_local Strand *current_strand;

static struct {
    GMutex lock;
    GCond drained;
    GThreadPool *pool;
    LIST_HEAD(, Strand) running;
    atomic_int count;
    int cores;
    bool draining;
} strands;

static void run_strand(Strand *strand) {
    Strand *outer = current_strand;
    current_strand = strand;
    strand->run(strand->context);
    current_strand = outer;
    LOCKED(&strands.lock);
    LIST_REMOVE(strand, link);
    object_unref(strand);
    if (--strands.count == 0)
        g_cond_signal(&strands.drained);
}

static void run_pooled(void *strand, void *unused) {
    static _Thread_local bool is_named;
    if (!is_named)
        prctl(PR_SET_NAME, "flowd-input");
    is_named = true;
    run_strand(strand);
}

void strands_start(int cores) {
    strands.cores = cores;
    strands.draining = false;
    strands.pool = g_thread_pool_new(run_pooled, NULL, -1, FALSE, NULL);
}

bool strands_drain(int64_t deadline) {
    LOCKED(&strands.lock);
    strands.draining = true;
    Strand *strand;
    LIST_FOREACH (strand, &strands.running, link)
        strand_cancel(strand);
    while (strands.count > 0)
        if (!g_cond_wait_until(&strands.drained, &strands.lock, deadline))
            return false;
    return true;
}

bool strands_idle(void) {
    return strands.count == 0;
}

void strands_stop(void) {
    g_mutex_lock(&strands.lock);
    GThreadPool *pool = g_steal_pointer(&strands.pool);
    g_mutex_unlock(&strands.lock);
    g_thread_pool_free(pool, FALSE, TRUE);
}

int strands_cores(void) {
    return strands.cores;
}

bool strands_crowded(void) {
    return strands.count >= MAX(SMALLEST_CROWD, CROWD_PER_CORE * strands.cores);
}

static void strand_destroy(Object *object) {
    g_free(object);
}

static Strand *strand_new(void (*run)(void *context), void *context) {
    Strand *strand = g_new(Strand, 1);
    *strand = (Strand){{1, strand_destroy}, .run = run, .context = context};
    return strand;
}

static void launch(Strand *strand) {
    g_mutex_lock(&strands.lock);
    strand->cancelled |= strands.draining;
    LIST_INSERT_HEAD(&strands.running, strand, link);
    object_ref(strand);
    strands.count++;
    bool pooled = strands.pool;
    if (pooled) /* If the system refuses a new thread, the strand waits for an old one. */
        g_thread_pool_push(strands.pool, strand, NULL);
    g_mutex_unlock(&strands.lock);
    if (!pooled)
        run_strand(strand);
}

Strand *strand_start(void (*run)(void *context), void *context) {
    Strand *strand = strand_new(run, context);
    launch(strand);
    return strand;
}

void strand_wake(Strand *strand) {
    LOCKED(&strand->lock);
    strand->woken = true;
    g_cond_signal(&strand->wake);
}

void strand_cancel(Strand *strand) {
    strand->cancelled = true;
    strand_wake(strand);
}

void strand_sleep(void) {
    Strand *strand = current_strand;
    LOCKED(&strand->lock);
    while (!strand->woken)
        g_cond_wait(&strand->wake, &strand->lock);
    strand->woken = false;
}

int strand_sleep_for(int64_t microseconds, Status *status) {
    Strand *strand = current_strand;
    int64_t end = g_get_monotonic_time() + MIN(microseconds, INT64_MAX / 2);
    LOCKED(&strand->lock);
    while (!strand->cancelled && g_cond_wait_until(&strand->wake, &strand->lock, end))
        continue;
    return strand_check(status);
}

static void run_call(void *context) {
    Call *call = context;
    int (*body)(Call *) = call->context;
    call_finish(call, body(call));
}

static void cancel_call(Call *call) {
    strand_cancel(call->parked_on);
}

int call_on_strand(Call *call, const char *waits_for, int (*body)(Call *call)) {
    if (current_strand)
        return body(call);
    _unref_ Strand *strand = strand_new(run_call, call);
    call->context = body;
    call_park(call, strand, waits_for, cancel_call);
    launch(strand);
    return CALL_PARKED;
}

typedef struct InnerStep {
    StepContext context;
    Strand *strand;
    atomic_int result;
} InnerStep;

static void resume_inner(Call *call, int result) {
    InnerStep *step = (InnerStep *)call->step;
    _unref_ Strand *strand = object_ref(step->strand);
    step->result = result;
    strand_wake(strand);
}

int strand_call(const Kernel *kernel, Tensor **in, Tensor **out, Call *outer) {
    InnerStep step = {
        {outer->step->containers, .deadline = outer->step->deadline, resume_inner}, current_strand, CALL_PARKED};
    Call call = {kernel, kernel->state, in, out, kernel->n_inputs, kernel->n_outputs, outer->status, &step.context};
    int result = kernel->op->cpu(&call);
    while (result == CALL_PARKED && (result = step.result) == CALL_PARKED)
        if (current_strand->cancelled && !atomic_exchange(&step.context.cancelled, true))
            call.cancel(&call);
        else
            strand_sleep();
    call_release(&call);
    return result;
}

void waiters_wait(Waiters *waiters, GMutex *lock) {
    struct Waiter waiter = {current_strand};
    LIST_INSERT_HEAD(waiters, &waiter, link);
    g_mutex_unlock(lock);
    strand_sleep();
    g_mutex_lock(lock);
    LIST_REMOVE(&waiter, link);
} // NOLINT(clang-analyzer-core.StackAddressEscape)

void waiters_wake(Waiters *waiters) {
    struct Waiter *waiter;
    LIST_FOREACH (waiter, waiters, link)
        strand_wake(waiter->strand);
}

Turn *turn_take(Turn *turn, Status *status) {
    LOCKED(&turn->lock);
    while (turn->taken) {
        if (strand_check(status) < 0)
            return NULL;
        waiters_wait(&turn->waiters, &turn->lock);
    }
    turn->taken = true;
    return turn;
}

void turn_end(Turn *turn) {
    if (!turn)
        return;
    LOCKED(&turn->lock);
    turn->taken = false;
    waiters_wake(&turn->waiters);
}
