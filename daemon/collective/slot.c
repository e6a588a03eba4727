/* Where a buffer meets its receiver, which is a lane on this task or another task's RecvBuf. A slot holds whichever of
 * the two came first. */
#include "daemon/collective/instance.h"
#include "kernels/tensor-proto.h"

struct Slot {
    Object object;
    Collectives *collectives;
    Executor *executor; /* NULL unless it is waiting. */
    LIST_ENTRY(Slot) link;
    char *key;

    Instance *instance; /* Whose `tensor` or `lane` it is. */
    Tensor *tensor;
    Lane *lane;

    RpcCall *call;
    const RecvBufRequest *request;
    int32_t group_key, instance_key;
    int64_t since;
};

static void slot_destroy(Object *object) {
    Slot *slot = (Slot *)object;
    tensor_unref(slot->tensor);
    object_unref(slot->instance);
    object_unref(slot->call);
    g_free(slot->key);
    g_free(slot);
}

static Slot *slot_new(Collectives *collectives, const char *key) {
    return g_memdup2(&(Slot){{1, slot_destroy}, collectives, .key = g_strdup(key)}, sizeof(Slot));
}

/* The caller gets the table's reference. */
static Slot *take(Slot *slot) {
    _unref_ Executor *executor = g_steal_pointer(&slot->executor);
    LIST_REMOVE(slot, link);
    g_hash_table_remove(executor->slots, slot->key);
    if (g_hash_table_size(executor->slots) == 0)
        manager_clean_up(slot->collectives->manager, executor->step_id);
    return slot;
}

static int reply(const Slot *receiver, Tensor *tensor, Status *status) {
    const RecvBufRequest *request = receiver->request;
    if (request->num_bytes != (int64_t)tensor_bytes(tensor))
        return status_invalid(status, "Mismatch in buffer %s: %s expects %" PRId64 " bytes, but %s has %zu",
                              receiver->key, request->dst_device, request->num_bytes, request->src_device,
                              tensor_bytes(tensor));
    Arena *arena = rpc_arena(receiver->call);
    RecvBufResponse response = RECV_BUF_RESPONSE__INIT;
    if (*request->signature)
        return (response.tensor = tensor_to_proto(tensor, arena, status)) ? rpc_reply(receiver->call, &response) : -1;

    TRY(arena_adopt(arena, tensor_ref(tensor), tensor_release, status));
    RecvBufRespExtra extra = RECV_BUF_RESP_EXTRA__INIT;
    extra.n_tensor_content = 1;
    extra.tensor_content = &(ProtobufCBinaryData){tensor_bytes(tensor), tensor->data};
    PackedRecvBufRespExtra packed = PACKED_RECV_BUF_RESP_EXTRA__INIT;
    packed.type_url = "type.googleapis.com/tensorflow.RecvBufRespExtra";
    packed.value = &extra;
    response.transport_options = &packed;
    return rpc_reply(receiver->call, &response);
}

static void fail(const Slot *slot, const Status *status) {
    if (slot->call)
        rpc_fail(slot->call, status);
    else
        instance_fail(slot->instance, status);
}

static void hand_over(Slot *sender, const Slot *receiver) {
    STATUS(status);
    if (receiver->lane) {
        lane_deliver(receiver->lane, g_steal_pointer(&sender->tensor));
    } else if (reply(receiver, sender->tensor, &status) < 0) {
        fail(receiver, &status);
        fail(sender, &status);
        return;
    }
    exchange_note_progress(sender->instance);
}

static void meet(Slot *slot, int64_t executor_id) {
    Collectives *collectives = slot->collectives;
    _unref_ Executor *executor = manager_find_or_create(collectives->manager, executor_id);
    Slot *found = g_hash_table_lookup(executor->slots, slot->key);
    if (!found) {
        slot->executor = g_steal_pointer(&executor);
        g_hash_table_insert(slot->executor->slots, slot->key, object_ref(slot));
        LIST_INSERT_HEAD(&collectives->slots, slot, link);
    } else if (!found->tensor == !slot->tensor) {
        STATUS(status);
        status_set(&status, STATUS_FAILED_PRECONDITION, "Buffer %s is %s twice at once on %s", slot->key,
                   slot->tensor ? "sent" : "received", collectives->task->name);
        fail(slot, &status);
    } else {
        _unref_ Slot *first = take(found);
        hand_over(slot->tensor ? slot : first, slot->tensor ? first : slot);
    }
}

