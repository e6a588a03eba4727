/* Staging areas: tuples by key, which can be put and taken in parts. The plain kind numbers its tuples itself. There is
 * no handle, so every op names its area. */
#include <stdio.h>

#include "common/memory.h"
#include "kernels/collections/join.h"
#include "kernels/state/waitable.h"

typedef struct Tuple {
    int64_t key;
    Items values; /* NULL for one that has not come or has gone. */
} Tuple;

typedef struct Area {
    Waitable waitable;
    int64_t capacity, memory_limit; /* 0 for none. */
    int64_t bytes, next_key;
    GTree *complete, *incomplete;
} Area;

typedef struct AreaNode {
    Tensor *handle;
    int64_t capacity, memory_limit, width;
} AreaNode;

/* The `variant` of a row. */
typedef struct Action {
    Attempt *attempt;
    bool keyed;     /* Input 0 is the key. */
    bool selective; /* The next input lists the positions in the tuple. */
    bool peeks;
} Action;

static const Action *action_of(const Call *call) {
    return call->kernel->op->variant;
}

static int compare_keys(const void *a, const void *b, void *unused) {
    int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;
    return (left > right) - (left < right);
}

static void tuple_free(void *tuple) {
    items_clear(&((Tuple *)tuple)->values);
    memory_free(tuple, sizeof(Tuple));
}

static int64_t count_present(const Tuple *tuple) {
    int64_t count = 0;
    for (int64_t i = 0; i < tuple->values.count; i++)
        count += tuple->values.at[i] != NULL;
    return count;
}

static int empty(Waitable *waitable, Call *call) {
    Area *area = (Area *)waitable;
    g_tree_remove_all(area->complete);
    g_tree_remove_all(area->incomplete);
    area->bytes = 0;
    return 0;
}

static void area_clear(Resource *resource) {
    empty((Waitable *)resource, NULL);
    waitable_evict((Waitable *)resource);
}

static void area_finalize(Resource *resource) {
    g_tree_destroy(((Area *)resource)->complete);
    g_tree_destroy(((Area *)resource)->incomplete);
    waitable_finalize(resource);
}

static void area_describe(Resource *resource, ResourceInfo *info) {
    const Area *area = (Area *)resource;
    info->bytes = area->bytes;
    snprintf(info->state, sizeof info->state, "%d elements", g_tree_nnodes(area->complete));
}

static const ResourceKind area_kind = {"staging area", sizeof(Area), area_clear, area_finalize, area_describe};

static int setup(Resource *resource, Call *call) {
    const AreaNode *node = call->state;
    Area *area = (Area *)resource;
    waitable_setup(&area->waitable, "Staging", "room or elements in staging area");
    area->capacity = node->capacity;
    area->memory_limit = node->memory_limit;
    area->complete = g_tree_new_full(compare_keys, NULL, NULL, tuple_free);
    area->incomplete = g_tree_new_full(compare_keys, NULL, NULL, tuple_free);
    return 0;
}

/* Where in the tuple the call's value `i` belongs. */
static int64_t position(const Call *call, int i) {
    return action_of(call)->selective ? tensor_index(call->in[action_of(call)->keyed], i) : i;
}

static int check_positions(Call *call, int count, int64_t width) {
    if (!action_of(call)->selective)
        return count == width ? 0 : call_invalid(call, "The op has %d types for %" PRId64 " values", count, width);
    if (count == 0 || call->in[action_of(call)->keyed]->count != count)
        return call_invalid(call, "There must be at least one value, and one index for each");
    for (int i = 0; i < count; i++)
        if (position(call, i) <= (i > 0 ? position(call, i - 1) : -1) || position(call, i) >= width)
            return call_invalid(call, "The indices must ascend within [0, %" PRId64 ")", width);
    return 0;
}

static Tuple *start_tuple(int64_t key, int64_t width, Status *status) {
    Tuple *tuple = memory_alloc(sizeof *tuple, status);
    if (!tuple)
        return NULL;
    *tuple = (Tuple){key};
    if (items_resize(&tuple->values, width, status) == 0)
        return tuple;
    tuple_free(tuple);
    return NULL;
}

static int put(Waitable *waitable, Call *call) {
    Area *area = (Area *)waitable;
    int skipped = action_of(call)->keyed ? 2 : 0, count = call->n_in - skipped;
    int64_t width = ((AreaNode *)call->state)->width, bytes = 0;
    Tensor **values = call->in + skipped;
    TRY(check_positions(call, count, width));
    for (int i = 0; i < count; i++)
        bytes += (int64_t)tensor_bytes(values[i]);
    if (area->memory_limit > 0 && bytes > area->memory_limit)
        return status_set(call->status, STATUS_RESOURCE_EXHAUSTED,
                          "%" PRId64 " bytes can never fit in a staging area with a memory_limit of %" PRId64, bytes,
                          area->memory_limit);
    if ((area->memory_limit > 0 && area->bytes + bytes > area->memory_limit) ||
        (area->capacity > 0 && count == width && g_tree_nnodes(area->complete) >= area->capacity))
        return CALL_PARKED;

    TRY(memory_check(call->status));
    int64_t key = skipped ? tensor_index(call->in[0], 0) : area->next_key;
    Tuple *tuple = count < width ? g_tree_lookup(area->incomplete, &key) : NULL;
    if (tuple)
        TRY(check_positions(call, count, tuple->values.count));
    for (int i = 0; tuple && i < count; i++)
        if (tuple->values.at[position(call, i)])
            return call_invalid(call, "Value %" PRId64 " of key %" PRId64 " was already initialized", position(call, i),
                                key);
    bool completes = tuple ? count_present(tuple) + count == tuple->values.count : count == width;
    if (completes && g_tree_lookup(area->complete, &key))
        return call_invalid(call, "The staging area already holds key %" PRId64, key);
    if (tuple)
        g_tree_steal(area->incomplete, &key);
    else if (!(tuple = start_tuple(key, width, call->status)))
        return -1;
    for (int i = 0; i < count; i++)
        items_set(&tuple->values, position(call, i), values[i]);
    g_tree_insert(completes ? area->complete : area->incomplete, &tuple->key, tuple);
    area->bytes += bytes;
    area->next_key++;
    return 0;
}

