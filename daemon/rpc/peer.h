/* Calls to other tasks.
 *
 * A step may rightly take hours, so calls have no deadline. Instead a peer that has been silent for a second is sent a
 * health check, which gRPC answers however busy the peer is, and only one that answers nothing at all is given up on.
 */
#pragma once

#include "daemon/rpc/blame.h"
#include "daemon/rpc/message.h"
#include "daemon/rpc/tls.h"

typedef struct Peers Peers;
typedef struct RpcServer RpcServer;
/* Both are Objects. */
typedef struct Peer Peer;
typedef struct PeerCall PeerCall;

Peers *peers_new(double timeout_seconds);
/* Cancels all calls, fails later ones, and waits for them to end. False if they have not at `deadline`. */
bool peers_stop(Peers *peers, int64_t deadline);
void peers_free(Peers *peers);
int64_t peers_timeout_ms(const Peers *peers);
/* For later calls. Those under way finish on their old connections, unless they wait for their peer. */
void peers_set_tls(Peers *peers, Tls *tls);
/* A new reference. It connects when first called. */
Peer *peers_get(Peers *peers, const char *task, const char *address);
/* One with a connection of its own. Nothing watches it, so its calls need a short timeout. */
Peer *peer_new(Peers *peers, const char *task, const char *address);
/* The same for this process's own server. */
Peer *peer_new_local(Peers *peers, const char *task, RpcServer *server, Status *status);
/* Replaces the tasks that the leader has given up on. Calls to those fail as soon as they are silent here too. */
void peers_set_dead(Peers *peers, const char *const *tasks, size_t count);

const char *peer_task(const Peer *peer);
/* Remembers that this incarnation of the peer has none of flowd's own methods. */
void peer_note_stock(Peer *peer, uint64_t incarnation);
bool peer_is_stock(const Peer *peer, uint64_t incarnation);

typedef void (*SilentPeerVisitor)(void *context, const char *task, const char *address, const char *cause,
                                  int64_t since);
void peers_visit_silent(Peers *peers, SilentPeerVisitor visit, void *context);

typedef struct PeerRequest {
    const char *path; /* Static. */
    const void *message;
    MessageMemory *memory; /* Holds the message's large fields. If NULL they are copied. */
    const ProtobufCMessageDescriptor *response_type;
    int64_t timeout_ms;  /* 0 for none. */
    bool waits_for_peer; /* However long it is down. It still fails if a connection that it is on is lost. */
    bool in_every_step;  /* So it goes over a link if the peer is a flowd. It must have no timeout. */
    bool is_owed; /* If it does not get through, it is sent again, for no answer, when the peer is next heard from. */
} PeerRequest;

/* `response` is NULL on failure, and lives as long as the call. */
typedef void (*PeerDone)(void *context, void *response, const Status *status);

/* Encodes the request, and sends nothing yet. */
PeerCall *peer_call_new(Peer *peer, const PeerRequest *request, Status *status);
/* Before the start. `part` runs for each response that a link brings ahead of the answer, in order and with the context
 * of `done`. The response lives until it returns. */
void peer_call_on_part(PeerCall *call, PeerDone part);
/* `done` may be NULL. Otherwise it runs once, on any thread. */
void peer_call_start(PeerCall *call, PeerDone done, void *context);
void peer_call_cancel(PeerCall *call);
/* For `done`: whether the peer has no such method, as opposed to a method that failed with UNIMPLEMENTED. */
bool peer_call_was_unknown(const PeerCall *call);
/* For `done`: whether an error came with status details, and so is the method's own. `ret` gets it word for word. */
bool peer_call_verdict(const PeerCall *call, Status *ret);
/* Sends a request whose outcome does not matter. */
void peer_notify(Peer *peer, const char *path, const void *message);
