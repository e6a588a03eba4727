/* tensorflow.eager.EagerService, for TensorFlow 2 programs and for the tasks that run their functions. */
#pragma once

#include "daemon/eager/contexts.h"
#include "daemon/rpc/server.h"

/* Their service is a Contexts. */
extern const RpcMethod eager_methods[];
