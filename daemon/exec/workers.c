#include "daemon/exec/workers.h"

#include <stdatomic.h>

#include "common/memory.h"
#include "kernels/gpu/gpu.h"
#include "kernels/parallel.h"
#include "kernels/strand.h"

/* Beyond one for each core, so that jobs which wait for a disk or a lock leave the cores in use. */
#define SPARE_WORKERS 4
#define IDLE_TRIM_SECONDS 5

typedef STAILQ_HEAD(JobList, Job) JobList;

typedef struct Worker {
    GThread *thread; /* All but the first start when they are needed. */
    GCond wake;
    Job *job;
    atomic_bool busy;
    bool is_finishing;
} Worker;

static struct {
    GMutex lock;
    GCond all_idle;
    Worker *workers;
    int count, cores;
    atomic_int n_busy, n_waiting;
    JobList waiting;
    bool stopping;
} pool;

/* Not the RPC thread's own, since one that is stuck in a handler loses both its role and these jobs. */
static struct {
    GMutex lock;
    atomic_ulong latest_turn;
    JobList jobs;
} nearby = {.jobs = STAILQ_HEAD_INITIALIZER(nearby.jobs)};

static _Thread_local Worker *self;
static _Thread_local unsigned long rpc_turn;

/* Halving keeps the number of team sizes small: oneDNN compiles its code anew for each. */
static void take_share_of_cores(void) {
    int sharers = MAX(pool.n_busy, self - pool.workers + 1), width = pool.cores;
    while (width > 1 && width * sharers > pool.cores)
        width /= 2;
    parallel_set_width(width);
}

static void give_back_while_idle(void) {
    g_mutex_unlock(&pool.lock);
    parallel_disband();
    if (pool.n_busy == 0 && self == pool.workers) {
        gpus_trim();
        memory_trim();
    } else {
        memory_trim_thread();
    }
    g_mutex_lock(&pool.lock);
}

static Job *next_job(void) {
    LOCKED(&pool.lock);
    if (!self->job && (self->job = STAILQ_FIRST(&pool.waiting))) {
        STAILQ_REMOVE_HEAD(&pool.waiting, link);
        pool.n_waiting--;
    } else if (!self->job && self->busy) {
        self->busy = false;
        if (--pool.n_busy == 0)
            g_cond_signal(&pool.all_idle);
    }
    int64_t trim_at = g_get_monotonic_time() + IDLE_TRIM_SECONDS * G_TIME_SPAN_SECOND;
    while (!self->job && !pool.stopping) {
        if (trim_at == 0) {
            g_cond_wait(&self->wake, &pool.lock);
        } else if (!g_cond_wait_until(&self->wake, &pool.lock, trim_at)) {
            trim_at = 0;
            give_back_while_idle();
        }
    }
    return g_steal_pointer(&self->job);
}

static void *work(void *worker) {
    self = worker;
    for (Job *job; (job = next_job());) {
        take_share_of_cores();
        job->run(job);
        self->is_finishing = false;
    }
    memory_trim_thread();
    return NULL;
}

void workers_start(int cores) {
    pool.cores = cores;
    pool.count = cores + SPARE_WORKERS;
    pool.workers = g_new0(Worker, pool.count);
    pool.stopping = false;
    STAILQ_INIT(&pool.waiting);
    strands_start(cores);
    pool.workers->thread = g_thread_new("flowd-worker", work, pool.workers);
}

bool workers_stop(int64_t deadline) {
    /* Strands and workers give each other work. */
    for (bool stopped = false; !stopped;) {
        if (!strands_drain(deadline))
            return false;
        LOCKED(&pool.lock);
        while (pool.n_busy > 0)
            if (!g_cond_wait_until(&pool.all_idle, &pool.lock, deadline))
                return false;
        stopped = pool.stopping = strands_idle();
    }
    strands_stop();
    for (int i = 0; i < pool.count && pool.workers[i].thread; i++) {
        g_cond_signal(&pool.workers[i].wake);
        g_thread_join(pool.workers[i].thread);
    }
    g_free(pool.workers);
    return true;
}

void workers_expect_to_finish(void) {
    if (self)
        self->is_finishing = true;
}

void workers_post(Job *job) {
    if (self && self->is_finishing && !self->job) {
        self->job = job;
        return;
    }
    g_mutex_lock(&pool.lock);
    Worker *worker = pool.workers;
    while (worker < pool.workers + pool.count && worker->busy)
        worker++;
    bool found = worker < pool.workers + pool.count;
    if (found && !worker->thread) /* If the system refuses, the job waits for a busy worker. */
        found = (worker->thread = g_thread_try_new("flowd-worker", work, worker, NULL));
    if (found) {
        worker->job = job;
        worker->busy = true;
        pool.n_busy++;
    } else {
        STAILQ_INSERT_TAIL(&pool.waiting, job, link);
        pool.n_waiting++;
    }
    g_mutex_unlock(&pool.lock);
    if (found)
        g_cond_signal(&worker->wake);
}

void workers_post_nearby(Job *job) {
    if (workers_on_rpc_thread()) {
        LOCKED(&nearby.lock);
        if (workers_on_rpc_thread()) {
            STAILQ_INSERT_TAIL(&nearby.jobs, job, link);
            return;
        }
    }
    workers_post(job);
}

static Job *next_nearby(void) {
    LOCKED(&nearby.lock);
    Job *job = workers_on_rpc_thread() ? STAILQ_FIRST(&nearby.jobs) : NULL;
    if (job)
        STAILQ_REMOVE_HEAD(&nearby.jobs, link);
    return job;
}

void workers_adopt_rpc_thread(void) {
    rpc_turn = ++nearby.latest_turn;
    for (Job *job; (job = next_nearby());)
        workers_post(job);
}

void workers_run_nearby(void) {
    for (Job *job; (job = next_nearby());)
        job->run(job);
}

bool workers_on_rpc_thread(void) {
    return rpc_turn != 0 && rpc_turn == nearby.latest_turn;
}

bool workers_should_move(void) {
    if (!self || (self != pool.workers && !pool.workers[0].busy))
        return true;
    take_share_of_cores();
    return false;
}

bool workers_lend_cores(int64_t now, int64_t microseconds) {
    /* A job that comes hard on the heels of the last has been waiting, and so will others. */
    static _Thread_local int64_t not_before;
    bool lends = microseconds > 0 && pool.n_busy == 0 && now >= not_before;
    if (lends)
        not_before = now + microseconds + microseconds / 2;
    parallel_set_width(lends ? pool.cores : 1);
    return lends;
}

bool workers_contended(void) {
    return pool.n_waiting > 0;
}

bool workers_have_a_core_to_spare(void) {
    return pool.cores > 1 && pool.n_busy == 0;
}
