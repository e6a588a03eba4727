#include "common/memory.h"

#include <malloc.h>
#include <sanitizer/asan_interface.h>

#include "common/footprint.h"

#define SMALLEST_LOG2 8
#define CLASSES_PER_DOUBLING 4
#define LARGEST_LOG2 48
#define N_CLASSES ((LARGEST_LOG2 - SMALLEST_LOG2) * CLASSES_PER_DOUBLING + 1)
#define N_THREAD_CLASSES (4 * CLASSES_PER_DOUBLING + 1) /* Up to 4 KiB. */
#define THREAD_CACHE_BYTES (1 << 20)
/* Small blocks pass between a thread and the others in bundles, or thousands of them would queue for the lock. */
#define BUNDLE_BLOCKS 32
#define SHARED_CACHE_SLACK (64 << 20)
#define RESERVE_BYTES (16 << 20)
#define LARGEST_FROM_RESERVE (4 << 20) /* An arena's largest block. */
#define MARGIN_FRACTION 32
#define LEAST_MARGIN_BYTES (4 << 20)
/* Small, because one piece that lives on keeps it all. */
#define SLAB_BYTES 1024
#define LARGEST_PIECE 160

typedef struct FreeBlock {
    struct FreeBlock *next;
    struct FreeBlock *next_bundle; /* In the first of a bundle. */
} FreeBlock;

/* Each piece follows a pointer to its slab. */
typedef struct Slab {
    atomic_size_t claimed_bytes; /* By live pieces, and by the thread that may still cut more. */
} Slab;

static atomic_size_t limit = SIZE_MAX / 2, used;

static struct {
    GMutex lock;
    FreeBlock *blocks[N_CLASSES];
    FreeBlock *_Atomic bundles[N_THREAD_CLASSES];
    atomic_size_t bytes;
    size_t peak_used;
} shared;

static _Thread_local struct {
    FreeBlock *blocks[N_THREAD_CLASSES];
    unsigned counts[N_THREAD_CLASSES];
    size_t bytes, cap;
    bool may_use_reserve, trims_at_exit;
    Slab *slab;
    size_t slab_left;
    Slab *emptying; /* Pieces mostly go in the order they came, so a slab hears of several at once. */
    size_t emptied;
} own;

static void trim_at_exit(void *unused) {
    memory_trim_thread();
    own.trims_at_exit = false;
}

/* Any thread may come to keep something, even one of gRPC's, and those come and go. */
static void remember_to_trim(void) {
    static GPrivate key = G_PRIVATE_INIT(trim_at_exit);
    if (G_UNLIKELY(!own.trims_at_exit))
        g_private_set(&key, &key);
    own.trims_at_exit = true;
}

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
    if (block) /* A long list has left the cache, and each link would be a wait. */
        __builtin_prefetch(*list = block->next, 1);
    return block;
}

static void push(FreeBlock **list, FreeBlock *block) {
    block->next = *list;
    *list = block;
}

/* A large request is in gRPC's buffers and in a tensor at once, so kept blocks leave half of what is free to those. */
static bool may_keep(size_t bytes) {
    return used + footprint_rest + 2 * bytes <= limit;
}

static void free_list(FreeBlock *list, unsigned size_class) {
    for (void *block; (block = pop(&list));)
        footprint_free(block, class_size(size_class));
}

static FreeBlock *pop_bundle(unsigned size_class) {
    FreeBlock *bundle = shared.bundles[size_class];
    if (bundle)
        shared.bundles[size_class] = bundle->next_bundle;
    return bundle;
}

static void empty_shared_cache(void) {
    for (unsigned size_class = 0; size_class < N_THREAD_CLASSES; size_class++)
        for (FreeBlock *bundle; (bundle = pop_bundle(size_class));)
            free_list(bundle, size_class);
    for (unsigned size_class = 0; size_class < N_CLASSES; size_class++)
        free_list(g_steal_pointer(&shared.blocks[size_class]), size_class);
    shared.bytes = 0;
}

static void *take_shared(unsigned size_class, size_t now_used) {
    LOCKED(&shared.lock);
    shared.peak_used = MAX(shared.peak_used, now_used);
    void *block = pop(&shared.blocks[size_class]);
    if (block)
        shared.bytes -= class_size(size_class);
    else if (shared.bytes > 2 * shared.peak_used + SHARED_CACHE_SLACK || !may_keep(shared.bytes))
        empty_shared_cache(); /* It holds sizes that nobody asks for any more. */
    return block;
}

static bool fits_after_all(size_t now_used, size_t bytes) {
    if (own.may_use_reserve && bytes > 0 && bytes <= LARGEST_FROM_RESERVE)
        return now_used <= limit + RESERVE_BYTES;
    if (now_used > limit)
        return false;
    footprint_squeeze(bytes >= HUGE_PAGE);
    return now_used + footprint_rest <= limit;
}

static bool fits(size_t now_used, size_t bytes) {
    return G_LIKELY(now_used + footprint_rest <= limit) || fits_after_all(now_used, bytes);
}

static int explain_full(Status *status) {
    return status_set(
        status, STATUS_RESOURCE_EXHAUSTED,
        "Tensors and graphs take %zu bytes, and the rest of flowd %zu, of the %zu that --memory-limit allows",
        memory_used(), (size_t)footprint_rest, memory_limit());
}

