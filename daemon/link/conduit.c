#include "daemon/link/conduit.h"

#include "daemon/exec/workers.h"

/* The receiver gets nothing of a message before its end. One of this size is then still in its cache. */
#define MESSAGE_BYTES (1 << 20)

/* Each of gRPC's pending batches holds a reference. */
struct Conduit {
    Object object;
    grpc_call *stream;
    ConduitOptions options;
    RpcEvent received, written, finished, has_status;
    Job flush;
    atomic_int n_open_ends; /* The last message, and for a client the status. */

    /* Only for the handler of `received`. */
    grpc_byte_buffer *message;
    PacketReader reader;
    grpc_metadata_array metadata, trailers;
    grpc_status_code code;
    grpc_slice details;

    GMutex lock;
    grpc_slice_buffer outgoing;
    bool is_writing, is_closing, is_over, has_offered;
    Window *offered, *ours; /* It becomes ours once they have opened it. */
};

static void conduit_destroy(Object *object) {
    Conduit *conduit = (Conduit *)object;
    grpc_slice_buffer_destroy(&conduit->outgoing);
    grpc_metadata_array_destroy(&conduit->metadata);
    grpc_metadata_array_destroy(&conduit->trailers);
    grpc_slice_unref(conduit->details);
    grpc_call_unref(conduit->stream);
    object_unref(conduit->offered);
    object_unref(conduit->ours);
    g_free(conduit);
}

static void start_batch(Conduit *conduit, const grpc_op *ops, size_t count, RpcEvent *event) {
    object_ref(conduit);
    if (grpc_call_start_batch(conduit->stream, ops, count, event, NULL) != GRPC_CALL_OK)
        event->handle(event, false);
}

static void finish(Conduit *conduit) {
    grpc_slice text = grpc_slice_from_static_string("it is shutting down");
    grpc_op op = {GRPC_OP_SEND_STATUS_FROM_SERVER,
                  .data.send_status_from_server = {.status = GRPC_STATUS_UNAVAILABLE, .status_details = &text}};
    start_batch(conduit, &op, 1, &conduit->finished);
}

/* For whoever has set `is_writing`. */
static void write_next(Conduit *conduit) {
    grpc_byte_buffer *message = grpc_raw_byte_buffer_create(NULL, 0);
    g_mutex_lock(&conduit->lock);
    size_t size = MIN(conduit->outgoing.length, MESSAGE_BYTES);
    grpc_slice_buffer_move_first(&conduit->outgoing, size, &message->data.raw.slice_buffer);
    bool finishes = size == 0 && conduit->is_closing && !conduit->is_over;
    conduit->is_over |= finishes;
    conduit->is_writing = size > 0;
    g_mutex_unlock(&conduit->lock);
    if (size > 0)
        start_batch(conduit, &(grpc_op){GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = message}, 1,
                    &conduit->written);
    else if (finishes)
        finish(conduit);
    grpc_byte_buffer_destroy(message);
}

static void stop_writing(Conduit *conduit) {
    LOCKED(&conduit->lock);
    conduit->is_over = true;
    grpc_slice_buffer_reset_and_unref(&conduit->outgoing);
}

static void on_written(RpcEvent *event, bool ok) {
    _unref_ Conduit *conduit = container_of(event, Conduit, written);
    if (!ok)
        stop_writing(conduit);
    write_next(conduit);
}

static void on_finished(RpcEvent *event, bool ok) {
    object_unref(container_of(event, Conduit, finished));
}

static void flush(Job *job) {
    _unref_ Conduit *conduit = container_of(job, Conduit, flush);
    write_next(conduit);
}

/* Unlocks. On the RPC thread it waits for whatever else the current event has to send. */
static void start_writing(Conduit *conduit) {
    bool was_writing = conduit->is_writing;
    conduit->is_writing = true;
    g_mutex_unlock(&conduit->lock);
    if (!was_writing && workers_on_rpc_thread())
        workers_post_nearby(&((Conduit *)object_ref(conduit))->flush);
    else if (!was_writing)
        write_next(conduit);
}

/* A new reference, or NULL. The first large payload has one offered for those after it. */
static Window *our_window(Conduit *conduit) {
    g_mutex_lock(&conduit->lock);
    Window *window = object_ref(conduit->ours);
    _unref_ Window *offered = conduit->has_offered ? NULL : object_ref(conduit->offered = window_create());
    conduit->has_offered = true;
    g_mutex_unlock(&conduit->lock);
    if (offered)
        conduit_send(conduit, &(Packet){PACKET_WINDOW_OFFER, .label = window_address(offered)});
    return window;
}

