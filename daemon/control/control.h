/* flowd.Control: what operators can ask that TensorFlow's protocols have no words for. Each method fills in a message
 * and knows nothing of the transport. */
#pragma once

#include "daemon/master/master.h"
#include "daemon/worker/worker-session.h"

typedef struct Control {
    Task *task;
    Master *master;
    WorkerSessions *worker_sessions;
    char **listening;
    int threads;
    int64_t started_at;
} Control;

/* Their service is a Control. */
extern const RpcMethod control_methods[];
