#include "daemon/rpc/stream.h"

/* Each of gRPC's pending batches holds a reference, and so does a call that has not been answered. */
typedef struct Stream {
    Object object;
    grpc_call *grpc;
    const RpcMethod *method;
    void *service;
    char *client;
    RpcCarrier carrier;
    RpcEvent received, finished, closed;
    grpc_byte_buffer *message;
    int was_cancelled;

    GMutex lock;
    RpcCall *current; /* It is owed a hang-up. */
    bool is_closed;
} Stream;

static void stream_destroy(Object *object) {
    Stream *stream = (Stream *)object;
    grpc_byte_buffer_destroy(stream->message);
    grpc_call_unref(stream->grpc);
    g_free(stream->client);
    g_free(stream);
}

static void start_batch(Stream *stream, const grpc_op *ops, size_t count, RpcEvent *event) {
    object_ref(stream);
    if (grpc_call_start_batch(stream->grpc, ops, count, event, NULL) != GRPC_CALL_OK)
        event->handle(event, false);
}

static void receive_after(Stream *stream, grpc_op first) {
    grpc_op ops[] = {first, {GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &stream->message}};
    start_batch(stream, ops, G_N_ELEMENTS(ops), &stream->received);
}

static void finish(Stream *stream, const Status *status) {
    grpc_slice text = rpc_status_text(status);
    grpc_op op = {GRPC_OP_SEND_STATUS_FROM_SERVER,
                  .data.send_status_from_server = {.status = (grpc_status_code)status->code, .status_details = &text}};
    start_batch(stream, &op, 1, &stream->finished);
    grpc_slice_unref(text);
}

/* Hangs up on the previous call, and on `call` too if the stream has been closed. */
static void set_current(Stream *stream, RpcCall *call, bool closes) {
    g_mutex_lock(&stream->lock);
    RpcCall *previous = stream->current;
    bool is_closed = stream->is_closed |= closes;
    stream->current = is_closed ? NULL : call;
    g_mutex_unlock(&stream->lock);
    if (previous)
        rpc_hang_up(previous);
    if (call && is_closed)
        rpc_hang_up(call);
}

static void answer(RpcCarrier *carrier, grpc_byte_buffer *response, const Status *status) {
    _unref_ Stream *stream = container_of(carrier, Stream, carrier);
    set_current(stream, NULL, false);
    if (response)
        receive_after(stream, (grpc_op){GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = response});
    else
        finish(stream, status);
    grpc_byte_buffer_destroy(response);
}

static void on_received(RpcEvent *event, bool ok) {
    _unref_ Stream *stream = container_of(event, Stream, received);
    if (!ok || !stream->message) {
        finish(stream, &(Status){0});
        return;
    }
    RpcCall *call = rpc_call_carried(&((Stream *)object_ref(stream))->carrier, stream->method, stream->service,
                                     g_steal_pointer(&stream->message), stream->client);
    set_current(stream, call, false);
    rpc_dispatch(call);
}

static void on_finished(RpcEvent *event, bool ok) {
    object_unref(container_of(event, Stream, finished));
}

static void on_closed(RpcEvent *event, bool ok) {
    _unref_ Stream *stream = container_of(event, Stream, closed);
    set_current(stream, NULL, true);
}

void rpc_stream_serve(grpc_call *grpc, const RpcMethod *method, void *service, const char *client) {
    grpc_call_ref(grpc);
    _unref_ Stream *stream = g_new(Stream, 1);
    *stream = (Stream){{1, stream_destroy}, grpc,          method,     service, g_strdup(client), {answer},
                       {on_received},       {on_finished}, {on_closed}};
    grpc_op close = {GRPC_OP_RECV_CLOSE_ON_SERVER, .data.recv_close_on_server.cancelled = &stream->was_cancelled};
    start_batch(stream, &close, 1, &stream->closed);
    receive_after(stream, (grpc_op){GRPC_OP_SEND_INITIAL_METADATA});
}
