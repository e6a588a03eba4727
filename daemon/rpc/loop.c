#include "daemon/rpc/loop.h"

#include <stdatomic.h>

#include "common/memory.h"
#include "daemon/exec/timer.h"
#include "daemon/exec/workers.h"

#define WATCH_INTERVAL_MS 25
#define IDLE_TRIM_MS 5000

static struct {
    grpc_completion_queue *queue;
    /* Odd while the RPC thread is in a handler. A thread that finds it changed under it has been replaced. */
    atomic_ulong progress;
    atomic_bool watched;
    unsigned long seen; /* By the watch, on the timer thread. */
    int idle_ticks;

    GMutex lock;
    GCond thread_ended;
    int n_threads;
} loop;

static void start_thread(void);

/* Stops ticking when nothing happens, so that an idle daemon does not wake up. */
static gboolean watch(void *unused) {
    unsigned long progress = loop.progress;
    bool stalled = progress == loop.seen;
    loop.seen = progress;
    if (stalled && progress % 2 == 1 && atomic_compare_exchange_strong(&loop.progress, &progress, progress + 1))
        start_thread();
    loop.idle_ticks = stalled ? loop.idle_ticks + 1 : 0;
    if (loop.idle_ticks < IDLE_TRIM_MS / WATCH_INTERVAL_MS)
        return G_SOURCE_CONTINUE;

    memory_trim();
    loop.idle_ticks = 0;
    loop.watched = false;
    return loop.progress != loop.seen && !atomic_exchange(&loop.watched, true);
}

static void *handle_events(void *unused) {
    workers_adopt_rpc_thread();
    for (bool current = true; current;) {
        grpc_event event = grpc_completion_queue_next(loop.queue, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
        if (event.type != GRPC_OP_COMPLETE)
            break;
        unsigned long progress = ++loop.progress;
        if (!loop.watched && !atomic_exchange(&loop.watched, true))
            g_source_unref(timer_new(WATCH_INTERVAL_MS, watch, NULL, NULL));
        ((RpcEvent *)event.tag)->handle(event.tag, event.success);
        workers_run_nearby();
        current = atomic_compare_exchange_strong(&loop.progress, &progress, progress + 1);
    }
    memory_trim_thread();
    LOCKED(&loop.lock);
    loop.n_threads--;
    g_cond_signal(&loop.thread_ended);
    return NULL;
}

static void start_thread(void) {
    LOCKED(&loop.lock);
    loop.n_threads++;
    g_thread_unref(g_thread_new("flowd-rpc", handle_events, NULL));
}

void rpc_loop_start(void) {
    grpc_init();
    loop.queue = grpc_completion_queue_create_for_next(NULL);
    start_thread();
}

grpc_completion_queue *rpc_loop_queue(void) {
    return loop.queue;
}

bool rpc_loop_stop(int64_t deadline) {
    grpc_completion_queue_shutdown(loop.queue);
    LOCKED(&loop.lock);
    while (loop.n_threads > 0)
        if (!g_cond_wait_until(&loop.thread_ended, &loop.lock, deadline))
            return false;
    return true;
}
