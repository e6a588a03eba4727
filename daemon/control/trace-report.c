/* The timeline of the next steps. A master has its workers time their ops too, as for a client that asks for a trace.
 */
#include "daemon/control/watch.h"
#include "daemon/exec/trace.h"

/* No further step is added after this many. */
#define SPANS_MAX 200000

typedef struct Tracer {
    StepWatcher watcher;
    const Query *query;
    Timeline *timeline;
    int64_t since;
    int wanted;
    atomic_bool enough;
} Tracer;

/* The label is "NODE = OP(INPUTS)". */
static const char *op_in_label(const Query *query, const char *label) {
    const char *equals = strstr(label, " = "), *op = equals ? equals + strlen(" = ") : "";
    return report_printf(query, "%.*s", (int)strcspn(op, "("), op);
}

static int add_stats(const Tracer *tracer, const Span *whole, const StepStats *stats) {
    const Query *query = tracer->query;
    for (size_t i = 0; stats && i < stats->n_dev_stats; i++) {
        const DeviceStepStats *device = stats->dev_stats[i];
        const char *name = report_text(query, device->device);
        for (size_t j = 0; j < device->n_node_stats; j++) {
            const NodeExecStats *node = device->node_stats[j];
            if (node->all_start_micros == 0) /* It did not have to run. */
                continue;
            Span *span = REPORT_ADD(query, tracer->timeline, spans, span);
            if (!span)
                return -1;
            span->step = whole->step;
            span->device = name;
            span->node = report_text(query, node->node_name);
            span->op = op_in_label(query, node->timeline_label);
            span->start_microseconds = node->all_start_micros;
            span->microseconds = node->all_end_rel_micros;
        }
    }
    return 0;
}

static int add_step(const Tracer *tracer, const StepView *view, int64_t microseconds) {
    const Query *query = tracer->query;
    Span *whole = REPORT_ADD(query, tracer->timeline, spans, span);
    if (!whole)
        return -1;
    g_autofree char *work = step_view_work(view);
    whole->step = report_printf(query, "%" PRId64, view->id);
    whole->device = report_text(query, view->task);
    whole->node = report_text(query, work);
    whole->start_microseconds = g_get_real_time() - g_get_monotonic_time() + view->started_at;
    whole->microseconds = microseconds;
    ARENA(scratch);
    if (view->step && view->step->timings)
        TRY(add_stats(tracer, whole, trace_export(view->step, &scratch, query->status)));
    for (int i = 0; i < view->n_remote; i++)
        TRY(add_stats(tracer, whole, ((RunGraphResponse *)fanout_response(view->remote, i))->step_stats));
    return query->status->code ? -1 : 0;
}

static void see(StepWatcher *watcher, const StepView *view, int64_t microseconds) {
    Tracer *tracer = container_of(watcher, Tracer, watcher);
    if (tracer->enough || view->started_at < tracer->since || (view->step && !view->step->timings))
        return;
    tracer->enough = add_step(tracer, view, microseconds) < 0 || ++tracer->timeline->steps == tracer->wanted ||
                     tracer->timeline->n_spans >= SPANS_MAX;
}

int report_trace(const Query *query, const void *message, void *timeline) {
    const TraceRequest *request = message;
    if (request->steps < 1)
        return status_invalid(query->status, "A trace needs at least one step, not %d", request->steps);
    Tracer tracer = {{WATCH_ALL_TASKS, see}, query, timeline, g_get_monotonic_time(), request->steps};
    return watch_steps(query, &tracer.watcher, request->seconds, &tracer.enough);
}
