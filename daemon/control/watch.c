#include "daemon/control/watch.h"

#define WATCH_SECONDS_MAX 600
#define CHECK_INTERVAL_US 20000

typedef struct Interest {
    Object object;
    atomic_bool lost;
} Interest;

static void interest_destroy(Object *object) {
    g_free(object);
}

static void on_cancel(void *interest) {
    ((Interest *)interest)->lost = true;
}

int watch_steps(const Query *query, StepWatcher *watcher, double seconds, const atomic_bool *enough) {
    if (!(seconds > 0 && seconds <= WATCH_SECONDS_MAX))
        return status_invalid(query->status, "Steps can be watched for more than 0 and at most %d seconds, not %g",
                              WATCH_SECONDS_MAX, seconds);
    _unref_ Interest *interest = g_memdup2(&(Interest){{1, interest_destroy}}, sizeof *interest);
    rpc_on_cancel(query->call, on_cancel, interest);
    const Master *master = query->control->master;
    int64_t deadline = g_get_monotonic_time() + (int64_t)(seconds * 1e6);
    step_watcher_add(watcher);
    for (int64_t left;
         !*enough && !interest->lost && !master->stopping && (left = deadline - g_get_monotonic_time()) > 0;)
        g_usleep(MIN(left, CHECK_INTERVAL_US));
    step_watcher_remove(watcher);
    if (master->stopping)
        return status_set(query->status, STATUS_UNAVAILABLE, "flowd is shutting down");
    return interest->lost ? status_set(query->status, STATUS_CANCELLED, "The caller has left") : 0;
}
