#include "daemon/eager/tensor-store.h"

#include <inttypes.h>

#include "common/memory.h"

struct TensorStore {
    GMutex lock;
    GHashTable *entries; /* A set of StoredTensor. */
};

static guint entry_hash(const void *key) {
    const TensorId *id = key;
    return g_int64_hash(&id->operation) * 31 + id->output;
}

static gboolean entry_equal(const void *a, const void *b) {
    const TensorId *left = a, *right = b;
    return left->operation == right->operation && left->output == right->output;
}

static void entry_clear(void *entry) {
    tensor_unref(((StoredTensor *)entry)->tensor);
}

static void entry_free(void *entry) {
    entry_clear(entry);
    memory_free(entry, sizeof(StoredTensor));
}

TensorStore *tensor_store_new(void) {
    TensorStore *store = g_new0(TensorStore, 1);
    store->entries = g_hash_table_new_full(entry_hash, entry_equal, entry_free, NULL);
    return store;
}

void tensor_store_free(TensorStore *store) {
    g_hash_table_destroy(store->entries);
    g_free(store);
}

/* The caller frees the entry once the lock is released: the last handle of a resource may take long to go. */
static StoredTensor *take(TensorStore *store, TensorId id) {
    void *entry = NULL;
    g_hash_table_steal_extended(store->entries, &id, &entry, NULL);
    return entry;
}

int tensor_store_put(TensorStore *store, TensorId id, Tensor *tensor, Status *status) {
    StoredTensor *entry = memory_alloc(sizeof *entry, status);
    if (!entry)
        return -1;
    *entry = (StoredTensor){id, tensor ? tensor_ref(tensor) : NULL};
    g_mutex_lock(&store->lock);
    StoredTensor *dropped = !tensor && g_hash_table_contains(store->entries, &id) ? entry : take(store, id);
    if (dropped != entry)
        g_hash_table_add(store->entries, entry);
    g_mutex_unlock(&store->lock);
    if (dropped)
        entry_free(dropped);
    return 0;
}

/* ClusterCoordinator takes these words for a task that has restarted. */
static int not_stored(TensorId id, Status *status) {
    return status_invalid(status, "Unable to find the relevant tensor remote_handle: output %d of operation %" PRId64,
                          id.output, id.operation);
}

Tensor *tensor_store_get(TensorStore *store, TensorId id, Status *status) {
    LOCKED(&store->lock);
    const StoredTensor *entry = g_hash_table_lookup(store->entries, &id);
    if (entry && entry->tensor)
        return tensor_ref(entry->tensor);
    not_stored(id, status);
    return NULL;
}

int tensor_store_release(TensorStore *store, TensorId id, Status *status) {
    g_mutex_lock(&store->lock);
    StoredTensor *entry = take(store, id);
    g_mutex_unlock(&store->lock);
    if (!entry)
        return not_stored(id, status);
    entry_free(entry);
    return 0;
}

GArray *tensor_store_list(TensorStore *store) {
    GArray *list = g_array_new(FALSE, FALSE, sizeof(StoredTensor));
    g_array_set_clear_func(list, entry_clear);
    LOCKED(&store->lock);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, store->entries);
    for (StoredTensor *entry; g_hash_table_iter_next(&iterator, (void **)&entry, NULL);)
        if (entry->tensor)
            g_array_append_vals(list, &(StoredTensor){entry->id, tensor_ref(entry->tensor)}, 1);
    return list;
}
