/* The agent against a scripted leader. This file stands in for daemon/rpc/peer.h. Each test runs under both services.
 */
#include "daemon/coordination/agent.h"
#include "daemon/exec/timer.h"
#include "proto/master.pb-c.h"
#include "tests/unit/unit.h"

#define LEADER_INCARNATION 77
#define PATIENCE_US (20 * G_TIME_SPAN_SECOND)

struct Peer {
    Object object;
};

struct PeerCall {
    Object object;
    const char *path;
    ProtobufCMessage *request;
    PeerDone done;
    void *context;
    Status verdict;
    atomic_bool cancelled;
};

static GAsyncQueue *sent;
static Agent *agent;
static bool speaks_flowd;
static atomic_int n_errors, n_connections;
static Object owner;

static void free_object(Object *object) {
    g_free(object);
}

Peer *peer_new(Peers *peers, const char *task, const char *address) {
    n_connections++;
    return g_memdup2(&(Peer){{1, free_object}}, sizeof(Peer));
}

Peer *peer_new_local(Peers *peers, const char *task, RpcServer *server, Status *status) {
    return peer_new(peers, task, "");
}

static void call_destroy(Object *object) {
    PeerCall *call = (PeerCall *)object;
    protobuf_c_message_free_unpacked(call->request, NULL);
    status_clear(&call->verdict);
    g_free(call);
}

PeerCall *peer_call_new(Peer *peer, const PeerRequest *request, Status *status) {
    const ProtobufCMessage *message = request->message;
    g_autofree uint8_t *bytes = g_malloc(protobuf_c_message_get_packed_size(message) + 1);
    size_t size = protobuf_c_message_pack(message, bytes);
    PeerCall call = {
        {1, call_destroy}, request->path, protobuf_c_message_unpack(message->descriptor, NULL, size, bytes)};
    return g_memdup2(&call, sizeof call);
}

void peer_call_start(PeerCall *call, PeerDone done, void *context) {
    call->done = done;
    call->context = context;
    g_async_queue_push(sent, object_ref(call));
}

/* As in gRPC, the call ends only later. */
void peer_call_cancel(PeerCall *call) {
    call->cancelled = true;
}

bool peer_call_was_unknown(const PeerCall *call) {
    return false;
}

bool peer_call_verdict(const PeerCall *call, Status *ret) {
    return call->verdict.code && status_copy(ret, &call->verdict);
}

/* The next call that the agent makes. It must then be answered, refused or cut off. */
static PeerCall *expect(const char *method) {
    PeerCall *call = g_async_queue_timeout_pop(sent, PATIENCE_US);
    g_autofree char *path =
        g_strconcat(speaks_flowd ? "/flowd.Coordination/" : "/tensorflow.CoordinationService/", method, NULL);
    ck_assert_str_eq(call ? call->path : "nothing", path);
    return call;
}

static void answer(PeerCall *call, void *response) {
    static Empty empty = EMPTY__INIT;
    call->done(call->context, response ?: &empty, &(Status){0});
    object_unref(call);
}

static void cut_off(PeerCall *call, StatusCode code) {
    call->done(call->context, NULL, &(Status){code, "cut off"});
    object_unref(call);
}

static void refuse(PeerCall *call, StatusCode code) {
    status_set(&call->verdict, code, "refused");
    cut_off(call, code);
}

static void answer_as_leader(PeerCall *call, uint64_t incarnation) {
    IncarnationResponse response = INCARNATION_RESPONSE__INIT;
    response.leader_incarnation = incarnation;
    answer(call, &response);
}

