/* Collectives on NCCL. A clique is a non-blocking communicator and a stream on each of this process's cards. */
#pragma once

#include "kernels/cuda/context.h"

int clique_name(GpuCliqueId *ret, Status *status);
GpuClique *clique_open(const GpuCliqueId *id, int size, int first_rank, GpuContext *const *contexts, int count,
                       Status *status);
int clique_start(GpuClique *clique, const GpuCollective *collective, const GpuBuffers *buffers, Status *status);
int clique_poll(GpuClique *clique, Status *status);
void clique_close(GpuClique *clique);
