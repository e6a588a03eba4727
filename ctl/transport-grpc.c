/* Blocking unary calls over gRPC's C core. */
#include <grpc/byte_buffer_reader.h>
#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#include <grpc/support/log.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "ctl/transport.h"

#define CONNECT_TIMEOUT_MS 5000
/* Error messages travel as metadata, where the default limit is 8 KiB. */
#define METADATA_BYTES_MAX (1 << 20)

typedef struct GrpcTransport {
    Transport base;
    const char *host;
    bool uses_tls;
    double timeout_seconds;
    grpc_channel *channel;
    grpc_completion_queue *queue;
} GrpcTransport;

static void byte_buffer_free(grpc_byte_buffer *buffer) {
    if (buffer)
        grpc_byte_buffer_destroy(buffer);
}
DEFINE_CLEANUP(grpc_byte_buffer, byte_buffer_free)

static int encode(const ProtobufCMessage *message, grpc_byte_buffer **ret, Status *status) {
    size_t size;
    uint8_t *bytes = message_pack(message, &size, status);
    if (!bytes)
        return -1;
    grpc_slice slice = grpc_slice_new_with_len(bytes, size, memory_free);
    *ret = grpc_raw_byte_buffer_create(&slice, 1);
    grpc_slice_unref(slice);
    return 0;
}

static void *decode(grpc_byte_buffer *buffer, const Method *method, Arena *arena, Status *status) {
    grpc_byte_buffer_reader reader;
    if (!buffer || !grpc_byte_buffer_reader_init(&reader, buffer)) {
        status_set(status, STATUS_DATA_LOSS, "The answer to %s has no message", method->name);
        return NULL;
    }
    size_t size = grpc_byte_buffer_length(buffer), filled = 0;
    uint8_t *bytes = memory_alloc(size, status);
    for (grpc_slice *slice; bytes && grpc_byte_buffer_reader_peek(&reader, &slice); filled += GRPC_SLICE_LENGTH(*slice))
        memcpy(bytes + filled, GRPC_SLICE_START_PTR(*slice), GRPC_SLICE_LENGTH(*slice));
    grpc_byte_buffer_reader_destroy(&reader);
    void *message = bytes ? message_unpack(method->response, (ProtobufCBinaryData){size, bytes}, arena, status) : NULL;
    memory_free(bytes, size);
    return message;
}

static gpr_timespec deadline_after(double seconds) {
    if (seconds == 0)
        return gpr_inf_future(GPR_CLOCK_MONOTONIC);
    return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_micros((int64_t)(seconds * 1e6), GPR_TIMESPAN));
}

static int explain(const GrpcTransport *transport, const Method *method, StatusCode code, grpc_slice details,
                   Status *status) {
    g_autofree char *text = g_strndup((const char *)GRPC_SLICE_START_PTR(details), GRPC_SLICE_LENGTH(details));
    if (code == STATUS_UNAVAILABLE && text && g_str_has_prefix(text, "Cannot reach ")) /* Another task. */
        return status_set(status, code, "%s", text);
    /* A server that dislikes the handshake only hangs up. */
    if (code == STATUS_UNAVAILABLE &&
        (strstr(text, "Socket closed") || strstr(text, "reset by peer") || strstr(text, "andshake")))
        return status_set(status, code, "Cannot reach %s: %s (%s)", transport->host, text,
                          transport->uses_tls
                              ? "is that the task's TLS port, and does each side trust the other's authority?"
                              : "a TLS port needs --tls-ca, --tls-cert and --tls-key");
    if (code == STATUS_UNAVAILABLE)
        return status_set(status, code, "Cannot reach %s: %s", transport->host, text);
    if (code == STATUS_DEADLINE_EXCEEDED && transport->timeout_seconds > 0 && g_strcmp0(text, "Deadline Exceeded") == 0)
        return status_set(status, code, "%s did not answer within %g s (--timeout)", transport->host,
                          transport->timeout_seconds);
    if (code == STATUS_UNIMPLEMENTED && !*text)
        return status_set(status, code, "%s does not serve %s/%s; is it flowd?", transport->host, method->service,
                          method->name);
    return status_set(status, code, "%s", *text ? text : status_code_name(code));
}

