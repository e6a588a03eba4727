/* Works through the items of one request in order, and answers when the last has finished or one has failed. A stream
 * is a sequence of such requests, so whatever a client has been answered for is complete. */
#pragma once

#include "daemon/eager/context.h"
#include "daemon/rpc/server.h"

/* These answer the call, now or later, unless they fail. */
int batch_enqueue(Context *context, RpcCall *call, const EnqueueRequest *request, Status *status);
int batch_run_component(Context *context, RpcCall *call, const RunComponentRequest *request, Status *status);
