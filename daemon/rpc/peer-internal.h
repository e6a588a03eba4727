/* What peer.c (connections), peer-call.c (calls) and peer-watch.c (silence) share. */
#pragma once

#include "daemon/exec/workers.h"
#include "daemon/link/link.h"
#include "daemon/rpc/loop.h"
#include "daemon/rpc/peer.h"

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

void debt_free(void *debt);
void peer_call_fail(PeerCall *call, StatusCode code, const char *reason);
/* Sends a health check, whose end clears `probing`. */
void peer_probe(Peer *peer);

/* The rest need the lock. */

/* Opens the channel if there is none. */
grpc_channel *peer_channel(Peer *peer);
/* Opens one if it is time to. Until a link is ready, calls go without. */
bool peer_has_link(Peer *peer);
/* Calls that are under way keep the link. Those that wait for the peer fail, since the old channel would never connect
 * again, and no probe would show that its connection is dead. */
grpc_channel *peer_take_channel(Peer *peer, const char *reason);
/* With `cause` NULL the peer has answered. */
void peer_set_trouble(Peer *peer, const char *cause);
/* The watch goes on until no peer has a call. */
void peers_start_watch(Peers *peers);
