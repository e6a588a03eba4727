/* The mutex behind tf.CriticalSection. It is held for as long as the tensor that MutexLock returned exists. */
#include "kernels/collections/variant.h"
#include "kernels/state/waitable.h"

typedef struct Mutex {
    Waitable waitable;
    bool held;
} Mutex;

/* An anonymous resource, which goes with the last tensor that leads to it. */
typedef struct Hold {
    Resource resource;
    Mutex *mutex;
} Hold;

static void mutex_clear(Resource *resource) {
    waitable_evict((Waitable *)resource);
}

static void mutex_describe(Resource *resource, ResourceInfo *info) {
    g_strlcpy(info->state, ((Mutex *)resource)->held ? "held" : "free", sizeof info->state);
}

static void hold_clear(Resource *resource) {
    _unref_ Mutex *mutex = g_steal_pointer(&((Hold *)resource)->mutex);
    if (!mutex)
        return;
    RESOURCE_LOCKED(&mutex->waitable.resource);
    mutex->held = false;
    waitable_retry(&mutex->waitable);
}

static const ResourceKind mutex_kind = {"mutex", sizeof(Mutex), mutex_clear, waitable_finalize, mutex_describe};
static const ResourceKind hold_kind = {"hold on a mutex", sizeof(Hold), hold_clear};

static int create_init(const OpNode *node, void *state, Status *status) {
    return (*(Tensor **)state = handle_tensor_for_node(node, false, status)) ? 0 : -1;
}

static void create_destroy(void *state) {
    tensor_unref(*(Tensor **)state);
}

static int create_cpu(Call *call) {
    return call_forward(call, 0, *(Tensor **)call->state);
}

static int setup_mutex(Resource *resource, Call *call) {
    waitable_setup((Waitable *)resource, "Lock", "mutex");
    return 0;
}

static int setup_hold(Resource *resource, Call *call) {
    return 0;
}

static int try_lock(Waitable *waitable, Call *call) {
    Mutex *mutex = (Mutex *)waitable;
    if (mutex->held)
        return CALL_PARKED;
    Variant *token = call_output_variant(call, VARIANT_TENSOR, NULL);
    _cleanup_(tensor_unrefp) Tensor *scalar = token ? handle_tensor_anonymous(call) : NULL;
    if (!scalar)
        return -1;
    TRY(items_append(&token->items, scalar, call->status));
    _unref_ Hold *hold = handle_resolve(tensor_object(scalar, 0), &hold_kind, setup_hold, call);
    if (!hold)
        return -1;
    hold->mutex = object_ref(mutex);
    mutex->held = true;
    return 0;
}

static int lock_cpu(Call *call) {
    _unref_ Mutex *mutex = call_resource(call, 0, &mutex_kind, setup_mutex);
    if (!mutex)
        return -1;
    RESOURCE_LOCKED(&mutex->waitable.resource);
    return waitable_attempt(&mutex->waitable, call, try_lock);
}

static int consume_cpu(Call *call) {
    return call_variant(call, VARIANT_TENSOR) ? 0 : -1;
}

OP_TABLE({"MutexV2", "-> resource: resource", "container: string = ''; shared_name: string = ''", .flags = OP_STATEFUL,
          OP_STATE(Tensor *, create_init), .destroy = create_destroy, .cpu = create_cpu},
         {"MutexLock", "mutex: resource -> mutex_lock: variant", .flags = OP_STATEFUL | OP_BLOCKS, .cpu = lock_cpu},
         {"ConsumeMutexLock", "mutex_lock: variant ->", .flags = OP_STATEFUL, .cpu = consume_cpu});
