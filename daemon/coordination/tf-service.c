/* The methods of tensorflow.CoordinationService, which flowd.Coordination has too. */
#include "daemon/coordination/agent.h"
#include "daemon/coordination/messages.h"
#include "daemon/coordination/tf-front.h"

static int find_tasks(const LeaderCall *call, TfTask *const *wire, size_t count, GArray *tasks, Status *status) {
    for (size_t i = 0; i < count; i++) {
        int task = tf_find_task(call, wire[i], status);
        TRY(task);
        g_array_append_val(tasks, task);
    }
    return 0;
}

static int register_task(LeaderCall *call, Group *group, const void *message, Status *status) {
    const TfRegisterRequest *request = message;
    int task = tf_find_task(call, request->task, status);
    TRY(task);
    return group_register(group, task, request->incarnation, request->task->recoverable, registration_deadline(call),
                          &call->waiter, status);
}

static int heartbeat(LeaderCall *call, Group *group, const void *message, Status *status) {
    const TfHeartbeatRequest *request = message;
    int task = tf_find_task(call, request->task, status);
    return task < 0 ? -1 : group_heartbeat(group, task, request->incarnation, status);
}

static int wait_for_all(LeaderCall *call, Group *group, const void *message, Status *status) {
    const TfWaitForAllRequest *request = message;
    int task = tf_find_task(call, request->task, status);
    TRY(task);
    return group_wait_for_all(group, task, request->devices.data, request->devices.len, &call->waiter, status);
}

static const void *respond_with_devices(LeaderCall *call, const Reply *answer, Status *status) {
    TfWaitForAllResponse *response = proto_new(rpc_arena(call->rpc), tf_wait_for_all_response, status);
    if (!response || lend_bytes(call, group_devices(call->front->group), &response->devices, status) < 0)
        return NULL;
    response->leader_incarnation = group_incarnation(call->front->group);
    return response;
}

static int poll_for_error(LeaderCall *call, Group *group, const void *request, Status *status) {
    int task = tf_find_task(call, ((const TfTaskRequest *)request)->task, status);
    return task < 0 ? -1 : group_poll_for_error(group, task, &call->waiter, status);
}

/* A flowd says which process it is, so that a late call from the last one does not disconnect the next. */
static bool is_from_the_past(const Group *group, int task, const TfTaskRequest *request) {
    STATUS(ignored);
    return request->stamp && group_check_incarnation(group, task, request->stamp->incarnation, &ignored) < 0;
}

static int shutdown_task(LeaderCall *call, Group *group, const void *request, Status *status) {
    int task = tf_find_task(call, ((const TfTaskRequest *)request)->task, status);
    TRY(task);
    return is_from_the_past(group, task, request) ? 0 : group_shutdown(group, task, &call->waiter, status);
}

static int reset_task(LeaderCall *call, Group *group, const void *request, Status *status) {
    int task = tf_find_task(call, ((const TfTaskRequest *)request)->task, status);
    TRY(task);
    return is_from_the_past(group, task, request) ? 0 : group_reset(group, task, status);
}

static int report_error(LeaderCall *call, Group *group, const void *message, Status *status) {
    const TfErrorToService *request = message;
    int task = tf_find_task(call, request->task, status);
    return task < 0 ? -1 : start_report(call, task, request->code, request->message, status);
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
        state->task = &tf_front_entry(call->front, g_array_index(tasks, int, i))->wire;
        state->state = member->state;
        state->incarnation = member->incarnation;
        if (!(state->error_code = member->error.code))
            continue;
        state->error_message = member->error.message;
        if (!(state->error_source = proto_new(arena, tf_error_source, status)))
            return NULL;
        state->error_source->task = state->task;
    }
    return response;
}

static int get_task_state(LeaderCall *call, Group *group, const void *message, Status *status) {
    const TfTaskStateRequest *request = message;
    g_autoptr(GArray) tasks = g_array_new(FALSE, FALSE, sizeof(int));
    TRY(find_tasks(call, request->tasks, request->n_tasks, tasks, status));
    call->waiter.answer(&call->waiter, &(Reply){.tasks = tasks});
    return 0;
}

static const void *describe_asked(LeaderCall *call, const Reply *answer, Status *status) {
    return describe_tasks(call, answer->tasks, status);
}

static const void *respond_with_states(LeaderCall *call, const Reply *answer, Status *status) {
    return respond_shared(call, NULL, describe_asked, answer, status);
}

static int watch_job(LeaderCall *call, Group *group, const void *request, Status *status) {
    return group_watch(group, ((const TfWatchRequest *)request)->version, &call->waiter, status);
}

static const void *describe_job(LeaderCall *call, const Reply *answer, Status *status) {
    const TfWatchRequest *request = rpc_request(call->rpc);
    g_autoptr(GArray) tasks = g_array_new(FALSE, FALSE, sizeof(int));
    for (int task = 0; task < group_size(call->front->group); task++)
        if (g_str_equal(tf_front_entry(call->front, task)->wire.job_name, request->job_name))
            g_array_append_val(tasks, task);
    return describe_tasks(call, tasks, status);
}

