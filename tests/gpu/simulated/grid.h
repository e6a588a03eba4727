/* Runs a kernel's threads one at a time. Blocks go last to first and their threads in alternating directions, so a
 * kernel that counts on an order, or lacks a barrier, gives wrong results. */
#pragma once

#include "tests/gpu/simulated/kernel-entry.h"

#define GRID_THREADS_MAX 256

/* The entry's sizes have been set. */
void grid_run(KernelEntry *entry, const void *arguments, const char *name);
