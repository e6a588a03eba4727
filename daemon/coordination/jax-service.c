/* xla.coordination.CoordinationService. A task is a process id, and errors are polled for. */
#include "daemon/coordination/messages.h"
#include "daemon/coordination/services.h"
#include "proto/coordination_jax.pb-c.h"

#define SHUTDOWN_TIMEOUT (300 * G_TIME_SPAN_SECOND)

typedef struct JaxFront {
    Front front;
    int n_processes;
} JaxFront;

static int check_task(const Group *group, int task, Status *status) {
    if (task < 0 || task >= group_size(group))
        return status_invalid(status, "There is no process %d: flowd was started with --jax-processes=%d", task,
                              group_size(group));
    return 0;
}

/* Keeps the survivors of an earlier run away from this one's state. */
static int check_caller(LeaderCall *call, const JaxCaller *caller, Status *status) {
    const Group *group = call->front->group;
    if (!caller)
        return status_set(status, STATUS_UNIMPLEMENTED, "The request does not say who sends it, as JAX 0.10.2 does");
    if ((call->is_outdated = caller->service_incarnation != group_incarnation(group)))
        return status_set(status, STATUS_INTERNAL, "wrong service incarnation: this process is not of the current run");
    return 0;
}

static int check_caller_and_task(LeaderCall *call, const JaxCaller *caller, int task, Status *status) {
    TRY(check_caller(call, caller, status));
    TRY(check_task(call->front->group, task, status));
    return group_check_incarnation(call->front->group, task, caller->task_incarnation, status);
}

static int register_task(LeaderCall *call, Group *group, const void *message, Status *status) {
    const JaxRegisterRequest *request = message;
    TRY(check_task(group, request->task, status));
    return group_register(group, request->task, request->incarnation, false, registration_deadline(call), &call->waiter,
                          status);
}

static int heartbeat(LeaderCall *call, Group *group, const void *message, Status *status) {
    const JaxHeartbeatRequest *request = message;
    TRY(check_caller_and_task(call, request->caller, request->task, status));
    return group_heartbeat(group, request->task, request->incarnation, status);
}

static int poll_for_error(LeaderCall *call, Group *group, const void *message, Status *status) {
    const JaxTaskRequest *request = message;
    TRY(check_caller_and_task(call, request->caller, request->task, status));
    return group_poll_for_error(group, request->task, &call->waiter, status);
}

static int shutdown_task(LeaderCall *call, Group *group, const void *message, Status *status) {
    const JaxTaskRequest *request = message;
    TRY(check_caller_and_task(call, request->caller, request->task, status));
    return group_shutdown(group, request->task, &call->waiter, status);
}

static int report_error(LeaderCall *call, Group *group, const void *message, Status *status) {
    const JaxErrorToService *request = message;
    TRY(check_caller_and_task(call, request->caller, request->task, status));
    return start_report(call, request->task, request->code, request->message, status);
}

static int watch_tasks(LeaderCall *call, Group *group, const void *message, Status *status) {
    const JaxWatchRequest *request = message;
    TRY(check_caller(call, request->caller, status));
    return group_watch(group, request->version, &call->waiter, status);
}

static const void *describe_states(LeaderCall *call, const Reply *answer, Status *status) {
    Arena *arena = rpc_arena(call->rpc);
    const Group *group = call->front->group;
    JaxTaskStates *response = proto_new(arena, jax_task_states, status);
    if (!response || !(response->states = proto_new_list(arena, jax_task_state, group_size(group), status)))
        return NULL;
    response->n_states = group_size(group);
    response->version = group_version(group);
    for (int task = 0; task < group_size(group); task++) {
        const MemberView *member = group_task(group, task);
        JaxTaskState *state = response->states[task];
        state->task = task;
        state->state = member->state;
        state->incarnation = member->incarnation;
        state->error_code = member->error.code;
        state->error_message = member->error.message ?: "";
    }
    return response;
}

static const void *respond_with_states(LeaderCall *call, const Reply *answer, Status *status) {
    return respond_shared(call, "states", describe_states, answer, status);
}

static int insert(LeaderCall *call, Group *group, const void *message, Status *status) {
    const JaxInsertRequest *request = message;
    TRY(check_caller(call, request->caller, status));
    return start_insert(call, request->kv, request->allow_overwrite, status);
}

static int increment(LeaderCall *call, Group *group, const void *message, Status *status) {
    const JaxIncrementRequest *request = message;
    TRY(check_caller(call, request->caller, status));
    return start_increment(call, request->key, request->increment, status);
}

static int with_key(LeaderCall *call, Group *group, const void *message, Status *status) {
    const JaxKeyRequest *request = message;
    TRY(check_caller(call, request->caller, status));
    return leader_method(call)->start_with_key(call, request->key, status);
}

