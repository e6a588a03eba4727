/* gRPC cannot tell us which connection a call came from, except by a descriptor number that may have been reused since.
 * So the verdict on a connection is kept by handing it to one of two gRPC servers, of which only one has methods. */
#include "daemon/rpc/server.h"

#include <grpc/grpc_posix.h>
#include <grpc/grpc_security.h>
#include <grpc/support/alloc.h>
#include <sys/socket.h>

#include "daemon/counters.h"
#include "daemon/exec/side-threads.h"
#include "daemon/log.h"
#include "proto/master.pb-c.h"

/* Larger requests are decoded on a worker. */
#define INLINE_REQUEST_BYTES (1 << 20)
/* Clients accept 8 KiB of metadata, and a byte can take three there. */
#define STATUS_MESSAGE_MAX 2500
#define REFUSED_CONNECTION_MS 5000
#define CROWD_READ_BYTES 512
#define HANDSHAKE_MS 10000

typedef struct Endpoint {
    RpcServer *server;
    grpc_server *grpc;
    const RpcMethod *method; /* NULL for calls that match no method. */
    void *service, *registration;
} Endpoint;

typedef struct Connection {
    char *client, *refusal;
} Connection;

struct RpcServer {
    grpc_server *admitted, *refused;
    GPtrArray *endpoints;
    GHashTable *by_path; /* An Endpoint for every method, also the rare ones, which gRPC knows nothing of. */
    const Endpoint *open_to_all;
    RpcEvent stopped;

    GMutex lock;
    GCond changed;
    GHashTable *connections; /* By gRPC's name for the peer. Only for messages. */
    int n_running;
};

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
    bool sent_ahead;
    int was_cancelled;
    void (*cancel)(void *owner);
    void *cancel_owner;
    Carried *carried; /* NULL for gRPC's. */
};

static void call_destroy(Object *object) {
    RpcCall *call = (RpcCall *)object;
    if (call->grpc)
        grpc_call_unref(call->grpc);
    grpc_call_details_destroy(&call->details);
    grpc_metadata_array_destroy(&call->metadata);
    grpc_slice_unref(call->trailer.value);
    grpc_byte_buffer_destroy(call->payload);
    object_unref(call->memory);
    g_free(call->carried);
    g_free(call);
}

static void on_sent(RpcEvent *event, bool ok) {
    object_unref(container_of(event, RpcCall, sent));
}

grpc_slice rpc_status_text(const Status *status) {
    size_t length = status->code ? strlen(status->message) : 0;
    if (length > STATUS_MESSAGE_MAX)
        length = g_utf8_find_prev_char(status->message, status->message + STATUS_MESSAGE_MAX) - status->message;
    return grpc_slice_from_copied_buffer(status->message, length);
}

static void answer(RpcCall *call, grpc_byte_buffer *response, const Status *status) {
    counters.sent_bytes += response ? (long)grpc_byte_buffer_length(response) : 0;
    if (call->carried) {
        call->carried->carrier->answer(call->carried->carrier, response, status);
        object_unref(call);
        return;
    }
    grpc_slice text = rpc_status_text(status);
    grpc_op ops[] = {
        {GRPC_OP_SEND_INITIAL_METADATA},
        {GRPC_OP_SEND_STATUS_FROM_SERVER,
         .data.send_status_from_server = {.status = (grpc_status_code)status->code,
                                          .status_details = GRPC_SLICE_IS_EMPTY(text) ? NULL : &text}},
        {GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = response},
    };
    ops[1].data.send_status_from_server.trailing_metadata = &call->trailer;
    ops[1].data.send_status_from_server.trailing_metadata_count = !GRPC_SLICE_IS_EMPTY(call->trailer.value);
    /* This takes over the reference that the call has had since it arrived. */
    if (grpc_call_start_batch(call->grpc, ops + call->sent_ahead, (response ? 3 : 2) - call->sent_ahead, &call->sent,
                              NULL) != GRPC_CALL_OK)
        object_unref(call);
    grpc_slice_unref(text);
    grpc_byte_buffer_destroy(response);
}

static int reply(RpcCall *call, const void *response, MessageMemory *memory) {
    if (atomic_exchange(&call->answered, true))
        return 0;
    STATUS(status);
    grpc_byte_buffer *encoded = message_encode(response, memory, &status);
    answer(call, encoded, &status);
    return 0;
}

int rpc_reply(RpcCall *call, const void *response) {
    return reply(call, response, call->memory);
}

int rpc_reply_copy(RpcCall *call, const void *response) {
    return reply(call, response, NULL);
}