static void *refuse(size_t size, Status *status) {
    explain_full(status);
    status_prefix(status, "Cannot allocate %zu bytes", size);
    return NULL;
}

/* For a thread that has no block of the class. */
static bool take_bundle(unsigned size_class) {
    size_t bytes = BUNDLE_BLOCKS * class_size(size_class);
    if (!shared.bundles[size_class] || !may_keep(bytes))
        return false;
    LOCKED(&shared.lock);
    if (!(own.blocks[size_class] = pop_bundle(size_class)))
        return false;
    own.counts[size_class] = BUNDLE_BLOCKS;
    remember_to_trim();
    own.bytes += bytes;
    shared.bytes -= bytes;
    size_t now_used = atomic_fetch_add(&used, bytes) + bytes;
    shared.peak_used = MAX(shared.peak_used, now_used);
    return true;
}

static void give_bundle(unsigned size_class) {
    size_t bytes = BUNDLE_BLOCKS * class_size(size_class);
    FreeBlock *bundle = own.blocks[size_class], *last = bundle;
    for (int i = 1; i < BUNDLE_BLOCKS; i++)
        last = last->next;
    own.blocks[size_class] = g_steal_pointer(&last->next);
    own.counts[size_class] -= BUNDLE_BLOCKS;
    own.bytes -= bytes;
    used -= bytes;
    if (!may_keep(shared.bytes + bytes)) {
        free_list(bundle, size_class);
        return;
    }
    LOCKED(&shared.lock);
    shared.bytes += bytes;
    bundle->next_bundle = shared.bundles[size_class];
    shared.bundles[size_class] = bundle;
}

void *memory_alloc(size_t size, Status *status) {
    if (G_UNLIKELY(size > (size_t)1 << LARGEST_LOG2))
        return refuse(size, status);
    unsigned size_class = class_of(size);
    size_t bytes = class_size(size_class);
    if (size_class < N_THREAD_CLASSES && (own.blocks[size_class] || take_bundle(size_class))) {
        own.bytes -= bytes;
        own.counts[size_class]--;
        return pop(&own.blocks[size_class]);
    }
    if (bytes > limit || (own.cap && size > own.cap))
        return refuse(size, status);

    void *block = NULL;
    size_t now_used = atomic_fetch_add(&used, bytes) + bytes;
    if (fits(now_used, bytes) && !(block = take_shared(size_class, now_used))) {
        footprint_refresh();
        block = fits(now_used, bytes) ? footprint_alloc(bytes) : NULL;
    }
    if (block) {
        ASAN_POISON_MEMORY_REGION((char *)block + size, bytes - size); /* Or rounding up would hide an overrun. */
        return block;
    }
    used -= bytes;
    return refuse(size, status);
}

void memory_free(void *block, size_t size) {
    if (!block)
        return;
    unsigned size_class = class_of(size);
    size_t bytes = class_size(size_class);
    if (REUSE_BLOCKS && size_class < N_THREAD_CLASSES) {
        remember_to_trim();
        own.bytes += bytes;
        push(&own.blocks[size_class], block);
        if (++own.counts[size_class] >= BUNDLE_BLOCKS && own.bytes > THREAD_CACHE_BYTES)
            give_bundle(size_class);
        return;
    }
    used -= bytes;
    if (!REUSE_BLOCKS || !may_keep(shared.bytes + bytes)) {
        footprint_free(block, bytes);
        return;
    }
    LOCKED(&shared.lock);
    shared.bytes += bytes;
    push(&shared.blocks[size_class], block);
}

bool memory_claim(size_t size) {
    if (fits(atomic_fetch_add(&used, size) + size, size))
        return true;
    used -= size;
    return false;
}

void memory_unclaim(size_t size) {
    used -= size;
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
        remember_to_trim();
        if (!(own.slab = memory_alloc(SLAB_BYTES, status)))
            return NULL;
        atomic_init(&own.slab->claimed_bytes, SLAB_BYTES);
        own.slab_left = SLAB_BYTES - sizeof(Slab);
        /* Slabs lie anywhere, so the processor cannot guess the next. */
        const char *next = (const char *)own.blocks[class_of(SLAB_BYTES)];
        for (int offset = 0; next && offset < SLAB_BYTES; offset += MEMORY_ALIGNMENT)
            __builtin_prefetch(next + offset, 1);
    }
    Slab **header = (Slab **)((char *)own.slab + SLAB_BYTES - own.slab_left);
    own.slab_left -= piece_bytes(size);
    *header = own.slab;
    return header + 1;
}

static void start_emptying(Slab *slab) {
    if (own.emptying)
        slab_release(own.emptying, own.emptied);
    remember_to_trim();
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
    for (unsigned size_class = 0; size_class < N_THREAD_CLASSES; size_class++) {
        free_list(g_steal_pointer(&own.blocks[size_class]), size_class);
        own.counts[size_class] = 0;
    }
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

int memory_check(Status *status) {
    footprint_refresh();
    if (shared.bytes > 0 && !may_keep(shared.bytes / 2)) {
        LOCKED(&shared.lock);
        empty_shared_cache();
    }
    return fits(used + MAX(limit / MARGIN_FRACTION, LEAST_MARGIN_BYTES), 0) ? 0 : explain_full(status);
}

bool memory_allow_reserve(bool allow) {
    bool before = own.may_use_reserve;
    own.may_use_reserve = allow;
    return before;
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
