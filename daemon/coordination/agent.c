/* An agent's states. */
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/coordination/agent-internal.h"
#include "daemon/exec/timer.h"

#define BEATS_PER_TIMEOUT 3

static const char *const state_names[] = {
    [AGENT_UNINITIALIZED] = "not initialised", [AGENT_DISCONNECTED] = "not connected",
    [AGENT_CONNECTED] = "connected",           [AGENT_ERROR] = "in error",
    [AGENT_SHUT_DOWN] = "shut down",
};

static void agent_destroy(Object *object) {
    Agent *agent = (Agent *)object;
    object_unref(agent->peer);
    g_string_chunk_free(agent->strings);
    g_hash_table_destroy(agent->used_barriers);
    status_clear(&agent->trouble);
    status_clear(&agent->parting);
    g_rec_mutex_clear(&agent->lock);
    g_free(agent);
}

Agent *agent_new(void) {
    uint64_t random[2];
    arc4random_buf(random, sizeof random);
    Agent *agent = g_new(Agent, 1);
    *agent = (Agent){{1, agent_destroy},
                     .strings = g_string_chunk_new(128),
                     TF_TASK__INIT,
                     random[0] | 1,
                     .used_barriers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                     .last_request = (int64_t)(random[1] >> 2)};
    TAILQ_INIT(&agent->open);
    TAILQ_INIT(&agent->ended);
    return agent;
}

static int refuse(const Agent *agent, const char *action, Status *status) {
    return status_set(status, STATUS_FAILED_PRECONDITION, "The coordination agent cannot %s: it is %s", action,
                      agent->is_changing ? "waiting for the leader" : state_names[agent->state]);
}

/* Ends the call unless it is `allowed`. */
static bool proceeds(Agent *agent, AgentCall *call, bool allowed, const char *action) {
    STATUS(status);
    if (!allowed && refuse(agent, action, &status) < 0)
        agent_call_end(call, &status);
    return allowed;
}

int agent_initialize(Agent *agent, const AgentOptions *options, Status *status) {
    AGENT_LOCKED(agent);
    if (agent->state != AGENT_UNINITIALIZED)
        return refuse(agent, "be initialised", status);
    agent->options = *options;
    agent->options.leader = g_string_chunk_insert(agent->strings, options->leader);
    agent->options.leader_address = g_string_chunk_insert(agent->strings, options->leader_address);
    agent->options.job = agent->task.job_name = g_string_chunk_insert(agent->strings, options->job);
    agent->task.task_id = options->index;
    agent->task.recoverable = options->recoverable;
    object_ref(options->owner);
    agent->state = AGENT_DISCONNECTED;
    return 0;
}

AgentState agent_state(Agent *agent) {
    AGENT_LOCKED(agent);
    return agent->state;
}

const TfTask *agent_task(Agent *agent, Status *status) {
    AGENT_LOCKED(agent);
    if (agent->task.job_name[0])
        return &agent->task;
    refuse(agent, "name its task", status);
    return NULL;
}

char *agent_trouble(Agent *agent) {
    AGENT_LOCKED(agent);
    return g_strdup(agent->trouble.message);
}

void agent_fail(Agent *agent, const Status *error) {
    AGENT_LOCKED(agent);
    if (agent->state != AGENT_CONNECTED)
        return;
    agent->state = AGENT_ERROR;
    status_copy(&agent->untold_error, error);
}

static void stop_beating(Agent *agent) {
    timer_cancel(g_steal_pointer(&agent->pulse));
    if (agent->heartbeat)
        agent_call_cancel(agent->heartbeat);
}

static void settle_heartbeat(Agent *agent, const void *message, Status *outcome) {
    const IncarnationResponse *response = message;
    agent->heartbeat = NULL;
    if (response && response->leader_incarnation != agent->leader_incarnation)
        status_set(outcome, STATUS_ABORTED, "The leader, %s, has started afresh", agent->options.leader);
    if (!outcome->code || !agent->pulse)
        return;
    stop_beating(agent);
    agent_fail(agent, outcome);
}

static gboolean beat(void *context) {
    Agent *agent = context;
    AGENT_LOCKED(agent);
    if (agent->pulse != g_main_current_source() || agent->heartbeat)
        return G_SOURCE_CONTINUE;
    TfHeartbeatRequest request = TF_HEARTBEAT_REQUEST__INIT;
    request.incarnation = agent->incarnation;
    _unref_ AgentCall *call = agent->heartbeat = agent_call_new(agent, AGENT_HEARTBEAT, NULL, NULL);
    agent_call_send(call, &request, agent->options.speaks_flowd ? 0 : agent->options.heartbeat_timeout_ms,
                    settle_heartbeat);
    return G_SOURCE_CONTINUE;
}

static void settle_registration(Agent *agent, const void *message, Status *outcome) {
    const IncarnationResponse *response = message;
    agent->is_changing = false;
    if (outcome->code)
        return;
    if (agent->state == AGENT_SHUT_DOWN) {
        refuse(agent, "connect", outcome);
        return;
    }
    agent->state = AGENT_CONNECTED;
    agent->leader_incarnation = response->leader_incarnation;
    if (response->heartbeat_timeout_ms > 0)
        agent->options.heartbeat_timeout_ms = response->heartbeat_timeout_ms;
    agent->pulse = timer_new(MAX(agent->options.heartbeat_timeout_ms / BEATS_PER_TIMEOUT, 1), beat, object_ref(agent),
                             object_unref);
}

