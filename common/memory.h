/* The allocator for everything whose size a request decides. It counts against one limit, fails with a Status instead
 * of aborting, and keeps freed blocks so that a steady step asks the system for nothing. Thread-safe. */
#pragma once

#include "common/status.h"

#define MEMORY_ALIGNMENT 64

void memory_set_limit(size_t bytes);
size_t memory_limit(void);
/* Bytes that are allocated now. Small blocks that threads keep for reuse count as allocated. */
size_t memory_used(void);

/* From now on the rest of the process's memory counts against the limit too: what gRPC, GLib, oneDNN and the stacks
 * take. It is measured and not tracked, so what grows without memory_alloc() needs memory_check(). */
void memory_count_process(void);
/* For whoever adds something that outlasts a step. It fails a little below the limit, which leaves room for the steps
 * that drain a queue or save a checkpoint. */
int memory_check(Status *status);

typedef struct Footprint {
    size_t held; /* This allocator's blocks, in use or kept. */
    size_t rest; /* What else is resident. */
} Footprint;

Footprint memory_footprint(void);
/* `notify` is called, on any thread and perhaps under a lock, whenever that is found to have changed by much. */
void memory_on_change(void (*notify)(void));
/* Lets the calling thread's small allocations go a little past the limit, so that a task whose memory is full can still
 * be inspected and told to release some. Returns whether they could before. */
bool memory_allow_reserve(bool allow);

/* Makes the calling thread's allocations of more than `bytes` fail, so that speculative work stays small. 0 lifts it.
 */
void memory_cap_thread(size_t bytes);

/* Uninitialised and aligned to MEMORY_ALIGNMENT. NULL with RESOURCE_EXHAUSTED past the limit. */
void *memory_alloc(size_t size, Status *status);
/* `size` must be what the block was allocated with. */
void memory_free(void *block, size_t size);

/* Counts memory from elsewhere, such as a shared mapping, as allocated. Returns false if it does not fit. */
bool memory_claim(size_t size);
void memory_unclaim(size_t size);

/* As memory_alloc(), for things that are mostly tiny and come in thousands. They are aligned only like a pointer,
 * because several share a block, which is freed with the last of them. */
void *memory_alloc_piece(size_t size, Status *status);
void memory_free_piece(void *piece, size_t size);

/* Returns the blocks that the calling thread keeps to the system. Its end does so too. */
void memory_trim_thread(void);
/* The same, and also those that the threads share. */
void memory_trim(void);
