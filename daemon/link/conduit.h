/* Packets in both directions over one gRPC stream between two flowds. Packets that are sent close together share a
 * message, and so a system call and a wake-up. Large payloads go through a window if the two share a host. Thread-safe.
 */
#pragma once

#include "daemon/rpc/loop.h"
#include "kernels/object.h"

#define LINK_PATH "/flowd.Worker/Link"

typedef enum PacketKind {
    PACKET_WELCOME, /* The server's first. */
    PACKET_REQUEST, /* The label is the method's path. */
    PACKET_CANCEL,
    PACKET_PART,   /* A response ahead of the answer. */
    PACKET_ANSWER, /* With a code, the label is the error's message. */
    /* The conduit's own. */
    PACKET_WINDOW_OFFER,
    PACKET_WINDOW_VERDICT,
} PacketKind;

typedef struct Packet {
    PacketKind kind;
    uint32_t call;
    StatusCode code;
    const char *label;         /* May be NULL in one that is sent. */
    grpc_byte_buffer *payload; /* Likewise. Whoever is given the packet takes it. */
} Packet;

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
