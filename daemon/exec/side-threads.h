/* Threads for operators' requests and the leader's commits, which may wait for a lock, a peer or a disk and yet must
 * run while every worker is busy. They exist only while there are such jobs. */
#pragma once

#include "daemon/exec/workers.h"

void side_threads_post(Job *job);
/* Waits for the posted jobs. False if some are still running at `deadline`, in monotonic microseconds. */
bool side_threads_drain(int64_t deadline);
