#include <unistd.h>

#include "common/memory.h"
#include "daemon/control/reports.h"
#include "kernels/isa.h"

typedef struct StatusReport {
    TaskStatus *response;
    Arena *arena;
    Status *status;
} StatusReport;

static void add_silent_peer(void *context, const char *task, const char *address, const char *cause, int64_t since) {
    const StatusReport *report = context;
    SilentPeer *peer = REPORT_ADD(report->response, waiting_for, silent_peer, report->arena, report->status);
    if (!peer)
        return;
    peer->task = report_text(task, report->arena, report->status);
    peer->address = report_text(address, report->arena, report->status);
    peer->cause = report_text(cause, report->arena, report->status);
    peer->seconds = seconds_since(since);
}

int report_status(Control *control, const void *request, void *message, Arena *arena, Status *status) {
    TaskStatus *response = message;
    g_autoptr(GPtrArray) sessions = master_list_sessions(control->master);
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
    response->sessions = (int)sessions->len;
    response->worker_sessions = worker_sessions_count(control->worker_sessions);
    Cluster *cluster = task_cluster(control->task);
    TRY(arena_adopt(arena, cluster, object_unref, status));
    g_autoptr(GPtrArray) tasks = cluster_tasks(cluster);
    for (size_t i = 0; i < tasks->len; i++) {
        ClusterMember *member = REPORT_ADD(response, cluster, cluster_member, arena, status);
        if (!member)
            return -1;
        member->task = ((ClusterTask *)tasks->pdata[i])->name;
        member->address = report_text(((ClusterTask *)tasks->pdata[i])->address, arena, status);
    }
    peers_visit_silent(control->task->peers, add_silent_peer, &(StatusReport){response, arena, status});
    return 0;
}

int report_ops(Control *control, const void *request, void *message, Arena *arena, Status *status) {
    OpTable *response = message;
    g_autoptr(GPtrArray) ops = op_list();
    for (size_t i = 0; i < ops->len; i++) {
        const Op *op = ops->pdata[i];
        OpSummary *row = REPORT_ADD(response, ops, op_summary, arena, status);
        if (!row || !(row->types = arena_new(arena, const char *, DT_COUNT, status)))
            return -1;
        row->name = op->name;
        row->signature = (OpDef *)op_signature(op);
        for (DType dtype = 0; dtype < DT_COUNT; dtype++)
            if (dtype_supported(dtype) && dtype_in(dtype, op->types))
                row->types[row->n_types++] = dtype_name(dtype);
    }
    return 0;
}