static int barrier(LeaderCall *call, Group *group, const void *message, Status *status) {
    const JaxBarrierRequest *request = message;
    TRY(check_caller_and_task(call, request->caller, request->task, status));
    g_autoptr(GArray) tasks = g_array_new(FALSE, FALSE, sizeof(int));
    g_autofree char *stranger = NULL;
    for (size_t i = 0; i < request->n_tasks; i++)
        if (request->tasks[i] >= 0 && request->tasks[i] < group_size(group))
            g_array_append_val(tasks, request->tasks[i]);
        else if (!stranger)
            stranger = g_strdup_printf("process %d", request->tasks[i]);
    const char *id = call_text(call, request->id, status);
    BarrierCall arrival = {id, request->counter, microseconds_of(request->timeout_ms), request->task, tasks, stranger};
    return id ? group_barrier(group, &arrival, &call->waiter, status) : -1;
}

static int cancel_barrier(LeaderCall *call, Group *group, const void *message, Status *status) {
    const JaxCancelBarrierRequest *request = message;
    TRY(check_caller_and_task(call, request->caller, request->task, status));
    const char *id = call_text(call, request->id, status);
    return id ? group_cancel_barrier(group, id, request->counter, request->task, status) : -1;
}

static int alive_tasks(LeaderCall *call, Group *group, const void *message, Status *status) {
    const JaxAliveRequest *request = message;
    TRY(check_caller_and_task(call, request->caller, request->task, status));
    for (size_t i = 0; i < request->n_tasks; i++)
        TRY(check_task(group, request->tasks[i], status));
    g_autoptr(GArray) tasks = g_array_new(FALSE, FALSE, sizeof(int));
    g_array_append_vals(tasks, request->tasks, request->n_tasks);
    return group_alive_tasks(group, request->task, tasks, &call->waiter, status);
}

static const void *describe_alive(LeaderCall *call, const Reply *answer, Status *status) {
    Arena *arena = rpc_arena(call->rpc);
    size_t count = answer->tasks->len;
    JaxAliveResponse *response = proto_new(arena, jax_alive_response, status);
    if (!response || !(response->tasks = arena_new(arena, int32_t, count, status)) ||
        !(response->incarnations = arena_new(arena, uint64_t, count, status)))
        return NULL;
    response->n_tasks = response->n_incarnations = count;
    for (size_t i = 0; i < count; i++) {
        response->tasks[i] = g_array_index(answer->tasks, int, i);
        response->incarnations[i] = group_task(call->front->group, response->tasks[i])->incarnation;
    }
    return response;
}

static const void *respond_with_alive(LeaderCall *call, const Reply *answer, Status *status) {
    return respond_shared(call, "alive", describe_alive, answer, status);
}

#define METHOD(name, ...) LEADER_METHOD("/xla.coordination.CoordinationService/" name, __VA_ARGS__)

static const RpcMethod frequent_methods[] = {
    METHOD("InsertKeyValue", jax_insert_request, insert),
    METHOD("GetKeyValue", jax_key_request, with_key, respond_with_value, start_get),
    {0},
};

static const RpcMethod methods[] = {
    METHOD("RegisterTask", jax_register_request, register_task, respond_with_incarnation),
    METHOD("Heartbeat", jax_heartbeat_request, heartbeat, respond_with_incarnation),
    METHOD("PollForError", jax_task_request, poll_for_error),
    METHOD("ShutdownTask", jax_task_request, shutdown_task),
    METHOD("ReportErrorToService", jax_error_to_service, report_error),
    METHOD("WatchTasks", jax_watch_request, watch_tasks, respond_with_states),
    METHOD("IncrementKeyValue", jax_increment_request, increment, respond_with_value),
    METHOD("TryGetKeyValue", jax_key_request, with_key, respond_with_value, start_try_get),
    METHOD("GetKeyValueDir", jax_key_request, with_key, respond_with_entries, start_list),
    METHOD("DeleteKeyValue", jax_key_request, with_key, NULL, start_delete),
    METHOD("Barrier", jax_barrier_request, barrier, respond_with_counter),
    METHOD("CancelBarrier", jax_cancel_barrier_request, cancel_barrier),
    METHOD("GetAliveTasks", jax_alive_request, alive_tasks, respond_with_alive),
    {0},
};

static char **roster(Front *front, Status *status) {
    int count = ((JaxFront *)front)->n_processes;
    if (!count) {
        status_set(status, STATUS_FAILED_PRECONDITION, "To coordinate a JAX job, start flowd with --jax-processes=N");
        return NULL;
    }
    char **names = g_new0(char *, count + 1);
    for (int i = 0; i < count; i++)
        names[i] = g_strdup_printf("process %d", i);
    return names;
}

void jax_coordination_add(Leader *leader, RpcServer *server, const CoordinationSettings *settings) {
    GroupPolicy policy = {(int64_t)(settings->heartbeat_timeout * G_USEC_PER_SEC), SHUTDOWN_TIMEOUT,
                          .register_together = true, settings->recoverable, group_default_limits};
    JaxFront *jax = g_new(JaxFront, 1);
    *jax = (JaxFront){{JAX_GROUP, policy, roster}, (int)settings->jax_processes};
    leader_add(leader, &jax->front);
    (settings->jax_processes ? rpc_server_add_service : rpc_server_add_rare_service)(server, frequent_methods, jax);
    rpc_server_add_rare_service(server, methods, jax);
}