static const void *respond_with_job(LeaderCall *call, const Reply *answer, Status *status) {
    g_autofree char *key = g_strconcat("job ", ((const TfWatchRequest *)rpc_request(call->rpc))->job_name, NULL);
    return respond_shared(call, key, describe_job, answer, status);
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
    int task = tf_find_task(call, request->task, status);
    TRY(task);
    g_autoptr(GArray) tasks = g_array_new(FALSE, FALSE, sizeof(int));
    g_autofree char *stranger = NULL;
    STATUS(unknown);
    if (find_tasks(call, request->tasks, request->n_tasks, tasks, &unknown) < 0)
        stranger = g_strdup_printf("/job:%s/replica:0/task:%d", request->tasks[tasks->len]->job_name,
                                   request->tasks[tasks->len]->task_id);
    const char *id = call_text(call, request->id, status);
    BarrierCall arrival = {id, request->counter, microseconds_of(request->timeout_ms), task, tasks, stranger};
    if (request->stamp && request->counter == ANY_ROUND) {
        arrival.request = request->stamp->request;
        /* A request that is sent again has less time left. */
        arrival.timeout = MIN(arrival.timeout, time_to_answer(call, INT64_MAX));
    }
    return id ? group_barrier(group, &arrival, &call->waiter, status) : -1;
}

static int cancel_barrier(LeaderCall *call, Group *group, const void *message, Status *status) {
    const TfCancelBarrierRequest *request = message;
    int task = tf_find_task(call, request->task, status);
    TRY(task);
    const char *id = call_text(call, request->id, status);
    return id ? group_cancel_barrier(group, id, request->counter, task, status) : -1;
}

static int alive_tasks(LeaderCall *call, Group *group, const void *message, Status *status) {
    const TfAliveRequest *request = message;
    int task = tf_find_task(call, request->task, status);
    TRY(task);
    g_autoptr(GArray) tasks = g_array_new(FALSE, FALSE, sizeof(int));
    TRY(find_tasks(call, request->tasks, request->n_tasks, tasks, status));
    return group_alive_tasks(group, task, tasks, &call->waiter, status);
}

static const void *describe_alive(LeaderCall *call, const Reply *answer, Status *status) {
    Arena *arena = rpc_arena(call->rpc);
    size_t count = answer->tasks->len;
    TfAliveResponse *response = proto_new(arena, tf_alive_response, status);
    if (!response || !(response->tasks = arena_new(arena, TfTask *, count, status)) ||
        !(response->incarnations = arena_new(arena, uint64_t, count, status)))
        return NULL;
    response->n_tasks = response->n_incarnations = count;
    for (size_t i = 0; i < count; i++) {
        int task = g_array_index(answer->tasks, int, i);
        response->tasks[i] = &tf_front_entry(call->front, task)->wire;
        response->incarnations[i] = group_task(call->front->group, task)->incarnation;
    }
    return response;
}

static const void *respond_with_alive(LeaderCall *call, const Reply *answer, Status *status) {
    return respond_shared(call, "alive", describe_alive, answer, status);
}

// clang-format off
#define METHODS(service) { \
    LEADER_METHOD(service "RegisterTask", tf_register_request, register_task, respond_with_incarnation), \
    LEADER_METHOD(service "Heartbeat", tf_heartbeat_request, heartbeat, respond_with_incarnation), \
    LEADER_METHOD(service "WaitForAllTasks", tf_wait_for_all_request, wait_for_all, respond_with_devices), \
    LEADER_METHOD(service "PollForError", tf_task_request, poll_for_error), \
    LEADER_METHOD(service "ShutdownTask", tf_task_request, shutdown_task), \
    LEADER_METHOD(service "ResetTask", tf_task_request, reset_task), \
    LEADER_METHOD(service "ReportErrorToService", tf_error_to_service, report_error), \
    LEADER_METHOD(service "GetTaskState", tf_task_state_request, get_task_state, respond_with_states), \
    LEADER_METHOD(service "WatchJobState", tf_watch_request, watch_job, respond_with_job), \
    LEADER_METHOD(service "InsertKeyValue", tf_insert_request, insert), \
    LEADER_METHOD(service "IncrementKeyValue", tf_increment_request, increment, respond_with_value), \
    LEADER_METHOD(service "GetKeyValue", tf_key_request, with_key, respond_with_value, start_get, .for_any_group = true), \
    LEADER_METHOD(service "TryGetKeyValue", tf_key_request, with_key, respond_with_value, start_try_get, .for_any_group = true), \
    LEADER_METHOD(service "GetKeyValueDir", tf_key_request, with_key, respond_with_entries, start_list, .for_any_group = true), \
    LEADER_METHOD(service "DeleteKeyValue", tf_key_request, with_key, NULL, start_delete), \
    LEADER_METHOD(service "Barrier", tf_barrier_request, barrier, respond_with_counter), \
    LEADER_METHOD(service "CancelBarrier", tf_cancel_barrier_request, cancel_barrier), \
    LEADER_METHOD(service "GetAliveTasks", tf_alive_request, alive_tasks, respond_with_alive), \
    {0}}
// clang-format on

const RpcMethod tf_job_methods[] = METHODS(TF_COORDINATION_SERVICE);
const RpcMethod tf_cluster_methods[] = METHODS(FLOWD_COORDINATION_SERVICE);
