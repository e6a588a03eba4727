#include "kernels/parallel.h"

#include <omp.h>
#include <signal.h>
#include <unistd.h>

#include "kernels/team.h"

/* Handing over work takes about a microsecond, and moving its data to another core's cache takes more. */
#define WORTH_A_TEAM_NS 12000
#define WORTH_OPENMP_NS 50000
/* Several pieces for each thread let the others make up for one that starts late. */
#define PIECE_NS 20000
#define MAX_PIECES_EACH 8
/* In a larger team a late member costs less than steering them all would. */
#define MAX_STEERED_TEAM 8

typedef struct Loop {
    int64_t count, pieces;
    ParallelRange range;
    void *context;
} Loop;

static _Thread_local struct {
    int width;
    bool in_loop;
    int team_avoids, openmp_avoids; /* CPUs, or -1. */
    pid_t openmp_members[MAX_STEERED_TEAM];
    bool has_used_openmp;
} self = {1, false, -1, -1};

static void release_team(void *team) {
    team_free(team);
}

static GPrivate own_team = G_PRIVATE_INIT(release_team);

void parallel_set_width(int threads) {
    if (threads != self.width)
        self = (typeof(self)){threads, false, -1, -1};
}

void parallel_disband(void) {
    omp_pause_resource_all(omp_pause_soft);
    g_private_replace(&own_team, NULL);
    self = (typeof(self)){self.width, false, -1, -1};
}

/* Linux wakes a thread on its waker's CPU if the others look busy, which they do just as a request arrives. The team
 * then takes turns on one core for a whole kernel. Returns whether its members must be moved to `others`. */
static bool has_changed_cpu(int *avoided, cpu_set_t *others) {
    int cpu = sched_getcpu();
    if (cpu == *avoided || self.width > MAX_STEERED_TEAM || sched_getaffinity(0, sizeof *others, others) < 0)
        return false;
    *avoided = cpu;
    CPU_CLR(cpu, others);
    return true;
}

int parallel_threads(double nanoseconds) {
    return nanoseconds < WORTH_A_TEAM_NS || self.in_loop ? 1 : self.width;
}

int parallel_use_openmp(double nanoseconds) {
    int threads = nanoseconds < WORTH_OPENMP_NS ? 1 : parallel_threads(nanoseconds);
    omp_set_num_threads(threads);
    self.has_used_openmp |= threads > 1;
    cpu_set_t others;
    if (threads == 1 || !has_changed_cpu(&self.openmp_avoids, &others))
        return threads;
    pid_t *members = self.openmp_members;
    /* libgomp ends the last members when a region asks for fewer threads. */
    if (!members[threads - 1] || tgkill(getpid(), members[threads - 1], 0) < 0) {
#pragma omp parallel
        members[omp_get_thread_num()] = gettid();
    }
    for (int i = 1; i < threads && members[i]; i++)
        sched_setaffinity(members[i], sizeof others, &others);
    return threads;
}

bool parallel_has_used_openmp(void) {
    bool has_used = self.has_used_openmp;
    self.has_used_openmp = false;
    return has_used;
}

static void run_piece(void *context, int piece) {
    const Loop *loop = context;
    int64_t least = loop->count / loop->pieces, longer = loop->count % loop->pieces;
    int64_t begin = least * piece + MIN(piece, longer), end = begin + least + (piece < longer);
    if (begin < end)
        loop->range(loop->context, begin, end);
}

void parallel_for(int64_t count, double nanoseconds_each, ParallelRange range, void *context) {
    double nanoseconds = (double)count * nanoseconds_each;
    /* Right after another loop the helpers need no waking, and part of the data is in their caches already. */
    Team *team = nanoseconds >= PARALLEL_MIN_NS ? g_private_get(&own_team) : NULL;
    int threads = count > 1 ? parallel_threads(team && team_is_awake(team) ? WORTH_A_TEAM_NS : nanoseconds) : 1;
    if (threads == 1) {
        if (count > 0)
            range(context, 0, count);
        return;
    }
    if (!team || team_size(team) != threads)
        g_private_replace(&own_team, team = team_new(threads));
    cpu_set_t others;
    if (has_changed_cpu(&self.team_avoids, &others))
        team_steer(team, &others);
    int pieces_each = (int)CLAMP(MIN(nanoseconds / PIECE_NS, (double)count) / threads, 1, MAX_PIECES_EACH);
    self.in_loop = true;
    team_run(team, pieces_each, run_piece, &(Loop){count, (int64_t)threads * pieces_each, range, context});
    self.in_loop = false;
}
