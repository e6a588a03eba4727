/* Packets in both directions over one gRPC stream between two flowds. Packets that are sent close together share a
 * message, and so a system call and a wake-up. Large payloads go through a window if the two share a host. Thread-safe.
 */
#pragma once

#include "daemon/link/packet.h"
#include "daemon/rpc/loop.h"

#define LINK_PATH "/flowd.Worker/Link"

/* An Object. */
typedef struct Conduit Conduit;

typedef struct ConduitOptions {
    bool is_server;
    void *owner; /* An Object, which is kept alive until `ended` has run. */
    /* These run on the RPC thread, one at a time. */
    void (*receive)(void *owner, Packet *packet);
    void (*ended)(void *owner, const Status *why); /* Only a client learns why. */
} ConduitOptions;

/* Takes the reference to `stream`. */
Conduit *conduit_new(grpc_call *stream, const ConduitOptions *options);
void conduit_start(Conduit *conduit);
/* Once the stream has ended, the packet is dropped. */
void conduit_send(Conduit *conduit, const Packet *packet);
/* Ends the stream. A server first sends what it has been given. */
void conduit_close(Conduit *conduit);
