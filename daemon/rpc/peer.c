#include "daemon/rpc/peer.h"

#include <errno.h>
#include <grpc/grpc_security.h>

#include "daemon/counters.h"
#include "daemon/exec/timer.h"
#include "daemon/exec/workers.h"
#include "daemon/link/link.h"
#include "daemon/log.h"
#include "daemon/rpc/quota.h"
#include "daemon/rpc/server.h"
#include "proto/master.pb-c.h"

#define WATCH_INTERVAL_MS 500
#define PROBE_AFTER_US G_TIME_SPAN_SECOND
#define COMPLAIN_AFTER_US (5 * G_TIME_SPAN_SECOND)
/* A live peer answers a probe sooner, even if it cannot reach the leader. */
#define DEAD_AFTER_US (2 * G_TIME_SPAN_SECOND)
#define NOTIFY_TIMEOUT_MS 10000
#define RETIRED_CHANNEL_MS 1000
#define OWED_MAX 1024
/* A stock task may be replaced by a flowd. */
#define LINK_RETRY_US (60 * G_TIME_SPAN_SECOND)
#define INLINE_RESPONSE_BYTES (4 << 20)
#define REMOTE_ERROR_PREFIX "From /job:"
#define UNREACHABLE_PREFIX "Cannot reach /job:"

struct Peers {
    int64_t timeout_us;
    GMutex lock; /* Also for the changing parts of every Peer. */
    GCond drained;
    GHashTable *by_name;
    GHashTable *dead; /* Task names. */
    LIST_HEAD(, PeerCall) unwatched_calls;
    Tls *tls;
    GSource *watch;
    int n_calls;
    bool stopping;
};

struct Peer {
    Object object;
    Peers *peers;
    char *task, *address;
    grpc_channel *channel;
    Link *link; /* On that channel. */
    int64_t link_opened_at;
    unsigned n_retired_channels;
    GQueue owed; /* Debt */
    LIST_HEAD(, PeerCall) calls;
    int64_t silent_since;
    bool is_watched, probing;
    char *trouble;
    _Atomic uint64_t stock_incarnation;
};

/* A request that has not got through. */
typedef struct Debt {
    const char *path;
    grpc_byte_buffer *request;
} Debt;

struct PeerCall {
    Object object;
    Peer *peer;
    LIST_ENTRY(PeerCall) link;
    const ProtobufCMessageDescriptor *response_type;
    bool waits_for_peer, is_probe;
    unsigned n_retired_channels; /* When it was made. */
    Debt *debt;                  /* Set if the request is owed. */
    PeerDone done, part;
    void *context;
    RpcEvent ended;
    Job job;

    const char *path;
    LinkCall linked;
    grpc_call *grpc; /* NULL if it is on a link. */
    grpc_byte_buffer *request, *response;
    grpc_metadata_array metadata, trailers;
    grpc_status_code code;
    grpc_slice details;
    Arena arena;
};

int status_blame_task(Status *status, const char *name) {
    if (strstr(status->message, REMOTE_ERROR_PREFIX))
        return -1;
    return status_set(status, status->code, "From %s:\n%s", name, status->message);
}

char *status_blamed_task(const Status *status) {
    const char *failed = strstr(status->message, REMOTE_ERROR_PREFIX),
               *lost = strstr(status->message, UNREACHABLE_PREFIX);
    const char *first = failed && (!lost || failed < lost) ? failed : lost;
    const char *name = first ? strchr(first, '/') : NULL, *index = name ? strstr(name, "/task:") : NULL;
    return index ? g_strndup(name, index - name + strspn(index + strlen("/task:"), "0123456789") + strlen("/task:"))
                 : NULL;
}

