/* The text of the files that kernels for a GPU are compiled from: those in device/, and the formulas that they share
 * with the CPU. Each has its path as its name. */
#pragma once

#include "kernels/gpu/backend.h"

extern const GpuHeader gpu_headers[];
