#include "daemon/counters.h"

#include <sys/eventfd.h>

Counters counters;
static atomic_int announcements = -1;

void counters_add_step(StepCounters *kind, int64_t microseconds, bool failed) {
    int bucket = (int)g_bit_storage(MAX(microseconds, 1) - 1) - LATENCY_FIRST_BOUND_LOG2;
    kind->by_latency[CLAMP(bucket, 0, LATENCY_BUCKETS - 1)]++;
    kind->microseconds += microseconds;
    if (failed) {
        kind->failed++;
        counters_announce();
    }
}

int64_t counters_total(const StepCounters *kind) {
    int64_t total = 0;
    for (int i = 0; i < LATENCY_BUCKETS; i++)
        total += kind->by_latency[i];
    return total;
}

void counters_announce(void) {
    if (announcements >= 0)
        eventfd_write(announcements, 1);
}

int counters_subscribe(void) {
    if (announcements < 0)
        announcements = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return announcements;
}