/* The one with the call's key, or else the first, or for a peek as many places behind that as it says. */
static Tuple *find_tuple(const Area *area, const Call *call) {
    const Action *action = action_of(call);
    int64_t key = action->keyed || action->peeks ? tensor_index(call->in[0], 0) : 0;
    GTreeNode *first = g_tree_node_first(area->complete);
    if (first && !action->keyed)
        key += *(int64_t *)g_tree_node_key(first);
    return g_tree_lookup(area->complete, &key);
}

static int get(Waitable *waitable, Call *call) {
    Area *area = (Area *)waitable;
    const Action *action = action_of(call);
    Tuple *tuple = find_tuple(area, call);
    if (!tuple)
        return CALL_PARKED;
    int skipped = action->selective && !action->keyed, count = call->n_out - skipped;
    TRY(check_positions(call, count, tuple->values.count));
    for (int i = 0; i < count; i++) {
        Tensor *value = tuple->values.at[position(call, i)];
        if (!value)
            return call_invalid(call, "Tensor at index '%" PRId64 "' for key '%" PRId64 "' has already been removed.",
                                position(call, i), tuple->key);
        if (value->dtype != call->kernel->output_types[skipped + i])
            return call_invalid(call, "Staged value %d is %s, not %s", i, dtype_name(value->dtype),
                                dtype_name(call->kernel->output_types[skipped + i]));
        call_forward(call, skipped + i, value);
    }
    if (skipped)
        TRY(call_output_count(call, tuple->key));
    for (int i = 0; i < count && !action->peeks; i++) {
        area->bytes -= (int64_t)tensor_bytes(call->out[skipped + i]);
        items_set(&tuple->values, position(call, i), NULL);
    }
    if (!action->peeks && count_present(tuple) == 0)
        g_tree_remove(area->complete, &tuple->key);
    return 0;
}

static int count_complete(Waitable *waitable, Call *call) {
    return call_output_count(call, g_tree_nnodes(((Area *)waitable)->complete));
}

static int count_incomplete(Waitable *waitable, Call *call) {
    return call_output_count(call, g_tree_nnodes(((Area *)waitable)->incomplete));
}

static int area_init(const OpNode *node, void *state, Status *status) {
    AreaNode *own = state;
    *own = (AreaNode){handle_tensor_for_node(node, false, status), attr_int(node, "capacity"),
                      attr_int(node, "memory_limit"), (int64_t)attr_list(node, "dtypes")->n_type};
    return own->handle ? 0 : -1;
}

static void area_destroy(void *state) {
    tensor_unref(((AreaNode *)state)->handle);
}

static int area_cpu(Call *call) {
    const Action *action = action_of(call);
    if (action->keyed && call->in[0]->count != 1)
        return call_invalid(call, "key must be an int64 scalar, but has shape %s", SHAPE_TEXT(&call->in[0]->shape));
    if (!action->keyed && action->peeks && (call->in[0]->shape.rank > 0 || tensor_index(call->in[0], 0) < 0))
        return call_invalid(call, "index must be scalar and non-negative");
    _unref_ Area *area = handle_resolve(tensor_object(((AreaNode *)call->state)->handle, 0), &area_kind, setup, call);
    if (!area)
        return -1;
    RESOURCE_LOCKED(&area->waitable.resource);
    return waitable_attempt(&area->waitable, call, action->attempt);
}

#define AREA(extra_flags, ...) \
    "capacity: int = 0; memory_limit: int = 0; dtypes: list(type); container: string = ''; shared_name: string = ''", \
        .flags = OP_STATEFUL | (extra_flags), .variant = &(const Action){__VA_ARGS__}, OP_STATE(AreaNode, area_init), \
        .destroy = area_destroy, .cpu = area_cpu
#define KEYED "key: int64, indices: int32"

/* clang-format off */
/* Both kinds of map give out the lowest key first. */
#define MAP_ROWS(map) \
    {map "Stage", KEYED ", values: fake_dtypes[] ->", AREA(OP_BLOCKS, put, true, true)}, \
    {map "Unstage", KEYED " -> values: dtypes[]", AREA(OP_BLOCKS, get, true, true)}, \
    {map "Peek", KEYED " -> values: dtypes[]", AREA(OP_BLOCKS, get, true, true, .peeks = true)}, \
    {map "UnstageNoKey", "indices: int32 -> key: int64, values: dtypes[]", AREA(OP_BLOCKS, get, .selective = true)}, \
    {map "Size", "-> size: int32", AREA(0, count_complete)}, \
    {map "IncompleteSize", "-> size: int32", AREA(0, count_incomplete)}, \
    {map "Clear", "->", AREA(0, empty)}

OP_TABLE(
    {"Stage", "values: dtypes[] ->", AREA(OP_BLOCKS, put)},
    {"Unstage", "-> values: dtypes[]", AREA(OP_BLOCKS, get)},
    {"StagePeek", "index: int32 -> values: dtypes[]", AREA(OP_BLOCKS, get, .peeks = true)},
    {"StageSize", "-> size: int32", AREA(0, count_complete)},
    {"StageClear", "->", AREA(0, empty)},
    MAP_ROWS("Map"),
    MAP_ROWS("OrderedMap"),
);
/* clang-format on */
