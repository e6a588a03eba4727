/* RunGraph: this task's part of a step that a master on another task leads. */
#pragma once

#include "daemon/rpc/server.h"
#include "daemon/task/step-view.h"
#include "daemon/worker/worker-session.h"

/* Answers the call, now or later, unless it fails. */
int graph_run_start(WorkerSession *session, RpcCall *call, const RunGraphRequest *request, Status *status);
/* Answers a RunGraph with an error, in the way that its request asks for. */
void graph_run_fail_call(RpcCall *call, const RunGraphRequest *request, const Status *status);
/* Ends the session's runs of one step, or of all steps if `step_id` is NULL. */
void graph_runs_abort(WorkerSession *session, const int64_t *step_id, const Status *reason);
void graph_runs_visit(WorkerSession *session, void (*visit)(void *context, const StepView *view), void *context);
