/* A card's queue. Commands gather in a batch until someone needs a result, or the step ends. */
#pragma once

#include "kernels/gpu/gpu.h"

/* The most bytes from the host that one word can bring along, and the most such words in a command. */
#define STAGED_MAX_BYTES ((size_t)64 << 10)
#define STAGED_MAX_COUNT 24

/* Host memory for the command to read. It travels beside the batch, and the word gets its place on the card. So a
 * command stays the same while a learning rate, an index or a random counter changes. */
typedef struct HostInput {
    int word;
    const void *data;
    size_t size;
} HostInput;

typedef struct Order {
    /* One of these two. */
    const char *source;
    const GpuLibraryCall *library;
    uint32_t blocks;
    int n_words, n_staged;
    const GpuWord *words;
    const HostInput *staged;
} Order;

int gpu_queue_add(Gpu *gpu, const Order *order, Status *status);
/* These come after all that is queued. */
int gpu_queue_upload(Gpu *gpu, void *to, const void *from, size_t size, Status *status);
int gpu_queue_download(Gpu *gpu, void *to, const void *from, size_t size, Status *status);
