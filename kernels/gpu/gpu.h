/* The graphics cards of this process. Until a step uses one, flowd holds nothing of it.
 *
 * Only tensors of TYPES_ON_GPU live on a card. Integers stay on the host, so kernels read shapes and check indices as
 * they do without a GPU. Everything here is thread-safe, once the cards are found. */
#pragma once

#include "kernels/gpu/backend.h"
#include "kernels/tensor.h"

#define GPU_MAX_COUNT 64

typedef struct GpuOptions {
    const char *module;
    const char *cards; /* "all", or CUDA's numbers for them, as in "2,0". */
    bool tf32;
    void (*on_lost)(int index, const char *cause);
    /* Once for each piece of work that the module cannot do. */
    void (*on_refused)(int index, const char *cause);
} GpuOptions;

/* Parses a list like visible_device_list into at most GPU_MAX_COUNT numbers. Returns how many. */
int gpu_list_parse(const char *text, int *numbers, Status *status);

int gpus_check_syntax(const char *cards, Status *status);
/* After a failure there are no GPUs, and gpus_absence() repeats why. */
int gpus_find(const GpuOptions *options, Status *status);
void gpus_release(void);
/* Lost ones count too. */
extern int gpu_count;
/* Why there are none, or NULL. */
const char *gpus_absence(void);

Gpu *gpu_at(int index);
int gpu_index(const Gpu *gpu);
const GpuCard *gpu_card(const Gpu *gpu);
/* NULL unless a fatal error has ended the GPU and all that it held. */
const char *gpu_loss(const Gpu *gpu);
/* What flowd has taken from the card for tensors, in use or kept for reuse. */
size_t gpu_bytes_held(Gpu *gpu);

/* Starts the work that has been queued, and with `wait` waits for its end. */
int gpu_submit(Gpu *gpu, bool wait, Status *status);
/* Gives unused memory back to the cards that are not busy. */
void gpus_trim(void);
