#include "daemon/control/reports.h"
#include "daemon/master/run.h"
#include "proto/master.pb-c.h"

static void summarize(Session *session, SessionSummary *summary, Arena *arena, Status *status) {
    summary->handle = report_text(session->handle, arena, status);
    summary->client = report_text(session->client, arena, status);
    summary->age_seconds = seconds_since(session->created_at);
    summary->nodes = session->n_nodes;
    summary->isolated = session->options.isolate;
    LOCKED(&session->lock);
    summary->steps = session->n_steps;
    summary->failed_steps = session->n_failed_steps;
    Run *run;
    LIST_FOREACH (run, &session->runs, link)
        summary->running_steps++;
    summary->idle_seconds = summary->running_steps ? 0 : seconds_since(session->used_at);
}

int report_sessions(Control *control, const void *request, void *message, Arena *arena, Status *status) {
    SessionList *response = message;
    g_autoptr(GPtrArray) sessions = master_list_sessions(control->master);
    for (size_t i = 0; i < sessions->len; i++) {
        SessionSummary *summary = REPORT_ADD(response, sessions, session_summary, arena, status);
        if (!summary)
            return -1;
        summarize(sessions->pdata[i], summary, arena, status);
    }
    return 0;
}

typedef struct DetailReport {
    SessionDetail *response;
    Arena *arena;
    Status *status;
} DetailReport;

static void add_blocked(void *context, const Kernel *kernel, const char *waits_for, int64_t since) {
    const DetailReport *report = context;
    BlockedOp *blocked = REPORT_ADD(report->response, blocked, blocked_op, report->arena, report->status);
    if (!blocked)
        return;
    blocked->node = report_text(kernel->name, report->arena, report->status);
    blocked->op = kernel->op->name;
    blocked->waits_for = report_text(waits_for, report->arena, report->status);
    blocked->seconds = seconds_since(since);
}

static size_t copy_names(const DetailReport *report, Names names, const char ***ret) {
    if (!(*ret = arena_new(report->arena, const char *, names.count, report->status)))
        return 0;
    for (size_t i = 0; i < names.count; i++)
        (*ret)[i] = report_text(names.items[i], report->arena, report->status);
    return names.count;
}

static void add_plan(void *key, void *value, void *context) {
    const DetailReport *report = context;
    const Program *program = value;
    PlanSummary *plan = REPORT_ADD(report->response, plans, plan_summary, report->arena, report->status);
    if (!plan)
        return;
    plan->n_feeds = copy_names(report, program->spec.feeds, &plan->feeds);
    plan->n_fetches = copy_names(report, program->spec.fetches, &plan->fetches);
    plan->n_targets = copy_names(report, program->spec.targets, &plan->targets);
    plan->instructions = program->plan ? program->plan->n_instructions : 0;
    plan->runs = program->n_runs;
    plan->mean_seconds = (double)program->total_microseconds / 1e6 / (double)MAX(plan->runs, 1);
}

static int compare_runs(const void *a, const void *b) {
    int64_t left = (*(PlanSummary *const *)a)->runs, right = (*(PlanSummary *const *)b)->runs;
    return (left < right) - (left > right);
}

int report_session(Control *control, const void *request, void *message, Arena *arena, Status *status) {
    SessionDetail *response = message;
    const char *handle = ((const SessionRequest *)request)->session_handle;
    _unref_ Session *session = master_find_session(control->master, handle);
    if (!session)
        return status_set(status, STATUS_NOT_FOUND, "There is no session '%s'", handle);
    if (!(response->session = proto_new(arena, session_summary, status)) ||
        !(response->config = proto_new(arena, session_config, status)))
        return -1;
    summarize(session, response->session, arena, status);
    response->graph_version = session->version;
    response->config->gpu_memory_fraction = session->options.gpu_memory_fraction;
    response->config->allow_soft_placement = session->options.soft_placement;
    response->config->operation_timeout_ms = session->options.operation_timeout_ms;
    response->config->optimize = !session->options.unoptimized;

    DetailReport report = {response, arena, status};
    LOCKED(&session->lock);
    g_hash_table_foreach(session->programs, add_plan, &report);
    if (response->n_plans > 0)
        qsort(response->plans, response->n_plans, sizeof(PlanSummary *), compare_runs);
    Run *run;
    LIST_FOREACH (run, &session->runs, link)
        if (run->step)
            step_visit_blocked(run->step, add_blocked, &report);
    return 0;
}
