/* Serves a stream in both directions with a unary handler: each message is a call of its own, and the next is read once
 * it has been answered. The first failure ends the stream. */
#pragma once

#include "daemon/rpc/server.h"

/* For an RpcMethod's `serve_stream`. */
void rpc_stream_serve(grpc_call *grpc, const RpcMethod *method, void *service, const char *client);