void slot_offer(Instance *sender, const char *key, Tensor *tensor) {
    _unref_ Slot *slot = slot_new(sender->collectives, key);
    slot->instance = object_ref(sender);
    slot->tensor = tensor;
    sender->unfinished++;
    meet(slot, instance_executor_id(sender));
}

void slot_await(Instance *receiver, const char *key, Lane *lane) {
    _unref_ Slot *slot = slot_new(receiver->collectives, key);
    slot->instance = object_ref(receiver);
    slot->lane = lane;
    meet(slot, instance_executor_id(receiver));
}

static void on_cancel(void *owner) {
    Slot *slot = owner;
    REC_LOCKED(&slot->collectives->lock);
    rpc_fail(slot->call, &(Status){STATUS_CANCELLED, "RecvBuf was cancelled"});
    if (slot->executor)
        object_unref(take(slot));
}

static uint64_t generation_of(const Slot *slot) {
    return *slot->request->signature ? (uint64_t)slot->request->step_id : 0;
}

static bool asks_for(const Slot *slot, const Instance *instance) {
    return slot->call && instance->group && generation_of(slot) && generation_of(slot) == instance->group->generation &&
           slot->instance_key == instance->spec.instance_key && slot->request->occurrence == instance->occurrence &&
           instance->spec.kind != COLLECTIVE_JOIN;
}

static int read_keys(Slot *slot, Status *status) {
    char *end;
    slot->group_key = (int32_t)g_ascii_strtoll(slot->key, &end, 10);
    if (*end != ':')
        return status_invalid(status, "'%s' is not the key of a collective's buffer", slot->key);
    slot->instance_key = (int32_t)g_ascii_strtoll(end + 1, NULL, 10);
    return 0;
}

int slot_serve(Collectives *collectives, RpcCall *call, const RecvBufRequest *request, Status *status) {
    if (request->src_incarnation != collectives->task->incarnation)
        return status_set(status, *request->signature ? STATUS_ABORTED : STATUS_FAILED_PRECONDITION,
                          "%s has restarted since its group was formed", collectives->task->name);
    _unref_ Slot *slot = slot_new(collectives, request->buf_rendezvous_key);
    slot->call = object_ref(call);
    slot->request = request;
    slot->since = g_get_monotonic_time();
    TRY(read_keys(slot, status));
    collectives_drop_abandoned(collectives, &(Status){0});
    Instance *instance;
    LIST_FOREACH (instance, &collectives->instances, link)
        if (asks_for(slot, instance) && instance_check_signature(instance, request->dst_device, request->signature) < 0)
            break;
    const Membership *membership = g_hash_table_lookup(collectives->memberships, &slot->group_key);
    if (membership && membership_has_left(membership, generation_of(slot)))
        return status_copy(status, &membership->failure);
    meet(slot, request->step_id);
    rpc_on_cancel(call, on_cancel, slot);
    return 0;
}

int slots_check_signatures(Instance *instance) {
    Slot *slot;
    LIST_FOREACH (slot, &instance->collectives->slots, link)
        if (asks_for(slot, instance))
            TRY(instance_check_signature(instance, slot->request->dst_device, slot->request->signature));
    return 0;
}

void slots_withdraw(Instance *instance) {
    for (Slot *slot = LIST_FIRST(&instance->collectives->slots), *next; slot; slot = next) {
        next = LIST_NEXT(slot, link);
        if (slot->instance == instance)
            object_unref(take(slot));
    }
}

void slots_refuse(Collectives *collectives, const AbortGroupRequest *request, const Status *reason) {
    for (Slot *slot = LIST_FIRST(&collectives->slots), *next; slot; slot = next) {
        next = LIST_NEXT(slot, link);
        if (slot->call &&
            (!request || (slot->group_key == request->group_key && generation_of(slot) == request->generation))) {
            rpc_fail(slot->call, reason);
            object_unref(take(slot));
        }
    }
}

void slots_visit_requests(Collectives *collectives, RequestVisitor visit, void *context) {
    const Slot *slot;
    LIST_FOREACH (slot, &collectives->slots, link)
        if (slot->call)
            visit(context, slot->group_key, slot->instance_key, slot->request->dst_device, slot->since);
}
