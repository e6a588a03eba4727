#include "daemon/control/reports.h"
#include "daemon/master/run.h"
#include "proto/master.pb-c.h"

static void summarize(const Query *query, Session *session, SessionSummary *summary) {
    summary->handle = report_text(query, session->handle);
    summary->client = report_text(query, session->client);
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

int report_sessions(const Query *query, const void *request, void *message) {
    SessionList *response = message;
    g_autoptr(GPtrArray) sessions = master_list_sessions(query->control->master);
    for (size_t i = 0; i < sessions->len; i++) {
        SessionSummary *summary = REPORT_ADD(query, response, sessions, session_summary);
        if (!summary)
            return -1;
        summarize(query, sessions->pdata[i], summary);
    }
    return 0;
}

typedef struct DetailReport {
    SessionDetail *response;
    const Query *query;
} DetailReport;

static void add_blocked(void *context, const Kernel *kernel, const char *waits_for, int64_t since) {
    const DetailReport *report = context;
    BlockedOp *blocked = REPORT_ADD(report->query, report->response, blocked, blocked_op);
    if (!blocked)
        return;
    blocked->node = report_text(report->query, kernel->name);
    blocked->op = kernel->op->name;
    blocked->waits_for = report_text(report->query, waits_for);
    blocked->seconds = seconds_since(since);
}

static size_t copy_names(const DetailReport *report, Names names, const char ***ret) {
    if (!(*ret = arena_new(report->query->arena, const char *, names.count, report->query->status)))
        return 0;
    for (size_t i = 0; i < names.count; i++)
        (*ret)[i] = report_text(report->query, names.items[i]);
    return names.count;
}

static void add_plan(void *key, void *value, void *context) {
    const DetailReport *report = context;
    const Program *program = value;
    PlanSummary *plan = REPORT_ADD(report->query, report->response, plans, plan_summary);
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

int report_session(const Query *query, const void *request, void *message) {
    SessionDetail *response = message;
    const char *handle = ((const SessionRequest *)request)->session_handle;
    _unref_ Session *session = master_find_session(query->control->master, handle);
    if (!session)
        return status_set(query->status, STATUS_NOT_FOUND, "There is no session '%s'", handle);
    if (!(response->session = proto_new(query->arena, session_summary, query->status)) ||
        !(response->config = proto_new(query->arena, session_config, query->status)))
        return -1;
    summarize(query, session, response->session);
    response->graph_version = session->version;
    response->config->gpu_memory_fraction = session->options.gpu_memory_fraction;
    response->config->allow_soft_placement = session->options.soft_placement;
    response->config->operation_timeout_ms = session->options.operation_timeout_ms;
    response->config->optimize = !session->options.unoptimized;

    DetailReport report = {response, query};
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
