/* Runs a routine's candidates on scratch memory, to drop those that fail and to keep the fastest. */
#pragma once

#include "kernels/cuda/library.h"

/* If a trial would take more than `room` bytes, the choice is the candidate with the least workspace, untried. */
int trial_choose(GpuContext *context, LibraryRoutine *routine, size_t room, Status *status);
