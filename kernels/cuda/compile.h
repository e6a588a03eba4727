/* flowd's own kernels, which NVRTC compiles to the card's machine code, so the driver needs no compiler. */
#pragma once

#include "kernels/cuda/context.h"

/* Needs no card. */
GBytes *compile_to_cubin(const char *source, const GpuHeader *headers, int major, int minor, Status *status);
GpuRoutine *compile_kernel(GpuContext *context, const char *source, const GpuHeader *headers, Status *status);