static grpc_channel *open_channel(const Tls *tls, const char *address) {
    grpc_arg arguments[] = {
        RPC_RECEIVE_ARGS,
        rpc_quota_arg(),
        RPC_INTEGER_ARG(GRPC_ARG_ENABLE_HTTP_PROXY, 0),
        RPC_INTEGER_ARG(GRPC_ARG_ENABLE_RETRIES, 0),
        RPC_INTEGER_ARG(GRPC_ARG_ENABLE_CHANNELZ, 0),
        RPC_INTEGER_ARG(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1),
        RPC_INTEGER_ARG(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1),
        RPC_INTEGER_ARG(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100),
        RPC_INTEGER_ARG(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 400),
        /* Despite its name, the time that one attempt to connect is given. */
        RPC_INTEGER_ARG(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 5000),
        RPC_INTEGER_ARG(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 400),
    };
    g_autofree char *tls_address = tls_peer_address(tls, address);
    g_autofree char *target = g_strconcat("dns:///", tls_address ?: address, NULL);
    grpc_channel_credentials *credentials =
        tls_address ? tls_channel_credentials(&tls->identity) : grpc_insecure_credentials_create();
    grpc_channel *channel =
        grpc_channel_create(target, credentials, &(grpc_channel_args){G_N_ELEMENTS(arguments), arguments});
    grpc_channel_credentials_release(credentials);
    return channel;
}

static void debt_free(void *debt) {
    grpc_byte_buffer_destroy(((Debt *)debt)->request);
    g_free(debt);
}

static void peer_destroy(Object *object) {
    Peer *peer = (Peer *)object;
    g_queue_clear_full(&peer->owed, debt_free);
    link_retire(peer->link);
    if (peer->channel)
        grpc_channel_destroy(peer->channel);
    g_free(peer->task);
    g_free(peer->address);
    g_free(peer->trouble);
    g_free(peer);
}

