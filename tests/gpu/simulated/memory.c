#include "tests/gpu/simulated/memory.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/gpu/simulated/streams.h"

#define ARENA_SIZE ((size_t)1 << 38)
#define ALIGNMENT 256
#define GUARD_BYTE 0xfe

typedef struct Block {
    char *start;
    size_t size;
    int card; /* Negative for pinned memory. */
} Block;

static char *arena, *top;
static GTree *blocks;
static size_t held[CARDS_MAX];

size_t memory_held(int card) {
    return held[card];
}

static int compare_addresses(const void *a, const void *b, void *unused) {
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static void add_block(Block block) {
    if (!blocks)
        blocks = g_tree_new_full(compare_addresses, NULL, NULL, g_free);
    g_tree_insert(blocks, block.start, g_memdup2(&block, sizeof block));
}

static const Block *find_block(const void *address, size_t size) {
    if (!blocks)
        return NULL;
    GTreeNode *after = g_tree_upper_bound(blocks, address);
    GTreeNode *node = after ? g_tree_node_previous(after) : g_tree_node_last(blocks);
    const Block *block = node ? g_tree_node_value(node) : NULL;
    return block && (uintptr_t)address - (uintptr_t)block->start + size <= block->size ? block : NULL;
}

static void remove_block(void *start) {
    g_tree_remove(blocks, start);
    if (g_tree_nnodes(blocks) == 0)
        g_clear_pointer(&blocks, g_tree_unref);
}

bool memory_is_on_card(const void *address) {
    return arena && (uintptr_t)address - (uintptr_t)arena < ARENA_SIZE;
}

void memory_check(int card, const void *address, size_t size) {
    REQUIRE(memory_is_on_card(address), "%p is not on a card", address);
    const Block *block = find_block(address, size);
    REQUIRE(block, "%zu bytes at %p are freed or pass the end of their block", size, address);
    REQUIRE(block->card == card, "card %d uses memory of card %d", card, block->card);
}

void memory_check_guard(const void *address, const char *culprit) {
    const Block *block = find_block(address, 0);
    const unsigned char *guard = (const unsigned char *)block->start + block->size;
    REQUIRE(guard[0] == GUARD_BYTE && memcmp(guard, guard + 1, ALIGNMENT - 1) == 0,
            "%s wrote past the end of a block of %zu bytes", culprit, block->size);
}

static char *page_of(char *address) {
    return address - (uintptr_t)address % getpagesize();
}

static void protect(char *start, const char *end, bool accessible) {
    REQUIRE(mprotect(page_of(start), end - page_of(start), accessible ? PROT_READ | PROT_WRITE : PROT_NONE) == 0, "%s",
            g_strerror(errno));
}

void memory_set_accessible(bool accessible) {
    if (arena)
        protect(arena, top, accessible);
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
    ENTER();
    require_no_capture(__func__);
    FAIL_IF_RUINED(card_error());
    if (size > card_memory() - held[current_card()])
        return cudaErrorMemoryAllocation;
    if (!arena)
        arena = top = mmap(NULL, ARENA_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(arena != MAP_FAILED && top - arena + size < ARENA_SIZE / 2, "out of addresses");

    char *start = top;
    top += size + -size % ALIGNMENT + ALIGNMENT;
    protect(start, top, true);
    memset(start, 0xff, size);
    memset(start + size, GUARD_BYTE, ALIGNMENT);
    protect(start, top, false);

    add_block((Block){start, size, current_card()});
    held[current_card()] += size;
    simulated_state()->bytes_held += size;
    simulated_state()->allocations++;
    *devPtr = start;
    return cudaSuccess;
}

/* It does not wait, so work that still needs the block is caught when its turn comes. */
cudaError_t cudaFree(void *devPtr) {
    ENTER();
    require_no_capture(__func__);
    if (!devPtr)
        return card_error();
    const Block *block = find_block(devPtr, 0);
    REQUIRE(block && block->start == devPtr && block->card == current_card(), "%p is no block of this card", devPtr);
    char *first = page_of(block->start + getpagesize() - 1), *end = page_of(block->start + block->size);
    if (first < end)
        madvise(first, end - first, MADV_DONTNEED);
    held[block->card] -= block->size;
    simulated_state()->bytes_held -= block->size;
    remove_block(devPtr);
    return card_error();
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    ENTER();
    *total = card_memory();
    *free = *total - held[current_card()];
    return card_error();
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned int flags) {
    ENTER();
    require_no_capture(__func__);
    FAIL_IF_RUINED(card_error());
    *pHost = g_malloc(size);
    add_block((Block){*pHost, size, -1});
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *ptr) {
    ENTER();
    const Block *block = find_block(ptr, 0);
    REQUIRE(block && block->start == ptr && block->card < 0, "%p is not pinned", ptr);
    remove_block(ptr);
    g_free(ptr);
    return card_error();
}

typedef struct Copy {
    Work work;
    void *to;
    const void *from; /* NULL to fill. */
    size_t size;
    int byte;
} Copy;

static void run_copy(const Work *work) {
    const Copy *copy = container_of(work, Copy, work);
    if (copy->from)
        memcpy(copy->to, copy->from, copy->size);
    else
        memset(copy->to, copy->byte, copy->size);
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind, cudaStream_t stream) {
    ENTER();
    FAIL_IF_RUINED(card_error());
    bool up = kind == cudaMemcpyHostToDevice, down = kind == cudaMemcpyDeviceToHost;
    const void *host = up ? src : down ? dst : NULL;
    REQUIRE(!memory_is_on_card(host), "%p is not on the host", host);
    REQUIRE(host || kind == cudaMemcpyDeviceToDevice, "not simulated");
    REQUIRE(!host || find_block(host, count), "a copy of ordinary memory may wait for the card, or happen later");

    Copy *copy = work_new(sizeof(Copy), "a copy", run_copy);
    copy->to = dst;
    copy->from = src;
    copy->size = count;
    if (!down)
        work_use(&copy->work, dst, count, 1);
    if (!up)
        work_use(&copy->work, src, count, 1);
    simulated_state()->bytes_uploaded += up ? count : 0;
    simulated_state()->bytes_overlapped += up && other_stream_is_busy(stream) ? count : 0;
    simulated_state()->bytes_downloaded += down ? count : 0;
    stream_add(stream, &copy->work, NULL);
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
    ENTER();
    FAIL_IF_RUINED(card_error());
    Copy *copy = work_new(sizeof(Copy), "a fill", run_copy);
    copy->to = devPtr;
    copy->size = count;
    copy->byte = value;
    work_use(&copy->work, devPtr, count, 1);
    stream_add(stream, &copy->work, NULL);
    return cudaSuccess;
}
