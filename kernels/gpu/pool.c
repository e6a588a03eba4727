/* Freed blocks are kept by size class. The lowest address is reused first, so that a step which starts with the same
 * blocks free as the last one gets the same addresses, and can be replayed. */
#include "kernels/gpu/pool.h"

#include "kernels/gpu/internal.h"

#define SMALLEST_BLOCK ((size_t)512)
#define CLASS_BITS 3 /* Eight classes in each doubling. */

static _Thread_local size_t cap;

size_t gpu_cap_thread(size_t bytes) {
    size_t before = cap;
    cap = bytes;
    return before;
}

static size_t round_to_class(size_t size) {
    size_t step = MAX(((size_t)1 << (63 - __builtin_clzl(size | 1))) >> CLASS_BITS, SMALLEST_BLOCK);
    return (MAX(size, 1) + step - 1) & -step;
}

static int compare_addresses(const void *a, const void *b) {
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static void *reuse(Pool *pool, size_t size) {
    LOCKED(&pool->lock);
    GTree *blocks = pool->spare ? g_hash_table_lookup(pool->spare, GSIZE_TO_POINTER(size)) : NULL;
    GTreeNode *lowest = blocks ? g_tree_node_first(blocks) : NULL;
    if (!lowest || (cap && pool->used + size > cap))
        return NULL;
    void *block = g_tree_node_key(lowest);
    g_tree_remove(blocks, block);
    pool->used += size;
    return block;
}

void gpu_free(Gpu *gpu, void *block, size_t size) {
    Pool *pool = &gpu->pool;
    size = round_to_class(size);
    LOCKED(&pool->lock);
    if (!pool->spare)
        pool->spare = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_tree_unref);
    GTree *blocks = g_hash_table_lookup(pool->spare, GSIZE_TO_POINTER(size));
    if (!blocks)
        g_hash_table_insert(pool->spare, GSIZE_TO_POINTER(size), blocks = g_tree_new(compare_addresses));
    g_tree_insert(blocks, block, NULL);
    pool->used -= size;
}

size_t gpu_bytes_held(Gpu *gpu) {
    LOCKED(&gpu->pool.lock);
    return gpu->pool.held;
}

static GHashTable *take_spare(Pool *pool) {
    LOCKED(&pool->lock);
    pool->held = pool->used;
    return g_steal_pointer(&pool->spare);
}

void pool_trim(Gpu *gpu) {
    g_autoptr(GHashTable) spare = take_spare(&gpu->pool);
    if (!spare)
        return;
    replays_clear(gpu); /* They name these blocks. */
    GHashTableIter classes;
    g_hash_table_iter_init(&classes, spare);
    for (void *blocks; g_hash_table_iter_next(&classes, NULL, &blocks);)
        for (GTreeNode *node = g_tree_node_first(blocks); node; node = g_tree_node_next(node))
            gpu->backend->release(gpu->context, g_tree_node_key(node));
}

static void *take_from_card(Gpu *gpu, size_t size, Status *status) {
    size_t held = gpu_bytes_held(gpu);
    if (cap && held + size > cap) {
        status_format(status, STATUS_RESOURCE_EXHAUSTED,
                      "%zu more bytes of GPU %d would pass the %zu that per_process_gpu_memory_fraction or "
                      "--gpu-memory-fraction allows, with %zu in use",
                      size, gpu->index, cap, held);
        return NULL;
    }
    void *block = gpu->backend->allocate(gpu->context, size, status);
    if (!block) {
        gpu_failed(gpu, status);
        return NULL;
    }
    LOCKED(&gpu->pool.lock);
    gpu->pool.held += size;
    gpu->pool.used += size;
    return block;
}

void *gpu_alloc(Gpu *gpu, size_t size, Status *status) {
    size = round_to_class(size);
    void *block = reuse(&gpu->pool, size);
    if (block)
        return block;
    REC_LOCKED(&gpu->lock);
    if (gpu_open(gpu, status) < 0)
        return NULL;
    STATUS(before_trimming);
    if ((block = take_from_card(gpu, size, &before_trimming)) || gpu_submit(gpu, true, status) < 0)
        return block;
    pool_trim(gpu);
    return take_from_card(gpu, size, status);
}
