/* The coordination protocols that flowd speaks, each with a group of its own. */
#pragma once

#include "daemon/coordination/leader.h"
#include "daemon/settings.h"
#include "daemon/task/task.h"

#define CLUSTER_GROUP "cluster"
#define TF_GROUP "tensorflow"
#define JAX_GROUP "jax"

void jax_coordination_add(Leader *leader, RpcServer *server, const CoordinationSettings *settings);

void tf_coordination_add(Leader *leader, RpcServer *server, const CoordinationSettings *settings, Task *task);
/* Begins a run that a context describes, without keys or barriers. Tasks that have registered already stay. `jobs` is
 * NULL for all. */
int tf_coordination_configure(Leader *leader, Cluster *cluster, char *const *jobs, const GroupPolicy *policy,
                              Status *status);
/* The settings apply again, once that run's tasks have gone. */
void tf_coordination_release(Leader *leader);

void cluster_coordination_add(Leader *leader, RpcServer *server, int64_t heartbeat_timeout, Task *task);
/* Follows the task's cluster. The group is served only while `leader_name` is this task's. */
void cluster_coordination_update(Leader *leader, const char *leader_name);
