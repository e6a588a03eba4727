/* The parts of a step that this task leads: its own, and its calls to other tasks. The first to fail ends the whole,
 * and so does the last to succeed. Thread-safe. */
#pragma once

#include "daemon/rpc/fanout.h"

typedef struct Parts {
    atomic_int unfinished;
    GMutex lock; /* The owner may use it to do something only while the step is not over. */
    atomic_bool over;
    Fanout *remote; /* The latest calls. A reference, which stays the same once the step is over. */
} Parts;

/* Starts the calls, unless the step is already over. */
void parts_start_remote(Parts *parts, Fanout *fanout);
/* Counts a part as ended. Returns whether the step should end with that status. */
bool parts_finish_one(Parts *parts, const Status *status);
/* True for the one caller who is to end the step. */
bool parts_claim_end(Parts *parts);
