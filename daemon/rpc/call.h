/* The inside of an RpcCall, for the server that receives it. Handlers use server.h. */
#pragma once

#include "daemon/rpc/server.h"

typedef struct Endpoint {
    RpcServer *server;
    grpc_server *grpc;
    const RpcMethod *method; /* NULL for calls that match no method. */
    void *service, *registration;
} Endpoint;

typedef struct Carried {
    RpcCarrier *carrier;
    Endpoint endpoint;
    atomic_bool half_closed; /* By the first of rpc_on_cancel() and rpc_hang_up(). The second closes the call. */
    char client[];
} Carried;

struct RpcCall {
    Object object;
    const Endpoint *endpoint;
    grpc_call *grpc;
    grpc_call_details details;
    grpc_metadata_array metadata;
    grpc_metadata trailer; /* Unused while its value is empty. */
    grpc_byte_buffer *payload;
    MessageMemory *memory;
    const void *request;
    RpcEvent arrived, received, sent, closed;
    Job job;
    atomic_bool answered;
    bool has_arrived, sent_ahead, is_counted;
    int was_cancelled;
    void (*cancel)(void *owner);
    void *cancel_owner;
    Carried *carried; /* NULL for gRPC's. */
};

/* For gRPC to fill in. Its one reference goes with the answer. */
RpcCall *rpc_call_new(const Endpoint *endpoint);
void rpc_call_note_arrival(RpcCall *call);
/* Whether any call that has arrived is still in use, as it is until its answer is sent. */
bool rpc_calls_remain(void);
