#include "daemon/task/remote-tensor.h"

#include "kernels/tensor-proto.h"
#include "proto/worker.pb-c.h"

/* Protobuf stops at 2 GiB. Pieces are much smaller, so that gRPC's copy of one costs little memory. */
#define PIECE_BYTES ((size_t)128 << 20)

/* Lives as long as the parked call. */
typedef struct Pull {
    Object object;
    Call *call;
    Peer *peer;
    int64_t step_id;
    const char *key;
    size_t received;

    GMutex lock;
    PeerCall *current;
    bool cancelled;
} Pull;

static void pull_destroy(Object *object) {
    Pull *pull = (Pull *)object;
    object_unref(pull->current);
    object_unref(pull->peer);
    g_free(pull);
}

static void on_response(void *context, void *response, const Status *status);

static int ask(Pull *pull) {
    RecvTensorRequest request = RECV_TENSOR_REQUEST__INIT;
    request.step_id = pull->step_id;
    request.rendezvous_key = pull->key;
    request.accepts_pieces = true;
    request.piece_offset = pull->received;
    _unref_ PeerCall *next = peer_call_new(
        pull->peer, &(PeerRequest){WORKER_METHOD("RecvTensor"), &request, NULL, &recv_tensor_response__descriptor},
        pull->call->status);
    if (!next)
        return -1;
    g_mutex_lock(&pull->lock);
    object_unref(pull->current);
    pull->current = object_ref(next);
    if (pull->cancelled)
        peer_call_cancel(next);
    g_mutex_unlock(&pull->lock);
    peer_call_start(next, on_response, pull);
    return CALL_PARKED;
}

static int add_piece(Pull *pull, const TensorProto *piece) {
    Call *call = pull->call;
    Shape shape;
    if (!piece || (DType)piece->dtype != call->kernel->output_types[0] ||
        !dtype_in(piece->dtype, TYPES_NUMBER | TYPE(DT_BOOL)))
        return call_invalid(call, "A piece of the tensor has the wrong type");
    if (!call->out[0] &&
        (shape_from_proto(piece->tensor_shape, &shape, call->status) < 0 || !call_output(call, 0, &shape)))
        return -1;
    size_t total = tensor_bytes(call->out[0]), size = piece->tensor_content.len;
    if (size == 0 || size > total - pull->received)
        return call_invalid(call, "A piece of the tensor has the wrong size");
    memcpy((char *)call->out[0]->data + pull->received, piece->tensor_content.data, size);
    pull->received += size;
    return pull->received < total ? ask(pull) : 0;
}

static int take_response(Pull *pull, const RecvTensorResponse *response) {
    if (response->is_piece || pull->received > 0)
        return add_piece(pull, response->tensor);
    if (response->is_dead)
        return 0;
    return (pull->call->out[0] = tensor_from_proto(response->tensor, pull->call->status)) ? 0 : -1;
}

static void on_response(void *context, void *response, const Status *status) {
    Pull *pull = context;
    Call *call = pull->call;
    int result = response ? take_response(pull, response) : status_copy(call->status, status);
    if (result == CALL_PARKED)
        return;
    /* The response shares the tensor's memory, which could not be reused in place while it lasts. */
    g_mutex_lock(&pull->lock);
    object_unref(g_steal_pointer(&pull->current));
    g_mutex_unlock(&pull->lock);
    call_finish(call, result);
}

static void cancel_pull(Call *call) {
    Pull *pull = call->parked_on;
    LOCKED(&pull->lock);
    pull->cancelled = true;
    peer_call_cancel(pull->current);
}

int remote_tensor_receive(Task *task, const Cluster *cluster, int64_t step_id, Call *call, const char *name,
                          size_t name_length, const char *key) {
    g_autofree char *source_name = g_strndup(name, name_length);
    const ClusterTask *source = g_hash_table_lookup(cluster->tasks_by_name, source_name);
    if (!source)
        return call_invalid(call, "Cannot receive from %s, which is not in the cluster that %s knows", source_name,
                            task->name);
    _unref_ Pull *pull = g_new(Pull, 1);
    *pull = (Pull){{1, pull_destroy}, call, peers_get(task->peers, source->name, source->address), step_id, key};
    call_park(call, pull, call->waits_for, cancel_pull);
    return ask(pull);
}

