/* tensorflow.CoordinationService. The tasks are those of some jobs of the cluster, and errors are pushed to them. */
#include "daemon/coordination/messages.h"
#include "daemon/coordination/services.h"
#include "proto/coordination_tf.pb-c.h"

#define SERVICE "/tensorflow.CoordinationService/"

typedef struct RosterEntry {
    TfTask wire;
    const ClusterTask *task;
} RosterEntry;

typedef struct TfFront {
    Front front;
    Task *task;
    char **jobs;
    Cluster *cluster;    /* As it was when the roster was made. */
    GArray *roster;      /* RosterEntry */
    GHashTable *numbers; /* From a ClusterTask to its place in the roster. */
} TfFront;

static RosterEntry *entry_of(const Front *front, int task) {
    return &g_array_index(((const TfFront *)front)->roster, RosterEntry, task);
}

/* The task's number, or -1. */
static int find_task(const LeaderCall *call, const TfTask *wire, Status *status) {
    const TfFront *tf = (TfFront *)call->front;
    if (!wire)
        return status_invalid(status, "The request names no task");
    const ClusterTask *task = cluster_task(tf->cluster, wire->job_name, wire->task_id, status);
    void *number;
    if (!task)
        return status_invalid(status, "%s", status->message);
    if (!g_hash_table_lookup_extended(tf->numbers, task, NULL, &number))
        return status_invalid(status, "The job %s is not among flowd's --coordinated-jobs", wire->job_name);
    return GPOINTER_TO_INT(number);
}

static int find_tasks(const LeaderCall *call, TfTask *const *wire, size_t count, GArray *tasks, Status *status) {
    for (size_t i = 0; i < count; i++) {
        int task = find_task(call, wire[i], status);
        TRY(task);
        g_array_append_val(tasks, task);
    }
    return 0;
}

static int register_task(LeaderCall *call, Group *group, const void *message, Status *status) {
    const TfRegisterRequest *request = message;
    int task = find_task(call, request->task, status);
    TRY(task);
    return group_register(group, task, request->incarnation, request->task->recoverable, registration_deadline(call),
                          &call->waiter, status);
}

static int heartbeat(LeaderCall *call, Group *group, const void *message, Status *status) {
    const TfHeartbeatRequest *request = message;
    int task = find_task(call, request->task, status);
    return task < 0 ? -1 : group_heartbeat(group, task, request->incarnation, status);
}

static int wait_for_all(LeaderCall *call, Group *group, const void *message, Status *status) {
    const TfWaitForAllRequest *request = message;
    int task = find_task(call, request->task, status);
    TRY(task);
    return group_wait_for_all(group, task, request->devices.data, request->devices.len, &call->waiter, status);
}

static const void *respond_with_devices(LeaderCall *call, const Answer *answer, Status *status) {
    TfWaitForAllResponse *response = proto_new(rpc_arena(call->rpc), tf_wait_for_all_response, status);
    if (!response || lend_bytes(call, group_devices(call->front->group), &response->devices, status) < 0)
        return NULL;
    response->leader_incarnation = group_incarnation(call->front->group);
    return response;
}

static int poll_for_error(LeaderCall *call, Group *group, const void *request, Status *status) {
    int task = find_task(call, ((const TfTaskRequest *)request)->task, status);
    return task < 0 ? -1 : group_poll_for_error(group, task, &call->waiter, status);
}

static int shutdown_task(LeaderCall *call, Group *group, const void *request, Status *status) {
    int task = find_task(call, ((const TfTaskRequest *)request)->task, status);
    return task < 0 ? -1 : group_shutdown(group, task, &call->waiter, status);
}

static int reset_task(LeaderCall *call, Group *group, const void *request, Status *status) {
    int task = find_task(call, ((const TfTaskRequest *)request)->task, status);
    return task < 0 ? -1 : group_reset(group, task, status);
}

static int report_error(LeaderCall *call, Group *group, const void *message, Status *status) {
    const TfErrorToService *request = message;
    int task = find_task(call, request->task, status);
    return task < 0 ? -1 : start_report(call, task, request->code, request->message, status);
}

static void push_error(void *front, int task, int source, bool reported, const Status *error) {
    TfErrorSource origin = TF_ERROR_SOURCE__INIT;
    origin.is_reported_error = reported;
    origin.task = &entry_of(front, source)->wire;
    TfErrorToTask request = TF_ERROR_TO_TASK__INIT;
    request.code = error->code;
    request.message = error->message;
    request.source = &origin;
    const ClusterTask *target = entry_of(front, task)->task;
    _unref_ Peer *peer = peers_get(((TfFront *)front)->task->peers, target->name, target->address);
    peer_notify(peer, SERVICE "ReportErrorToTask", &request);
}

