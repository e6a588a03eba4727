/* gRPC cannot tell us which connection a call came from, except by a descriptor number that may have been reused since.
 * So the verdict on a connection is kept by handing it to one of two gRPC servers, of which only one has methods. A
 * third serves the process itself, whose connections a full quota must not close: they cannot be opened again. */
#include "daemon/rpc/server.h"

#include <grpc/grpc_posix.h>
#include <grpc/grpc_security.h>
#include <grpc/support/alloc.h>
#include <sys/socket.h>

#include "daemon/log.h"
#include "daemon/rpc/call.h"
#include "daemon/rpc/ip.h"
#include "daemon/rpc/quota.h"

#define REFUSED_CONNECTION_MS 5000
#define CROWD_READ_BYTES 512
#define HANDSHAKE_MS 10000
#define DRAIN_POLL_US 200

static grpc_arg for_own[] = {
    RPC_RECEIVE_ARGS, RPC_INTEGER_ARG(GRPC_ARG_ENABLE_CHANNELZ, 0),
    RPC_INTEGER_ARG(GRPC_ARG_HTTP2_BDP_PROBE, 0), /* Its timers would wake an idle task. */
};

typedef struct Connection {
    char *client, *refusal;
    int fd; /* gRPC may have closed it. */
    uint64_t cookie;
} Connection;

struct RpcServer {
    grpc_server *admitted, *refused, *own;
    GPtrArray *endpoints;
    GHashTable *by_path; /* An Endpoint for every method, also the rare ones, which gRPC knows nothing of. */
    const Endpoint *open_to_all;
    RpcEvent stopped;

    GMutex lock;
    GCond changed;
    GHashTable *connections; /* By gRPC's name for the peer. */
    int n_running;
};

static char *describe(RpcCall *call, bool refusal) {
    RpcServer *server = call->endpoint->server;
    char *peer = grpc_call_get_peer(call->grpc);
    LOCKED(&server->lock);
    const Connection *connection = g_hash_table_lookup(server->connections, peer);
    gpr_free(peer);
    return connection ? g_strdup(refusal ? connection->refusal : connection->client) : NULL;
}

static char *describe_tls_client(RpcCall *call) {
    grpc_auth_context *context = grpc_call_auth_context(call->grpc);
    grpc_auth_property_iterator names = grpc_auth_context_find_properties_by_name(context, GRPC_X509_CN_PROPERTY_NAME);
    const grpc_auth_property *name = grpc_auth_property_iterator_next(&names);
    char *peer = grpc_call_get_peer(call->grpc);
    /* As in "ipv6:%5B::1%5D:2222". */
    g_autofree char *address = g_uri_unescape_string(strchr(peer, ':') ? strchr(peer, ':') + 1 : peer, NULL);
    char *client =
        g_strdup_printf("%s (certificate %s)", address ?: peer, name ? name->value : "without a common name");
    gpr_free(peer);
    grpc_auth_context_release(context);
    return client;
}

char *rpc_client(RpcCall *call) {
    if (call->carried)
        return g_strdup(call->carried->client);
    return describe(call, false) ?: describe_tls_client(call);
}

static void handle_unmatched(RpcCall *call) {
    STATUS(status);
    const Endpoint *open = call->endpoint->server->open_to_all;
    if (open && grpc_slice_str_cmp(call->details.method, open->method->path) == 0) {
        if (open->method->handle(open->service, call, NULL, &status) == 0)
            return;
    } else if (call->endpoint->grpc == call->endpoint->server->refused) {
        g_autofree char *client = rpc_client(call), *refusal = describe(call, true);
        status_set(&status, STATUS_PERMISSION_DENIED, "%s", refusal ?: "flowd does not admit this caller");
        log_refusal(client, status.message);
    } else {
        status_set(&status, STATUS_UNIMPLEMENTED, "flowd has no method %.*s",
                   (int)GRPC_SLICE_LENGTH(call->details.method), GRPC_SLICE_START_PTR(call->details.method));
    }
    rpc_fail(call, &status);
}

static void await_call(const Endpoint *endpoint);

static const Endpoint *find_rare(const RpcCall *call) {
    const RpcServer *server = call->endpoint->server;
    if (call->endpoint->method || call->endpoint->grpc == server->refused)
        return NULL;
    g_autofree char *path =
        g_strndup((const char *)GRPC_SLICE_START_PTR(call->details.method), GRPC_SLICE_LENGTH(call->details.method));
    return g_hash_table_lookup(server->by_path, path ?: "");
}

