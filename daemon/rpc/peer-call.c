/* One call to a peer, over gRPC or a link. */
#include "daemon/counters.h"
#include "daemon/rpc/peer-internal.h"
#include "daemon/rpc/server.h"
#include "proto/master.pb-c.h"

#define NOTIFY_TIMEOUT_MS 10000
#define OWED_MAX 1024
#define INLINE_RESPONSE_BYTES (4 << 20)

void debt_free(void *debt) {
    grpc_byte_buffer_destroy(((Debt *)debt)->request);
    g_free(debt);
}

static void call_destroy(Object *object) {
    PeerCall *call = (PeerCall *)object;
    g_clear_pointer(&call->debt, debt_free);
    grpc_byte_buffer_destroy(call->request);
    grpc_byte_buffer_destroy(call->response);
    grpc_metadata_array_destroy(&call->metadata);
    grpc_metadata_array_destroy(&call->trailers);
    grpc_slice_unref(call->details);
    if (call->grpc)
        grpc_call_unref(call->grpc);
    link_call_clear(&call->linked);
    arena_clear(&call->arena);
    object_unref(call->peer);
    g_free(call);
}

static char *details_of(const PeerCall *call) {
    return g_strndup((const char *)GRPC_SLICE_START_PTR(call->details), GRPC_SLICE_LENGTH(call->details))
               ?: g_strdup("");
}

static void *read_response(PeerCall *call, Status *status) {
    const Peer *peer = call->peer;
    if (call->code == GRPC_STATUS_OK && call->response)
        return message_receive(g_steal_pointer(&call->response), call->response_type, &call->arena, status);
    g_autofree char *details = details_of(call);
    StatusCode code = call->code == GRPC_STATUS_OK ? STATUS_INTERNAL : (StatusCode)call->code;
    status_from_call(status, peer->task, peer->address, code, details);
    return NULL;
}

static void complete(Job *job) {
    PeerCall *call = container_of(job, PeerCall, job);
    Peers *peers = call->peer->peers;
    STATUS(status);
    if (call->done) {
        void *response = read_response(call, &status);
        call->done(call->context, response, &status);
    }
    object_unref(call);
    LOCKED(&peers->lock);
    if (--peers->n_calls == 0 && peers->stopping)
        g_cond_signal(&peers->drained);
}

/* Returns what can now be sent again, if anything. */
static Debt *note_outcome(PeerCall *call) {
    Peer *peer = call->peer;
    LOCKED(&peer->peers->lock);
    if (call->link.le_prev)
        LIST_REMOVE(call, link);
    peer->probing &= !call->is_probe;
    if (call->code != GRPC_STATUS_UNAVAILABLE && call->code != GRPC_STATUS_DEADLINE_EXCEEDED &&
        call->code != GRPC_STATUS_CANCELLED) {
        peer->silent_since = g_get_monotonic_time();
        peer_set_trouble(peer, NULL);
        return g_queue_pop_head(&peer->owed);
    }
    if (call->debt)
        g_queue_push_tail(&peer->owed, g_steal_pointer(&call->debt));
    if (peer->owed.length > OWED_MAX)
        debt_free(g_queue_pop_head(&peer->owed));
    if (call->is_probe && call->code == GRPC_STATUS_UNAVAILABLE && !peer->peers->stopping) {
        g_autofree char *details = details_of(call);
        g_autofree char *tls_address = tls_peer_address(peer->peers->tls, peer->address);
        g_autofree char *cause =
            tls_address ? g_strdup_printf("no TLS connection to %s (a stock task belongs in --plaintext-peers): %s",
                                          tls_address, details)
                        : NULL;
        peer_set_trouble(peer, cause ?: details);
    }
    return NULL;
}

static void pay(Peer *peer, Debt *debt);

static void on_ended(RpcEvent *event, bool ok) {
    PeerCall *call = container_of(event, PeerCall, ended);
    Debt *debt = note_outcome(call);
    if (debt)
        pay(call->peer, debt);
    if (message_may_exceed(call->response, INLINE_RESPONSE_BYTES) && workers_on_rpc_thread())
        workers_post(&call->job);
    else
        complete(&call->job);
}

static void on_link_part(LinkCall *linked, grpc_byte_buffer *payload) {
    PeerCall *call = container_of(linked, PeerCall, linked);
    ARENA(arena);
    STATUS(status);
    void *response = message_receive(payload, call->response_type, &arena, &status);
    if (call->part)
        call->part(call->context, response, &status);
}

static void on_link_ended(LinkCall *linked, grpc_byte_buffer *response, const Status *status) {
    PeerCall *call = container_of(linked, PeerCall, linked);
    call->response = response;
    call->code = (grpc_status_code)status->code;
    call->details = grpc_slice_from_copied_string(status->message ?: "");
    on_ended(&call->ended, true);
}

void peer_call_fail(PeerCall *call, StatusCode code, const char *reason) {
    if (call->grpc)
        grpc_call_cancel_with_status(call->grpc, (grpc_status_code)code, reason, NULL);
    else
        link_call_cancel(&call->linked, &(Status){code, (char *)reason});
}

