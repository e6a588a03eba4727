/* What this process has done since it started. Any thread may read or add to these. */
#pragma once

#include <stdatomic.h>

#include "common/macros.h"

#define LATENCY_BUCKETS 22
#define LATENCY_FIRST_BOUND_LOG2 6

typedef struct StepCounters {
    atomic_long failed, microseconds;
    /* Failed steps too. Not cumulative: each step is in the first bucket whose bound it does not exceed. */
    atomic_long by_latency[LATENCY_BUCKETS];
} StepCounters;

typedef struct Counters {
    StepCounters steps;                     /* Those of which this task is the master. */
    StepCounters parts;                     /* Its shares of the steps of other masters. */
    atomic_long received_bytes, sent_bytes; /* In requests and answers, as server and as client. */
} Counters;

extern Counters counters;

/* In microseconds. The last bucket has no bound. */
static inline int64_t latency_bound(int bucket) {
    return (int64_t)1 << (bucket + LATENCY_FIRST_BOUND_LOG2);
}

void counters_add_step(StepCounters *kind, int64_t microseconds, bool failed);
int64_t counters_total(const StepCounters *kind);

/* Says that a session has opened or closed, or that a step has failed. */
void counters_announce(void);
/* An eventfd that each announcement from now on makes readable. It lasts as long as the process. */
int counters_subscribe(void);
