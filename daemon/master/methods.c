/* The methods of tensorflow.MasterService. */
#include "daemon/master/create-session.h"
#include "daemon/master/master.h"
#include "daemon/master/partial-run.h"
#include "proto/worker.pb-c.h"

/* Clients match on this text. */
static const Status closed_by_client = {STATUS_CANCELLED,
                                        "Step was cancelled by an explicit call to `Session::Close()`."};

static Session *require_session(Master *master, const char *handle, Status *status) {
    Session *session = master_find_session(master, handle);
    if (!session && master->stopping)
        status_set(status, STATUS_UNAVAILABLE, "flowd is shutting down");
    else if (!session)
        status_set(status, STATUS_ABORTED, "Session %s is not found. Either it was closed or %s has restarted.", handle,
                   master->task->name);
    return session;
}

/* For the methods whose requests have an id. */
static Session *admit(Master *master, const char *handle, int64_t request_id, const char *method, Status *status) {
    return request_ids_add(master->task->request_ids, request_id, method, status) < 0
               ? NULL
               : require_session(master, handle, status);
}

static int extend_session(void *master, RpcCall *call, const void *message, Status *status) {
    const ExtendSessionRequest *request = message;
    _unref_ Session *session = require_session(master, request->session_handle, status);
    if (!session)
        return -1;
    ExtendSessionResponse response = EXTEND_SESSION_RESPONSE__INIT;
    TRY(response.new_graph_version =
            session_extend(session, request->current_graph_version, request->graph_def, rpc_memory(call), status));
    return rpc_reply(call, &response);
}

static int start_step(Master *master, RpcCall *call, const RunStepRequest *request, Status *status) {
    _unref_ Session *session = require_session(master, request->session_handle, status);
    const char **feeds = session ? arena_new(rpc_arena(call), const char *, request->n_feed, status) : NULL;
    if (!feeds)
        return -1;
    for (size_t i = 0; i < request->n_feed; i++)
        feeds[i] = request->feed[i]->name;
    StepSpec spec = {
        {feeds, request->n_feed}, {request->fetch, request->n_fetch}, {request->target, request->n_target}};
    bool is_partial = *request->partial_run_handle;
    _unref_ Program *program = is_partial ? NULL : session_find_program(session, &spec);
    if (!program && rpc_move_to_worker(call))
        return 0;

    TRY(request_ids_add(master->task->request_ids, request->request_id, "RunStep", status));
    if (is_partial)
        return partial_run_continue(session, call, request, status);
    if (!program && !(program = session_get_program(session, &spec, status)))
        return -1;
    return step_call_run(session, program, call, request, status);
}

static int run_step(void *master, RpcCall *call, const void *request, Status *status) {
    if (start_step(master, call, request, status) < 0)
        step_call_answer(call, request, NULL, NULL, status);
    return 0;
}

static int partial_run_setup(void *master, RpcCall *call, const void *message, Status *status) {
    const PartialRunSetupRequest *request = message;
    _unref_ Session *session = admit(master, request->session_handle, request->request_id, "PartialRunSetup", status);
    int64_t number = session ? partial_run_create(session, request, status) : -1;
    TRY(number);
    PartialRunSetupResponse response = PARTIAL_RUN_SETUP_RESPONSE__INIT;
    response.partial_run_handle = arena_printf(rpc_arena(call), status, "%" PRId64, number);
    return response.partial_run_handle ? rpc_reply(call, &response) : -1;
}

static int make_callable(void *master, RpcCall *call, const void *message, Status *status) {
    const MakeCallableRequest *request = message;
    _unref_ Session *session = admit(master, request->session_handle, request->request_id, "MakeCallable", status);
    if (!session)
        return -1;
    MakeCallableResponse response = MAKE_CALLABLE_RESPONSE__INIT;
    TRY(response.handle =
            callable_create(session, request->options ?: &(CallableOptions)CALLABLE_OPTIONS__INIT, status));
    return rpc_reply(call, &response);
}

static int run_callable(void *master, RpcCall *call, const void *message, Status *status) {
    const RunCallableRequest *request = message;
    _unref_ Session *session = admit(master, request->session_handle, request->request_id, "RunCallable", status);
    return session ? step_call_run_callable(session, call, request, status) : -1;
}

static int release_callable(void *master, RpcCall *call, const void *message, Status *status) {
    const ReleaseCallableRequest *request = message;
    _unref_ Session *session = require_session(master, request->session_handle, status);
    if (!session)
        return -1;
    session_release(session, HELD_CALLABLE, request->handle);
    return rpc_reply_empty(call);
}

