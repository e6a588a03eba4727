#pragma once

#include "daemon/eager/execution.h"

/* After success on all tasks: puts this task's outputs in the context's store, and describes every output in the
 * order's result. */
int results_deliver(const Execution *execution, Status *status);
