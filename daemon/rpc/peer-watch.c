/* Probes the peers that have calls and are silent, and gives up on those that stay so. */
#include "daemon/exec/timer.h"
#include "daemon/log.h"
#include "daemon/rpc/peer-internal.h"

#define WATCH_INTERVAL_MS 500
#define PROBE_AFTER_US G_TIME_SPAN_SECOND
#define COMPLAIN_AFTER_US (5 * G_TIME_SPAN_SECOND)
/* A live peer answers a probe sooner, even if it cannot reach the leader. */
#define DEAD_AFTER_US (2 * G_TIME_SPAN_SECOND)

void peer_set_trouble(Peer *peer, const char *cause) {
    if (cause && g_strcmp0(cause, peer->trouble) != 0)
        log_warning("Waiting for %s at %s: %s", peer->task, peer->address, cause);
    else if (!cause && peer->trouble)
        log_info("%s at %s is answering", peer->task, peer->address);
    if (cause || peer->trouble) {
        g_free(peer->trouble);
        peer->trouble = g_strdup(cause);
    }
}

/* The lock is held. */
static void give_up(Peer *peer, int64_t silence, const char *grounds) {
    g_autofree char *reason = g_strdup_printf("it has not answered for %.0f s%s", (double)silence / 1e6, grounds);
    bool cancelled_any = false;
    PeerCall *call;
    LIST_FOREACH (call, &peer->calls, link)
        if (!call->waits_for_peer && !call->is_probe) {
            peer_call_fail(call, STATUS_UNAVAILABLE, reason);
            cancelled_any = true;
        }
    /* TCP may take minutes to notice that this connection is dead. */
    if (cancelled_any && peer->channel && grpc_channel_check_connectivity_state(peer->channel, 0) == GRPC_CHANNEL_READY)
        grpc_channel_destroy(peer_take_channel(peer, reason));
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
        peer_set_trouble(peer, "it does not answer");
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
        peer_probe(due->pdata[i]);
    return goes_on;
}

void peers_start_watch(Peers *peers) {
    peers->watch = peers->watch ?: timer_new(WATCH_INTERVAL_MS, watch, peers, NULL);
}

void peers_visit_silent(Peers *peers, SilentPeerVisitor visit, void *context) {
    LOCKED(&peers->lock);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, peers->by_name);
    for (Peer *peer; g_hash_table_iter_next(&iterator, NULL, (void **)&peer);)
        if (peer->trouble && !LIST_EMPTY(&peer->calls))
            visit(context, peer->task, peer->address, peer->trouble, peer->silent_since);
}
