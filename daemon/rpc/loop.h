/* The RPC thread, which handles every gRPC event of the process and runs short steps itself.
 *
 * Should a handler take long after all, a new thread takes over and the old one ends with its handler. So handlers must
 * be thread-safe, and no request can keep the daemon from answering. */
#pragma once

#include <grpc/grpc.h>

#include "common/macros.h"

#define RPC_HEALTH_CHECK_PATH "/grpc.health.v1.Health/Check"
#define RPC_INTEGER_ARG(key, number) \
    { \
        GRPC_ARG_INTEGER, key, { \
            .integer = (number) \
        } \
    }

/* Every gRPC tag is one of these. */
typedef struct RpcEvent {
    void (*handle)(struct RpcEvent *event, bool ok);
} RpcEvent;

/* What gRPC is tuned for: a few connections that carry tensors, or thousands that carry little. */
typedef enum RpcTraffic { RPC_TENSORS, RPC_CROWD } RpcTraffic;

/* Needs the timers. */
void rpc_loop_start(RpcTraffic traffic);
/* The one listener is called on the timer thread, soon after there have been events. */
typedef void (*RpcActivityListener)(void *context);
void rpc_loop_on_activity(RpcActivityListener listener, void *context);
grpc_completion_queue *rpc_loop_queue(void);
/* Says that a client has just been answered and will probably call again at once. */
void rpc_loop_expect_more(void);
/* Handles the remaining events. False if that is not over at `deadline`, in monotonic microseconds. */
bool rpc_loop_stop(int64_t deadline);