void conduit_send(Conduit *conduit, const Packet *packet) {
    _unref_ Window *window = packet_has_blocks(packet) ? our_window(conduit) : NULL;
    _cleanup_(grpc_slice_buffer_destroy) grpc_slice_buffer bytes;
    grpc_slice_buffer_init(&bytes);
    packet_write(packet, window, &bytes);
    grpc_byte_buffer_destroy(packet->payload);

    g_mutex_lock(&conduit->lock);
    if (conduit->is_over) {
        g_mutex_unlock(&conduit->lock);
        return;
    }
    grpc_slice_buffer_move_into(&bytes, &conduit->outgoing);
    start_writing(conduit);
}

void conduit_close(Conduit *conduit) {
    if (!conduit->options.is_server) {
        grpc_call_cancel(conduit->stream, NULL);
        return;
    }
    g_mutex_lock(&conduit->lock);
    conduit->is_closing = true;
    start_writing(conduit);
}

static void take_offer(Conduit *conduit, const char *address) {
    WindowReader *theirs = conduit->reader.window = conduit->reader.window ?: window_reader_open(address);
    conduit_send(conduit, &(Packet){PACKET_WINDOW_VERDICT, .code = theirs ? STATUS_OK : STATUS_UNAVAILABLE});
}

static void take_verdict(Conduit *conduit, bool accepted) {
    LOCKED(&conduit->lock);
    _unref_ Window *offered = g_steal_pointer(&conduit->offered);
    if (!offered || !accepted)
        return;
    window_withdraw_address(offered);
    conduit->ours = g_steal_pointer(&offered);
}

/* False if one is malformed. */
static bool take_packets(Conduit *conduit) {
    Packet packet;
    int result;
    while ((result = packet_read(&conduit->reader, &packet)) > 0) {
        if (packet.kind == PACKET_WINDOW_OFFER)
            take_offer(conduit, packet.label);
        else if (packet.kind == PACKET_WINDOW_VERDICT)
            take_verdict(conduit, packet.code == STATUS_OK);
        else
            conduit->options.receive(conduit->options.owner, &packet);
        grpc_byte_buffer_destroy(packet.payload);
    }
    return result == 0;
}

static void end(Conduit *conduit) {
    if (--conduit->n_open_ends > 0)
        return;
    STATUS(why);
    status_set(&why, (StatusCode)conduit->code, "%.*s", (int)GRPC_SLICE_LENGTH(conduit->details),
               GRPC_SLICE_START_PTR(conduit->details));
    stop_writing(conduit);
    packet_reader_clear(&conduit->reader);
    conduit->options.ended(conduit->options.owner, &why);
    object_unref(conduit->options.owner);
}

static void on_status(RpcEvent *event, bool ok) {
    _unref_ Conduit *conduit = container_of(event, Conduit, has_status);
    end(conduit);
}

static grpc_op receiving(Conduit *conduit) {
    return (grpc_op){GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &conduit->message};
}

static void on_received(RpcEvent *event, bool ok) {
    _unref_ Conduit *conduit = container_of(event, Conduit, received);
    bool has_message = ok && conduit->message;
    if (has_message)
        grpc_slice_buffer_move_into(&conduit->message->data.raw.slice_buffer, &conduit->reader.incoming);
    grpc_byte_buffer_destroy(g_steal_pointer(&conduit->message));
    if (has_message && take_packets(conduit)) {
        start_batch(conduit, (grpc_op[]){receiving(conduit)}, 1, &conduit->received);
        return;
    }
    if (has_message)
        grpc_call_cancel_with_status(conduit->stream, GRPC_STATUS_INTERNAL, "A link's packet is malformed", NULL);
    end(conduit);
}

Conduit *conduit_new(grpc_call *stream, const ConduitOptions *options) {
    Conduit *conduit = g_new(Conduit, 1);
    *conduit = (Conduit){{1, conduit_destroy}, stream,      *options,       {on_received},     {on_written},
                         {on_finished},        {on_status}, {.run = flush}, .is_writing = true};
    grpc_slice_buffer_init(&conduit->outgoing);
    return conduit;
}

void conduit_start(Conduit *conduit) {
    object_ref(conduit->options.owner);
    packet_reader_init(&conduit->reader);
    conduit->n_open_ends = conduit->options.is_server ? 1 : 2;
    start_batch(conduit, &(grpc_op){GRPC_OP_SEND_INITIAL_METADATA}, 1, &conduit->written);
    grpc_op status = {GRPC_OP_RECV_STATUS_ON_CLIENT,
                      .data.recv_status_on_client = {&conduit->trailers, &conduit->code, &conduit->details}};
    if (!conduit->options.is_server)
        start_batch(conduit, &status, 1, &conduit->has_status);
    grpc_op ops[] = {
        receiving(conduit),
        {GRPC_OP_RECV_INITIAL_METADATA, .data.recv_initial_metadata.recv_initial_metadata = &conduit->metadata},
    };
    start_batch(conduit, ops, conduit->options.is_server ? 1 : 2, &conduit->received);
}
