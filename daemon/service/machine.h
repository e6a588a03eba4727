/* How much of the machine this process may use: the least of what the hardware, the affinity mask, its cgroup and all
 * of that one's ancestors allow. Both versions of cgroups count. */
#pragma once

#include <stdint.h>

/* A quota of 1.5 cores counts as 1: a team of threads that is throttled stalls at every barrier. */
int64_t machine_cores(void);
int64_t machine_memory(void);
