#include "daemon/task/outbox.h"

#include "kernels/state/variable.h"
#include "kernels/tensor-proto.h"

/* One waiting call. It has a reference of its own until it is delivered to. */
typedef struct Visit {
    Object object;
    Receiver receiver;
    Collector collector;
    Task *task;
    RpcCall *call;
    int64_t step_id;
    Rendezvous *rendezvous;
    int64_t n_expected;
    atomic_bool cancelled;
} Visit;

/* The step itself goes on: whoever cancelled reports the real cause to the master, which then ends it. */
static const Status cancelled = {STATUS_CANCELLED, "The receiver cancelled its request"};

static void visit_destroy(Object *object) {
    Visit *visit = (Visit *)object;
    object_unref(visit->rendezvous);
    object_unref(visit->call);
    g_free(visit);
}

static Visit *visit_new(Task *task, RpcCall *call, int64_t step_id, uint64_t incarnation, Status *status) {
    if (incarnation != task->incarnation) {
        status_set(status, STATUS_ABORTED, "RecvTensor expects a different device incarnation: %s has restarted",
                   task->name);
        return NULL;
    }
    Visit visit = {
        {2, visit_destroy}, .task = task, object_ref(call), step_id, step_table_enter(task->steps, step_id, NULL)};
    return g_memdup2(&visit, sizeof visit);
}

static void visit_end(Visit *visit, const void *response, const Status *error) {
    if (error)
        rpc_fail(visit->call, error);
    else
        rpc_reply(visit->call, response);
    step_table_leave(visit->task->steps, visit->step_id, visit->rendezvous);
    object_unref(visit);
}

static int fill_response(RpcCall *call, Tensor *tensor, RecvTensorResponse *response, Status *status) {
    response->is_dead = !tensor;
    _cleanup_(tensor_unrefp) Tensor *sent = !tensor ? tensor_new(DT_FLOAT, SHAPE(0), status)
                                            : tensor->dtype == DT_REF
                                                ? variable_read(tensor_object(tensor, 0), DT_INVALID, status)
                                                : tensor_ref(tensor);
    if (!sent || !(response->tensor = tensor_to_proto(sent, rpc_arena(call), status)))
        return -1;
    size_t size = protobuf_c_message_get_packed_size(&response->base);
    if (size <= MESSAGE_MAX_BYTES)
        return 0;
    return status_set(status, STATUS_RESOURCE_EXHAUSTED,
                      "The tensor %s has %zu bytes. One over 2 GiB can pass only between two flowds",
                      ((const RecvTensorRequest *)rpc_request(call))->rendezvous_key, size);
}

static void deliver_one(Receiver *receiver, Tensor *tensor, const Status *error) {
    Visit *visit = container_of(receiver, Visit, receiver);
    RecvTensorResponse response = RECV_TENSOR_RESPONSE__INIT;
    STATUS(status);
    if (!error && fill_response(visit->call, tensor, &response, &status) < 0)
        error = &status;
    visit_end(visit, &response, error);
}

static void withdraw_receiver(void *owner) {
    Visit *visit = owner;
    const RecvTensorRequest *request = rpc_request(visit->call);
    if (rendezvous_withdraw(visit->rendezvous, request->rendezvous_key, &visit->receiver))
        visit_end(visit, NULL, &cancelled);
}

int outbox_recv_tensor(Task *task, RpcCall *call, const RecvTensorRequest *request, Status *status) {
    TRY(request_ids_add(task->request_ids, request->request_id, "RecvTensor", status));
    _unref_ Visit *visit =
        visit_new(task, call, request->step_id, rendezvous_key_incarnation(request->rendezvous_key), status);
    if (!visit)
        return -1;
    visit->receiver.deliver = deliver_one;
    rendezvous_receive(visit->rendezvous, request->rendezvous_key, &visit->receiver);
    rpc_on_cancel(call, withdraw_receiver, visit);
    return 0;
}

static int fill_batch(Arena *arena, const Parcel *parcels, size_t count, CollectResponse *response, Status *status) {
    if (!(response->parcel = proto_new_list(arena, parcel_proto, response->n_parcel = count, status)))
        return -1;
    for (size_t i = 0; i < count; i++) {
        ParcelProto *out = response->parcel[i];
        out->on_request = parcels[i].tensor && parcels[i].tensor->dtype == DT_REF;
        if (!(out->key = arena_printf(arena, status, "%s", parcels[i].key)) ||
            (parcels[i].tensor && !out->on_request &&
             !(out->tensor = tensor_to_proto(parcels[i].tensor, arena, status))))
            return -1;
        if ((out->is_piece = parcels[i].piece_size > 0))
            out->tensor->tensor_content = (ProtobufCBinaryData){
                parcels[i].piece_size, out->tensor->tensor_content.data + parcels[i].piece_offset};
    }
    return 0;
}

static void withdraw_collector(void *owner) {
    Visit *visit = owner;
    visit->cancelled = true;
    if (rendezvous_withdraw_collector(visit->rendezvous, &visit->collector))
        visit_end(visit, NULL, &cancelled);
}

/* The part has memory of its own, so that its tensors are let go once it has been sent. */
static int push_batch(Visit *visit, const Parcel *parcels, size_t count, Status *status) {
    _unref_ MessageMemory *memory = message_memory_new();
    CollectResponse response = COLLECT_RESPONSE__INIT;
    TRY(fill_batch(&memory->arena, parcels, count, &response, status));
    TRY(rpc_send_part(visit->call, &response, memory, status));
    visit->n_expected -= (int64_t)count;
    _unref_ Visit *held = object_ref(visit);
    rendezvous_collect(held->rendezvous, &held->collector);
    if (held->cancelled)
        withdraw_collector(held);
    return 0;
}

static void deliver_batch(Collector *collector, const Parcel *parcels, size_t count, const Status *error) {
    Visit *visit = container_of(collector, Visit, collector);
    CollectResponse response = COLLECT_RESPONSE__INIT;
    STATUS(status);
    /* The next piece of a huge tensor waits to be asked for, so that only one at a time is on its way. */
    bool pushes = !error && visit->n_expected > (int64_t)count && parcels[0].piece_size == 0;
    if (pushes && push_batch(visit, parcels, count, &status) == 0)
        return;
    if (pushes || (!error && fill_batch(rpc_arena(visit->call), parcels, count, &response, &status) < 0))
        error = &status;
    visit_end(visit, &response, error);
}

int outbox_collect(Task *task, RpcCall *call, const CollectRequest *request, Status *status) {
    _unref_ Visit *visit = visit_new(task, call, request->step_id, request->incarnation, status);
    if (!visit)
        return -1;
    visit->n_expected = rpc_takes_parts(call) ? request->expected : 0;
    visit->collector = (Collector){request->receiving_task, deliver_batch};
    rendezvous_collect(visit->rendezvous, &visit->collector);
    rpc_on_cancel(call, withdraw_collector, visit);
    return 0;
}