static ProtobufCBinaryData bytes_of(const char *text) {
    return (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
}

static KeyValue pair(const char *key, const char *value) {
    return (KeyValue){PROTOBUF_C_MESSAGE_INIT(&key_value__descriptor), bytes_of(key), bytes_of(value)};
}

static void answer_with_value(PeerCall *call, const char *value) {
    KeyValue kv = pair("colour", value);
    KeyValueResponse response = KEY_VALUE_RESPONSE__INIT;
    response.kv = &kv;
    answer(call, &response);
}

typedef struct Outcome {
    StatusCode code;
    char text[100]; /* The values in the response. */
    atomic_int n_times;
} Outcome;

static void add_value(Outcome *outcome, const KeyValue *kv) {
    size_t used = strlen(outcome->text);
    g_snprintf(outcome->text + used, sizeof outcome->text - used, "%.*s;", (int)kv->value.len, kv->value.data);
}

static void note(void *context, void *response, const Status *status) {
    Outcome *outcome = context;
    const ProtobufCMessageDescriptor *type = response ? ((ProtobufCMessage *)response)->descriptor : NULL;
    outcome->code = status->code;
    if (type == &key_value_response__descriptor)
        add_value(outcome, ((KeyValueResponse *)response)->kv);
    for (size_t i = 0; type == &directory_response__descriptor && i < ((DirectoryResponse *)response)->n_kv; i++)
        add_value(outcome, ((DirectoryResponse *)response)->kv[i]);
    outcome->n_times++;
}

static StatusCode result(Outcome *outcome) {
    for (int64_t deadline = g_get_monotonic_time() + PATIENCE_US; !outcome->n_times; g_usleep(1000))
        g_assert_cmpint(g_get_monotonic_time(), <, deadline);
    g_assert_cmpint(outcome->n_times, ==, 1);
    return outcome->code;
}

/* Starts `action` on the agent, and is its outcome. */
#define START(action, ...) \
    ({ \
        static Outcome started; \
        started = (Outcome){0}; \
        action(agent, __VA_ARGS__, note, &started); \
        &started; \
    })

static void call_and_release(Agent *own, AgentMethod method, const void *request, int64_t timeout_ms, AgentDone done,
                             void *context) {
    object_unref(agent_call(own, method, request, timeout_ms, done, context));
}

static TfKeyRequest colour = {PROTOBUF_C_MESSAGE_INIT(&tf_key_request__descriptor), {6, (uint8_t *)"colour"}};

static void count_error(void *unused, const Status *error) {
    n_errors++;
}

static void initialize(int64_t heartbeat_timeout_ms) {
    STATUS(status);
    AgentOptions options = {NULL,
                            "the leader",
                            "nowhere",
                            NULL,
                            speaks_flowd,
                            "trainer",
                            3,
                            .heartbeat_timeout_ms = heartbeat_timeout_ms,
                            .on_error = count_error,
                            &owner};
    assert_ok(agent_initialize(agent, &options, &status), &status);
}

static void connect_agent(void) {
    Outcome *connection = START(agent_connect, 0);
    answer_as_leader(expect("RegisterTask"), LEADER_INCARNATION);
    ck_assert_int_eq(result(connection), STATUS_OK);
    ck_assert_int_eq(agent_state(agent), AGENT_CONNECTED);
}

static void report_error(void) {
    Outcome *report = START(agent_report_error, (&(Status){STATUS_INTERNAL, "out of tea"}));
    PeerCall *call = expect("ReportErrorToService");
    ck_assert_str_eq(((TfErrorToService *)call->request)->message, "out of tea");
    answer(call, NULL);
    ck_assert_int_eq(result(report), STATUS_OK);
    ck_assert(agent_state(agent) == AGENT_ERROR && n_errors == 1);
}

static void set_up(void) {
    sent = g_async_queue_new();
    n_errors = n_connections = 0;
    owner = (Object){1};
    timers_start();
    agent = agent_new();
}

static void tear_down(void) {
    agent_shut_down(agent, NULL, NULL, NULL);
    for (PeerCall *call; (call = g_async_queue_try_pop(sent));)
        cut_off(call, STATUS_CANCELLED);
    timers_stop();
    ck_assert_int_eq(((Object *)agent)->refs, 1);
    ck_assert_int_eq(owner.refs, 1);
    object_unref(agent);
    g_async_queue_unref(sent);
}

/* The loop's index chooses the service. */
#define BEGIN(heartbeat_timeout_ms) \
    do { \
        speaks_flowd = _i; \
        initialize(heartbeat_timeout_ms); \
    } while (0)
#define NO_HEARTBEATS 3600000

START_TEST(a_get_gives_the_value_with_or_without_a_time_out) {
    BEGIN(NO_HEARTBEATS);
    for (int64_t timeout_ms = 0; timeout_ms <= 30000; timeout_ms += 30000) {
        Outcome *get = START(call_and_release, AGENT_GET, &colour, timeout_ms);
        answer_with_value(expect("GetKeyValue"), "teal");
        ck_assert_int_eq(result(get), STATUS_OK);
        ck_assert_str_eq(get->text, "teal;");
    }
}

START_TEST(a_get_times_out_and_withdraws_its_call) {
    BEGIN(NO_HEARTBEATS);
    Outcome *get = START(call_and_release, AGENT_GET, &colour, 20);
    PeerCall *call = expect("GetKeyValue");
    ck_assert_int_eq(result(get), STATUS_DEADLINE_EXCEEDED);
    ck_assert(call->cancelled);
    cut_off(call, STATUS_CANCELLED);
    ck_assert_int_eq(result(get), STATUS_DEADLINE_EXCEEDED);
}

START_TEST(an_answer_after_the_time_out_is_dropped) {
    BEGIN(NO_HEARTBEATS);
    Outcome *get = START(call_and_release, AGENT_GET, &colour, 20);
    ck_assert_int_eq(result(get), STATUS_DEADLINE_EXCEEDED);
    answer_with_value(expect("GetKeyValue"), "teal");
    ck_assert_int_eq(result(get), STATUS_DEADLINE_EXCEEDED);
    ck_assert_str_eq(get->text, "");
}

static void *answer_slowly(void *call) {
    g_usleep(50 * G_TIME_SPAN_MILLISECOND);
    answer_with_value(call, "teal");
    return NULL;
}

START_TEST(a_slow_answer_from_another_thread_counts) {
    BEGIN(NO_HEARTBEATS);
    Outcome *get = START(call_and_release, AGENT_GET, &colour, 30000);
    GThread *leader = g_thread_new(NULL, answer_slowly, expect("GetKeyValue"));
    ck_assert_int_eq(result(get), STATUS_OK);
    ck_assert_str_eq(get->text, "teal;");
    g_thread_join(leader);
}

START_TEST(a_get_can_be_cancelled) {
    BEGIN(NO_HEARTBEATS);
    Outcome get = {0};
    _unref_ AgentCall *pending = agent_call(agent, AGENT_GET, &colour, 0, note, &get);
    PeerCall *call = expect("GetKeyValue");
    agent_call_cancel(pending);
    ck_assert(result(&get) == STATUS_CANCELLED && call->cancelled);
    cut_off(call, STATUS_CANCELLED);
}

START_TEST(a_try_gives_the_value_or_the_leaders_error) {
    BEGIN(NO_HEARTBEATS);
    Outcome *found = START(call_and_release, AGENT_TRY_GET, &colour, 0);
    answer_with_value(expect("TryGetKeyValue"), "teal");
    ck_assert(result(found) == STATUS_OK && g_str_equal(found->text, "teal;"));
    Outcome *absent = START(call_and_release, AGENT_TRY_GET, &colour, 0);
    refuse(expect("TryGetKeyValue"), STATUS_NOT_FOUND);
    ck_assert_int_eq(result(absent), STATUS_NOT_FOUND);
}

START_TEST(a_listing_gives_every_entry) {
    BEGIN(NO_HEARTBEATS);
    Outcome *listing = START(call_and_release, AGENT_LIST, &colour, 0);
    KeyValue sea = pair("colour/sea", "teal"), sky = pair("colour/sky", "grey");
    DirectoryResponse response = DIRECTORY_RESPONSE__INIT;
    response.kv = (KeyValue *[]){&sea, &sky};
    response.n_kv = 2;
    answer(expect("GetKeyValueDir"), &response);
    ck_assert_int_eq(result(listing), STATUS_OK);
    ck_assert_str_eq(listing->text, "teal;grey;");
}

START_TEST(a_shutdown_ends_the_open_calls_and_is_final) {
    BEGIN(NO_HEARTBEATS);
    connect_agent();
    Outcome *get = START(call_and_release, AGENT_GET, &colour, 0);
    PeerCall *waiting = expect("GetKeyValue");
    Outcome *shutdown = START(agent_shut_down, NULL);
    answer(expect("ShutdownTask"), NULL);
    ck_assert(result(shutdown) == STATUS_OK && result(get) == STATUS_CANCELLED);
    cut_off(waiting, STATUS_CANCELLED);
    ck_assert_int_eq(result(START(agent_connect, 0)), STATUS_FAILED_PRECONDITION);
}

START_TEST(a_shutdown_in_error_says_so) {
    BEGIN(NO_HEARTBEATS);
    connect_agent();
    report_error();
    ck_assert_int_eq(result(START(agent_shut_down, NULL)), STATUS_FAILED_PRECONDITION);
    ck_assert(agent_state(agent) == AGENT_SHUT_DOWN && g_async_queue_length(sent) == 0);
}

START_TEST(what_the_state_does_not_allow_is_refused) {
    BEGIN(NO_HEARTBEATS);
    STATUS(status);
    agent_initialize(agent, &(AgentOptions){0}, &status);
    assert_error(&status, STATUS_FAILED_PRECONDITION, "be initialised");
    ck_assert_int_eq(result(START(agent_report_error, &status)), STATUS_FAILED_PRECONDITION);
    TfBarrierRequest barrier = TF_BARRIER_REQUEST__INIT;
    ck_assert_int_eq(result(START(call_and_release, AGENT_BARRIER, &barrier, 0)), STATUS_FAILED_PRECONDITION);
    connect_agent();
    ck_assert_int_eq(result(START(agent_reset, 0)), STATUS_FAILED_PRECONDITION);
    ck_assert_int_eq(result(START(agent_connect, 0)), STATUS_FAILED_PRECONDITION);
    ck_assert_int_eq(g_async_queue_length(sent), 0);
}

START_TEST(a_reset_allows_another_connection) {
    BEGIN(NO_HEARTBEATS);
    connect_agent();
    report_error();
    ck_assert_int_eq(result(START(agent_connect, 0)), STATUS_FAILED_PRECONDITION);
    Outcome *reset = START(agent_reset, 0);
    answer(expect("ResetTask"), NULL);
    ck_assert_int_eq(result(reset), STATUS_OK);
    connect_agent();
}

START_TEST(a_reset_that_fails_can_be_tried_again) {
    BEGIN(NO_HEARTBEATS);
    connect_agent();
    report_error();
    Outcome *first = START(agent_reset, 0);
    refuse(expect("ResetTask"), STATUS_INTERNAL);
    ck_assert(result(first) == STATUS_INTERNAL && agent_state(agent) == AGENT_ERROR);
    Outcome *second = START(agent_reset, 0);
    answer(expect("ResetTask"), NULL);
    ck_assert_int_eq(result(second), STATUS_OK);
    connect_agent();
}

START_TEST(it_knows_its_task_once_initialised) {
    STATUS(status);
    ck_assert(!agent_task(agent, &status));
    assert_error(&status, STATUS_FAILED_PRECONDITION, "not initialised");
    ck_assert_int_eq(result(START(call_and_release, AGENT_GET, &colour, 0)), STATUS_FAILED_PRECONDITION);
    BEGIN(NO_HEARTBEATS);
    const TfTask *task = agent_task(agent, &status);
    ck_assert(g_str_equal(task->job_name, "trainer") && task->task_id == 3);
}

START_TEST(a_barrier_id_serves_once) {
    BEGIN(NO_HEARTBEATS);
    connect_agent();
    TfBarrierRequest barrier = TF_BARRIER_REQUEST__INIT;
    barrier.id = bytes_of("gate");
    Outcome *first = START(call_and_release, AGENT_BARRIER, &barrier, 0);
    PeerCall *call = expect("Barrier");
    ck_assert_int_eq(((TfBarrierRequest *)call->request)->task->task_id, 3);
    answer(call, NULL);
    ck_assert_int_eq(result(first), STATUS_OK);
    ck_assert_int_eq(result(START(call_and_release, AGENT_BARRIER, &barrier, 0)), STATUS_FAILED_PRECONDITION);
}

START_TEST(connecting_waits_for_the_leader_but_not_after_a_refusal) {
    BEGIN(NO_HEARTBEATS);
    Outcome *connection = START(agent_connect, 0);
    cut_off(expect("RegisterTask"), STATUS_UNAVAILABLE);
    refuse(expect("RegisterTask"), STATUS_ABORTED);
    refuse(expect("RegisterTask"), STATUS_INVALID_ARGUMENT);
    ck_assert(result(connection) == STATUS_INVALID_ARGUMENT && agent_state(agent) == AGENT_DISCONNECTED);
    ck_assert_int_eq(n_connections, 2);
}

START_TEST(a_heartbeat_survives_a_lost_connection_but_not_a_new_leader) {
    BEGIN(600);
    connect_agent();
    cut_off(expect("Heartbeat"), STATUS_UNAVAILABLE);
    answer_as_leader(expect("Heartbeat"), LEADER_INCARNATION);
    ck_assert_int_eq(agent_state(agent), AGENT_CONNECTED);
    answer_as_leader(expect("Heartbeat"), LEADER_INCARNATION + 1);
    ck_assert_int_eq(agent_state(agent), AGENT_ERROR);
}

START_TEST(a_change_is_sent_again_only_if_it_has_a_number) {
    BEGIN(NO_HEARTBEATS);
    TfIncrementRequest increment = TF_INCREMENT_REQUEST__INIT;
    Outcome *outcome = START(call_and_release, AGENT_INCREMENT, &increment, 0);
    PeerCall *call = expect("IncrementKeyValue");
    int64_t number = ((TfIncrementRequest *)call->request)->stamp->request;
    cut_off(call, STATUS_UNAVAILABLE);
    if (speaks_flowd) {
        call = expect("IncrementKeyValue");
        ck_assert(number && ((TfIncrementRequest *)call->request)->stamp->request == number);
        answer_with_value(call, "1");
    }
    ck_assert_int_eq(result(outcome), speaks_flowd ? STATUS_OK : STATUS_UNAVAILABLE);
}

int main(void) {
    const TTest *all[] = {
        a_get_gives_the_value_with_or_without_a_time_out,
        a_get_times_out_and_withdraws_its_call,
        an_answer_after_the_time_out_is_dropped,
        a_slow_answer_from_another_thread_counts,
        a_get_can_be_cancelled,
        a_try_gives_the_value_or_the_leaders_error,
        a_listing_gives_every_entry,
        a_shutdown_ends_the_open_calls_and_is_final,
        a_shutdown_in_error_says_so,
        what_the_state_does_not_allow_is_refused,
        a_reset_allows_another_connection,
        a_reset_that_fails_can_be_tried_again,
        it_knows_its_task_once_initialised,
        a_barrier_id_serves_once,
        connecting_waits_for_the_leader_but_not_after_a_refusal,
        a_heartbeat_survives_a_lost_connection_but_not_a_new_leader,
        a_change_is_sent_again_only_if_it_has_a_number,
    };
    TCase *tests = tcase_create("agent");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    for (size_t i = 0; i < G_N_ELEMENTS(all); i++)
        tcase_add_loop_test(tests, all[i], 0, 2);
    return unit_run("agent", tests);
}
