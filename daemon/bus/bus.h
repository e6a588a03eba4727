/* This task on the system bus. All of it runs on a thread of its own, so a bus that is missing, restarting or stuck
 * delays nothing else. */
#pragma once

#include "daemon/control/control.h"

typedef struct Bus Bus;

/* Joins the bus, and again whenever it is lost. Waits only a moment for that. `instance` is such as "worker-2". */
Bus *bus_start(Control *control, const char *instance, Status *status);
/* Waits for the open calls to be answered, leaves, and frees `bus`, which may be NULL. False if that is not over at
 * `deadline`, in monotonic microseconds. */
bool bus_stop(Bus *bus, int64_t deadline);
