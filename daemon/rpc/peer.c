#include <errno.h>
#include <grpc/grpc_security.h>

#include "daemon/exec/timer.h"
#include "daemon/rpc/peer-internal.h"
#include "daemon/rpc/quota.h"
#include "daemon/rpc/server.h"

#define RETIRED_CHANNEL_MS 1000
/* A stock task may be replaced by a flowd. */
#define LINK_RETRY_US (60 * G_TIME_SPAN_SECOND)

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

grpc_channel *peer_channel(Peer *peer) {
    return peer->channel = peer->channel ?: open_channel(peer->peers->tls, peer->address);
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

bool peer_has_link(Peer *peer) {
    LinkState state = peer->link ? link_state(peer->link) : LINK_LOST;
    if (state == LINK_LOST ||
        (state == LINK_UNKNOWN_TO_PEER && g_get_monotonic_time() - peer->link_opened_at > LINK_RETRY_US)) {
        link_retire(peer->link);
        peer->link = link_open(peer->channel);
        peer->link_opened_at = g_get_monotonic_time();
    }
    return state == LINK_READY;
}

grpc_channel *peer_take_channel(Peer *peer, const char *reason) {
    PeerCall *call;
    LIST_FOREACH (call, &peer->calls, link)
        if (call->waits_for_peer)
            peer_call_fail(call, STATUS_UNAVAILABLE, reason);
    peer->n_retired_channels++;
    link_retire(g_steal_pointer(&peer->link));
    return g_steal_pointer(&peer->channel);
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
            g_source_unref(timer_new(RETIRED_CHANNEL_MS, fire_once,
                                     peer_take_channel(peer, "the TLS settings have changed"),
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