int rpc_reply_packed(RpcCall *call, String *response) {
    if (atomic_exchange(&call->answered, true))
        return 0;
    grpc_slice slice =
        grpc_slice_new_with_user_data(response->data, response->size, object_unref, object_ref(response));
    answer(call, grpc_raw_byte_buffer_create(&slice, 1), &(Status){0});
    grpc_slice_unref(slice);
    return 0;
}

int rpc_reply_empty(RpcCall *call) {
    return rpc_reply(call, &(Empty)EMPTY__INIT);
}

void rpc_fail(RpcCall *call, const Status *status) {
    if (!atomic_exchange(&call->answered, true))
        answer(call, NULL, status);
}

void rpc_fail_with_details(RpcCall *call, const Status *status, ProtobufCBinaryData details) {
    if (atomic_exchange(&call->answered, true))
        return;
    call->trailer.key = grpc_slice_from_static_string("grpc-status-details-bin");
    call->trailer.value = grpc_slice_from_copied_buffer((const char *)details.data, details.len);
    answer(call, NULL, status);
}

int rpc_send_ahead(RpcCall *call, const void *response, Status *status) {
    if (call->carried)
        return status_set(status, STATUS_UNIMPLEMENTED, "%s needs a gRPC call of its own", rpc_method(call)->path);
    grpc_byte_buffer *encoded = message_encode(response, NULL, status);
    if (!encoded)
        return -1;
    grpc_op ops[] = {{GRPC_OP_SEND_INITIAL_METADATA},
                     {GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = encoded}};
    object_ref(call);
    call->sent_ahead = true;
    if (grpc_call_start_batch(call->grpc, ops, G_N_ELEMENTS(ops), &call->sent, NULL) != GRPC_CALL_OK)
        object_unref(call);
    grpc_byte_buffer_destroy(encoded);
    return 0;
}

bool rpc_takes_parts(const RpcCall *call) {
    return call->carried && call->carried->carrier->send_part;
}

int rpc_send_part(RpcCall *call, const void *response, MessageMemory *memory, Status *status) {
    grpc_byte_buffer *encoded = message_encode(response, memory, status);
    if (!encoded)
        return -1;
    counters.sent_bytes += (long)grpc_byte_buffer_length(encoded);
    call->carried->carrier->send_part(call->carried->carrier, encoded);
    return 0;
}

static void on_closed(RpcEvent *event, bool ok) {
    _unref_ RpcCall *call = container_of(event, RpcCall, closed);
    _unref_ void *owner = call->cancel_owner;
    if (!call->answered)
        call->cancel(owner);
}

/* Costs an event, which most calls can do without. */
void rpc_on_cancel(RpcCall *call, void (*cancel)(void *owner), void *owner) {
    if (call->answered)
        return;
    call->cancel = cancel;
    call->cancel_owner = object_ref(owner);
    grpc_op op = {GRPC_OP_RECV_CLOSE_ON_SERVER, .data.recv_close_on_server.cancelled = &call->was_cancelled};
    object_ref(call);
    if (call->carried ? atomic_exchange(&call->carried->half_closed, true)
                      : grpc_call_start_batch(call->grpc, &op, 1, &call->closed, NULL) != GRPC_CALL_OK)
        on_closed(&call->closed, false);
}

static int decode_and_handle(RpcCall *call, Status *status) {
    const RpcMethod *method = call->endpoint->method;
    if (!call->request) {
        if (!call->payload)
            return status_invalid(status, "The call has no request");
        counters.received_bytes += (long)grpc_byte_buffer_length(call->payload);
        call->request = message_decode(call->payload, method->request_type, rpc_arena(call), status);
        grpc_byte_buffer_destroy(g_steal_pointer(&call->payload));
    }
    return call->request ? method->handle(call->endpoint->service, call, call->request, status) : -1;
}

static void dispatch(Job *job) {
    _unref_ RpcCall *call = object_ref(container_of(job, RpcCall, job));
    STATUS(status);
    if (decode_and_handle(call, &status) < 0)
        rpc_fail(call, &status);
}

bool rpc_move_to_worker(RpcCall *call) {
    if (!workers_on_rpc_thread())
        return false;
    workers_post(&call->job);
    return true;
}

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

void rpc_dispatch(RpcCall *call) {
    const RpcMethod *method = call->endpoint->method;
    if (method->aside)
        side_threads_post(&call->job);
    else if (method->slow || (call->payload && grpc_byte_buffer_length(call->payload) > INLINE_REQUEST_BYTES))
        workers_post(&call->job);
    else if (call->carried) /* Its stream is read on meanwhile, should it take long. */
        workers_post_nearby(&call->job);
    else
        dispatch(&call->job);
}

static void await_call(const Endpoint *endpoint);

static void on_received(RpcEvent *event, bool ok) {
    rpc_dispatch(container_of(event, RpcCall, received));
}

