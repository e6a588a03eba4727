#include "daemon/service/openmp.h"

#include <omp.h>
#include <sched.h>
#include <unistd.h>

#include "common/macros.h"

/* By default idle OpenMP threads spin for milliseconds, on cores that the client and other tasks need. This is about
 * 100 microseconds: enough to bridge the gap between two kernels of a step. flowd@.service has it too. */
#define SPIN_COUNT "5000"

static const char *const harmful_variables[] = {
    /* With fewer threads than it has asked for, oneDNN leaves work undone or waits for ever. */
    "OMP_DYNAMIC", "OMP_THREAD_LIMIT", "OMP_MAX_ACTIVE_LEVELS",
    /* These put every thread that is not OpenMP's on the first place, which is usually one CPU. */
    "OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY"};

/* libgomp has bound this thread already, and that would outlast exec. */
static void spread_over_all_places(void) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    for (int place = 0; place < omp_get_num_places(); place++) {
        int count = omp_get_place_num_procs(place);
        g_autofree int *numbers = g_new(int, count);
        omp_get_place_proc_ids(place, numbers);
        for (int i = 0; i < count; i++)
            CPU_SET(numbers[i], &cpus);
    }
    if (CPU_COUNT(&cpus) > 0)
        sched_setaffinity(0, sizeof cpus, &cpus);
}

void openmp_restart_if_needed(char **argv) {
    bool needed = !g_getenv("GOMP_SPINCOUNT") && !g_getenv("OMP_WAIT_POLICY");
    if (needed)
        g_setenv("GOMP_SPINCOUNT", SPIN_COUNT, TRUE);
    for (size_t i = 0; i < G_N_ELEMENTS(harmful_variables); i++) {
        needed |= g_getenv(harmful_variables[i]) != NULL;
        g_unsetenv(harmful_variables[i]);
    }
    g_autofree char *self = needed ? g_file_read_link("/proc/self/exe", NULL) : NULL;
    if (!self)
        return;
    spread_over_all_places();
    execv(self, argv);
}
