/* Operators' and scripts' calls that go to a leader through this task's agent. They hold no thread while they wait. */
#include "daemon/control/reports.h"
#include "daemon/coordination/membership.h"
#include "daemon/coordination/services.h"
#include "daemon/log.h"

#define LISTED_VALUE_MAX 256
/* The leader ends a barrier that times out, and says who was missing. */
#define TIME_FOR_VERDICT_MS 1000

typedef int Translate(const Query *query, const void *answer, void *response);

typedef struct Relay {
    Object object;
    RpcCall *call;
    AgentCall *agent_call;
    Translate *translate; /* Optional. */
    void *response;
    const char *on_time_out; /* Optional. */
} Relay;

static void relay_destroy(Object *object) {
    Relay *relay = (Relay *)object;
    object_unref(relay->agent_call);
    object_unref(relay->call);
    g_free(relay);
}

static void on_answer(void *context, void *answer, const Status *outcome) {
    _unref_ Relay *relay = context;
    STATUS(status);
    if (outcome->code == STATUS_DEADLINE_EXCEEDED && relay->on_time_out)
        rpc_fail(relay->call, &(Status){outcome->code, (char *)relay->on_time_out});
    else if (outcome->code)
        rpc_fail(relay->call, outcome);
    else if (relay->translate && relay->translate(&(Query){NULL, relay->call, rpc_arena(relay->call), &status}, answer,
                                                  relay->response) < 0)
        rpc_fail(relay->call, &status);
    else
        rpc_reply_copy(relay->call, relay->response);
}

static void on_cancel(void *relay) {
    agent_call_cancel(((Relay *)relay)->agent_call);
}

typedef struct Errand {
    AgentMethod method;
    const void *request;
    Stamp **stamp; /* The request's. */
    const char *group;
    double seconds; /* 0 for no limit. */
    Translate *translate;
    const char *on_time_out;
} Errand;

static int check_seconds(double seconds, Status *status) {
    if (!(seconds >= 0 && seconds <= BARRIER_SECONDS_MAX))
        return status_invalid(status, "A time-out must be from 0 to %g seconds", BARRIER_SECONDS_MAX);
    return 0;
}

static int64_t milliseconds_in(double seconds) {
    return seconds > 0 ? MAX((int64_t)(seconds * 1000), 1) : 0;
}

static int send_on(const Query *query, const Errand *errand, void *response) {
    TRY(check_seconds(errand->seconds, query->status));
    TRY(check_group_name(errand->group ?: "", query->status));
    Stamp *stamp = *errand->stamp = proto_new(query->arena, stamp, query->status);
    if (!stamp || query->status->code)
        return -1;
    stamp->group = !errand->group || g_str_equal(errand->group, CLUSTER_GROUP) ? "" : errand->group;
    int64_t timeout_ms = milliseconds_in(errand->seconds);
    timeout_ms += timeout_ms && errand->method == AGENT_BARRIER ? TIME_FOR_VERDICT_MS : 0;
    _unref_ Agent *agent = membership_agent(query->control->membership, stamp->group);
    _unref_ Relay *relay = g_new(Relay, 1);
    *relay =
        (Relay){{2, relay_destroy}, object_ref(query->call), NULL, errand->translate, response, errand->on_time_out};
    relay->agent_call = agent_call(agent, errand->method, errand->request, timeout_ms, on_answer, relay);
    rpc_on_cancel(query->call, on_cancel, relay);
    return REPORT_LATER;
}

