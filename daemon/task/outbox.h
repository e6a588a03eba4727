/* Hands the tensors of a step to the tasks that come for them: to a stock task one by one, to a flowd in batches. */
#pragma once

#include "daemon/rpc/server.h"
#include "daemon/task/task.h"
#include "proto/worker.pb-c.h"

#define COLLECT_TENSORS_PATH "/flowd.Worker/CollectTensors"

/* These answer the call, now or later, unless they fail. */
int outbox_recv_tensor(Task *task, RpcCall *call, const RecvTensorRequest *request, Status *status);
int outbox_collect(Task *task, RpcCall *call, const CollectRequest *request, Status *status);
