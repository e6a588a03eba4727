#include "common/arena.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/memory.h"

#define FIRST_BLOCK 4096
/* Enough for huge pages, which a large graph needs: its passes would miss the TLB at every edge. */
#define LARGEST_BLOCK (4 << 20)

struct ArenaBlock {
    ArenaBlock *next;
    size_t size;
    max_align_t data[];
};

struct ArenaRelease {
    ArenaRelease *next;
    GDestroyNotify release;
    void *object;
};

void arena_clear(Arena *arena) {
    for (ArenaRelease *entry = arena->releases; entry; entry = entry->next)
        entry->release(entry->object);
    for (ArenaBlock *block = arena->blocks, *next; block; block = next) {
        next = block->next;
        memory_free(block, block->size);
    }
    *arena = (Arena){0};
}

void *arena_alloc(Arena *arena, size_t count, size_t size, Status *status) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2) {
        status_set(status, STATUS_RESOURCE_EXHAUSTED, "Cannot allocate %zu items of %zu bytes", count, size);
        return NULL;
    }
    bytes = (MAX(bytes, 1) + alignof(max_align_t) - 1) & -alignof(max_align_t);
    if (bytes > (uintptr_t)arena->end - (uintptr_t)arena->next) {
        size_t usual = CLAMP(arena->bytes, FIRST_BLOCK, LARGEST_BLOCK);
        bool oversized = bytes > usual / 2;
        size_t block_size = oversized ? sizeof(ArenaBlock) + bytes : usual;
        ArenaBlock *block = memory_alloc(block_size, status);
        if (!block)
            return NULL;
        *block = (ArenaBlock){arena->blocks, block_size};
        arena->blocks = block;
        arena->bytes += block_size;
        if (oversized)
            return memset(block->data, 0, bytes);
        arena->next = (char *)block->data;
        arena->end = (char *)block + block_size;
    }
    arena->next += bytes;
    return memset(arena->next - bytes, 0, bytes);
}

char *arena_printf(Arena *arena, Status *status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)(unsigned)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = arena_new(arena, char, size, status);
    if (!text)
        return NULL;
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

int arena_adopt(Arena *arena, void *object, GDestroyNotify release, Status *status) {
    ArenaRelease *entry = arena_new(arena, ArenaRelease, 1, status);
    if (!entry) {
        release(object);
        return -1;
    }
    *entry = (ArenaRelease){arena->releases, release, object};
    arena->releases = entry;
    return 0;
}
