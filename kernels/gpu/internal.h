/* What the files that manage a card share. */
#pragma once

#include "kernels/gpu/gpu.h"

typedef struct Pool {
    GMutex lock;
    GHashTable *spare; /* Size -> GTree of addresses */
    size_t held, used;
} Pool;

/* The commands that have not been submitted, and the small inputs from the host that they read. */
typedef struct Batch {
    char *commands;
    size_t size, count;
    char *staged, *staged_on_card;
    size_t staged_size;
} Batch;

#define BATCH_MAX_COMMANDS 1024
#define REPLAYS_KEPT 64
#define BATCHES_REMEMBERED 256

typedef struct Replay {
    GpuReplay *recording; /* NULL if the module could not make one. */
    GBytes *commands;
    uint32_t hash;
    uint64_t last_used;
} Replay;

typedef struct Replays {
    Replay kept[REPLAYS_KEPT];
    uint32_t seen[BATCHES_REMEMBERED];
    uint64_t clock;
} Replays;

struct Gpu {
    const GpuBackend *backend;
    int index, number;
    GpuCard card;
    bool tf32;
    void (*on_lost)(int index, const char *cause), (*on_refused)(int index, const char *cause);
    _Atomic(char *) loss;
    Pool pool;

    GRecMutex lock; /* For what follows, and for each use of the context. It is taken before the pool's. */
    GpuContext *context;
    GHashTable *routines;
    Batch batch;
    Replays replays;
};

/* These need the lock. */
int gpu_open(Gpu *gpu, Status *status);
/* For a failure of the module: notes whether it was fatal. Returns -1. */
int gpu_failed(Gpu *gpu, Status *status);
int gpu_queue_open(Gpu *gpu, Status *status);
void gpu_queue_close(Gpu *gpu);
/* Runs the batch's commands, as one recording if they have come before. */
int replays_run(Gpu *gpu, Status *status);
/* These two also need the card to be idle. */
void replays_clear(Gpu *gpu);
void pool_trim(Gpu *gpu);

static inline size_t command_size(size_t n_words) {
    return sizeof(GpuCommand) + n_words * sizeof(GpuWord);
}