static void on_arrived(RpcEvent *event, bool ok) {
    RpcCall *call = container_of(event, RpcCall, arrived);
    if (!ok) {
        object_unref(call);
        return;
    }
    rpc_call_note_arrival(call);
    await_call(call->endpoint);
    const Endpoint *rare = find_rare(call);
    call->endpoint = rare ?: call->endpoint;
    const RpcMethod *method = call->endpoint->method;
    grpc_op receive = {GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &call->payload};
    if (!method) {
        handle_unmatched(call);
    } else if (method->serve_stream) {
        g_autofree char *client = rpc_client(call);
        method->serve_stream(call->grpc, method, call->endpoint->service, client);
        object_unref(call);
    } else if (!rare) {
        rpc_dispatch(call);
    } else if (grpc_call_start_batch(call->grpc, &receive, 1, &call->received, NULL) != GRPC_CALL_OK) {
        object_unref(call);
    }
}

static void await_call(const Endpoint *endpoint) {
    RpcCall *call = rpc_call_new(endpoint);
    call->arrived.handle = on_arrived;
    grpc_completion_queue *queue = rpc_loop_queue();
    grpc_call_error error =
        endpoint->method ? grpc_server_request_registered_call(endpoint->grpc, endpoint->registration, &call->grpc,
                                                               &call->details.deadline, &call->metadata,
                                                               endpoint->method->serve_stream ? NULL : &call->payload,
                                                               queue, queue, &call->arrived)
                         : grpc_server_request_call(endpoint->grpc, &call->grpc, &call->details, &call->metadata, queue,
                                                    queue, &call->arrived);
    if (error != GRPC_CALL_OK)
        object_unref(call);
}

static grpc_server *new_grpc_server(RpcServer *server, grpc_arg *arguments, size_t count) {
    grpc_server *grpc = grpc_server_create(&(grpc_channel_args){count, arguments}, NULL);
    grpc_server_register_completion_queue(grpc, rpc_loop_queue(), NULL);
    g_ptr_array_add(server->endpoints, g_memdup2(&(Endpoint){server, grpc}, sizeof(Endpoint)));
    return grpc;
}

static void connection_free(void *pointer) {
    Connection *connection = pointer;
    g_free(connection->client);
    g_free(connection->refusal);
    g_free(connection);
}

static void on_stopped(RpcEvent *event, bool ok) {
    RpcServer *server = container_of(event, RpcServer, stopped);
    LOCKED(&server->lock);
    server->n_running--;
    g_cond_signal(&server->changed);
}

RpcServer *rpc_server_new(RpcTraffic traffic) {
    grpc_arg for_admitted[] = {
        RPC_RECEIVE_ARGS,
        rpc_quota_arg(),
        RPC_INTEGER_ARG(GRPC_ARG_ENABLE_CHANNELZ, 0),
        RPC_INTEGER_ARG(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0),
        RPC_INTEGER_ARG(GRPC_ARG_ALLOW_REUSEPORT, 0),
        RPC_INTEGER_ARG(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, HANDSHAKE_MS),
        RPC_INTEGER_ARG(GRPC_ARG_HTTP2_BDP_PROBE, traffic == RPC_TENSORS),
        RPC_INTEGER_ARG(GRPC_ARG_TCP_READ_CHUNK_SIZE,
                        traffic == RPC_TENSORS ? GRPC_TCP_DEFAULT_READ_SLICE_SIZE : CROWD_READ_BYTES),
    };
    grpc_arg for_refused[] = {
        RPC_INTEGER_ARG(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, 1024),
        RPC_INTEGER_ARG(GRPC_ARG_ENABLE_CHANNELZ, 0),
        RPC_INTEGER_ARG(GRPC_ARG_HTTP2_BDP_PROBE, 0),
        RPC_INTEGER_ARG(GRPC_ARG_MAX_CONCURRENT_STREAMS, 16),
        RPC_INTEGER_ARG(GRPC_ARG_MAX_CONNECTION_AGE_MS, REFUSED_CONNECTION_MS),
        RPC_INTEGER_ARG(GRPC_ARG_MAX_CONNECTION_AGE_GRACE_MS, 1000),
    };
    RpcServer *server = g_new0(RpcServer, 1);
    server->endpoints = g_ptr_array_new_with_free_func(g_free);
    server->connections = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, connection_free);
    server->by_path = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    server->stopped.handle = on_stopped;
    server->admitted = new_grpc_server(server, for_admitted, G_N_ELEMENTS(for_admitted));
    server->refused = new_grpc_server(server, for_refused, G_N_ELEMENTS(for_refused));
    server->own = new_grpc_server(server, for_own, G_N_ELEMENTS(for_own));
    return server;
}

void rpc_server_add_service(RpcServer *server, const RpcMethod *methods, void *service) {
    for (const RpcMethod *method = methods; method->path; method++) {
        void *registration = grpc_server_register_method(
            server->admitted, method->path, NULL,
            method->serve_stream ? GRPC_SRM_PAYLOAD_NONE : GRPC_SRM_PAYLOAD_READ_INITIAL_BYTE_BUFFER, 0);
        Endpoint endpoint = {server, server->admitted, method, service, registration};
        g_ptr_array_add(server->endpoints, g_memdup2(&endpoint, sizeof endpoint));
        g_hash_table_insert(server->by_path, (char *)method->path, g_memdup2(&endpoint, sizeof endpoint));
        if (method->open_to_all)
            server->open_to_all = server->endpoints->pdata[server->endpoints->len - 1];
    }
}