static const Endpoint *find_rare(const RpcCall *call) {
    const RpcServer *server = call->endpoint->server;
    if (call->endpoint->method || call->endpoint->grpc != server->admitted)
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
    RpcCall *call = g_new(RpcCall, 1);
    *call =
        (RpcCall){{1, call_destroy},         endpoint,          .memory = message_memory_new(), .arrived = {on_arrived},
                  .received = {on_received}, .sent = {on_sent}, .closed = {on_closed},          .job.run = dispatch};
    grpc_call_details_init(&call->details);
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

RpcCall *rpc_call_carried(RpcCarrier *carrier, const RpcMethod *method, void *service, grpc_byte_buffer *request,
                          const char *client, Job **ret_job) {
    Carried *carried = g_malloc(sizeof(Carried) + strlen(client) + 1);
    *carried = (Carried){carrier, {.method = method, .service = service}};
    g_stpcpy(carried->client, client);
    RpcCall *call = g_new(RpcCall, 1);
    /* One reference goes with the answer, and one with the hang-up. */
    *call = (RpcCall){{2, call_destroy},   &carried->endpoint, .payload = request, .memory = message_memory_new(),
                      .job.run = dispatch, .carried = carried};
    grpc_call_details_init(&call->details);
    call->details.deadline = gpr_inf_future(GPR_CLOCK_MONOTONIC);
    *ret_job = &call->job;
    return call;
}

void rpc_hang_up(RpcCall *call) {
    if (atomic_exchange(&call->carried->half_closed, true))
        on_closed(&call->closed, true);
    object_unref(call);
}

MessageMemory *rpc_memory(RpcCall *call) {
    return call->memory;
}

const RpcMethod *rpc_method(const RpcCall *call) {
    return call->endpoint->method;
}

const void *rpc_request(const RpcCall *call) {
    return call->request;
}

int64_t rpc_deadline(const RpcCall *call) {
    gpr_timespec deadline = call->details.deadline;
    if (deadline.tv_sec >= INT32_MAX * (int64_t)2)
        return 0;
    gpr_timespec left = gpr_time_sub(deadline, gpr_now(deadline.clock_type));
    return g_get_monotonic_time() + (int64_t)gpr_timespec_to_micros(left);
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
        RPC_INTEGER_ARG(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, MESSAGE_MAX_BYTES),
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
    server->n_running = 2;
    for (size_t i = 0; i < server->endpoints->len; i++)
        await_call(server->endpoints->pdata[i]);
}

void rpc_server_adopt(RpcServer *server, int fd, const char *client, const char *refusal) {
    Connection connection = {g_strdup(client), g_strdup(refusal)};
    g_mutex_lock(&server->lock);
    g_hash_table_insert(server->connections, g_strdup_printf("fd:%d", fd), g_memdup2(&connection, sizeof connection));
    g_mutex_unlock(&server->lock);
    grpc_server_credentials *plaintext = grpc_insecure_server_credentials_create();
    grpc_server_add_channel_from_fd(refusal ? server->refused : server->admitted, fd, plaintext);
    grpc_server_credentials_release(plaintext);
}

grpc_channel *rpc_server_connect(RpcServer *server, const char *client) {
    int fds[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds) < 0)
        return NULL;
    rpc_server_adopt(server, fds[0], client, NULL);
    grpc_channel_credentials *plaintext = grpc_insecure_credentials_create();
    grpc_arg arguments[] = {
        RPC_INTEGER_ARG(GRPC_ARG_HTTP2_BDP_PROBE, 0), /* Its timers would wake an idle task. */
        RPC_INTEGER_ARG(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, MESSAGE_MAX_BYTES),
    };
    grpc_channel *channel = grpc_channel_create_from_fd("localhost", fds[1], plaintext,
                                                        &(grpc_channel_args){G_N_ELEMENTS(arguments), arguments});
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

bool rpc_server_stop(RpcServer *server, int64_t deadline) {
    grpc_server_shutdown_and_notify(server->admitted, rpc_loop_queue(), &server->stopped);
    grpc_server_shutdown_and_notify(server->refused, rpc_loop_queue(), &server->stopped);
    grpc_server_cancel_all_calls(server->refused);
    /* The first part of the time lets answers that are on their way go out. */
    if (await_stop(server, (g_get_monotonic_time() + deadline) / 2))
        return true;
    grpc_server_cancel_all_calls(server->admitted);
    return await_stop(server, deadline);
}

void rpc_server_free(RpcServer *server) {
    grpc_server_destroy(server->admitted);
    grpc_server_destroy(server->refused);
    g_ptr_array_unref(server->endpoints);
    g_hash_table_destroy(server->by_path);
    g_hash_table_destroy(server->connections);
    g_free(server);
}
