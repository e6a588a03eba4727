/* A store that lets sparse tensors pass through queues as numbers. */
#include "common/memory.h"
#include "kernels/array/access.h"
#include "kernels/resource.h"
#include "kernels/sparse/batch.h"

typedef struct Stored {
    int64_t number;
    Tensor *parts[3];
} Stored;

typedef struct TensorsMap {
    Resource resource;
    GHashTable *stored; /* A set of Stored, by number. NULL until it is needed. */
    int64_t next_number;
} TensorsMap;

static void stored_free(void *pointer) {
    Stored *stored = pointer;
    for (int i = 0; i < 3; i++)
        tensor_unref(stored->parts[i]);
    memory_free(stored, sizeof *stored);
}

static void map_clear(Resource *resource) {
    g_clear_pointer(&((TensorsMap *)resource)->stored, g_hash_table_unref);
}

static GHashTable *map_table(TensorsMap *map) {
    if (!map->stored)
        map->stored = g_hash_table_new_full(g_int64_hash, g_int64_equal, stored_free, NULL);
    return map->stored;
}

static void map_describe(Resource *resource, ResourceInfo *info) {
    GHashTableIter all;
    g_hash_table_iter_init(&all, map_table((TensorsMap *)resource));
    int64_t count = 0;
    for (void *stored; g_hash_table_iter_next(&all, &stored, NULL); count++)
        for (int i = 0; i < 3; i++)
            info->bytes += (int64_t)tensor_bytes(((Stored *)stored)->parts[i]);
    g_snprintf(info->state, sizeof info->state, "%" PRId64 " sparse tensors", count);
}

static const ResourceKind map_kind = {"sparse-map", sizeof(TensorsMap), map_clear, .describe = map_describe};

static int map_setup(Resource *resource, Call *call) {
    map_table((TensorsMap *)resource);
    return 0;
}

static int map_op_init(const OpNode *node, void *state, Status *status) {
    return (*(Tensor **)state = handle_tensor_for_node(node, false, status)) ? 0 : -1;
}

static void map_op_destroy(void *state) {
    tensor_unref(*(Tensor **)state);
}

static TensorsMap *call_map(Call *call) {
    return handle_resolve(tensor_object(*(Tensor **)call->state, 0), &map_kind, map_setup, call);
}

static int add_cpu(Call *call) {
    bool many = call->kernel->op->variant;
    ITEMS(list);
    TRY(sparse_list_from_inputs(call, many, &list));
    _unref_ TensorsMap *map = call_map(call);
    if (!map || !call_output(call, 0, many ? SHAPE(list.count / 3) : SHAPE()))
        return -1;
    RESOURCE_LOCKED(&map->resource);
    for (int64_t i = 0; i < list.count / 3; i++) {
        Stored *stored = memory_alloc(sizeof *stored, call->status);
        if (!stored)
            return -1;
        tensor_set_index(call->out[0], i, stored->number = map->next_number++);
        for (int part = 0; part < 3; part++)
            stored->parts[part] = tensor_ref(list.at[3 * i + part]);
        g_hash_table_add(map_table(map), stored);
    }
    return 0;
}

static int take_cpu(Call *call) {
    const Tensor *numbers = call->in[0];
    TRY(tensor_check_rank(numbers, 1, "sparse_handles", call->status));
    _unref_ TensorsMap *map = call_map(call);
    if (!map)
        return -1;
    ITEMS(list);
    RESOURCE_LOCKED(&map->resource);
    const int64_t *wanted = numbers->data;
    for (int64_t i = 0; i < numbers->count; i++) {
        Stored *stored = g_hash_table_lookup(map_table(map), &wanted[i]);
        if (!stored)
            return call_invalid(call, "Unable to find SparseTensor: %" PRId64 " is not in the map", wanted[i]);
        TRY(items_extend(&list, &(Items){stored->parts, 3}, call->status));
    }
    TRY(sparse_list_to_outputs(call, &list, &numbers->shape));
    for (int64_t i = 0; i < numbers->count; i++)
        g_hash_table_remove(map->stored, &wanted[i]);
    return 0;
}

/* clang-format off */
#define MAP_OP "container: string = ''; shared_name: string = ''", TYPES_WITH_ZERO, OP_STATEFUL, \
    OP_STATE(Tensor *, map_op_init), .destroy = map_op_destroy
#define SPARSE "sparse_indices: int64, sparse_values: T, sparse_shape: int64"

OP_TABLE(
    {"AddSparseToTensorsMap", SPARSE " -> sparse_handle: int64", MAP_OP, .cpu = add_cpu},
    {"AddManySparseToTensorsMap", SPARSE " -> sparse_handles: int64", MAP_OP, .variant = "by row", .cpu = add_cpu},
    {"TakeManySparseFromTensorsMap", "sparse_handles: int64 -> sparse_indices: int64, sparse_values: dtype, "
     "sparse_shape: int64", MAP_OP, .cpu = take_cpu},
);
/* clang-format on */