void rpc_server_add_rare_service(RpcServer *server, const RpcMethod *methods, void *service) {
    for (const RpcMethod *method = methods; method->path; method++)
        g_hash_table_insert(server->by_path, (char *)method->path,
                            g_memdup2(&(Endpoint){server, server->admitted, method, service}, sizeof(Endpoint)));
}

static gboolean has_prefix(void *path, void *endpoint, void *prefix) {
    return g_str_has_prefix(path, prefix);
}

const RpcMethod *rpc_server_find_method(const RpcServer *server, const char *path, void **ret_service) {
    const Endpoint *endpoint = g_hash_table_lookup(server->by_path, path);
    *ret_service = endpoint ? endpoint->service : NULL;
    return endpoint ? endpoint->method : NULL;
}

bool rpc_server_has_service(const RpcServer *server, const char *name) {
    g_autofree char *prefix = g_strconcat("/", name, "/", NULL);
    return g_hash_table_find(server->by_path, has_prefix, prefix);
}

bool rpc_server_listen(RpcServer *server, const char *address, grpc_server_credentials *credentials) {
    return grpc_server_add_http2_port(server->admitted, address, credentials) != 0;
}

void rpc_server_start(RpcServer *server) {
    grpc_server_start(server->admitted);
    grpc_server_start(server->refused);
    grpc_server_start(server->own);
    server->n_running = 3;
    for (size_t i = 0; i < server->endpoints->len; i++)
        await_call(server->endpoints->pdata[i]);
}

static void hand_over(RpcServer *server, grpc_server *grpc, int fd, Connection connection) {
    connection.fd = fd;
    connection.cookie = socket_cookie(fd);
    g_mutex_lock(&server->lock);
    g_hash_table_insert(server->connections, g_strdup_printf("fd:%d", fd), g_memdup2(&connection, sizeof connection));
    g_mutex_unlock(&server->lock);
    grpc_server_credentials *plaintext = grpc_insecure_server_credentials_create();
    grpc_server_add_channel_from_fd(grpc, fd, plaintext);
    grpc_server_credentials_release(plaintext);
}

void rpc_server_adopt(RpcServer *server, int fd, const char *client, const char *refusal) {
    hand_over(server, refusal ? server->refused : server->admitted, fd,
              (Connection){g_strdup(client), g_strdup(refusal)});
}

grpc_channel *rpc_server_connect(RpcServer *server, const char *client) {
    int fds[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds) < 0)
        return NULL;
    hand_over(server, server->own, fds[0], (Connection){g_strdup(client)});
    grpc_channel_credentials *plaintext = grpc_insecure_credentials_create();
    grpc_channel *channel = grpc_channel_create_from_fd("localhost", fds[1], plaintext,
                                                        &(grpc_channel_args){G_N_ELEMENTS(for_own), for_own});
    grpc_channel_credentials_release(plaintext);
    return channel;
}

static bool await_stop(RpcServer *server, int64_t deadline) {
    LOCKED(&server->lock);
    while (server->n_running > 0)
        if (!g_cond_wait_until(&server->changed, &server->lock, deadline))
            return false;
    return true;
}

/* Once it is shut down, gRPC answers a call with CANCELLED, which ends a TensorFlow job. A connection that ends is
 * UNAVAILABLE, after which the job recovers. */
static void end_connections(RpcServer *server) {
    LOCKED(&server->lock);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, server->connections);
    for (Connection *connection; g_hash_table_iter_next(&iterator, NULL, (void **)&connection);)
        if (socket_cookie(connection->fd) == connection->cookie)
            shutdown(connection->fd, SHUT_WR);
}

static void shut_down(RpcServer *server, grpc_server *grpc) {
    grpc_server_shutdown_and_notify(grpc, rpc_loop_queue(), &server->stopped);
    grpc_server_cancel_all_calls(grpc);
}

bool rpc_server_stop(RpcServer *server, int64_t deadline) {
    /* The first part of the time lets answers that are on their way go out. */
    for (int64_t until = (g_get_monotonic_time() + deadline) / 2; rpc_calls_remain() && g_get_monotonic_time() < until;)
        g_usleep(DRAIN_POLL_US);
    end_connections(server);
    shut_down(server, server->admitted);
    shut_down(server, server->refused);
    shut_down(server, server->own);
    return await_stop(server, deadline);
}

void rpc_server_free(RpcServer *server) {
    grpc_server_destroy(server->admitted);
    grpc_server_destroy(server->refused);
    grpc_server_destroy(server->own);
    g_ptr_array_unref(server->endpoints);
    g_hash_table_destroy(server->by_path);
    g_hash_table_destroy(server->connections);
    g_free(server);
}