/* The lock is held. With `cause` NULL the peer has answered. */
static void set_trouble(Peer *peer, const char *cause) {
    if (cause && g_strcmp0(cause, peer->trouble) != 0)
        log_warning("Waiting for %s at %s: %s", peer->task, peer->address, cause);
    else if (!cause && peer->trouble)
        log_info("%s at %s is answering", peer->task, peer->address);
    if (cause || peer->trouble) {
        g_free(peer->trouble);
        peer->trouble = g_strdup(cause);
    }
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
    if ((code == STATUS_UNAVAILABLE || code == STATUS_DEADLINE_EXCEEDED) && !strstr(details, REMOTE_ERROR_PREFIX)) {
        status_set(status, STATUS_UNAVAILABLE, "Cannot reach %s at %s: %s", peer->task, peer->address, details);
    } else {
        status_set(status, code, "%s", details);
        status_blame_task(status, peer->task);
    }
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
        set_trouble(peer, NULL);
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
        set_trouble(peer, cause ?: details);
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

/* The lock is held. Until a link is ready, calls go without. */
static bool has_link(Peer *peer) {
    LinkState state = peer->link ? link_state(peer->link) : LINK_LOST;
    if (state == LINK_LOST ||
        (state == LINK_UNKNOWN_TO_PEER && g_get_monotonic_time() - peer->link_opened_at > LINK_RETRY_US)) {
        link_retire(peer->link);
        peer->link = link_open(peer->channel);
        peer->link_opened_at = g_get_monotonic_time();
    }
    return state == LINK_READY;
}

static void cancel_with(PeerCall *call, StatusCode code, const char *reason) {
    if (call->grpc)
        grpc_call_cancel_with_status(call->grpc, (grpc_status_code)code, reason, NULL);
    else
        link_call_cancel(&call->linked, &(Status){code, (char *)reason});
}

/* The lock is held. Calls that are under way keep the link. Those that wait for the peer fail, since the old channel
 * would never connect again, and no probe would show that its connection is dead. */
static grpc_channel *take_channel(Peer *peer, const char *reason) {
    PeerCall *call;
    LIST_FOREACH (call, &peer->calls, link)
        if (call->waits_for_peer)
            cancel_with(call, STATUS_UNAVAILABLE, reason);
    peer->n_retired_channels++;
    link_retire(g_steal_pointer(&peer->link));
    return g_steal_pointer(&peer->channel);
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
    peer->channel = peer->channel ?: open_channel(peer->peers->tls, peer->address);
    call->n_retired_channels = peer->n_retired_channels;
    if (request->in_every_step && has_link(peer))
        link_call_init(&call->linked, peer->link);
    else
        call->grpc = grpc_channel_create_call(peer->channel, NULL, 0, rpc_loop_queue(),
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

static gboolean watch(void *context);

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
        cancel_with(call, STATUS_UNAVAILABLE, "its connection was dropped");
    if (LIST_EMPTY(&peer->calls))
        peer->silent_since = g_get_monotonic_time();
    LIST_INSERT_HEAD(&peer->calls, call, link);
    peers->watch = peers->watch ?: timer_new(WATCH_INTERVAL_MS, watch, peers, NULL);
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
        cancel_with(call, STATUS_CANCELLED, "The call was cancelled");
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

/* The lock is held. */
static void give_up(Peer *peer, int64_t silence, const char *grounds) {
    g_autofree char *reason = g_strdup_printf("it has not answered for %.0f s%s", (double)silence / 1e6, grounds);
    bool cancelled_any = false;
    PeerCall *call;
    LIST_FOREACH (call, &peer->calls, link)
        if (!call->waits_for_peer && !call->is_probe) {
            cancel_with(call, STATUS_UNAVAILABLE, reason);
            cancelled_any = true;
        }
    /* TCP may take minutes to notice that this connection is dead. */
    if (cancelled_any && peer->channel && grpc_channel_check_connectivity_state(peer->channel, 0) == GRPC_CHANNEL_READY)
        grpc_channel_destroy(take_channel(peer, reason));
}

/* The lock is held. */
static void give_up_if_dead(Peer *peer) {
    int64_t silence = g_get_monotonic_time() - peer->silent_since;
    if (silence > DEAD_AFTER_US && g_hash_table_contains(peer->peers->dead, peer->task))
        give_up(peer, silence, ", and the leader has declared it dead");
}

void peers_set_dead(Peers *peers, const char *const *tasks, size_t count) {
    LOCKED(&peers->lock);
    g_hash_table_remove_all(peers->dead);
    for (size_t i = 0; i < count; i++)
        g_hash_table_add(peers->dead, g_strdup(tasks[i]));
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, peers->by_name);
    for (Peer *peer; g_hash_table_iter_next(&iterator, NULL, (void **)&peer);)
        give_up_if_dead(peer);
}

/* The lock is held. Returns whether the peer is due a probe. */
static bool check_on(Peer *peer) {
    int64_t silence = g_get_monotonic_time() - peer->silent_since;
    if (silence > MIN(COMPLAIN_AFTER_US, peer->peers->timeout_us) && !peer->trouble)
        set_trouble(peer, "it does not answer");
    if (silence > peer->peers->timeout_us)
        give_up(peer, silence, " (--peer-timeout)");
    else
        give_up_if_dead(peer);
    if (peer->probing || silence < MIN(PROBE_AFTER_US, peer->peers->timeout_us / 4))
        return false;
    return peer->probing = true;
}

static gboolean watch(void *context) {
    Peers *peers = context;
    g_autoptr(GPtrArray) due = g_ptr_array_new_with_free_func(object_unref);
    bool goes_on = false;
    {
        LOCKED(&peers->lock);
        GHashTableIter iterator;
        g_hash_table_iter_init(&iterator, peers->by_name);
        for (Peer *peer; g_hash_table_iter_next(&iterator, NULL, (void **)&peer);) {
            goes_on |= !LIST_EMPTY(&peer->calls);
            if (!LIST_EMPTY(&peer->calls) && check_on(peer))
                g_ptr_array_add(due, object_ref(peer));
        }
        if (!goes_on)
            g_source_unref(g_steal_pointer(&peers->watch));
    }
    for (size_t i = 0; i < due->len; i++)
        send_and_forget(
            due->pdata[i],
            &(PeerRequest){RPC_HEALTH_CHECK_PATH, &(Empty)EMPTY__INIT, .timeout_ms = peers_timeout_ms(peers)}, true);
    return goes_on;
}

Peers *peers_new(double timeout_seconds) {
    Peers *peers = g_new0(Peers, 1);
    peers->timeout_us = (int64_t)(timeout_seconds * 1e6);
    peers->by_name = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, object_unref);
    peers->dead = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    return peers;
}

static gboolean fire_once(void *unused) {
    return G_SOURCE_REMOVE;
}

void peers_set_tls(Peers *peers, Tls *tls) {
    LOCKED(&peers->lock);
    _unref_ Tls *old = peers->tls;
    peers->tls = object_ref(tls);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, peers->by_name);
    for (Peer *peer; g_hash_table_iter_next(&iterator, NULL, (void **)&peer);) {
        g_autofree char *before = tls_peer_address(old, peer->address), *after = tls_peer_address(tls, peer->address);
        bool same = g_strcmp0(before, after) == 0 && (!after || tls_identity_equal(&old->identity, &tls->identity));
        /* Not at once, or a call that is made but not yet started would fail. */
        if (peer->channel && !same)
            g_source_unref(timer_new(RETIRED_CHANNEL_MS, fire_once, take_channel(peer, "the TLS settings have changed"),
                                     (GDestroyNotify)grpc_channel_destroy));
    }
}

