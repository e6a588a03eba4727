/* Spreads one kernel over cores. The calling thread leads a Team for our own loops and an OpenMP team for oneDNN's
 * primitives, of a size that the owner of the thread decides. */
#pragma once

#include "common/macros.h"

/* The most threads that kernels on the calling thread may use. It starts as 1. */
void parallel_set_width(int threads);
/* Ends the calling thread's teams. The next parallel kernel starts a new one. */
void parallel_disband(void);

/* How many threads are worth using for `nanoseconds` of single-threaded work: 1 or the whole width, because libgomp
 * ends and restarts threads whenever the size of a team changes. */
int parallel_threads(double nanoseconds);
/* The same for the OpenMP regions that the calling thread starts next, which will have so many threads. */
int parallel_use_openmp(double nanoseconds);

/* Whether that has given several threads since the last call. */
bool parallel_has_used_openmp(void);

/* parallel_for() never shares less work than this. */
#define PARALLEL_MIN_NS 3000

typedef void (*ParallelRange)(void *context, int64_t begin, int64_t end);

/* Calls `range` on disjoint pieces that cover [0, count). The pieces depend on the number of threads, so a result must
 * not depend on where they are cut. `range` runs on other threads: it must not allocate tensors or set a Status. */
void parallel_for(int64_t count, double nanoseconds_each, ParallelRange range, void *context);