static ProtobufCBinaryData bytes_of(const char *text) {
    return (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
}

static int take_value(const Query *query, const void *answer, void *response) {
    const KeyValue *kv = ((const KeyValueResponse *)answer)->kv;
    if (!kv)
        return status_set(query->status, STATUS_DATA_LOSS, "The leader's answer lacks the value");
    ((KeyContent *)response)->value = kv->value;
    return 0;
}

int get_key(const Query *query, const void *message, void *response) {
    const GetKeyRequest *request = message;
    TfKeyRequest get = TF_KEY_REQUEST__INIT;
    get.key = bytes_of(request->key);
    const char *late = report_printf(query, "The key '%s' was not set within %g s", request->key, request->seconds);
    return send_on(query,
                   &(Errand){request->wait ? AGENT_GET : AGENT_TRY_GET, &get, &get.stamp, request->group,
                             request->seconds, take_value, request->wait ? late : NULL},
                   response);
}

static int take_entries(const Query *query, const void *answer, void *message) {
    const DirectoryResponse *directory = answer;
    KeyList *response = message;
    if (!(response->keys = proto_new_list(query->arena, key_summary, directory->n_kv, query->status)))
        return -1;
    for (; response->n_keys < directory->n_kv; response->n_keys++) {
        const KeyValue *kv = directory->kv[response->n_keys];
        KeySummary *row = response->keys[response->n_keys];
        row->key = report_printf(query, "%.*s", (int)kv->key.len, kv->key.len ? (const char *)kv->key.data : "");
        row->bytes = (int64_t)kv->value.len;
        if (kv->value.len <= LISTED_VALUE_MAX)
            row->value = kv->value;
    }
    return query->status->code ? -1 : 0;
}

int list_keys(const Query *query, const void *message, void *response) {
    const ListKeysRequest *request = message;
    TfKeyRequest list = TF_KEY_REQUEST__INIT;
    list.key = bytes_of(request->directory);
    return send_on(query, &(Errand){AGENT_LIST, &list, &list.stamp, request->group, request->seconds, take_entries},
                   response);
}

/* A listing of all keys would show it, but no directory holds it. */
static int check_key(const char *key, Status *status) {
    return key[strspn(key, "/")] ? 0 : status_invalid(status, "A key must have more than slashes");
}

int put_key(const Query *query, const void *message, void *response) {
    const PutKeyRequest *request = message;
    TRY(check_key(request->key, query->status));
    KeyValue kv = KEY_VALUE__INIT;
    kv.key = bytes_of(request->key);
    kv.value = request->value;
    TfInsertRequest insert = TF_INSERT_REQUEST__INIT;
    insert.kv = &kv;
    insert.allow_overwrite = request->overwrite;
    return send_on(query, &(Errand){AGENT_INSERT, &insert, &insert.stamp, .seconds = request->seconds}, response);
}

int increment_key(const Query *query, const void *message, void *response) {
    const IncrementKeyRequest *request = message;
    TRY(check_key(request->key, query->status));
    TfIncrementRequest increment = TF_INCREMENT_REQUEST__INIT;
    increment.key = bytes_of(request->key);
    increment.increment = request->amount;
    return send_on(query, &(Errand){AGENT_INCREMENT, &increment, &increment.stamp, NULL, request->seconds, take_value},
                   response);
}

int delete_key(const Query *query, const void *message, void *response) {
    const DeleteKeyRequest *request = message;
    TRY(check_key(request->key, query->status));
    TfKeyRequest removal = TF_KEY_REQUEST__INIT;
    removal.key = bytes_of(request->key);
    return send_on(query, &(Errand){AGENT_DELETE, &removal, &removal.stamp, .seconds = request->seconds}, response);
}

/* `name` is a task or a job. */
static int add_tasks(const Query *query, const Cluster *cluster, const char *name, TfBarrierRequest *barrier,
                     bool *has_self) {
    const ClusterTask *named = cluster_find_task(cluster, name);
    size_t before = barrier->n_tasks;
    for (size_t j = 0; j < cluster->jobs->len; j++) {
        const ClusterJob *job = cluster->jobs->pdata[j];
        for (size_t i = 0; i < job->tasks->len; i++) {
            const ClusterTask *task = job->tasks->pdata[i];
            if (named ? task != named : !g_str_equal(job->name, name))
                continue;
            TfTask *wire = REPORT_ADD(query, barrier, tasks, tf_task);
            if (!wire)
                return -1;
            wire->job_name = job->name;
            wire->task_id = task->index;
            *has_self |= g_str_equal(task->name, query->control->task->name);
        }
    }
    if (barrier->n_tasks == before)
        return status_set(query->status, STATUS_NOT_FOUND, "The cluster has no task or job '%s'", name);
    return 0;
}

int wait_at_barrier(const Query *query, const void *message, void *response) {
    const WaitAtBarrierRequest *request = message;
    TRY(check_seconds(request->seconds, query->status));
    if (!*request->id)
        return status_invalid(query->status, "A barrier needs a name");
    _unref_ Cluster *cluster = task_cluster(query->control->task);
    TfBarrierRequest barrier = TF_BARRIER_REQUEST__INIT;
    barrier.id = bytes_of(request->id);
    barrier.counter = ANY_ROUND;
    barrier.timeout_ms = milliseconds_in(request->seconds) ?: INT64_MAX;
    bool has_self = !request->n_tasks;
    for (size_t i = 0; i < request->n_tasks; i++)
        TRY(add_tasks(query, cluster, request->tasks[i], &barrier, &has_self));
    if (!has_self)
        return status_invalid(query->status, "The wait counts as the arrival of %s, so that must be among its tasks",
                              query->control->task->name);
    return send_on(query, &(Errand){AGENT_BARRIER, &barrier, &barrier.stamp, .seconds = request->seconds}, response);
}

static int order(const Query *query, AgentMethod method, const GroupOrder *request, const char *subject,
                 void *response) {
    g_autofree char *client = rpc_client(query->call);
    log_info("%s asks to %s %s", client, method == AGENT_RESET_MEMBER ? "reset" : "cancel the barrier", subject);
    OperatorRequest passed_on = OPERATOR_REQUEST__INIT;
    passed_on.subject = subject;
    passed_on.who = report_printf(query, "an operator, through %s", query->control->task->name);
    return send_on(query, &(Errand){method, &passed_on, &passed_on.stamp, request->group, request->seconds}, response);
}

int cancel_barrier(const Query *query, const void *request, void *response) {
    return order(query, AGENT_ABORT_BARRIER, request, ((const GroupOrder *)request)->name, response);
}

int reset_member(const Query *query, const void *message, void *response) {
    const GroupOrder *request = message;
    _unref_ Cluster *cluster = task_cluster(query->control->task);
    const ClusterTask *task = cluster_find_task(cluster, request->name);
    const char *name = task ? task->name : request->name;
    if (g_str_equal(request->group, JAX_GROUP) && g_ascii_isdigit(*name))
        name = report_printf(query, "process %s", name);
    return order(query, AGENT_RESET_MEMBER, request, name, response);
}
