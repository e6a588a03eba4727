#include "daemon/rpc/loop.h"

#include <absl/base/options.h>
#include <dlfcn.h>
#include <grpc/support/log.h>
#include <malloc.h>
#include <sched.h>
#include <stdatomic.h>

#include "common/memory.h"
#include "daemon/exec/timer.h"
#include "daemon/exec/workers.h"
#include "daemon/log.h"
#include "daemon/rpc/quota.h"
#include "kernels/gpu/gpu.h"

#define WATCH_INTERVAL_MS 25
#define WATCH_IDLE_TICKS 4
#define IDLE_TRIM_MS 5000
#define LINGER_US 1000
#define CROWDED_US 250000
#define MALLOC_KEEP_BYTES (32 << 20)
#define MALLOC_KEEP_FRACTION 64

static struct {
    grpc_completion_queue *queue;
    /* Odd while the RPC thread is in a handler. A thread that finds it changed under it has been replaced. */
    atomic_ulong progress;
    atomic_bool watched;
    unsigned long seen; /* By the watch, on the timer thread. */
    int idle_ticks;
    bool needs_thread;
    _Atomic(RpcActivityListener) on_activity;
    void *activity_context;

    GMutex lock;
    GCond thread_ended;
    int n_threads;
} loop;

/* Of the RPC thread. */
static _Thread_local struct {
    int64_t answered_at; /* When rpc_loop_expect_more() was last called. */
    int64_t until, crowded_until;
} linger;

static bool start_thread(void);

/* Polling spares a client that sends tiny steps back to back the time that a sleeping CPU takes to wake, which is a
 * third of what the server spends on such a step. It stops as soon as one step comes late. */
void rpc_loop_expect_more(void) {
    if (!workers_on_rpc_thread())
        return;
    int64_t now = g_get_monotonic_time();
    linger.until = now - linger.answered_at < LINGER_US && now > linger.crowded_until ? now + LINGER_US : 0;
    linger.answered_at = now;
}

static grpc_event next_event(void) {
    while (linger.until && workers_have_a_core_to_spare() && g_get_monotonic_time() < linger.until) {
        grpc_event event = grpc_completion_queue_next(loop.queue, gpr_inf_past(GPR_CLOCK_MONOTONIC), NULL);
        if (event.type != GRPC_QUEUE_TIMEOUT)
            return event;
        /* On a busy host this costs a whole time slice, whereas a sleeper that is woken runs at once. */
        int64_t before = g_get_monotonic_time();
        sched_yield();
        if (g_get_monotonic_time() - before > LINGER_US)
            linger.crowded_until = before + CROWDED_US;
    }
    linger.until = 0;
    return grpc_completion_queue_next(loop.queue, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
}

static gboolean trim_if_idle(void *progress) {
    if (loop.progress == GPOINTER_TO_SIZE(progress)) {
        gpus_trim();
        memory_trim();
    }
    return G_SOURCE_REMOVE;
}

/* Stops ticking when nothing happens, so that an idle daemon does not wake up. */
static gboolean watch(void *unused) {
    unsigned long progress = loop.progress;
    bool stalled = progress == loop.seen;
    loop.seen = progress;
    if (stalled && progress % 2 == 1 && atomic_compare_exchange_strong(&loop.progress, &progress, progress + 1))
        loop.needs_thread = true;
    loop.needs_thread = loop.needs_thread && !start_thread();
    if (!stalled && loop.on_activity)
        loop.on_activity(loop.activity_context);
    loop.idle_ticks = stalled && !loop.needs_thread ? loop.idle_ticks + 1 : 0;
    if (loop.idle_ticks < WATCH_IDLE_TICKS)
        return G_SOURCE_CONTINUE;

    g_source_unref(timer_new(IDLE_TRIM_MS, trim_if_idle, GSIZE_TO_POINTER(progress), NULL));
    loop.idle_ticks = 0;
    loop.watched = false;
    return loop.progress != loop.seen && !atomic_exchange(&loop.watched, true);
}

static void *handle_events(void *unused) {
    workers_adopt_rpc_thread();
    for (bool current = true; current;) {
        grpc_event event = next_event();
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

/* False if the process has all the threads that it may have. */
static bool start_thread(void) {
    LOCKED(&loop.lock);
    g_autoptr(GThread) thread = g_thread_try_new("flowd-rpc", handle_events, NULL, NULL);
    loop.n_threads += thread != NULL;
    return thread;
}

/* A stranger can cause these at will, with a failed handshake or a bad header, and they quote what was sent. */
static void on_grpc_message(gpr_log_func_args *entry) {
    if (entry->severity == GPR_LOG_SEVERITY_ERROR)
        log_refusal(strstr(entry->file, "/tsi/") ? "a TLS handshake" : "something in gRPC", entry->message);
    else
        log_info("gRPC: %s", entry->message);
}

/* Debian builds Abseil with its deadlock detector on, which puts every lock of gRPC's in one graph behind one spin
 * lock. The switch is a C++ function. */
static void stop_detecting_deadlocks(void) {
    const char *release = G_STRINGIFY(ABSL_OPTION_INLINE_NAMESPACE_NAME);
    g_autofree char *symbol = g_strdup_printf("_ZN4absl%zu%s29SetMutexDeadlockDetectionModeENS0_15OnDeadlockCycleE",
                                              strlen(release), release);
    void (*set_mode)(int mode) = dlsym(RTLD_DEFAULT, symbol);
    if (set_mode)
        set_mode(0);
}

void rpc_loop_start(RpcTraffic traffic) {
    /* gRPC mallocs its read buffers, and by default each large message would fault their pages in afresh. Each
     * thread's arena may keep this much even from malloc_trim(). */
    int keep_bytes = (int)MIN(MALLOC_KEEP_BYTES, memory_limit() / MALLOC_KEEP_FRACTION);
    mallopt(M_TRIM_THRESHOLD, keep_bytes);
    mallopt(M_MMAP_THRESHOLD, keep_bytes);
    /* Each arena keeps its own peak for good, and by default there are eight for each core. */
    mallopt(M_ARENA_MAX, (int)g_get_num_processors());
    if (traffic == RPC_CROWD) {
        /* A thread that takes over must find the memory that the calls of the last one have freed. */
        mallopt(M_ARENA_MAX, 1);
        /* Or each connection holds a read buffer of 8 KiB. */
        g_setenv("GRPC_EXPERIMENTS", "-tcp_read_chunks", FALSE);
    }
    /* Admission resolves names through the C library, and calls to peers must agree with it. */
    g_setenv("GRPC_DNS_RESOLVER", "native", TRUE);
    stop_detecting_deadlocks();
    gpr_set_log_function(on_grpc_message);
    grpc_init();
    rpc_quota_start();
    loop.queue = grpc_completion_queue_create_for_next(NULL);
    if (!start_thread())
        g_error("Cannot start a thread");
}

void rpc_loop_on_activity(RpcActivityListener listener, void *context) {
    loop.activity_context = context;
    loop.on_activity = listener;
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
