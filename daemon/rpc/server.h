/* Serves gRPC methods on connections that the listener hands over. */
#pragma once

#include "daemon/exec/workers.h"
#include "daemon/rpc/loop.h"
#include "daemon/rpc/message.h"

typedef struct RpcServer RpcServer;
/* An Object. It lives at least until it has been answered. */
typedef struct RpcCall RpcCall;

typedef struct RpcMethod {
    const char *path;
    const ProtobufCMessageDescriptor *request_type;
    /* Answers, now or later, or returns -1 to answer with `status`. The request lives as long as the call. */
    int (*handle)(void *service, RpcCall *call, const void *request, Status *status);
    bool slow;          /* It runs on a worker, not on the RPC thread. */
    const void *detail; /* For a handler that serves several methods. */
    bool aside;         /* It runs on a side thread. */
    /* It starts a step or makes something that stays. Such calls are the first to be refused when the task is full. */
    bool adds_load;
    /* For one method: refused callers get an answer too. Their request is NULL, since gRPC would hold all of it,
     * however long, before it applied any limit. */
    bool open_to_all;
    /* For a method that streams in both directions. It takes the call as it arrives, and borrows the arguments. */
    void (*serve_stream)(grpc_call *stream, const struct RpcMethod *method, void *service, const char *client);
} RpcMethod;

RpcServer *rpc_server_new(RpcTraffic traffic);
/* `methods` ends with an empty row. */
void rpc_server_add_service(RpcServer *server, const RpcMethod *methods, void *service);
/* The same for methods that are not on the path of a step. gRPC keeps a table of the others in every connection,
 * at 180 bytes a method, whereas these cost an extra event in each call. */
void rpc_server_add_rare_service(RpcServer *server, const RpcMethod *methods, void *service);
/* NULL if there is none. */
const RpcMethod *rpc_server_find_method(const RpcServer *server, const char *path, void **ret_service);
bool rpc_server_has_service(const RpcServer *server, const char *name);
/* Has gRPC listen at `address` itself, and admit whoever completes the handshake. */
bool rpc_server_listen(RpcServer *server, const char *address, grpc_server_credentials *credentials);
void rpc_server_start(RpcServer *server);
/* Takes a connected socket. With a `refusal`, its calls get PERMISSION_DENIED with that text before their requests are
 * read. `client` describes the caller to operators. */
void rpc_server_adopt(RpcServer *server, int fd, const char *client, const char *refusal);
/* A channel to the server itself, over a pair of sockets. NULL, with errno set, on failure. */
grpc_channel *rpc_server_connect(RpcServer *server, const char *client);
/* Accepts no more calls, and waits for the open ones to end. False if they have not at `deadline`. */
bool rpc_server_stop(RpcServer *server, int64_t deadline);
void rpc_server_free(RpcServer *server);

/* Holds the request. A response is built in it too, since large fields are sent without a copy. */
MessageMemory *rpc_memory(RpcCall *call);
static inline Arena *rpc_arena(RpcCall *call) {
    return &rpc_memory(call)->arena;
}
const RpcMethod *rpc_method(const RpcCall *call);
const void *rpc_request(const RpcCall *call);
/* In monotonic microseconds, or 0. */
int64_t rpc_deadline(const RpcCall *call);
char *rpc_client(RpcCall *call);

/* The first answer to a call counts, and later ones are ignored. These return 0. */
int rpc_reply(RpcCall *call, const void *response);
/* For a response that points outside the call's memory. */
int rpc_reply_copy(RpcCall *call, const void *response);
int rpc_reply_packed(RpcCall *call, String *response);
int rpc_reply_empty(RpcCall *call);
void rpc_fail(RpcCall *call, const Status *status);
/* `details` go out as grpc-status-details-bin. */
void rpc_fail_with_details(RpcCall *call, const Status *status, ProtobufCBinaryData details);
/* Sends one message ahead of the answer, which makes the response a stream. At most once for a call. */
int rpc_send_ahead(RpcCall *call, const void *response, Status *status);

/* Whether the caller takes any number of responses ahead of the answer, as only one on a link does. */
bool rpc_takes_parts(const RpcCall *call);
/* `memory` holds the response's large fields. */
int rpc_send_part(RpcCall *call, const void *response, MessageMemory *memory, Status *status);

/* Calls `cancel` if the client gives up or its deadline passes before the call is answered. The call must still be
 * answered. `owner` is an Object, which is kept alive until then. At most once for a call. */
void rpc_on_cancel(RpcCall *call, void (*cancel)(void *owner), void *owner);
/* For a handler that finds slow work ahead on the RPC thread: returns true, and runs the handler again on a worker. */
bool rpc_move_to_worker(RpcCall *call);

/* A way in other than gRPC. */
typedef struct RpcCarrier {
    /* Runs once, on any thread, and takes `response`, which is NULL on failure. */
    void (*answer)(struct RpcCarrier *carrier, grpc_byte_buffer *response, const Status *status);
    /* Optional. Takes `response`. */
    void (*send_part)(struct RpcCarrier *carrier, grpc_byte_buffer *response);
} RpcCarrier;

/* Takes `request`. The carrier has the call handled in one of the next two ways, and owes it one rpc_hang_up(). */
RpcCall *rpc_call_carried(RpcCarrier *carrier, const RpcMethod *method, void *service, grpc_byte_buffer *request,
                          const char *client);
/* For the carrier to post. */
Job *rpc_job(RpcCall *call);
/* On the RPC thread: handles the call on whichever thread suits it. */
void rpc_dispatch(RpcCall *call);
/* The message of a status, cut to what clients accept. */
grpc_slice rpc_status_text(const Status *status);
/* Cancels a carried call unless it has been answered. It is answered in any case. */
void rpc_hang_up(RpcCall *call);
