#include "daemon/control/survey.h"

#define PATIENCE_MS 1000

typedef struct Asking {
    Answer *answer;
    GAsyncQueue *ended;
    Status status;
} Asking;

int survey_add_cluster(const Query *query, Survey *survey, Cluster *cluster, const char *own_name) {
    TRY(arena_adopt(query->arena, object_ref(cluster), object_unref, query->status));
    g_autoptr(GHashTable) known = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < survey->n_answers; i++)
        g_hash_table_add(known, survey->answers[i]->task->address);
    g_autoptr(GPtrArray) tasks = cluster_tasks(cluster);
    for (size_t i = 0; i < tasks->len; i++) {
        const ClusterTask *task = tasks->pdata[i];
        if (g_hash_table_contains(known, task->address))
            continue;
        Answer *answer = arena_new(query->arena, Answer, 1, query->status);
        if (!answer || REPORT_APPEND(query, survey, answers, answer) < 0)
            return -1;
        *answer = (Answer){task, g_str_equal(task->name, own_name)};
    }
    return 0;
}

int survey_add_own_cluster(const Query *query, Survey *survey) {
    _unref_ Cluster *cluster = task_cluster(query->control->task);
    return survey_add_cluster(query, survey, cluster, query->control->task->name);
}

static void on_answer(void *context, void *response, const Status *status) {
    Asking *asking = context;
    g_autoptr(GAsyncQueue) ended = g_async_queue_ref(asking->ended);
    asking->answer->response = response;
    if (status->code)
        status_copy(&asking->status, status);
    g_async_queue_push(ended, asking);
}

/* The message begins with the task's name, and gRPC's own ones then go through several layers to the cause. */
static const char *bare_cause(const Query *query, const Status *status) {
    if (g_str_has_suffix(status->message, "Deadline Exceeded"))
        return report_printf(query, "No answer within %g s", PATIENCE_MS / 1e3);
    const char *separator = status->code == STATUS_UNAVAILABLE ? ": " : ":\n";
    const char *last = g_strrstr(status->message, separator);
    return report_text(query, last ? last + strlen(separator) : status->message);
}

static int ask(const Query *query, const PeerRequest *request, Answer *answer, GAsyncQueue *ended) {
    /* The steps' connection may be full of tensors, or be backing off from a task that is up again. */
    _unref_ Peer *peer = peer_new(query->control->task->peers, answer->task->name, answer->task->address);
    Asking *asking = arena_new(query->arena, Asking, 1, query->status);
    PeerCall *call = asking ? peer_call_new(peer, request, query->status) : NULL;
    if (!call || arena_adopt(query->arena, call, object_unref, query->status) < 0)
        return -1;
    *asking = (Asking){answer, ended};
    peer_call_start(call, on_answer, asking);
    return 0;
}

int survey_ask(const Query *query, const Survey *survey, const char *path, const void *request,
               const ProtobufCMessageDescriptor *response_type) {
    g_autoptr(GAsyncQueue) ended = g_async_queue_new();
    size_t n_open = 0;
    for (size_t i = 0; i < survey->n_answers && !query->status->code; i++)
        n_open +=
            !survey->answers[i]->is_self &&
            ask(query, &(PeerRequest){path, request, NULL, response_type, PATIENCE_MS}, survey->answers[i], ended) == 0;
    for (; n_open > 0; n_open--) {
        Asking *asking = g_async_queue_pop(ended);
        asking->answer->code = asking->status.code;
        asking->answer->cause = asking->status.code ? bare_cause(query, &asking->status) : "";
        status_clear(&asking->status);
    }
    return query->status->code ? -1 : 0;
}
