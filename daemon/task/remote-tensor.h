/* Both ends of RecvTensor, by which a task pulls a tensor from the one that made it. */
#pragma once

#include "daemon/rpc/server.h"
#include "daemon/task/task.h"

/* The kernel of a _Recv from the task whose name is the first `name_length` bytes of `name`. */
int remote_tensor_receive(Task *task, const Cluster *cluster, int64_t step_id, Call *call, const char *name,
                          size_t name_length, const char *key);

/* The handler of RecvTensor. */
int remote_tensor_serve(Task *task, RpcCall *call, const void *message, Status *status);