static int exchange(GrpcTransport *transport, const Method *method, grpc_byte_buffer *request,
                    grpc_byte_buffer **response, Status *status) {
    g_autofree char *path = g_strdup_printf("/%s/%s", method->service, method->name);
    grpc_slice path_slice = grpc_slice_from_copied_string(path);
    grpc_call *call = grpc_channel_create_call(transport->channel, NULL, GRPC_PROPAGATE_DEFAULTS, transport->queue,
                                               path_slice, NULL, deadline_after(transport->timeout_seconds), NULL);
    grpc_slice_unref(path_slice);

    grpc_metadata_array headers, trailers;
    grpc_metadata_array_init(&headers);
    grpc_metadata_array_init(&trailers);
    grpc_status_code code = GRPC_STATUS_UNKNOWN;
    grpc_slice details = grpc_empty_slice();
    const grpc_op batch[] = {
        {.op = GRPC_OP_SEND_INITIAL_METADATA},
        {.op = GRPC_OP_SEND_MESSAGE, .data.send_message = {request}},
        {.op = GRPC_OP_SEND_CLOSE_FROM_CLIENT},
        {.op = GRPC_OP_RECV_INITIAL_METADATA, .data.recv_initial_metadata = {&headers}},
        {.op = GRPC_OP_RECV_MESSAGE, .data.recv_message = {response}},
        {.op = GRPC_OP_RECV_STATUS_ON_CLIENT, .data.recv_status_on_client = {&trailers, &code, &details}},
    };
    grpc_call_error error = grpc_call_start_batch(call, batch, G_N_ELEMENTS(batch), call, NULL);
    g_assert(error == GRPC_CALL_OK);
    grpc_completion_queue_pluck(transport->queue, call, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);

    int result = code == GRPC_STATUS_OK ? 0 : explain(transport, method, (StatusCode)code, details, status);
    grpc_slice_unref(details);
    grpc_metadata_array_destroy(&headers);
    grpc_metadata_array_destroy(&trailers);
    grpc_call_unref(call);
    return result;
}

static void *call_grpc(Transport *base, const Method *method, const ProtobufCMessage *request, Arena *arena,
                       Status *status) {
    _cleanup_(byte_buffer_freep) grpc_byte_buffer *sent = NULL;
    _cleanup_(byte_buffer_freep) grpc_byte_buffer *received = NULL;
    if (encode(request, &sent, status) < 0 ||
        exchange(container_of(base, GrpcTransport, base), method, sent, &received, status) < 0)
        return NULL;
    return decode(received, method, arena, status);
}

static void close_grpc(void *object) {
    GrpcTransport *transport = object;
    grpc_channel_destroy(transport->channel);
    grpc_completion_queue_destroy(transport->queue);
    grpc_shutdown();
}

/* Every failure also ends a call, which reports it in one line. */
static void discard_log(gpr_log_func_args *entry) {
}

Transport *transport_grpc_new(const char *host, const TlsFiles *tls, double timeout_seconds, Arena *arena,
                              Status *status) {
    GrpcTransport *transport = arena_new(arena, GrpcTransport, 1, status);
    _cleanup_(tls_identity_clear) TlsIdentity identity = {0};
    if (!transport || (tls_is_wanted(tls) && tls_identity_load(tls, TLS_CLIENT, &identity, status) < 0))
        return NULL;

    /* gRPC's own resolver bypasses nsswitch.conf, and only this variable turns it off. */
    setenv("GRPC_DNS_RESOLVER", "native", true);
    gpr_set_log_function(discard_log);
    grpc_init();

    grpc_arg settings[] = {
        {GRPC_ARG_INTEGER, GRPC_ARG_ENABLE_HTTP_PROXY, {.integer = 0}},
        {GRPC_ARG_INTEGER, GRPC_ARG_ENABLE_RETRIES, {.integer = 0}},
        {GRPC_ARG_INTEGER, GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, {.integer = -1}},
        {GRPC_ARG_INTEGER, GRPC_ARG_MAX_METADATA_SIZE, {.integer = METADATA_BYTES_MAX}},
        /* Despite its name, this is how long one attempt to connect may take. */
        {GRPC_ARG_INTEGER, GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, {.integer = CONNECT_TIMEOUT_MS}},
    };
    /* Without a scheme, a host named "unix" would be taken for one. */
    g_autofree char *target = g_strconcat("dns:///", host, NULL);
    grpc_channel_credentials *credentials =
        identity.key ? tls_channel_credentials(&identity) : grpc_insecure_credentials_create();
    *transport = (GrpcTransport){
        .base.call = call_grpc,
        .host = host,
        .uses_tls = identity.key,
        .timeout_seconds = timeout_seconds,
        .channel = grpc_channel_create(target, credentials, &(grpc_channel_args){G_N_ELEMENTS(settings), settings}),
        .queue = grpc_completion_queue_create_for_pluck(NULL),
    };
    grpc_channel_credentials_release(credentials);
    return arena_adopt(arena, transport, close_grpc, status) < 0 ? NULL : &transport->base;
}
