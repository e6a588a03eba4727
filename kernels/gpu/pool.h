/* A card's memory. Work runs in order, so a block can be freed as soon as its last command is queued. */
#pragma once

#include "kernels/gpu/gpu.h"

/* Makes the calling thread's allocations fail if flowd would then hold more of a card. 0 lifts it.
 * Returns the cap that there was. */
size_t gpu_cap_thread(size_t bytes);
void *gpu_alloc(Gpu *gpu, size_t size, Status *status);
/* `size` must be what the block was allocated with. */
void gpu_free(Gpu *gpu, void *block, size_t size);
