#include "kernels/collections/items.h"

#include <inttypes.h>

#include "common/memory.h"

typedef struct Block {
    size_t size;
    int64_t count; /* These two are set once the block is waiting to be freed. */
    struct Block *next;
    Tensor *at[];
} Block;

static Block *block_of(const Items *items) {
    return container_of(items->at, Block, at);
}

static int reserve(Items *items, int64_t count, Status *status) {
    size_t needed = sizeof(Block) + count * sizeof(Tensor *), size = items->at ? block_of(items)->size : 0;
    if (needed <= size)
        return 0;
    Block *block = memory_alloc_piece(MAX(needed, 2 * size), status);
    if (!block)
        return -1;
    block->size = MAX(needed, 2 * size);
    if (items->at) {
        memcpy(block->at, items->at, items->count * sizeof(Tensor *));
        memory_free_piece(block_of(items), size);
    }
    items->at = block->at;
    return 0;
}

int items_resize(Items *items, int64_t count, Status *status) {
    if (count < 0 || count > INT32_MAX)
        return status_invalid(status, "The number of elements must be non-negative and fit int32, but is %" PRId64,
                              count);
    TRY(reserve(items, count, status));
    while (items->count > count)
        tensor_unref(items->at[--items->count]);
    while (items->count < count)
        items->at[items->count++] = NULL;
    return 0;
}

void items_set(Items *items, int64_t index, Tensor *tensor) {
    Tensor *old = items->at[index];
    items->at[index] = tensor ? tensor_ref(tensor) : NULL;
    tensor_unref(old);
}

int items_append(Items *items, Tensor *tensor, Status *status) {
    TRY(items_resize(items, items->count + 1, status));
    items_set(items, items->count - 1, tensor);
    return 0;
}

int items_extend(Items *items, const Items *source, Status *status) {
    int64_t start = items->count;
    TRY(items_resize(items, start + source->count, status));
    for (int64_t i = 0; i < source->count; i++)
        items_set(items, start + i, source->at[i]);
    return 0;
}

void items_clear(Items *items) {
    static _Thread_local Block *waiting;
    static _Thread_local bool freeing;
    if (!items->at)
        return;
    Block *block = block_of(items);
    block->count = items->count;
    block->next = waiting;
    waiting = block;
    *items = (Items){0};
    if (freeing)
        return;
    freeing = true;
    while ((block = waiting)) {
        waiting = block->next;
        for (int64_t i = 0; i < block->count; i++) {
            __builtin_prefetch(block->at[MIN(i + 12, block->count - 1)], 1);
            tensor_unref(block->at[i]);
        }
        memory_free_piece(block, block->size);
    }
    freeing = false;
}
