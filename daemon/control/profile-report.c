/* Rates, latencies and the hottest ops over a short time. */
#include "common/memory.h"
#include "daemon/control/watch.h"
#include "daemon/counters.h"

#define HOT_OPS_MAX 15
/* Beyond this many steps, latencies are those of a uniform sample. */
#define LATENCIES_MAX 65536

typedef struct Profiler {
    StepWatcher watcher;
    GHashTable *plans; /* Plan -> the microseconds of each instruction. */
    GArray *latencies;
    int64_t n_steps, slowest;
} Profiler;

typedef struct Totals {
    int64_t at, steps, failed, received, sent;
} Totals;

static Totals read_totals(void) {
    return (Totals){g_get_monotonic_time(), counters_total(&counters.steps) + counters_total(&counters.parts),
                    counters.steps.failed + counters.parts.failed, counters.received_bytes, counters.sent_bytes};
}

static void see(StepWatcher *watcher, const StepView *view, int64_t microseconds) {
    Profiler *profiler = container_of(watcher, Profiler, watcher);
    profiler->slowest = MAX(profiler->slowest, microseconds);
    if (++profiler->n_steps <= LATENCIES_MAX) {
        g_array_append_val(profiler->latencies, microseconds);
    } else {
        int64_t slot = (int64_t)(g_random_double() * (double)profiler->n_steps);
        if (slot < LATENCIES_MAX)
            g_array_index(profiler->latencies, int64_t, slot) = microseconds;
    }
    const Step *step = view->step;
    if (!step || !step->timings)
        return;
    int64_t *sums = g_hash_table_lookup(profiler->plans, step->plan);
    if (!sums)
        g_hash_table_insert(profiler->plans, object_ref(step->plan),
                            sums = g_new0(int64_t, step->plan->n_instructions));
    for (int i = 0; i < step->plan->n_instructions; i++)
        sums[i] += step->timings[i].duration;
}

static int compare_integers(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

static double percentile_seconds(const GArray *sorted, size_t percent) {
    size_t index = sorted->len * percent / 100;
    return sorted->len ? (double)g_array_index(sorted, int64_t, index) / 1e6 : 0;
}

static int compare_heat(const void *a, const void *b) {
    double left = (*(HotOp *const *)a)->busy_seconds, right = (*(HotOp *const *)b)->busy_seconds;
    return (left < right) - (left > right);
}

/* A node may be in several plans. */
static int add_hot_ops(const Query *query, GHashTable *plans, Profile *profile) {
    g_autoptr(GHashTable) by_name = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    double total = 0;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, plans);
    const Plan *plan;
    for (const int64_t *sums; g_hash_table_iter_next(&iterator, (void **)&plan, (void **)&sums);)
        for (int i = 0; i < plan->n_instructions; i++) {
            if (sums[i] <= 0)
                continue;
            const Kernel *kernel = plan->instructions[i].kernel;
            g_autofree char *key = g_strconcat(kernel->op->name, " ", kernel->name, NULL);
            HotOp *op = g_hash_table_lookup(by_name, key);
            if (!op) {
                if (!(op = REPORT_ADD(query, profile, hottest_ops, hot_op)))
                    return -1;
                op->node = report_text(query, kernel->name);
                op->op = kernel->op->name;
                g_hash_table_insert(by_name, g_steal_pointer(&key), op);
            }
            op->busy_seconds += (double)sums[i] / 1e6;
            total += (double)sums[i] / 1e6;
        }
    if (profile->n_hottest_ops > 0)
        qsort(profile->hottest_ops, profile->n_hottest_ops, sizeof(HotOp *), compare_heat);
    profile->n_hottest_ops = MIN(profile->n_hottest_ops, HOT_OPS_MAX);
    for (size_t i = 0; i < profile->n_hottest_ops; i++)
        profile->hottest_ops[i]->share_percent = 100 * profile->hottest_ops[i]->busy_seconds / total;
    return 0;
}

int report_profile(const Query *query, const void *request, void *message) {
    Profile *profile = message;
    g_autoptr(GHashTable) plans = g_hash_table_new_full(NULL, NULL, object_unref, g_free);
    g_autoptr(GArray) latencies = g_array_new(FALSE, FALSE, sizeof(int64_t));
    Profiler profiler = {{WATCH_THIS_TASK, see}, plans, latencies};
    static const atomic_bool never;
    Totals before = read_totals();
    TRY(watch_steps(query, &profiler.watcher, ((const ProfileRequest *)request)->seconds, &never));
    Totals after = read_totals();

    double seconds = (double)MAX(after.at - before.at, 1) / 1e6;
    g_array_sort(latencies, compare_integers);
    profile->task = query->control->task->name;
    profile->watched_seconds = seconds;
    profile->steps_per_second = (double)(after.steps - before.steps) / seconds;
    profile->failed_steps = after.failed - before.failed;
    profile->median_latency_seconds = percentile_seconds(latencies, 50);
    profile->p99_latency_seconds = percentile_seconds(latencies, 99);
    profile->worst_latency_seconds = (double)profiler.slowest / 1e6;
    profile->received_bytes_per_second = (double)(after.received - before.received) / seconds;
    profile->sent_bytes_per_second = (double)(after.sent - before.sent) / seconds;
    profile->memory_bytes = (int64_t)memory_used();
    return add_hot_ops(query, plans, profile);
}
