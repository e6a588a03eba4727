/* Bounds the memory in which gRPC gathers messages, which it takes before flowd hears of them, by what --memory-limit
 * leaves free. Past that gRPC closes idle connections, and then fails calls of its own choice with RESOURCE_EXHAUSTED.
 */
#pragma once

#include <grpc/grpc.h>

/* Needs gRPC and the timers. */
void rpc_quota_start(void);
/* For a channel or server that is to count against it. */
grpc_arg rpc_quota_arg(void);