static gboolean is_unused(void *name, void *peer, void *unused) {
    return ((Object *)peer)->refs == 1;
}

Peer *peer_new(Peers *peers, const char *task, const char *address) {
    return g_memdup2(&(Peer){{1, peer_destroy}, peers, g_strdup(task), g_strdup(address)}, sizeof(Peer));
}

Peer *peer_new_local(Peers *peers, const char *task, RpcServer *server, Status *status) {
    grpc_channel *channel = rpc_server_connect(server, task);
    if (!channel) {
        status_set(status, STATUS_RESOURCE_EXHAUSTED, "Cannot make a pair of sockets: %s", g_strerror(errno));
        return NULL;
    }
    Peer *peer = peer_new(peers, task, "this process");
    peer->channel = channel;
    return peer;
}

Peer *peers_get(Peers *peers, const char *task, const char *address) {
    g_autofree char *name = g_strconcat(task, " ", address, NULL);
    LOCKED(&peers->lock);
    Peer *peer = g_hash_table_lookup(peers->by_name, name);
    if (peer)
        return object_ref(peer);
    /* Clients that bring their own cluster can name new addresses for ever. */
    guint known = g_hash_table_size(peers->by_name);
    if (known >= 64 && (known & (known - 1)) == 0)
        g_hash_table_foreach_remove(peers->by_name, is_unused, NULL);
    peer = peer_new(peers, task, address);
    peer->is_watched = true;
    g_hash_table_insert(peers->by_name, g_steal_pointer(&name), object_ref(peer));
    return peer;
}

const char *peer_task(const Peer *peer) {
    return peer->task;
}

void peer_note_stock(Peer *peer, uint64_t incarnation) {
    peer->stock_incarnation = incarnation;
}

bool peer_is_stock(const Peer *peer, uint64_t incarnation) {
    return peer->stock_incarnation == incarnation;
}

void peers_visit_silent(Peers *peers, SilentPeerVisitor visit, void *context) {
    LOCKED(&peers->lock);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, peers->by_name);
    for (Peer *peer; g_hash_table_iter_next(&iterator, NULL, (void **)&peer);)
        if (peer->trouble && !LIST_EMPTY(&peer->calls))
            visit(context, peer->task, peer->address, peer->trouble, peer->silent_since);
}

static bool await_drained(Peers *peers, int64_t deadline) {
    while (peers->n_calls > 0)
        if (!g_cond_wait_until(&peers->drained, &peers->lock, deadline))
            return false;
    return true;
}

static void retire_link(void *name, void *peer, void *unused) {
    link_retire(g_steal_pointer(&((Peer *)peer)->link));
}

bool peers_stop(Peers *peers, int64_t deadline) {
    LOCKED(&peers->lock);
    peers->stopping = true;
    g_hash_table_foreach(peers->by_name, retire_link, NULL);
    /* The first part of the time lets the calls that delete worker sessions get through. */
    if (await_drained(peers, (g_get_monotonic_time() + deadline) / 2))
        return true;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, peers->by_name);
    PeerCall *call;
    for (Peer *peer; g_hash_table_iter_next(&iterator, NULL, (void **)&peer);)
        LIST_FOREACH (call, &peer->calls, link)
            peer_call_cancel(call);
    LIST_FOREACH (call, &peers->unwatched_calls, link)
        peer_call_cancel(call);
    return await_drained(peers, deadline);
}

int64_t peers_timeout_ms(const Peers *peers) {
    return peers->timeout_us / 1000;
}

void peers_free(Peers *peers) {
    timer_cancel(peers->watch);
    g_hash_table_destroy(peers->by_name);
    g_hash_table_destroy(peers->dead);
    object_unref(peers->tls);
    g_free(peers);
}
