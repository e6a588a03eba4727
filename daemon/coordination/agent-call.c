/* An agent's calls: their time-outs, and sending them again. */
#include "daemon/coordination/agent-internal.h"
#include "daemon/exec/timer.h"
#include "proto/master.pb-c.h"

#define RETRY_MS_MIN 50
#define RETRY_MS_MAX 5000
#define ATTEMPT_MS_MIN 1000
/* gRPC's deadline only tells the leader how long we wait, and must not pass before our own. */
#define DEADLINE_SLACK_MS 200

typedef struct MethodTraits {
    const char *tf_path, *flowd_path;
    const ProtobufCMessageDescriptor *response_type;
    bool changes;  /* So it gets a number. */
    bool is_brief; /* If no answer comes soon, the connection is dead. */
    bool is_last;  /* Nobody stays to send it again. */
} MethodTraits;

#define METHOD(name, response, ...) \
    { TF_COORDINATION_SERVICE name, FLOWD_COORDINATION_SERVICE name, &response##__descriptor, __VA_ARGS__ }

static const MethodTraits methods[] = {
    [AGENT_INSERT] = METHOD("InsertKeyValue", empty, .changes = true),
    [AGENT_INCREMENT] = METHOD("IncrementKeyValue", key_value_response, .changes = true),
    [AGENT_GET] = METHOD("GetKeyValue", key_value_response),
    [AGENT_TRY_GET] = METHOD("TryGetKeyValue", key_value_response),
    [AGENT_LIST] = METHOD("GetKeyValueDir", directory_response),
    [AGENT_DELETE] = METHOD("DeleteKeyValue", empty, .changes = true),
    [AGENT_BARRIER] = METHOD("Barrier", barrier_response, .changes = true),
    [AGENT_WATCH_FAILURES] = METHOD("WatchFailures", failures),
    [AGENT_ABORT_BARRIER] = METHOD("AbortBarrier", empty, .changes = true),
    [AGENT_RESET_MEMBER] = METHOD("ResetMember", empty, .changes = true),
    [AGENT_REGISTER] = METHOD("RegisterTask", incarnation_response, .is_brief = true),
    [AGENT_HEARTBEAT] = METHOD("Heartbeat", incarnation_response, .is_brief = true),
    [AGENT_REPORT_ERROR] = METHOD("ReportErrorToService", empty, .is_last = true),
    [AGENT_RESET] = METHOD("ResetTask", empty, .is_brief = true),
    [AGENT_SHUTDOWN] = METHOD("ShutdownTask", empty, .is_last = true),
};

struct AgentCall {
    Object object;
    Agent *agent;
    AgentMethod method;
    AgentSettle settle;
    AgentDone done;
    void *context;
    TAILQ_ENTRY(AgentCall) link;

    Arena arena;
    ProtobufCMessage *request;
    int64_t number, timeout_ms, deadline, attempted_at, first_failure;
    GSource *time_out, *retry;
    PeerCall *attempt; /* At most one is under way. The last holds the response. */
    const Peer *attempt_peer;
    bool has_ended;
    void *response;
    Status outcome;
    Status refusal; /* Why it has had to wait for admission. */
};

Agent *agent_lock(Agent *agent) {
    g_rec_mutex_lock(&agent->lock);
    agent->lock_depth++;
    return object_ref(agent);
}

void agent_unlock(Agent **locked) {
    _unref_ Agent *agent = *locked;
    AgentCalls ended = TAILQ_HEAD_INITIALIZER(ended);
    _unref_ void *owner = NULL;
    STATUS(error);
    if (--agent->lock_depth == 0) {
        TAILQ_CONCAT(&ended, &agent->ended, link);
        error = agent->untold_error;
        agent->untold_error = (Status){0};
        owner =
            agent->state == AGENT_SHUT_DOWN ? g_steal_pointer(&agent->options.owner) : object_ref(agent->options.owner);
    }
    g_rec_mutex_unlock(&agent->lock);
    for (AgentCall *call = TAILQ_FIRST(&ended), *next; call; call = next) {
        next = TAILQ_NEXT(call, link);
        if (call->done)
            call->done(call->context, call->outcome.code ? NULL : call->response, &call->outcome);
        object_unref(call);
    }
    if (error.code && owner && agent->options.on_error)
        agent->options.on_error(owner, &error);
}

static void call_destroy(Object *object) {
    AgentCall *call = (AgentCall *)object;
    object_unref(call->attempt);
    arena_clear(&call->arena);
    object_unref(call->agent);
    status_clear(&call->outcome);
    status_clear(&call->refusal);
    g_free(call);
}

AgentCall *agent_call_new(Agent *agent, AgentMethod method, AgentDone done, void *context) {
    AgentCall *call = g_new(AgentCall, 1);
    /* The second reference goes with `done`. */
    *call = (AgentCall){{2, call_destroy}, object_ref(agent), method, NULL, done, context};
    TAILQ_INSERT_TAIL(&agent->open, call, link);
    return call;
}

void agent_call_end(AgentCall *call, const Status *outcome) {
    if (call->has_ended)
        return;
    call->has_ended = true;
    TAILQ_REMOVE(&call->agent->open, call, link);
    TAILQ_INSERT_TAIL(&call->agent->ended, call, link);
    if (outcome->code)
        status_copy(&call->outcome, outcome);
    timer_cancel(g_steal_pointer(&call->time_out));
    timer_cancel(g_steal_pointer(&call->retry));
    if (call->attempt_peer)
        peer_call_cancel(call->attempt);
    if (call->settle)
        call->settle(call->agent, call->response, &call->outcome);
}

void agent_end_calls(Agent *agent, const Status *reason) {
    while (!TAILQ_EMPTY(&agent->open))
        agent_call_end(TAILQ_FIRST(&agent->open), reason);
}

void agent_call_cancel(AgentCall *call) {
    AGENT_LOCKED(call->agent);
    agent_call_end(call, &(Status){STATUS_CANCELLED, "The call was cancelled"});
}

static void send_attempt(AgentCall *call);

static gboolean on_retry(void *context) {
    AgentCall *call = context;
    AGENT_LOCKED(call->agent);
    if (call->retry == g_main_current_source())
        send_attempt(call);
    return G_SOURCE_REMOVE;
}

static void retry_after(AgentCall *call, int64_t milliseconds) {
    timer_cancel(call->retry);
    call->retry = timer_new(milliseconds, on_retry, object_ref(call), object_unref);
}

static void hasten_retries(Agent *agent) {
    AgentCall *call;
    TAILQ_FOREACH (call, &agent->open, link)
        if (call->retry)
            retry_after(call, 0);
}

/* Left to itself, gRPC would keep reconnecting, and TCP may take minutes to notice that a connection is dead. */
static void drop_connection(Agent *agent) {
    _unref_ Peer *peer = g_steal_pointer(&agent->peer);
    g_autoptr(GPtrArray) attempts = g_ptr_array_new_with_free_func(object_unref);
    AgentCall *call;
    TAILQ_FOREACH (call, &agent->open, link)
        if (call->attempt_peer == peer)
            g_ptr_array_add(attempts, object_ref(call->attempt));
    for (size_t i = 0; i < attempts->len; i++)
        peer_call_cancel(attempts->pdata[i]);
}

/* flowd's leader turns a change away while the task has yet to rejoin, or its last process still holds the place. */
static bool awaits_admission(const AgentCall *call, StatusCode code) {
    return call->number && code == STATUS_ABORTED;
}

/* `is_verdict` says that the leader itself has judged the request. */
static bool is_worth_repeating(const AgentCall *call, StatusCode code, bool is_verdict) {
    bool speaks_flowd = call->agent->options.speaks_flowd;
    bool was_cut_off = code == STATUS_UNAVAILABLE || (code == STATUS_CANCELLED && !is_verdict);
    if (call->agent->state == AGENT_SHUT_DOWN || methods[call->method].is_last)
        return false;
    if (call->method == AGENT_REGISTER) /* A stock leader's service does not exist until its first context does. */
        return was_cut_off || code == STATUS_ABORTED || code == STATUS_INTERNAL || !(is_verdict || speaks_flowd);
    if (awaits_admission(call, code))
        return true;
    return was_cut_off && (speaks_flowd || call->method == AGENT_HEARTBEAT);
}

static void on_attempt(void *context, void *response, const Status *status) {
    _unref_ AgentCall *call = context;
    Agent *agent = call->agent;
    AGENT_LOCKED(agent);
    bool is_current = g_steal_pointer(&call->attempt_peer) == agent->peer;
    if (call->has_ended)
        return;
    STATUS(outcome);
    bool is_verdict = response || peer_call_verdict(call->attempt, &outcome);
    if (!is_verdict && agent->options.speaks_flowd && peer_call_was_unknown(call->attempt))
        status_set(&outcome, STATUS_FAILED_PRECONDITION, "The leader, %s at %s, is not flowd; --leader names another",
                   agent->options.leader, agent->options.leader_address);
    else if (!is_verdict)
        status_copy(&outcome, status);

    if ((is_verdict && agent->trouble.code) || (response && call->method == AGENT_REGISTER)) {
        status_clear(&agent->trouble);
        hasten_retries(agent);
    } else if (!is_verdict && is_current && outcome.code != STATUS_RESOURCE_EXHAUSTED) {
        status_copy(&agent->trouble, &outcome);
        drop_connection(agent);
    }

    /* The leader ends the waits of a task that leaves, and cannot know why it does. */
    if (agent->state == AGENT_SHUT_DOWN && outcome.code && !methods[call->method].is_last)
        status_copy(&outcome, &agent->parting);
    if (response || !is_worth_repeating(call, outcome.code, is_verdict)) {
        call->response = response;
        agent_call_end(call, &outcome);
        return;
    }
    if (awaits_admission(call, outcome.code))
        status_copy(&call->refusal, &outcome);
    object_unref(g_steal_pointer(&call->attempt));
    int64_t now = g_get_monotonic_time();
    if (!call->first_failure || now - call->attempted_at > ATTEMPT_MS_MIN * G_TIME_SPAN_MILLISECOND)
        call->first_failure = now;
    retry_after(call, CLAMP((now - call->first_failure) / 1000 / 4, RETRY_MS_MIN, RETRY_MS_MAX));
}

/* NULL if the request's type has no such field. */
static void **field_of(ProtobufCMessage *request, const char *name) {
    const ProtobufCFieldDescriptor *field = protobuf_c_message_descriptor_get_field_by_name(request->descriptor, name);
    return field ? (void **)((char *)request + field->offset) : NULL;
}

static PeerCall *encode(AgentCall *call, Status *status) {
    Agent *agent = call->agent;
    const AgentOptions *options = &agent->options;
    const MethodTraits *method = &methods[call->method];
    g_autoptr(GArray) open = g_array_new(FALSE, FALSE, sizeof(int64_t));
    for (AgentCall *other = TAILQ_FIRST(&agent->open); call->number && other != call; other = TAILQ_NEXT(other, link))
        if (other->number)
            g_array_append_val(open, other->number);
    Stamp **stamp = (Stamp **)field_of(call->request, "stamp");
    if (stamp) {
        (*stamp)->open = (int64_t *)open->data;
        (*stamp)->n_open = open->len;
    }

    int64_t timeout_ms = 0;
    if (call->deadline)
        timeout_ms = MAX(call->deadline - g_get_monotonic_time(), 0) / 1000 + DEADLINE_SLACK_MS;
    if (method->is_brief && options->speaks_flowd)
        timeout_ms = MAX(options->heartbeat_timeout_ms / 2, ATTEMPT_MS_MIN);
    if (!agent->peer)
        agent->peer = options->own_server ? peer_new_local(options->peers, options->leader, options->own_server, status)
                                          : peer_new(options->peers, options->leader, options->leader_address);
    PeerRequest request = {options->speaks_flowd ? method->flowd_path : method->tf_path, call->request, NULL,
                           method->response_type, timeout_ms};
    return agent->peer ? peer_call_new(agent->peer, &request, status) : NULL;
}

static void send_attempt(AgentCall *call) {
    timer_cancel(g_steal_pointer(&call->retry));
    STATUS(status);
    if (!(call->attempt = encode(call, &status))) {
        agent_call_end(call, &status);
        return;
    }
    call->attempted_at = g_get_monotonic_time();
    call->attempt_peer = call->agent->peer;
    peer_call_start(call->attempt, on_attempt, object_ref(call));
}

static gboolean on_time_out(void *context) {
    AgentCall *call = context;
    AGENT_LOCKED(call->agent);
    STATUS(outcome);
    if (call->agent->trouble.code)
        status_copy(&outcome, &call->agent->trouble);
    else if (call->refusal.code && call->agent->state != AGENT_CONNECTED)
        status_set(&outcome, STATUS_DEADLINE_EXCEEDED, "The leader, %s, has not admitted this process within %g s: %s",
                   call->agent->options.leader, (double)call->timeout_ms / 1000, call->refusal.message);
    else
        status_set(&outcome, STATUS_DEADLINE_EXCEEDED, "The leader, %s, has not answered within %g s",
                   call->agent->options.leader, (double)call->timeout_ms / 1000);
    agent_call_end(call, &outcome);
    return G_SOURCE_REMOVE;
}

static int copy_request(AgentCall *call, const ProtobufCMessage *request, Status *status) {
    Agent *agent = call->agent;
    Arena *arena = &call->arena;
    ARENA(scratch);
    uint8_t *packed = arena_new(&scratch, uint8_t, protobuf_c_message_get_packed_size(request), status);
    if (!packed || !(call->request = proto_unpack(arena, request->descriptor, packed,
                                                  protobuf_c_message_pack(request, packed), status)))
        return -1;
    void **task = field_of(call->request, "task");
    if (task)
        *task = &agent->task;
    Stamp **stamp = (Stamp **)field_of(call->request, "stamp");
    if (!stamp)
        return 0;
    if (!*stamp && !(*stamp = proto_new(arena, stamp, status)))
        return -1;
    (*stamp)->task = &agent->task;
    (*stamp)->incarnation = agent->incarnation;
    if (methods[call->method].changes && agent->options.speaks_flowd)
        (*stamp)->request = call->number = ++agent->last_request;
    return 0;
}

void agent_call_send(AgentCall *call, const void *request, int64_t timeout_ms, AgentSettle settle) {
    call->settle = settle;
    STATUS(status);
    if (copy_request(call, request, &status) < 0) {
        agent_call_end(call, &status);
        return;
    }
    if ((call->timeout_ms = timeout_ms)) {
        call->deadline = g_get_monotonic_time() + timeout_ms * 1000;
        call->time_out = timer_new(timeout_ms, on_time_out, object_ref(call), object_unref);
    }
    send_attempt(call);
}
