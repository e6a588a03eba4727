#pragma once

#include "daemon/control/reports.h"
#include "daemon/task/step-view.h"

/* Shows steps to the watcher for `seconds`, or until `*enough`. Fails if the caller leaves or the task stops. */
int watch_steps(const Query *query, StepWatcher *watcher, double seconds, const atomic_bool *enough);
