/* One call, from its request to its answer, whichever way it came. */
#include "daemon/rpc/call.h"

#include "common/limits.h"
#include "common/memory.h"
#include "daemon/counters.h"
#include "daemon/exec/side-threads.h"
#include "proto/master.pb-c.h"

/* Larger requests are decoded on a worker. */
#define INLINE_REQUEST_BYTES (1 << 20)
/* Clients accept 8 KiB of metadata, and a byte can take three there. */
#define STATUS_MESSAGE_MAX 2500

static atomic_long n_pending, n_arrived;

void rpc_call_note_arrival(RpcCall *call) {
    call->has_arrived = true;
    n_arrived++;
}

bool rpc_calls_remain(void) {
    return n_arrived > 0;
}

static void call_destroy(Object *object) {
    RpcCall *call = (RpcCall *)object;
    if (call->has_arrived)
        n_arrived--;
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
    if (call->is_counted)
        n_pending--;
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

/* Between the limit and twice that, calls can still end what the others wait for, and tasks can show that they live. */
static int count_once(RpcCall *call, Status *status) {
    const RpcMethod *method = call->endpoint->method;
    if (call->is_counted || method->aside || method->open_to_all)
        return 0;
    call->is_counted = true;
    long count = ++n_pending;
    return limit_check(LIMIT_PENDING_CALLS, method->adds_load ? count : (count + 1) / 2, status);
}

static int decode_and_handle(RpcCall *call, Status *status) {
    const RpcMethod *method = call->endpoint->method;
    TRY(count_once(call, status));
    if (!call->request) {
        if (!call->payload)
            return status_invalid(status, "The call has no request");
        call->request = message_receive(g_steal_pointer(&call->payload), method->request_type, rpc_arena(call), status);
    }
    return call->request ? method->handle(call->endpoint->service, call, call->request, status) : -1;
}

static void dispatch(Job *job) {
    _unref_ RpcCall *call = object_ref(container_of(job, RpcCall, job));
    STATUS(status);
    bool had_reserve = memory_allow_reserve(call->endpoint->method->aside);
    if (decode_and_handle(call, &status) < 0)
        rpc_fail(call, &status);
    memory_allow_reserve(had_reserve);
}

bool rpc_move_to_worker(RpcCall *call) {
    if (!workers_on_rpc_thread())
        return false;
    workers_post(&call->job);
    return true;
}

void rpc_dispatch(RpcCall *call) {
    const RpcMethod *method = call->endpoint->method;
    STATUS(status);
    if (count_once(call, &status) < 0)
        rpc_fail(call, &status);
    else if (method->aside)
        side_threads_post(&call->job);
    else if (method->slow || message_may_exceed(call->payload, INLINE_REQUEST_BYTES))
        workers_post(&call->job);
    else if (call->carried) /* Its stream is read on meanwhile, should it take long. */
        workers_post_nearby(&call->job);
    else
        dispatch(&call->job);
}

static void on_received(RpcEvent *event, bool ok) {
    rpc_dispatch(container_of(event, RpcCall, received));
}

RpcCall *rpc_call_new(const Endpoint *endpoint) {
    RpcCall *call = g_new(RpcCall, 1);
    *call = (RpcCall){{1, call_destroy},         endpoint,          .memory = message_memory_new(),
                      .received = {on_received}, .sent = {on_sent}, .closed = {on_closed},
                      .job.run = dispatch};
    grpc_call_details_init(&call->details);
    return call;
}

RpcCall *rpc_call_carried(RpcCarrier *carrier, const RpcMethod *method, void *service, grpc_byte_buffer *request,
                          const char *client) {
    Carried *carried = g_malloc(sizeof(Carried) + strlen(client) + 1);
    *carried = (Carried){carrier, {.method = method, .service = service}};
    g_stpcpy(carried->client, client);
    RpcCall *call = object_ref(rpc_call_new(&carried->endpoint)); /* That one goes with the hang-up. */
    call->payload = request;
    call->carried = carried;
    call->details.deadline = gpr_inf_future(GPR_CLOCK_MONOTONIC);
    return call;
}

Job *rpc_job(RpcCall *call) {
    return &call->job;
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