/* Takes `encoded`. */
static PeerCall *call_new(Peer *peer, const PeerRequest *request, grpc_byte_buffer *encoded, Status *status) {
    _unref_ PeerCall *call = g_new(PeerCall, 1);
    *call = (PeerCall){{1, call_destroy},
                       object_ref(peer),
                       .response_type = request->response_type,
                       .waits_for_peer = request->waits_for_peer,
                       .ended = {on_ended},
                       .job.run = complete,
                       .path = request->path,
                       .linked = {on_link_part, on_link_ended},
                       .request = encoded};
    if (request->is_owed)
        call->debt = g_memdup2(&(Debt){request->path, grpc_byte_buffer_copy(encoded)}, sizeof(Debt));
    gpr_timespec deadline = gpr_inf_future(GPR_CLOCK_MONOTONIC);
    if (request->timeout_ms)
        deadline = gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_millis(request->timeout_ms, GPR_TIMESPAN));

    LOCKED(&peer->peers->lock);
    if (peer->peers->stopping) {
        status_set(status, STATUS_UNAVAILABLE, "flowd is shutting down");
        return NULL;
    }
    grpc_channel *channel = peer_channel(peer);
    call->n_retired_channels = peer->n_retired_channels;
    if (request->in_every_step && peer_has_link(peer))
        link_call_init(&call->linked, peer->link);
    else
        call->grpc = grpc_channel_create_call(channel, NULL, 0, rpc_loop_queue(),
                                              grpc_slice_from_static_string(request->path), NULL, deadline, NULL);
    return g_steal_pointer(&call);
}

PeerCall *peer_call_new(Peer *peer, const PeerRequest *request, Status *status) {
    grpc_byte_buffer *encoded = message_encode(request->message, request->memory, status);
    return encoded ? call_new(peer, request, encoded, status) : NULL;
}

/* Takes `debt`. Its answer sends the next. */
static void pay(Peer *peer, Debt *debt) {
    STATUS(ignored);
    PeerRequest request = {debt->path, .timeout_ms = NOTIFY_TIMEOUT_MS, .is_owed = true};
    _unref_ PeerCall *call = call_new(peer, &request, debt->request, &ignored);
    g_free(debt);
    if (call)
        peer_call_start(call, NULL, NULL);
}

/* False once the process is stopping. */
static bool track(PeerCall *call) {
    Peer *peer = call->peer;
    Peers *peers = peer->peers;
    LOCKED(&peers->lock);
    peers->n_calls++;
    if (peers->stopping)
        return false;
    if (!peer->is_watched) {
        LIST_INSERT_HEAD(&peers->unwatched_calls, call, link);
        return true;
    }
    if (call->waits_for_peer && call->n_retired_channels != peer->n_retired_channels)
        peer_call_fail(call, STATUS_UNAVAILABLE, "its connection was dropped");
    if (LIST_EMPTY(&peer->calls))
        peer->silent_since = g_get_monotonic_time();
    LIST_INSERT_HEAD(&peer->calls, call, link);
    peers_start_watch(peers);
    return true;
}

void peer_call_on_part(PeerCall *call, PeerDone part) {
    call->part = part;
}

static bool send_request(PeerCall *call) {
    if (!call->grpc) {
        link_call_start(&call->linked, call->path, g_steal_pointer(&call->request));
        return true;
    }
    grpc_op ops[] = {
        {GRPC_OP_SEND_INITIAL_METADATA, call->waits_for_peer ? GRPC_INITIAL_METADATA_WAIT_FOR_READY : 0},
        {GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = call->request},
        {GRPC_OP_SEND_CLOSE_FROM_CLIENT},
        {GRPC_OP_RECV_INITIAL_METADATA, .data.recv_initial_metadata.recv_initial_metadata = &call->metadata},
        {GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &call->response},
        {GRPC_OP_RECV_STATUS_ON_CLIENT, .data.recv_status_on_client = {&call->trailers, &call->code, &call->details}},
    };
    return grpc_call_start_batch(call->grpc, ops, G_N_ELEMENTS(ops), &call->ended, NULL) == GRPC_CALL_OK;
}

void peer_call_start(PeerCall *call, PeerDone done, void *context) {
    counters.sent_bytes += (long)grpc_byte_buffer_length(call->request);
    call->done = done;
    call->context = context;
    object_ref(call);
    if (track(call) && send_request(call))
        return;
    call->code = GRPC_STATUS_CANCELLED;
    on_ended(&call->ended, false);
}

void peer_call_cancel(PeerCall *call) {
    if (call)
        peer_call_fail(call, STATUS_CANCELLED, "The call was cancelled");
}

/* gRPC's C++ server gives no reason, and flowd always gives one. */
bool peer_call_was_unknown(const PeerCall *call) {
    return call->code == GRPC_STATUS_UNIMPLEMENTED && GRPC_SLICE_IS_EMPTY(call->details);
}

bool peer_call_verdict(const PeerCall *call, Status *ret) {
    for (size_t i = 0; call->code && i < call->trailers.count; i++)
        if (grpc_slice_str_cmp(call->trailers.metadata[i].key, "grpc-status-details-bin") == 0) {
            g_autofree char *details = details_of(call);
            status_set(ret, (StatusCode)call->code, "%s", details);
            return true;
        }
    return false;
}

static void send_and_forget(Peer *peer, const PeerRequest *request, bool is_probe) {
    STATUS(ignored);
    _unref_ PeerCall *call = peer_call_new(peer, request, &ignored);
    if (!call)
        return;
    call->is_probe = is_probe;
    peer_call_start(call, NULL, NULL);
}

void peer_notify(Peer *peer, const char *path, const void *message) {
    send_and_forget(peer, &(PeerRequest){path, message, .timeout_ms = NOTIFY_TIMEOUT_MS}, false);
}

void peer_probe(Peer *peer) {
    PeerRequest request = {RPC_HEALTH_CHECK_PATH, &(Empty)EMPTY__INIT, .timeout_ms = peers_timeout_ms(peer->peers)};
    send_and_forget(peer, &request, true);
}
