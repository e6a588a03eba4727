#include "daemon/exec/side-threads.h"

#include "common/memory.h"

#define SIDE_THREADS_MAX 64

static struct {
    GMutex lock;
    GCond drained;
    GThreadPool *pool;
    int n_jobs;
} side;

static void run(void *job, void *unused) {
    ((Job *)job)->run(job);
    memory_trim_thread();
    LOCKED(&side.lock);
    if (--side.n_jobs == 0)
        g_cond_signal(&side.drained);
}

void side_threads_post(Job *job) {
    LOCKED(&side.lock);
    side.pool = side.pool ?: g_thread_pool_new(run, NULL, SIDE_THREADS_MAX, FALSE, NULL);
    side.n_jobs++;
    g_thread_pool_push(side.pool, job, NULL);
}

bool side_threads_drain(int64_t deadline) {
    LOCKED(&side.lock);
    while (side.n_jobs > 0)
        if (!g_cond_wait_until(&side.drained, &side.lock, deadline))
            return false;
    return true;
}
