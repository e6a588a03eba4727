#include "daemon/link/link-server.h"

#include "daemon/link/conduit.h"

typedef struct ServedLink {
    Object object;
    LinkServer *links;
    LIST_ENTRY(ServedLink) entry;
    Conduit *conduit;
    char *client;

    GMutex lock;
    GHashTable *calls; /* Id -> RpcCall. Whoever takes one out owes it the hang-up. */
} ServedLink;

struct LinkServer {
    RpcServer *server;
    GMutex lock;
    LIST_HEAD(, ServedLink) open;
    bool stopping;
};

/* It lives until the call has been answered. */
typedef struct Caller {
    RpcCarrier carrier;
    ServedLink *link;
    uint32_t id;
} Caller;

static void served_link_destroy(Object *object) {
    ServedLink *link = (ServedLink *)object;
    g_hash_table_destroy(link->calls);
    object_unref(link->conduit);
    g_free(link->client);
    g_free(link);
}

/* Returns whether the client was still waiting. */
static bool hang_up(ServedLink *link, uint32_t id) {
    RpcCall *call = NULL;
    g_mutex_lock(&link->lock);
    g_hash_table_steal_extended(link->calls, GUINT_TO_POINTER(id), NULL, (void **)&call);
    g_mutex_unlock(&link->lock);
    if (call)
        rpc_hang_up(call);
    return call != NULL;
}

static void answer(RpcCarrier *carrier, grpc_byte_buffer *response, const Status *status) {
    g_autofree Caller *caller = (Caller *)carrier;
    _unref_ ServedLink *link = caller->link;
    if (hang_up(link, caller->id))
        conduit_send(link->conduit, &(Packet){PACKET_ANSWER, caller->id, status->code, status->message, response});
    else
        grpc_byte_buffer_destroy(response);
}

static void send_part(RpcCarrier *carrier, grpc_byte_buffer *response) {
    const Caller *caller = (Caller *)carrier;
    conduit_send(caller->link->conduit, &(Packet){PACKET_PART, caller->id, .payload = response});
}

static void take_request(ServedLink *link, Packet *packet) {
    if (packet->code) {
        conduit_send(link->conduit, &(Packet){PACKET_ANSWER, packet->call, packet->code, packet->label});
        return;
    }
    void *service;
    const RpcMethod *method = rpc_server_find_method(link->links->server, packet->label, &service);
    if (!method || method->serve_stream) {
        conduit_send(link->conduit,
                     &(Packet){PACKET_ANSWER, packet->call, STATUS_UNIMPLEMENTED, "A link has no such method"});
        return;
    }
    hang_up(link, packet->call); /* Only a faulty client reuses an id. */
    Caller *caller = g_memdup2(&(Caller){{answer, send_part}, object_ref(link), packet->call}, sizeof *caller);
    RpcCall *call =
        rpc_call_carried(&caller->carrier, method, service, g_steal_pointer(&packet->payload), link->client);
    g_mutex_lock(&link->lock);
    g_hash_table_insert(link->calls, GUINT_TO_POINTER(packet->call), call);
    g_mutex_unlock(&link->lock);
    rpc_dispatch(call);
}

static void receive(void *link, Packet *packet) {
    if (packet->kind == PACKET_REQUEST)
        take_request(link, packet);
    else if (packet->kind == PACKET_CANCEL)
        hang_up(link, packet->call);
}

static void on_ended(void *owner, const Status *why) {
    ServedLink *link = owner;
    g_mutex_lock(&link->links->lock);
    LIST_REMOVE(link, entry);
    g_mutex_unlock(&link->links->lock);
    g_mutex_lock(&link->lock);
    g_autoptr(GList) ids = g_hash_table_get_keys(link->calls);
    g_mutex_unlock(&link->lock);
    for (GList *id = ids; id; id = id->next)
        hang_up(link, GPOINTER_TO_UINT(id->data));
}

static void serve(grpc_call *stream, const RpcMethod *method, void *service, const char *client) {
    LinkServer *links = service;
    grpc_call_ref(stream);
    _unref_ ServedLink *link = g_new(ServedLink, 1);
    *link = (ServedLink){{1, served_link_destroy},
                         links,
                         .conduit = conduit_new(stream, &(ConduitOptions){true, link, receive, on_ended}),
                         .client = g_strdup(client),
                         .calls = g_hash_table_new(NULL, NULL)};
    g_mutex_lock(&links->lock);
    LIST_INSERT_HEAD(&links->open, link, entry);
    if (links->stopping)
        conduit_close(link->conduit);
    else
        conduit_send(link->conduit, &(Packet){PACKET_WELCOME});
    g_mutex_unlock(&links->lock);
    conduit_start(link->conduit);
}

LinkServer *link_server_new(RpcServer *server) {
    static const RpcMethod methods[] = {{LINK_PATH, .serve_stream = serve}, {0}};
    LinkServer *links = g_new0(LinkServer, 1);
    links->server = server;
    rpc_server_add_service(server, methods, links);
    return links;
}

void link_server_stop(LinkServer *links) {
    LOCKED(&links->lock);
    links->stopping = true;
    ServedLink *link;
    LIST_FOREACH (link, &links->open, entry)
        conduit_close(link->conduit);
}

void link_server_free(LinkServer *links) {
    g_free(links);
}
