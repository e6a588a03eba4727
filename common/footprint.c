#include "common/footprint.h"

#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define MEASURE_EVERY_US 10000
#define SQUEEZE_EVERY_US 100000
#define WORTH_SQUEEZING_BYTES (1 << 20)
#define NOTIFIED_FRACTION 128

/* Most of a sanitized process is the sanitizer's own. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define MEASURE_PROCESS false
#else
#define MEASURE_PROCESS true
#endif

atomic_size_t footprint_rest;

static struct {
    int statm;
    atomic_size_t held;            /* What the system has given to this allocator. */
    atomic_size_t given_to_malloc; /* Since it was last squeezed. */
    _Atomic int64_t measured_at, squeezed_at;
    atomic_size_t notified_held, notified_rest;
    void (*_Atomic notify)(void);
} process = {.statm = -1};

static void note_change(atomic_size_t *notified, size_t now) {
    size_t before = *notified;
    void (*notify)(void) = process.notify;
    if (notify && MAX(now, before) - MIN(now, before) > memory_limit() / NOTIFIED_FRACTION &&
        atomic_compare_exchange_strong(notified, &before, now))
        notify();
}

static void *map_block(size_t size) {
    if (size < HUGE_PAGE || !REUSE_BLOCKS)
        return aligned_alloc(MEMORY_ALIGNMENT, size);
    void *block = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED)
        return NULL;
    madvise(block, size, MADV_HUGEPAGE);
    return block;
}

void *footprint_alloc(size_t size) {
    void *block = map_block(size);
    if (block)
        note_change(&process.notified_held, atomic_fetch_add(&process.held, size) + size);
    return block;
}

void footprint_free(void *block, size_t size) {
    if (size < HUGE_PAGE || !REUSE_BLOCKS) {
        free(block);
        process.given_to_malloc += size;
    } else {
        munmap(block, size);
    }
    note_change(&process.notified_held, atomic_fetch_sub(&process.held, size) - size);
}

static void measure(void) {
    char text[128] = "", *field;
    size_t held = process.held;
    process.measured_at = g_get_monotonic_time();
    if (process.statm < 0 || pread(process.statm, text, sizeof text - 1, 0) <= 0)
        return;
    strtoul(text, &field, 10);
    size_t resident = strtoul(field, &field, 10), in_files = strtoul(field, NULL, 10);
    size_t anonymous = (resident - in_files) * getpagesize();
    held = MAX(held, process.held);
    size_t rest = anonymous - MIN(held, anonymous);
    footprint_rest = rest;
    note_change(&process.notified_rest, rest);
}

void footprint_refresh(void) {
    if (g_get_monotonic_time() - process.measured_at > MEASURE_EVERY_US)
        measure();
}

void footprint_squeeze(bool at_any_cost) {
    if (at_any_cost || process.given_to_malloc >= WORTH_SQUEEZING_BYTES ||
        g_get_monotonic_time() - process.squeezed_at > SQUEEZE_EVERY_US) {
        process.given_to_malloc = 0;
        malloc_trim(0);
        process.squeezed_at = g_get_monotonic_time();
    }
    measure();
}

void memory_count_process(void) {
    if (MEASURE_PROCESS)
        process.statm = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
}

Footprint memory_footprint(void) {
    measure();
    if (process.held + footprint_rest > memory_limit())
        footprint_squeeze(false);
    return (Footprint){process.held, footprint_rest};
}

void memory_on_change(void (*notify)(void)) {
    process.notify = notify;
}