typedef struct Offer {
    Object object;
    Receiver receiver;
    Task *task;
    RpcCall *call;
    const RecvTensorRequest *request;
    Rendezvous *rendezvous;
    char *key;
} Offer;

static void offer_destroy(Object *object) {
    Offer *offer = (Offer *)object;
    object_unref(offer->rendezvous);
    object_unref(offer->call);
    g_free(offer->key);
    g_free(offer);
}

/* Between pieces the tensor waits in the rendezvous again, under a key that says how far it has got. */
static char *piece_key(const RecvTensorRequest *request, uint64_t offset) {
    return offset ? g_strdup_printf("%s@%" PRIu64, request->rendezvous_key, offset) : g_strdup(request->rendezvous_key);
}

static int fill_response(Offer *offer, Tensor *tensor, RecvTensorResponse *response, Status *status) {
    const RecvTensorRequest *request = offer->request;
    response->is_dead = !tensor;
    _cleanup_(tensor_unrefp) Tensor *sent = tensor ? tensor_ref(tensor) : tensor_new(DT_FLOAT, SHAPE(0), status);
    if (!sent || !(response->tensor = tensor_to_proto(sent, rpc_arena(offer->call), status)))
        return -1;
    ProtobufCBinaryData *content = &response->tensor->tensor_content;
    if (request->accepts_pieces && content->len > PIECE_BYTES && !dtype_in(sent->dtype, TYPES_OBJECT) &&
        request->piece_offset < content->len) {
        size_t total = content->len, end = MIN(total, request->piece_offset + PIECE_BYTES);
        *content = (ProtobufCBinaryData){end - request->piece_offset, content->data + request->piece_offset};
        response->is_piece = true;
        g_autofree char *next = piece_key(request, end);
        return end < total ? rendezvous_send(offer->rendezvous, next, sent, status) : 0;
    }
    if (content->len > MESSAGE_MAX_BYTES - 1024)
        return status_set(
            status, STATUS_RESOURCE_EXHAUSTED,
            "The tensor %s has %zu bytes. One over 2 GiB can pass only between two flowds, and only if it "
            "holds numbers",
            request->rendezvous_key, content->len);
    return 0;
}

static void deliver(Receiver *receiver, Tensor *tensor, const Status *error) {
    _unref_ Offer *offer = container_of(receiver, Offer, receiver);
    RecvTensorResponse response = RECV_TENSOR_RESPONSE__INIT;
    STATUS(status);
    if (error || fill_response(offer, tensor, &response, &status) < 0)
        rpc_fail(offer->call, error ?: &status);
    else
        rpc_reply(offer->call, &response);
    step_table_leave(offer->task->steps, offer->request->step_id, offer->rendezvous);
}

/* The step itself goes on: whoever cancelled reports the real cause to the master, which then ends it. */
static void withdraw(void *owner) {
    Offer *offer = owner;
    if (rendezvous_withdraw(offer->rendezvous, offer->key, &offer->receiver))
        deliver(&offer->receiver, NULL, &(Status){STATUS_CANCELLED, "RecvTensor was cancelled"});
}

static int check_incarnation(const Task *task, const char *key, Status *status) {
    const char *separator = strchr(key, ';');
    if (!separator)
        return status_invalid(status, "'%s' is not a rendezvous key", key);
    if (g_ascii_strtoull(separator + 1, NULL, 16) == task->incarnation)
        return 0;
    return status_set(status, STATUS_ABORTED, "RecvTensor expects a different device incarnation: %s has restarted",
                      task->name);
}

int remote_tensor_serve(Task *task, RpcCall *call, const void *message, Status *status) {
    const RecvTensorRequest *request = message;
    TRY(request_ids_add(task->request_ids, request->request_id, "RecvTensor", status));
    TRY(check_incarnation(task, request->rendezvous_key, status));
    /* One reference is the receiver's, until it is delivered to. */
    _unref_ Offer *offer = g_new(Offer, 1);
    *offer = (Offer){{2, offer_destroy},
                     {deliver},
                     task,
                     object_ref(call),
                     request,
                     step_table_enter(task->steps, request->step_id, NULL),
                     piece_key(request, request->piece_offset)};
    rendezvous_receive(offer->rendezvous, offer->key, &offer->receiver);
    rpc_on_cancel(call, withdraw, offer);
    return 0;
}
