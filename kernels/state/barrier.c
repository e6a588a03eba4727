/* A barrier collects the components of a tuple under a key, in any order. Complete tuples go into a priority queue,
 * behind their key and the number of the insertion that began them. */
#include "common/memory.h"
#include "kernels/collections/join.h"
#include "kernels/state/handle-ref.h"
#include "kernels/state/queue-node.h"

enum { INDEX, KEY, FIRST_VALUE };

typedef struct Barrier {
    Queue ready; /* It is closed once nothing more can reach it. */
    bool closed, cancelled;
    int64_t insertions;
    GHashTable *incomplete; /* String -> Items, whose KEY holds that string. */
} Barrier;

static guint key_hash(const void *key) {
    guint hash = 0;
    for (size_t i = 0; i < string_size(key); i++)
        hash = hash * 31 + (uint8_t)string_data(key)[i];
    return hash;
}

static gboolean key_equal(const void *a, const void *b) {
    return string_size(a) == string_size(b) && memcmp(string_data(a), string_data(b), string_size(a)) == 0;
}

static void tuple_free(void *tuple) {
    items_clear(tuple);
    memory_free(tuple, sizeof(Items));
}

static void barrier_clear(Resource *resource) {
    Barrier *barrier = (Barrier *)resource;
    barrier->closed = barrier->cancelled = true;
    g_hash_table_remove_all(barrier->incomplete);
    queue_kind.clear(resource);
}

static void barrier_finalize(Resource *resource) {
    g_hash_table_destroy(((Barrier *)resource)->incomplete);
    queue_kind.finalize(resource);
}

static const ResourceKind barrier_kind = {"barrier", sizeof(Barrier), barrier_clear, barrier_finalize, queue_describe};

static int setup(Resource *resource, Call *call) {
    ((Barrier *)resource)->incomplete = g_hash_table_new_full(key_hash, key_equal, NULL, tuple_free);
    return queue_node_setup(resource, call);
}

static int create_cpu(Call *call) {
    return queue_node_output(call, &barrier_kind, setup);
}

static int is_closed(const Barrier *barrier, Call *call, const char *detail) {
    return status_set(call->status, STATUS_CANCELLED, "Barrier '%s' is closed%s", barrier->ready.resource.id.name,
                      detail);
}

static Items *begin_tuple(Barrier *barrier, Tensor *key, Status *status) {
    _cleanup_(tensor_unrefp) Tensor *index = tensor_new(DT_INT64, SHAPE(), status);
    Items *tuple = index ? memory_alloc(sizeof *tuple, status) : NULL;
    if (!tuple)
        return NULL;
    *tuple = (Items){0};
    if (items_resize(tuple, barrier->ready.spec.n_components, status) < 0) {
        tuple_free(tuple);
        return NULL;
    }
    tensor_set_index(index, 0, INT64_MIN + barrier->insertions);
    items_set(tuple, INDEX, index);
    items_set(tuple, KEY, key);
    g_hash_table_insert(barrier->incomplete, tensor_object(key, 0), tuple);
    return tuple;
}

/* Returns whether the key is new. */
static int insert_one(Barrier *barrier, Call *call, int component, Tensor *key, Tensor *value) {
    const String *name = tensor_object(key, 0);
    Items *tuple = g_hash_table_lookup(barrier->incomplete, name);
    bool is_new = !tuple;
    if (is_new && barrier->closed)
        return is_closed(barrier, call, ", and takes no new key");
    if (is_new && !(tuple = begin_tuple(barrier, key, call->status)))
        return -1;
    if (tuple->at[component])
        return call_invalid(call, "Key '%s' already has a value for component %d", string_data(name),
                            component - FIRST_VALUE);
    items_set(tuple, component, value);
    for (int64_t i = FIRST_VALUE; i < tuple->count; i++)
        if (!tuple->at[i])
            return is_new;
    TRY(queue_add(&barrier->ready, tuple->at, call->status));
    g_hash_table_remove(barrier->incomplete, name);
    return is_new;
}

static int check_values(const Barrier *barrier, Call *call, int64_t index) {
    const QueueSpec *spec = &barrier->ready.spec;
    const Tensor *keys = call->in[1], *values = call->in[2];
    if (index < 0 || index >= spec->n_components - FIRST_VALUE || values->dtype != spec->types[FIRST_VALUE + index])
        return call_invalid(call, "The barrier has no component %" PRId64 " of type %s", index,
                            dtype_name(values->dtype));
    TRY(tensor_check_rank(keys, 1, "keys", call->status));
    if (values->shape.rank == 0 || values->shape.dims[0] != keys->count)
        return call_invalid(call, "There are %" PRId64 " keys for values of shape %s", keys->count,
                            SHAPE_TEXT(&values->shape));
    if (keys->count > 0 && values->count == 0)
        return call_invalid(call, "Tensors with no elements are not supported in a barrier");
    Shape row = shape_tail(&values->shape);
    return keys->count > 0 && spec->shapes
               ? queue_check_shape(call, (int)index, &spec->shapes[FIRST_VALUE + index], &row)
               : 0;
}

