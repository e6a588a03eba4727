#include "common/memory.h"

#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#define SMALLEST_LOG2 8
#define CLASSES_PER_DOUBLING 4
#define LARGEST_LOG2 48
#define N_CLASSES ((LARGEST_LOG2 - SMALLEST_LOG2) * CLASSES_PER_DOUBLING + 1)
#define N_THREAD_CLASSES (4 * CLASSES_PER_DOUBLING + 1) /* Up to 4 KiB. */
#define THREAD_CACHE_BYTES (1 << 20)
#define HUGE_PAGE (2 << 20)
#define SHARED_CACHE_SLACK (64 << 20)
/* Small, because one piece that lives on keeps it all. */
#define SLAB_BYTES 1024
#define LARGEST_PIECE 160

/* A block that is reused would hide use after free from AddressSanitizer. */
#ifdef __SANITIZE_ADDRESS__
#define REUSE_BLOCKS false
#else
#define REUSE_BLOCKS true
#endif

typedef struct FreeBlock {
    struct FreeBlock *next;
} FreeBlock;

/* Each piece follows a pointer to its slab. */
typedef struct Slab {
    atomic_size_t claimed_bytes; /* By live pieces, and by the thread that may still cut more. */
} Slab;

static atomic_size_t limit = SIZE_MAX / 2, used;

static struct {
    GMutex lock;
    FreeBlock *blocks[N_CLASSES];
    atomic_size_t bytes;
    size_t peak_used;
} shared;

static _Thread_local struct {
    FreeBlock *blocks[N_THREAD_CLASSES];
    size_t bytes, cap;
    Slab *slab;
    size_t slab_left;
    Slab *emptying; /* Pieces mostly go in the order they came, so a slab hears of several at once. */
    size_t emptied;
} own;

static unsigned class_of(size_t size) {
    if (size <= 1 << SMALLEST_LOG2)
        return 0;
    unsigned log2 = 63 - __builtin_clzl(size - 1);
    return (log2 - SMALLEST_LOG2) * CLASSES_PER_DOUBLING + ((size - 1) >> (log2 - 2) & 3) + 1;
}

static size_t class_size(unsigned size_class) {
    return (size_t)(CLASSES_PER_DOUBLING + size_class % CLASSES_PER_DOUBLING)
           << (size_class / CLASSES_PER_DOUBLING + SMALLEST_LOG2 - 2);
}

static void *pop(FreeBlock **list) {
    FreeBlock *block = *list;
    if (block)
        *list = block->next;
    return block;
}

static void push(FreeBlock **list, FreeBlock *block) {
    block->next = *list;
    *list = block;
}

static void *system_alloc(size_t size) {
    if (size < HUGE_PAGE || !REUSE_BLOCKS)
        return aligned_alloc(MEMORY_ALIGNMENT, size);
    void *block = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED)
        return NULL;
    madvise(block, size, MADV_HUGEPAGE);
    return block;
}

static void system_free(void *block, size_t size) {
    if (size < HUGE_PAGE || !REUSE_BLOCKS)
        free(block);
    else
        munmap(block, size);
}

static void empty_shared_cache(void) {
    for (unsigned size_class = 0; size_class < N_CLASSES; size_class++)
        for (void *block; (block = pop(&shared.blocks[size_class]));)
            system_free(block, class_size(size_class));
    shared.bytes = 0;
}

static void *take_shared(unsigned size_class, size_t now_used) {
    LOCKED(&shared.lock);
    shared.peak_used = MAX(shared.peak_used, now_used);
    void *block = pop(&shared.blocks[size_class]);
    if (block)
        shared.bytes -= class_size(size_class);
    else if (shared.bytes > 2 * shared.peak_used + SHARED_CACHE_SLACK || now_used + shared.bytes > limit)
        empty_shared_cache(); /* It holds sizes that nobody asks for any more. */
    return block;
}

static void *refuse(size_t size, Status *status) {
    status_set(status, STATUS_RESOURCE_EXHAUSTED,
               "Cannot allocate %zu bytes: %zu are in use and the limit (--memory-limit) is %zu", size, memory_used(),
               memory_limit());
    return NULL;
}

