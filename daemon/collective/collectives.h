/* This task's part in collectives, as the rest of the daemon sees it. Thread-safe. */
#pragma once

#include "daemon/collective/manager.h"
#include "daemon/exec/step.h"
#include "daemon/rpc/server.h"
#include "daemon/task/task.h"

/* What a collective needs to know of its step. All of it is borrowed. */
struct CollectiveScope {
    Collectives *collectives;
    Cluster *cluster;
    const char *task; /* This one, as `cluster` names it. */
    const char *master_task;
    int64_t step_id; /* The same on all members, even under different masters. */
};

/* `leader` is the setting, or NULL. */
Collectives *collectives_new(Task *task, const char *leader, bool may_use_nccl);
/* Fails all that waits, and whatever comes later. */
void collectives_stop(Collectives *collectives, const Status *reason);
void collectives_free(Collectives *collectives);
/* Withdraws the instances of cancelled steps. A step that is in a long kernel gets round to that only later, and until
 * then its buffers would be served to the next step. */
void collectives_drop_abandoned(Collectives *collectives, const Status *cause);

/* Their service is a Collectives. */
extern const RpcMethod collective_methods[];

Manager *collectives_manager(Collectives *collectives);
const ClusterTask *collective_scope_leader(const CollectiveScope *scope, Status *status);
/* `setting` is JOB-INDEX or a task's full name. NULL means the chief, or else worker 0, or else the first task. */
const ClusterTask *collective_leader(const Cluster *cluster, const char *setting, Status *status);

/* Names the sequence that the steps of a lowered graph take their ids from. 0 if it has no collectives. */
int64_t collective_graph_key(const Graph *graph);
