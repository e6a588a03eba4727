/* The caller's end of a link: many calls to one flowd over one stream, each at a fraction of what gRPC spends on a call
 * of its own. The server may send responses ahead of a call's answer. Thread-safe. */
#pragma once

#include <grpc/grpc.h>

#include "daemon/exec/workers.h"
#include "kernels/object.h"

/* An Object. */
typedef struct Link Link;

typedef enum LinkState {
    LINK_OPENING,
    LINK_READY,
    LINK_LOST,
    LINK_UNKNOWN_TO_PEER, /* It is a stock server. */
} LinkState;

/* It starts zeroed but for the callbacks, which take the response. They run in order and one at a time, on any thread,
 * and never within link_call_cancel(). */
typedef struct LinkCall {
    void (*part)(struct LinkCall *call, grpc_byte_buffer *response);
    void (*ended)(struct LinkCall *call, grpc_byte_buffer *response, const Status *status);

    Link *link;
    uint32_t id;
    Status cancelled;
    GQueue unread;
    bool is_reading;
    Job job;
} LinkCall;

Link *link_open(grpc_channel *channel);
LinkState link_state(const Link *link);
/* Drops a reference, and closes the link once it has no calls. Accepts NULL. */
void link_retire(Link *link);

void link_call_init(LinkCall *call, Link *link);
/* Takes `request`. */
void link_call_start(LinkCall *call, const char *path, grpc_byte_buffer *request);
/* Also before it is started, and after it has ended. */
void link_call_cancel(LinkCall *call, const Status *reason);
void link_call_clear(LinkCall *call);