static const void *describe_tasks(LeaderCall *call, const GArray *tasks, Status *status) {
    Arena *arena = rpc_arena(call->rpc);
    TfTaskStates *response = proto_new(arena, tf_task_states, status);
    if (!response || !(response->states = proto_new_list(arena, tf_task_state, tasks->len, status)))
        return NULL;
    response->n_states = tasks->len;
    response->version = group_version(call->front->group);
    for (size_t i = 0; i < tasks->len; i++) {
        const MemberView *member = group_task(call->front->group, g_array_index(tasks, int, i));
        TfTaskState *state = response->states[i];
        state->task = &entry_of(call->front, g_array_index(tasks, int, i))->wire;
        state->state = member->state;
        state->incarnation = member->incarnation;
        if (!(state->error_code = member->error.code))
            continue;
        if (!(state->error_message = arena_printf(arena, status, "%s", member->error.message)) ||
            !(state->error_source = proto_new(arena, tf_error_source, status)))
            return NULL;
        state->error_source->task = state->task;
    }
    return response;
}

static int get_task_state(LeaderCall *call, Group *group, const void *message, Status *status) {
    const TfTaskStateRequest *request = message;
    g_autoptr(GArray) tasks = g_array_new(FALSE, FALSE, sizeof(int));
    TRY(find_tasks(call, request->tasks, request->n_tasks, tasks, status));
    call->waiter.answer(&call->waiter, &(Answer){.tasks = tasks});
    return 0;
}

static const void *respond_with_states(LeaderCall *call, const Answer *answer, Status *status) {
    return describe_tasks(call, answer->tasks, status);
}

static int watch_job(LeaderCall *call, Group *group, const void *request, Status *status) {
    return group_watch(group, ((const TfWatchRequest *)request)->version, &call->waiter, status);
}

static const void *respond_with_job(LeaderCall *call, const Answer *answer, Status *status) {
    const TfWatchRequest *request = rpc_request(call->rpc);
    g_autoptr(GArray) tasks = g_array_new(FALSE, FALSE, sizeof(int));
    for (int task = 0; task < group_size(call->front->group); task++)
        if (g_str_equal(entry_of(call->front, task)->wire.job_name, request->job_name))
            g_array_append_val(tasks, task);
    return describe_tasks(call, tasks, status);
}

static int insert(LeaderCall *call, Group *group, const void *message, Status *status) {
    const TfInsertRequest *request = message;
    return start_insert(call, request->kv, request->allow_overwrite, status);
}

static int increment(LeaderCall *call, Group *group, const void *message, Status *status) {
    const TfIncrementRequest *request = message;
    return start_increment(call, request->key, request->increment, status);
}

static int with_key(LeaderCall *call, Group *group, const void *request, Status *status) {
    return leader_method(call)->start_with_key(call, ((const TfKeyRequest *)request)->key, status);
}

static int barrier(LeaderCall *call, Group *group, const void *message, Status *status) {
    const TfBarrierRequest *request = message;
    int task = find_task(call, request->task, status);
    TRY(task);
    g_autoptr(GArray) tasks = g_array_new(FALSE, FALSE, sizeof(int));
    g_autofree char *stranger = NULL;
    STATUS(unknown);
    if (find_tasks(call, request->tasks, request->n_tasks, tasks, &unknown) < 0)
        stranger = g_strdup_printf("/job:%s/replica:0/task:%d", request->tasks[tasks->len]->job_name,
                                   request->tasks[tasks->len]->task_id);
    const char *id = call_text(call, request->id, status);
    BarrierCall arrival = {id, request->counter, microseconds_of(request->timeout_ms), task, tasks, stranger};
    return id ? group_barrier(group, &arrival, &call->waiter, status) : -1;
}

static int cancel_barrier(LeaderCall *call, Group *group, const void *message, Status *status) {
    const TfCancelBarrierRequest *request = message;
    int task = find_task(call, request->task, status);
    TRY(task);
    const char *id = call_text(call, request->id, status);
    return id ? group_cancel_barrier(group, id, request->counter, task, status) : -1;
}

static int alive_tasks(LeaderCall *call, Group *group, const void *message, Status *status) {
    const TfAliveRequest *request = message;
    int task = find_task(call, request->task, status);
    TRY(task);
    g_autoptr(GArray) tasks = g_array_new(FALSE, FALSE, sizeof(int));
    TRY(find_tasks(call, request->tasks, request->n_tasks, tasks, status));
    return group_alive_tasks(group, task, tasks, &call->waiter, status);
}