static void settle(Barrier *barrier) {
    if (barrier->closed && g_hash_table_size(barrier->incomplete) == 0)
        queue_close(&barrier->ready, false);
    else
        queue_serve(&barrier->ready);
}

static int insert(Barrier *barrier, Call *call) {
    int64_t index = *(int64_t *)call->state;
    TRY(check_values(barrier, call, index));
    if (barrier->cancelled)
        return is_closed(barrier, call, "");
    TRY(memory_check(call->status));
    ITEMS(keys);
    ITEMS(values);
    TRY(items_unstack(&keys, call->in[1], call->status));
    TRY(items_unstack(&values, call->in[2], call->status));
    int result = 0;
    bool began_some = false;
    for (int64_t i = 0; i < keys.count && result >= 0; i++) {
        result = insert_one(barrier, call, FIRST_VALUE + (int)index, keys.at[i], values.at[i]);
        began_some |= result > 0;
    }
    barrier->insertions += began_some;
    settle(barrier);
    return MIN(result, 0);
}

static int take(Barrier *barrier, Call *call) {
    const QueueRequest *request = call->state;
    int64_t count = queue_check_dequeue(&barrier->ready, call, request), available = barrier->ready.size;
    TRY(count);
    if (barrier->closed && request->accepts_fewer)
        count = MIN(count, available);
    else
        available += g_hash_table_size(barrier->incomplete);
    if (barrier->closed && available < MAX(count, 1))
        return status_set(call->status, STATUS_OUT_OF_RANGE,
                          "Barrier '%s' is closed and has insufficient elements (requested %" PRId64
                          ", total size %" PRId64 ")",
                          barrier->ready.resource.id.name, count, available);
    return queue_dequeue(&barrier->ready, call, request, count);
}

static int shut(Barrier *barrier, Call *call) {
    bool cancel = *(bool *)call->state;
    if (barrier->closed && (barrier->cancelled || !cancel))
        return is_closed(barrier, call, " already");
    barrier->closed = true;
    barrier->cancelled = cancel;
    if (cancel)
        g_hash_table_remove_all(barrier->incomplete);
    settle(barrier);
    return 0;
}

static int count_ready(Barrier *barrier, Call *call) {
    return call_output_count(call, barrier->ready.size);
}

static int count_incomplete(Barrier *barrier, Call *call) {
    return call_output_count(call, g_hash_table_size(barrier->incomplete));
}

/* The `variant` of a row. */
typedef struct Action {
    int (*run)(Barrier *barrier, Call *call);
} Action;

static int action_cpu(Call *call) {
    _unref_ Barrier *barrier = call_handled_resource(call, &barrier_kind);
    if (!barrier)
        return -1;
    RESOURCE_LOCKED(&barrier->ready.resource);
    return ((const Action *)call->kernel->op->variant)->run(barrier, call);
}

static int insert_init(const OpNode *node, void *state, Status *status) {
    *(int64_t *)state = attr_int(node, "component_index");
    return 0;
}

static int take_init(const OpNode *node, void *state, Status *status) {
    *(QueueRequest *)state = (QueueRequest){true, attr_bool(node, "allow_small_batch")};
    return 0;
}

#define ACTION(function, extra_flags) \
    .flags = OP_STATEFUL | (extra_flags), .variant = &(const Action){function}, .cpu = action_cpu

OP_TABLE({"Barrier", "-> handle: ref string", QUEUE_NODE(QUEUE_BARRIER, QUEUE_COMPONENTS), .cpu = create_cpu},
         {"BarrierInsertMany", "handle: ref string, keys: string, values: T ->", "component_index: int",
          OP_STATE(int64_t, insert_init), ACTION(insert, 0)},
         {"BarrierTakeMany",
          "handle: ref string, num_elements: int32 -> indices: int64, keys: string, values: component_types[]",
          "allow_small_batch: bool = false; wait_for_incomplete: bool = false; timeout_ms: int = -1",
          OP_STATE(QueueRequest, take_init), ACTION(take, OP_BLOCKS)},
         {"BarrierClose", "handle: ref string ->", QUEUE_CLOSE, ACTION(shut, 0)},
         {"BarrierReadySize", "handle: ref string -> size: int32", ACTION(count_ready, 0)},
         {"BarrierIncompleteSize", "handle: ref string -> size: int32", ACTION(count_incomplete, 0)});
