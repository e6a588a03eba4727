/* tensorflow.WorkerService, for masters and workers on other tasks. This task's own master does not go through it. */
#pragma once

#include "daemon/rpc/server.h"
#include "daemon/worker/worker-session.h"

typedef struct WorkerService {
    Task *task;
    WorkerSessions *sessions;
} WorkerService;

/* Their service is a WorkerService. */
extern const RpcMethod worker_methods[];
