#include "kernels/gpu/local-ranks.h"

#include "kernels/gpu/internal.h"

/* A wait spins at first, and then sleeps for this share of the time that it has taken. */
#define SPIN_US 500
#define SLEEP_DIVISOR 16
#define CHECK_US 1000

static atomic_bool running;

static const GpuBackend *backend_of(const LocalRanks *ranks) {
    return ranks->gpus[0]->backend;
}

static int await_state(LocalRanks *ranks, GpuCliqueState wanted, Status *status) {
    int64_t began = g_get_monotonic_time(), checked = began;
    for (int state; (state = backend_of(ranks)->poll_clique(ranks->clique, status)) < (int)wanted;) {
        TRY(state);
        int64_t now = g_get_monotonic_time();
        if (now - checked >= CHECK_US) {
            checked = now;
            TRY(ranks->go_on(ranks, status));
        }
        if (now - began < SPIN_US)
            g_thread_yield();
        else
            g_usleep(MIN((now - began) / SLEEP_DIVISOR, CHECK_US));
    }
    return 0;
}

/* The module's other codes are about contexts, whose loss their next command will find. */
static int give_up(LocalRanks *ranks, Status *status) {
    local_ranks_disconnect(ranks);
    if (status->code == STATUS_UNIMPLEMENTED)
        status->code = STATUS_UNAVAILABLE;
    return -1;
}

int local_ranks_name(const LocalRanks *ranks, GpuCliqueId *ret, Status *status) {
    return backend_of(ranks)->name_clique(ret, status);
}

int local_ranks_connect(LocalRanks *ranks, const GpuCliqueId *id, int size, int first_rank, Status *status) {
    GpuContext *contexts[GPU_MAX_COUNT];
    for (int i = 0; i < ranks->count; i++) {
        REC_LOCKED(&ranks->gpus[i]->lock);
        TRY(gpu_open(ranks->gpus[i], status));
        contexts[i] = ranks->gpus[i]->context;
    }
    ranks->clique = backend_of(ranks)->open_clique(id, size, first_rank, contexts, ranks->count, status);
    return ranks->clique && await_state(ranks, GPU_CLIQUE_IDLE, status) == 0 ? 0 : give_up(ranks, status);
}

/* Takes the locks from `next` on, and holds all until every card has its kernel. Otherwise a call that waits for one
 * card, as freeing memory does, could keep the kernel that this card waits for from being launched. */
static int start(LocalRanks *ranks, int next, const GpuCollective *collective, const GpuBuffers *buffers,
                 Status *status) {
    if (next < ranks->count) {
        REC_LOCKED(&ranks->gpus[next]->lock);
        TRY(gpu_open(ranks->gpus[next], status));
        return start(ranks, next + 1, collective, buffers, status);
    }
    running = true;
    TRY(backend_of(ranks)->start_collective(ranks->clique, collective, buffers, status));
    return await_state(ranks, GPU_CLIQUE_RUNNING, status);
}

int local_ranks_run(LocalRanks *ranks, const GpuCollective *collective, const GpuBuffers *buffers, Status *status) {
    bool done = start(ranks, 0, collective, buffers, status) == 0 && await_state(ranks, GPU_CLIQUE_IDLE, status) == 0;
    int result = done ? 0 : give_up(ranks, status);
    running = false;
    return result;
}

void local_ranks_disconnect(LocalRanks *ranks) {
    if (ranks->clique)
        backend_of(ranks)->close_clique(g_steal_pointer(&ranks->clique));
}

bool local_ranks_are_running(void) {
    return running;
}