static int close_session(void *master, RpcCall *call, const void *message, Status *status) {
    _unref_ Session *session = require_session(master, ((const SessionRequest *)message)->session_handle, status);
    if (!session)
        return -1;
    master_remove_session(master, session, &closed_by_client, call);
    return 0;
}

static void on_reset(void *call, Fanout *fanout, const Status *outcome) {
    if (!outcome->code) {
        rpc_reply_empty(call);
        return;
    }
    /* Clients answer UNAVAILABLE by asking again, for minutes. */
    STATUS(status);
    status_set(&status, outcome->code == STATUS_UNAVAILABLE ? STATUS_ABORTED : outcome->code,
               "Not every task was reset: %s", outcome->message);
    rpc_fail(call, &status);
}

static int reset(void *service, RpcCall *call, const void *message, Status *status) {
    Master *master = service;
    const ResetRequest *request = message;
    _unref_ Roster *roster =
        roster_new_default(master->task, (Names){request->device_filters, request->n_device_filters}, status);
    if (!roster)
        return -1;
    master_remove_all_sessions(master, &closed_by_client);
    task_reset_containers(master->task, request->container, request->n_container);

    CleanupAllRequest cleanup = CLEANUP_ALL_REQUEST__INIT;
    cleanup.container = request->container;
    cleanup.n_container = request->n_container;
    _unref_ Fanout *fanout = fanout_new(&(FanoutOptions){call, on_reset, .patient = true});
    roster_ask_all(
        roster, fanout,
        &(PeerRequest){WORKER_METHOD("CleanupAll"), &cleanup, NULL, &empty__descriptor, TEARDOWN_TIMEOUT_MS});
    fanout_start(fanout);
    return 0;
}

static int reply_with_devices(RpcCall *call, const Roster *roster, Status *status) {
    ListDevicesResponse response = LIST_DEVICES_RESPONSE__INIT;
    response.n_local_device = roster->devices->len;
    response.local_device = devices_to_proto(roster->devices, rpc_arena(call), status);
    return response.local_device ? rpc_reply_copy(call, &response) : -1;
}

typedef struct Listing {
    Object object;
    RpcCall *call;
    Roster *roster;
} Listing;

static void listing_destroy(Object *object) {
    object_unref(((Listing *)object)->call);
    object_unref(((Listing *)object)->roster);
    g_free(object);
}

static void on_discovered(void *owner, Fanout *fanout, const Status *outcome) {
    const Listing *listing = owner;
    STATUS(status);
    if (outcome->code || roster_add_devices(listing->roster, fanout, false, &status) < 0 ||
        reply_with_devices(listing->call, listing->roster, &status) < 0)
        rpc_fail(listing->call, outcome->code ? outcome : &status);
}

static void cancel_discovery(void *fanout) {
    fanout_cancel(fanout);
}

static int list_devices(void *service, RpcCall *call, const void *message, Status *status) {
    Master *master = service;
    const char *handle = ((const SessionRequest *)message)->session_handle;
    if (*handle) {
        _unref_ Session *session = master_find_session(master, handle);
        return session ? reply_with_devices(call, session->roster, status)
                       : status_invalid(status, "Session %s is not found.", handle);
    }
    Roster *roster = roster_new_default(master->task, (Names){0}, status);
    if (!roster)
        return -1;
    _unref_ Listing *listing = g_memdup2(&(Listing){{1, listing_destroy}, object_ref(call), roster}, sizeof(Listing));
    _unref_ Fanout *fanout = fanout_new(&(FanoutOptions){listing, on_discovered});
    roster_ask_devices(roster, fanout);
    fanout_start(fanout);
    rpc_on_cancel(call, cancel_discovery, fanout);
    return 0;
}

#define PATH(name) "/tensorflow.MasterService/" name

const RpcMethod master_methods[] = {
    {PATH("CreateSession"), &create_session_request__descriptor, create_session, .adds_load = true},
    {PATH("ExtendSession"), &extend_session_request__descriptor, extend_session, .slow = true, .adds_load = true},
    {PATH("RunStep"), &run_step_request__descriptor, run_step, .adds_load = true},
    {PATH("PartialRunSetup"), &partial_run_setup_request__descriptor, partial_run_setup, .slow = true,
     .adds_load = true},
    {PATH("MakeCallable"), &make_callable_request__descriptor, make_callable, .slow = true, .adds_load = true},
    {PATH("RunCallable"), &run_callable_request__descriptor, run_callable, .adds_load = true},
    {PATH("ReleaseCallable"), &release_callable_request__descriptor, release_callable},
    {PATH("CloseSession"), &session_request__descriptor, close_session},
    {PATH("Reset"), &reset_request__descriptor, reset},
    {PATH("ListDevices"), &session_request__descriptor, list_devices},
    {0},
};
