/* Threads for operators' requests, which may wait for a lock or a peer and yet must be answered while every worker is
 * busy. They exist only while there are such requests. */
#pragma once

#include "daemon/exec/workers.h"

void side_threads_post(Job *job);
/* Waits for the posted jobs. False if some are still running at `deadline`, in monotonic microseconds. */
bool side_threads_drain(int64_t deadline);
