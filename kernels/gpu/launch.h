/* How the host side of a kernel gives a card work: word by word, in the order of the device code's Arguments.
 *
 * Nothing here returns a failure. The first one is kept for the thread, all later launches do nothing, and the call
 * fails with it when the kernel returns; see call.h. */
#pragma once

#include "kernels/gpu/queue.h"

#define LAUNCH_MAX_WORDS 400

typedef struct Launch {
    Gpu *gpu;
    int n_words, n_staged, n_copies;
    GpuWord words[LAUNCH_MAX_WORDS];
    HostInput staged[STAGED_MAX_COUNT];
    Tensor *copies[STAGED_MAX_COUNT];
    Tensor *on_host, *stand_in; /* A result, and where the card makes it. */
} Launch;

/* The thread's first failure. Functions that take a Status may be given it too. */
Status *launch_failure(void);
/* Says that the card cannot do this call, which then runs on the host. Nothing may have been overwritten yet. */
void launch_decline(const char *why);

void launch_begin(Launch *launch, Gpu *gpu);

static inline void launch_word(Launch *launch, GpuWord word) {
    g_assert(launch->n_words < LAUNCH_MAX_WORDS);
    launch->words[launch->n_words++] = word;
}

static inline void launch_integer(Launch *launch, int64_t value) {
    launch_word(launch, (GpuWord){.integer = value});
}

/* A pointer to a copy of host memory, which must last until the launch ends. */
void launch_bytes(Launch *launch, const void *data, size_t size);
/* A pointer to the elements of a tensor, wherever it is; or NULL. */
void launch_read(Launch *launch, const Tensor *tensor);
/* The tensor is on the card. Or it is one on the host, all of which the command writes and none of which it reads. */
void launch_write(Launch *launch, const Tensor *tensor);
/* For a library routine: a tensor that it reads, which may be a view and so too loosely aligned. */
void launch_read_aligned(Launch *launch, const Tensor *tensor);

/* Each ends the launch. */
void launch_kernel(Launch *launch, const char *source, int64_t blocks);
void launch_library(Launch *launch, const GpuLibraryCall *call);
/* Clears the description, padding and all, and fills in what all kinds share. */
void launch_describe(const Launch *launch, GpuLibraryKind kind, DType dtype, GpuLibraryCall *ret);

/* What device code calls the elements of a tensor. */
const char *device_type_name(DType dtype);

static inline int64_t blocks_for(int64_t count, int64_t per_block) {
    return (count + per_block - 1) / per_block;
}

/* How many threads share `count` things: a power of two. */
static inline int threads_for(int64_t count, int most) {
    int threads = 1;
    while (threads < count && threads < most)
        threads *= 2;
    return threads;
}
