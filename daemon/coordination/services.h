/* The coordination protocols that flowd speaks, each with a group of its own. */
#pragma once

#include "daemon/coordination/leader.h"
#include "daemon/settings.h"
#include "daemon/task/task.h"

void tf_coordination_add(Leader *leader, RpcServer *server, const CoordinationSettings *settings, Task *task);
void jax_coordination_add(Leader *leader, RpcServer *server, const CoordinationSettings *settings);