void agent_connect(Agent *agent, int64_t timeout_ms, AgentDone done, void *context) {
    AGENT_LOCKED(agent);
    _unref_ AgentCall *call = agent_call_new(agent, AGENT_REGISTER, done, context);
    if (!proceeds(agent, call, agent->state == AGENT_DISCONNECTED && !agent->is_changing, "connect"))
        return;
    agent->is_changing = true;
    TfRegisterRequest request = TF_REGISTER_REQUEST__INIT;
    request.incarnation = agent->incarnation;
    agent_call_send(call, &request, timeout_ms, settle_registration);
}

void agent_report_error(Agent *agent, const Status *error, AgentDone done, void *context) {
    AGENT_LOCKED(agent);
    _unref_ AgentCall *call = agent_call_new(agent, AGENT_REPORT_ERROR, done, context);
    if (!proceeds(agent, call, agent->state == AGENT_CONNECTED, "report an error"))
        return;
    stop_beating(agent);
    agent_fail(agent, error);
    TfErrorToService request = TF_ERROR_TO_SERVICE__INIT;
    request.code = error->code;
    request.message = error->message;
    agent_call_send(call, &request, agent->options.leaving_timeout_ms, NULL);
}

static void settle_reset(Agent *agent, const void *response, Status *outcome) {
    agent->is_changing = false;
    /* The leader has the task as disconnected already, perhaps by a reset whose answer was lost. */
    if (outcome->code == STATUS_FAILED_PRECONDITION && !agent->trouble.code)
        status_clear(outcome);
    if (outcome->code || agent->state != AGENT_ERROR)
        return;
    agent->state = AGENT_DISCONNECTED;
    g_hash_table_remove_all(agent->used_barriers);
}

void agent_reset(Agent *agent, int64_t timeout_ms, AgentDone done, void *context) {
    AGENT_LOCKED(agent);
    _unref_ AgentCall *call = agent_call_new(agent, AGENT_RESET, done, context);
    if (!proceeds(agent, call, agent->state == AGENT_ERROR && !agent->is_changing, "be reset"))
        return;
    agent->is_changing = true;
    stop_beating(agent);
    agent_call_send(call, &(TfTaskRequest)TF_TASK_REQUEST__INIT, timeout_ms, settle_reset);
}

/* Only now, or the leader would take the end of the calls for the death of the task. */
static void settle_shutdown(Agent *agent, const void *response, Status *outcome) {
    agent_end_calls(agent, &agent->parting);
    object_unref(g_steal_pointer(&agent->peer));
}

void agent_shut_down(Agent *agent, const Status *reason, AgentDone done, void *context) {
    AGENT_LOCKED(agent);
    _unref_ AgentCall *call = agent_call_new(agent, AGENT_SHUTDOWN, done, context);
    if (!proceeds(agent, call, agent->state != AGENT_SHUT_DOWN, "shut down"))
        return;
    STATUS(outcome);
    if (agent->state == AGENT_ERROR)
        refuse(agent, "leave in good order", &outcome);
    bool is_connected = agent->state == AGENT_CONNECTED;
    agent->state = AGENT_SHUT_DOWN;
    const Status *parting = reason ?: &(Status){STATUS_CANCELLED, "The coordination agent has shut down"};
    status_copy(&agent->parting, parting);
    stop_beating(agent);
    if (is_connected) {
        agent_call_send(call, &(TfTaskRequest)TF_TASK_REQUEST__INIT, agent->options.leaving_timeout_ms,
                        settle_shutdown);
    } else {
        agent_call_end(call, &outcome);
        settle_shutdown(agent, NULL, &outcome);
    }
}

/* flowd's leader has a barrier's caller come again until it is connected. */
static bool may_wait_at_barrier(Agent *agent, AgentCall *call, const TfBarrierRequest *request) {
    if (agent->options.speaks_flowd && request->counter == ANY_ROUND)
        return true;
    if (!proceeds(agent, call, agent->state == AGENT_CONNECTED, "wait at a barrier"))
        return false;
    char *round =
        g_strdup_printf("%.*s::%" PRId64, (int)request->id.len, (const char *)request->id.data ?: "", request->counter);
    if (g_hash_table_add(agent->used_barriers, round))
        return true;
    STATUS(status);
    status_set(&status, STATUS_FAILED_PRECONDITION, "This task has already waited at the barrier %s", round);
    agent_call_end(call, &status);
    return false;
}

AgentCall *agent_call(Agent *agent, AgentMethod method, const void *request, int64_t timeout_ms, AgentDone done,
                      void *context) {
    AGENT_LOCKED(agent);
    AgentCall *call = agent_call_new(agent, method, done, context);
    if (agent->state == AGENT_SHUT_DOWN && agent->parting.code != STATUS_CANCELLED)
        agent_call_end(call, &agent->parting);
    else if (proceeds(agent, call, agent->state != AGENT_UNINITIALIZED && agent->state != AGENT_SHUT_DOWN, "call") &&
             (method != AGENT_BARRIER || may_wait_at_barrier(agent, call, request)))
        agent_call_send(call, request, timeout_ms, NULL);
    return call;
}
