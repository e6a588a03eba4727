/* Many small allocations with one lifetime, such as a decoded message or a graph. Not thread-safe. */
#pragma once

#include "common/status.h"

typedef struct ArenaBlock ArenaBlock;
typedef struct ArenaRelease ArenaRelease;

/* Starts as {0}. */
typedef struct Arena {
    ArenaBlock *blocks;
    ArenaRelease *releases;
    char *next, *end;
    size_t bytes;
} Arena;

#define ARENA(name) _cleanup_(arena_clear) Arena name = {0}

void arena_clear(Arena *arena);

/* `count` zeroed items. NULL only on failure, even if there are none. */
void *arena_alloc(Arena *arena, size_t count, size_t size, Status *status);
#define arena_new(arena, type, count, status) ((type *)arena_alloc(arena, count, sizeof(type), status))
char *arena_printf(Arena *arena, Status *status, const char *format, ...) _printf_(3, 4);

/* Calls `release` on `object` when the arena is cleared, or at once on failure. */
int arena_adopt(Arena *arena, void *object, GDestroyNotify release, Status *status);