static const void *respond_with_alive(LeaderCall *call, const Answer *answer, Status *status) {
    Arena *arena = rpc_arena(call->rpc);
    size_t count = answer->tasks->len;
    TfAliveResponse *response = proto_new(arena, tf_alive_response, status);
    if (!response || !(response->tasks = arena_new(arena, TfTask *, count, status)) ||
        !(response->incarnations = arena_new(arena, uint64_t, count, status)))
        return NULL;
    response->n_tasks = response->n_incarnations = count;
    for (size_t i = 0; i < count; i++) {
        int task = g_array_index(answer->tasks, int, i);
        response->tasks[i] = &entry_of(call->front, task)->wire;
        response->incarnations[i] = group_task(call->front->group, task)->incarnation;
    }
    return response;
}

#define METHOD(name, ...) LEADER_METHOD(SERVICE name, __VA_ARGS__)

static const RpcMethod methods[] = {
    METHOD("RegisterTask", tf_register_request, register_task, respond_with_incarnation),
    METHOD("Heartbeat", tf_heartbeat_request, heartbeat, respond_with_incarnation),
    METHOD("WaitForAllTasks", tf_wait_for_all_request, wait_for_all, respond_with_devices),
    METHOD("PollForError", tf_task_request, poll_for_error),
    METHOD("ShutdownTask", tf_task_request, shutdown_task),
    METHOD("ResetTask", tf_task_request, reset_task),
    METHOD("ReportErrorToService", tf_error_to_service, report_error),
    METHOD("GetTaskState", tf_task_state_request, get_task_state, respond_with_states),
    METHOD("WatchJobState", tf_watch_request, watch_job, respond_with_job),
    METHOD("InsertKeyValue", tf_insert_request, insert),
    METHOD("IncrementKeyValue", tf_increment_request, increment, respond_with_value),
    METHOD("GetKeyValue", tf_key_request, with_key, respond_with_value, start_get),
    METHOD("TryGetKeyValue", tf_key_request, with_key, respond_with_value, start_try_get),
    METHOD("GetKeyValueDir", tf_key_request, with_key, respond_with_entries, start_list),
    METHOD("DeleteKeyValue", tf_key_request, with_key, NULL, start_delete),
    METHOD("Barrier", tf_barrier_request, barrier, respond_with_counter),
    METHOD("CancelBarrier", tf_cancel_barrier_request, cancel_barrier),
    METHOD("GetAliveTasks", tf_alive_request, alive_tasks, respond_with_alive),
    {0},
};

static char **roster(Front *front, Status *status) {
    TfFront *tf = (TfFront *)front;
    _unref_ Cluster *cluster = task_cluster(tf->task);
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    for (size_t j = 0; j < cluster->jobs->len; j++) {
        const ClusterJob *job = cluster->jobs->pdata[j];
        for (size_t i = 0; i < job->tasks->len && g_strv_contains((const char **)tf->jobs, job->name); i++) {
            RosterEntry entry = {TF_TASK__INIT, job->tasks->pdata[i]};
            entry.wire.job_name = job->name;
            entry.wire.task_id = entry.task->index;
            g_hash_table_insert(tf->numbers, job->tasks->pdata[i], GINT_TO_POINTER(tf->roster->len));
            g_array_append_val(tf->roster, entry);
            g_strv_builder_add(names, entry.task->name);
        }
    }
    if (!tf->roster->len) {
        g_autofree char *jobs = g_strjoinv(", ", tf->jobs);
        status_set(status, STATUS_FAILED_PRECONDITION, "flowd's cluster has no task in the --coordinated-jobs (%s)",
                   jobs);
        return NULL;
    }
    tf->cluster = g_steal_pointer(&cluster);
    return g_strv_builder_end(names);
}

static void clear(Front *front) {
    TfFront *tf = (TfFront *)front;
    g_strfreev(tf->jobs);
    object_unref(tf->cluster);
    g_array_unref(tf->roster);
    g_hash_table_destroy(tf->numbers);
}

void tf_coordination_add(Leader *leader, RpcServer *server, const CoordinationSettings *settings, Task *task) {
    GroupPolicy policy = {(int64_t)(settings->heartbeat_timeout * G_USEC_PER_SEC), .recoverable = settings->recoverable,
                          group_default_limits};
    TfFront *tf = g_new(TfFront, 1);
    *tf = (TfFront){{"TensorFlow", policy, roster, push_error, clear},
                    task,
                    g_strdupv(settings->jobs ?: (char *[]){"chief", "worker", NULL}),
                    .roster = g_array_new(FALSE, FALSE, sizeof(RosterEntry)),
                    g_hash_table_new(NULL, NULL)};
    leader_add(leader, &tf->front);
    rpc_server_add_service(server, methods, tf);
}
