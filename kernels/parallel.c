#include "kernels/parallel.h"

#include <omp.h>

/* Starting and joining a team that is still spinning costs a few microseconds, and more once it has gone to sleep. */
#define WORTH_A_TEAM_NS 25000

static _Thread_local int width = 1;

void parallel_set_width(int threads) {
    width = threads;
}

int parallel_threads(double nanoseconds) {
    return nanoseconds < WORTH_A_TEAM_NS ? 1 : width;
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
        int64_t team = omp_get_num_threads(), member = omp_get_thread_num();
        int64_t begin = count / team * member + MIN(member, count % team);
        int64_t end = begin + count / team + (member < count % team);
        if (begin < end)
            range(context, begin, end);
    }
}
