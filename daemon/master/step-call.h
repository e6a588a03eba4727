/* RunStep and RunCallable: turns a request into a run, and the run's end into the answer. */
#pragma once

#include "daemon/master/run.h"
#include "daemon/rpc/server.h"
#include "proto/master.pb-c.h"

/* These answer the call, now or later, unless they fail. */
int step_call_run(Session *session, Program *program, RpcCall *call, const RunStepRequest *request, Status *status);
int step_call_run_callable(Session *session, RpcCall *call, const RunCallableRequest *request, Status *status);

/* Returns the callable's number. */
int64_t callable_create(Session *session, const CallableOptions *options, Status *status);

/* Answers a RunStep with the fetched tensors, or with `error` in the way that its request asks for. `run` supplies the
 * metadata, and may be NULL. */
void step_call_answer(RpcCall *call, const RunStepRequest *request, Run *run, Tensor **tensors, const Status *error);
