#include "kernels/parallel.h"

#include <omp.h>
#include <sched.h>
#include <signal.h>
#include <unistd.h>

/* Starting and joining a team that is still spinning costs a few microseconds, and more once it has gone to sleep. */
#define WORTH_A_TEAM_NS 25000
/* In a larger team a late member costs less than steering them all would. */
#define MAX_STEERED_TEAM 8

static _Thread_local struct {
    int width;
    int avoided_cpu;
    pid_t members[MAX_STEERED_TEAM];
} team = {1, -1};

void parallel_set_width(int threads) {
    if (threads != team.width)
        team = (typeof(team)){threads, -1};
}

void parallel_disband(void) {
    omp_pause_resource_all(omp_pause_soft);
    team = (typeof(team)){team.width, -1};
}

/* Linux wakes a thread on its waker's CPU if the others look busy, which they do just as a request arrives. The team
 * then takes turns on one core for a whole kernel. */
static void keep_team_off_this_cpu(void) {
    int cpu = sched_getcpu();
    cpu_set_t others;
    if (cpu == team.avoided_cpu || team.width > MAX_STEERED_TEAM || sched_getaffinity(0, sizeof others, &others) < 0)
        return;
    team.avoided_cpu = cpu;
    CPU_CLR(cpu, &others);
    pid_t *members = team.members;
    /* libgomp ends the last members when a region asks for fewer threads. */
    if (!members[team.width - 1] || tgkill(getpid(), members[team.width - 1], 0) < 0) {
#pragma omp parallel num_threads(team.width)
        members[omp_get_thread_num()] = gettid();
    }
    for (int i = 1; i < team.width && members[i]; i++)
        sched_setaffinity(members[i], sizeof others, &others);
}

int parallel_threads(double nanoseconds) {
    if (nanoseconds < WORTH_A_TEAM_NS || team.width == 1 || omp_in_parallel())
        return 1;
    keep_team_off_this_cpu();
    return team.width;
}

void parallel_for(int64_t count, double nanoseconds_each, ParallelRange range, void *context) {
    int threads = count > 1 ? parallel_threads((double)count * nanoseconds_each) : 1;
    if (threads == 1) {
        if (count > 0)
            range(context, 0, count);
        return;
    }
#pragma omp parallel num_threads(threads)
    {
        int64_t size = omp_get_num_threads(), member = omp_get_thread_num();
        int64_t begin = count / size * member + MIN(member, count % size);
        int64_t end = begin + count / size + (member < count % size);
        if (begin < end)
            range(context, begin, end);
    }
}
