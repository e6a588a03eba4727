/* A list of commands as one CUDA graph, made by capturing the stream while they are issued. */
#pragma once

#include "kernels/cuda/context.h"

GpuReplay *replay_record(GpuContext *context, const GpuCommand *const *commands, size_t count, Status *status);
int replay_launch(GpuContext *context, GpuReplay *replay, Status *status);
void replay_free(GpuContext *context, GpuReplay *replay);
