#include "daemon/link/link.h"

#include "daemon/link/conduit.h"

/* Larger responses are read on a worker. */
#define INLINE_RESPONSE_BYTES (1 << 20)

struct Link {
    Object object;
    Conduit *conduit;
    _Atomic LinkState state;

    GMutex lock;       /* Also for the changing parts of every LinkCall. */
    GHashTable *calls; /* Those that await their answer, by id. */
    uint32_t last_id, n_cancelled;
    int n_users; /* Calls that have not ended, and one until it is retired. */
    Status lost;
};

typedef struct Response {
    grpc_byte_buffer *payload;
    bool is_last;
    Status status;
} Response;

static void link_destroy(Object *object) {
    Link *link = (Link *)object;
    g_hash_table_destroy(link->calls);
    object_unref(link->conduit);
    status_clear(&link->lost);
    g_free(link);
}

static void drop_user(Link *link) {
    g_mutex_lock(&link->lock);
    bool is_unused = --link->n_users == 0;
    g_mutex_unlock(&link->lock);
    if (is_unused)
        conduit_close(link->conduit);
}

/* NULL if this thread has no more to read. */
static Response *next_unread(LinkCall *call) {
    LOCKED(&call->link->lock);
    const Response *next = g_queue_peek_head(&call->unread);
    call->is_reading = next != NULL;
    if (next && next->payload && grpc_byte_buffer_length(next->payload) > INLINE_RESPONSE_BYTES &&
        workers_on_rpc_thread()) {
        workers_post(&call->job);
        return NULL;
    }
    return g_queue_pop_head(&call->unread);
}

static void read_responses(Job *job) {
    LinkCall *call = container_of(job, LinkCall, job);
    for (bool goes_on = true; goes_on;) {
        g_autofree Response *response = next_unread(call);
        if (!response)
            return;
        if ((goes_on = !response->is_last)) {
            call->part(call, response->payload);
        } else {
            drop_user(call->link);
            call->ended(call, response->payload, &response->status);
        }
        status_clear(&response->status);
    }
}

/* The lock is held. Returns whether the caller must see to it that the responses are read. */
static bool add_response(LinkCall *call, grpc_byte_buffer *payload, bool is_last, const Status *error) {
    Response *response = g_memdup2(&(Response){payload, is_last}, sizeof *response);
    if (error)
        status_copy(&response->status, error);
    g_queue_push_tail(&call->unread, response);
    bool was_reading = call->is_reading;
    call->is_reading = true;
    return !was_reading;
}

/* The lock is held. */
static void fail_later(LinkCall *call, const Status *error) {
    if (add_response(call, NULL, true, error))
        workers_post(&call->job);
}

static void receive(void *owner, Packet *packet) {
    Link *link = owner;
    if (packet->kind == PACKET_WELCOME)
        link->state = LINK_READY;
    if (packet->kind != PACKET_PART && packet->kind != PACKET_ANSWER)
        return;
    bool failed = packet->code, is_last = packet->kind == PACKET_ANSWER || failed;
    if (failed && packet->kind == PACKET_PART)
        conduit_send(link->conduit, &(Packet){PACKET_CANCEL, packet->call});
    g_mutex_lock(&link->lock);
    LinkCall *call = g_hash_table_lookup(link->calls, GUINT_TO_POINTER(packet->call));
    bool reads = call && add_response(call, failed ? NULL : g_steal_pointer(&packet->payload), is_last,
                                      failed ? &(Status){packet->code, (char *)packet->label} : NULL);
    if (is_last)
        g_hash_table_remove(link->calls, GUINT_TO_POINTER(packet->call));
    g_mutex_unlock(&link->lock);
    if (reads)
        read_responses(&call->job);
}

static gboolean fail_as_lost(void *id, void *call, void *link) {
    fail_later(call, &((Link *)link)->lost);
    return TRUE;
}

static void on_ended(void *owner, const Status *why) {
    Link *link = owner;
    LOCKED(&link->lock);
    link->state = why->code == STATUS_UNIMPLEMENTED ? LINK_UNKNOWN_TO_PEER : LINK_LOST;
    status_set(&link->lost, STATUS_UNAVAILABLE, "%s", why->message);
    g_hash_table_foreach_remove(link->calls, fail_as_lost, link);
}

Link *link_open(grpc_channel *channel) {
    grpc_call *stream =
        grpc_channel_create_call(channel, NULL, 0, rpc_loop_queue(), grpc_slice_from_static_string(LINK_PATH), NULL,
                                 gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
    Link *link = g_new(Link, 1);
    *link = (Link){{1, link_destroy},
                   conduit_new(stream, &(ConduitOptions){false, link, receive, on_ended}),
                   .calls = g_hash_table_new(NULL, NULL),
                   .n_users = 1};
    conduit_start(link->conduit);
    return link;
}

LinkState link_state(const Link *link) {
    return link->state;
}

void link_retire(Link *link) {
    if (link)
        drop_user(link);
    object_unref(link);
}

void link_call_init(LinkCall *call, Link *link) {
    call->link = object_ref(link);
    call->job.run = read_responses;
    LOCKED(&link->lock);
    link->n_users++;
}

void link_call_start(LinkCall *call, const char *path, grpc_byte_buffer *request) {
    _unref_ Link *link = object_ref(call->link);
    g_mutex_lock(&link->lock);
    const Status *error = call->cancelled.code ? &call->cancelled : link->lost.code ? &link->lost : NULL;
    uint32_t id = call->id = ++link->last_id ?: ++link->last_id, n_cancelled = link->n_cancelled;
    if (error)
        fail_later(call, error);
    else
        g_hash_table_insert(link->calls, GUINT_TO_POINTER(id), call);
    g_mutex_unlock(&link->lock);
    if (error) {
        grpc_byte_buffer_destroy(request);
        return;
    }
    conduit_send(link->conduit, &(Packet){PACKET_REQUEST, id, .label = path, .payload = request});

    /* A cancellation may have overtaken the request. */
    g_mutex_lock(&link->lock);
    bool is_over = !g_hash_table_contains(link->calls, GUINT_TO_POINTER(id)) && link->n_cancelled != n_cancelled;
    g_mutex_unlock(&link->lock);
    if (is_over)
        conduit_send(link->conduit, &(Packet){PACKET_CANCEL, id});
}

void link_call_cancel(LinkCall *call, const Status *reason) {
    _unref_ Link *link = object_ref(call->link);
    g_mutex_lock(&link->lock);
    uint32_t id = call->id;
    bool was_open = g_hash_table_remove(link->calls, GUINT_TO_POINTER(id));
    link->n_cancelled += was_open;
    if (was_open)
        fail_later(call, reason);
    else if (id == 0 && !call->cancelled.code)
        status_copy(&call->cancelled, reason);
    g_mutex_unlock(&link->lock);
    if (was_open)
        conduit_send(link->conduit, &(Packet){PACKET_CANCEL, id});
}

void link_call_clear(LinkCall *call) {
    status_clear(&call->cancelled);
    if (call->link && call->id == 0) /* It was never started. */
        drop_user(call->link);
    object_unref(call->link);
}