void *memory_alloc(size_t size, Status *status) {
    if (G_UNLIKELY(size > (size_t)1 << LARGEST_LOG2))
        return refuse(size, status);
    unsigned size_class = class_of(size);
    size_t bytes = class_size(size_class);
    if (size_class < N_THREAD_CLASSES && own.blocks[size_class]) {
        own.bytes -= bytes;
        return pop(&own.blocks[size_class]);
    }
    if (bytes > limit || (own.cap && size > own.cap))
        return refuse(size, status);

    void *block = NULL;
    size_t now_used = atomic_fetch_add(&used, bytes) + bytes;
    if (now_used <= limit)
        block = take_shared(size_class, now_used) ?: system_alloc(bytes);
    if (block)
        return block;
    used -= bytes;
    return refuse(size, status);
}

void memory_free(void *block, size_t size) {
    if (!block)
        return;
    unsigned size_class = class_of(size);
    size_t bytes = class_size(size_class);
    if (REUSE_BLOCKS && size_class < N_THREAD_CLASSES && own.bytes < THREAD_CACHE_BYTES) {
        own.bytes += bytes;
        push(&own.blocks[size_class], block);
        return;
    }
    used -= bytes;
    if (!REUSE_BLOCKS) {
        system_free(block, bytes);
        return;
    }
    LOCKED(&shared.lock);
    shared.bytes += bytes;
    push(&shared.blocks[size_class], block);
}

static size_t piece_bytes(size_t size) {
    return sizeof(Slab *) + ((size + sizeof(Slab *) - 1) & -sizeof(Slab *));
}

static void slab_release(Slab *slab, size_t bytes) {
    if (atomic_fetch_sub_explicit(&slab->claimed_bytes, bytes, memory_order_acq_rel) == bytes)
        memory_free(slab, SLAB_BYTES);
}

static void retire_slab(void) {
    if (own.slab)
        slab_release(g_steal_pointer(&own.slab), sizeof(Slab) + own.slab_left);
    own.slab_left = 0;
}

void *memory_alloc_piece(size_t size, Status *status) {
    if (size > LARGEST_PIECE || !REUSE_BLOCKS)
        return memory_alloc(size, status);
    if (own.slab_left < piece_bytes(size)) {
        retire_slab();
        if (!(own.slab = memory_alloc(SLAB_BYTES, status)))
            return NULL;
        atomic_init(&own.slab->claimed_bytes, SLAB_BYTES);
        own.slab_left = SLAB_BYTES - sizeof(Slab);
    }
    Slab **header = (Slab **)((char *)own.slab + SLAB_BYTES - own.slab_left);
    own.slab_left -= piece_bytes(size);
    *header = own.slab;
    return header + 1;
}

static void start_emptying(Slab *slab) {
    if (own.emptying)
        slab_release(own.emptying, own.emptied);
    own.emptying = slab;
    own.emptied = 0;
}

void memory_free_piece(void *piece, size_t size) {
    if (size > LARGEST_PIECE || !REUSE_BLOCKS) {
        memory_free(piece, size);
        return;
    }
    if (((Slab **)piece)[-1] != own.emptying)
        start_emptying(((Slab **)piece)[-1]);
    own.emptied += piece_bytes(size);
}

void memory_trim_thread(void) {
    start_emptying(NULL);
    retire_slab();
    for (unsigned size_class = 0; size_class < N_THREAD_CLASSES; size_class++)
        for (void *block; (block = pop(&own.blocks[size_class]));)
            system_free(block, class_size(size_class));
    used -= own.bytes;
    own.bytes = 0;
}

void memory_trim(void) {
    memory_trim_thread();
    g_mutex_lock(&shared.lock);
    empty_shared_cache();
    shared.peak_used = 0;
    g_mutex_unlock(&shared.lock);
    malloc_trim(0);
}

void memory_cap_thread(size_t bytes) {
    own.cap = bytes;
}

void memory_set_limit(size_t bytes) {
    limit = bytes;
}

size_t memory_limit(void) {
    return limit;
}

size_t memory_used(void) {
    return used;
}
