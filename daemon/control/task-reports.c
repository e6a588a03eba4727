#include <unistd.h>

#include "common/memory.h"
#include "daemon/control/reports.h"
#include "daemon/counters.h"
#include "kernels/isa.h"

typedef struct StatusReport {
    TaskStatus *response;
    const Query *query;
} StatusReport;

static void add_silent_peer(void *context, const char *task, const char *address, const char *cause, int64_t since) {
    const StatusReport *report = context;
    SilentPeer *peer = REPORT_ADD(report->query, report->response, waiting_for, silent_peer);
    if (!peer)
        return;
    peer->task = report_text(report->query, task);
    peer->address = report_text(report->query, address);
    peer->cause = report_text(report->query, cause);
    peer->seconds = seconds_since(since);
}

int report_status(const Query *query, const void *request, void *message) {
    const Control *control = query->control;
    TaskStatus *response = message;
    response->task = control->task->name;
    response->version = PACKAGE_VERSION;
    response->pid = getpid();
    response->listening = (const char **)control->listening;
    response->n_listening = g_strv_length(control->listening);
    response->uptime_seconds = seconds_since(control->started_at);
    response->threads = control->threads;
    response->instruction_set = isa_name(isa_current);
    response->memory_bytes = (int64_t)memory_used();
    response->memory_limit_bytes = (int64_t)memory_limit();
    response->sessions = master_count_sessions(control->master);
    response->worker_sessions = worker_sessions_count(control->worker_sessions) + contexts_count(control->contexts);
    response->steps = counters_total(&counters.steps) + counters_total(&counters.parts);
    response->failed_steps = counters.steps.failed + counters.parts.failed;
    peers_visit_silent(control->task->peers, add_silent_peer, &(StatusReport){response, query});
    return 0;
}

int report_ops(const Query *query, const void *request, void *message) {
    OpTable *response = message;
    g_autoptr(GPtrArray) ops = op_list();
    for (size_t i = 0; i < ops->len; i++) {
        const Op *op = ops->pdata[i];
        OpSummary *row = REPORT_ADD(query, response, ops, op_summary);
        if (!row)
            return -1;
        row->name = op->name;
        row->gpu = op->gpu != GPU_NEVER;
        row->signature = (OpDef *)op_signature(op);
        for (DType dtype = 0; dtype < DT_COUNT; dtype++)
            if (dtype_supported(dtype) && dtype_in(dtype, op->types))
                TRY(REPORT_APPEND(query, row, types, dtype_name(dtype)));
    }
    return 0;
}
