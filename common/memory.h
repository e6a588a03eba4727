/* The allocator for everything whose size a request decides. It counts against one limit, fails with a Status instead
 * of aborting, and keeps freed blocks so that a steady step asks the system for nothing. Thread-safe. */
#pragma once

#include "common/status.h"

#define MEMORY_ALIGNMENT 64

void memory_set_limit(size_t bytes);
size_t memory_limit(void);
/* Bytes that are allocated now. Small blocks that threads keep for reuse count as allocated. */
size_t memory_used(void);

/* Uninitialised and aligned to MEMORY_ALIGNMENT. NULL with RESOURCE_EXHAUSTED past the limit. */
void *memory_alloc(size_t size, Status *status);
/* `size` must be what the block was allocated with. */
void memory_free(void *block, size_t size);

/* Returns the kept blocks of the process, and those of the calling thread, to the system. */
void memory_trim(void);
