/* This process's cards in a clique, as code that blocks. One thread runs all cliques; see backend.h for their rules. */
#pragma once

#include "kernels/gpu/gpu.h"

typedef struct LocalRanks {
    int count;
    Gpu *gpus[GPU_MAX_COUNT]; /* In the order of their ranks. */
    /* Called about every millisecond of a wait, perhaps with the cards' locks held. It fails to end the wait. */
    int (*go_on)(struct LocalRanks *ranks, Status *status);
    GpuClique *clique; /* NULL unless they are connected. */
} LocalRanks;

int local_ranks_name(const LocalRanks *ranks, GpuCliqueId *ret, Status *status);
/* These two leave the ranks disconnected if they fail. */
int local_ranks_connect(LocalRanks *ranks, const GpuCliqueId *id, int size, int first_rank, Status *status);
/* Comes after the work that has been submitted, and returns when the buffers are free again. */
int local_ranks_run(LocalRanks *ranks, const GpuCollective *collective, const GpuBuffers *buffers, Status *status);
void local_ranks_disconnect(LocalRanks *ranks);

/* While this holds, giving memory back to a card would wait for other processes. Ask with a card's lock held. */
bool local_ranks_are_running(void);
