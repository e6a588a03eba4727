#include "kernels/block.h"

static GMutex lock;
static GHashTable *by_data;

static void block_destroy(Object *object) {
    g_autofree Block *block = (Block *)object;
    g_mutex_lock(&lock);
    g_hash_table_remove(by_data, block->bytes->data);
    g_mutex_unlock(&lock);
    tensor_unref(block->bytes);
}

static Block *block_of(Tensor *bytes, Status *status) {
    LOCKED(&lock);
    by_data = by_data ?: g_hash_table_new(NULL, NULL);
    if (g_hash_table_contains(by_data, bytes->data)) {
        status_set(status, STATUS_INTERNAL, "The same memory was lent twice");
        return NULL;
    }
    Block *block = g_memdup2(&(Block){{1, block_destroy}, tensor_ref(bytes)}, sizeof *block);
    g_hash_table_insert(by_data, bytes->data, block);
    return block;
}

Block *block_new(size_t size, Status *status) {
    _cleanup_(tensor_unrefp) Tensor *bytes = tensor_new(DT_UINT8, SHAPE((int64_t)size), status);
    return bytes ? block_of(bytes, status) : NULL;
}

Block *block_over(void *data, size_t size, void *keeper, Status *status) {
    _cleanup_(tensor_unrefp) Tensor *base = tensor_new(DT_VARIANT, SHAPE(), status);
    _cleanup_(tensor_unrefp) Tensor *bytes = base ? tensor_view(base, DT_UINT8, SHAPE((int64_t)size), 0, status) : NULL;
    if (!bytes)
        return NULL;
    tensor_set_object(base, 0, object_ref(keeper));
    bytes->data = data;
    return block_of(bytes, status);
}

Block *block_find(const void *data, size_t size) {
    LOCKED(&lock);
    Block *block = by_data ? g_hash_table_lookup(by_data, data) : NULL;
    return block && tensor_bytes(block->bytes) == size ? block : NULL;
}
