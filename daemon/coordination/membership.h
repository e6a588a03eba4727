/* This flowd as a member of its cluster. It registers with the leader, which may be itself, and rejoins whatever
 * happens. Nothing else waits for that. What it hears of dead members goes to the peers. Thread-safe. */
#pragma once

#include "daemon/coordination/agent.h"
#include "daemon/coordination/leader.h"
#include "daemon/settings.h"
#include "daemon/task/task.h"

/* An Object. */
typedef struct ClusterMembership ClusterMembership;

/* `setting` is JOB-INDEX or a task's full name. NULL means ps 0, else the chief, else worker 0, else the first task. */
const ClusterTask *cluster_leader(const Cluster *cluster, const char *setting, Status *status);

/* Adds the cluster's group to `leader`, before its state is restored. */
ClusterMembership *membership_new(Task *task, Leader *leader, RpcServer *server, const Settings *settings);
/* Joins once the server runs, and follows the task's cluster after a reload. */
void membership_update(ClusterMembership *membership);
void membership_stop(ClusterMembership *membership, const Status *reason);

/* A reference to the agent for calls about `group`: this task if it leads a job of that name, else the leader. */
Agent *membership_agent(ClusterMembership *membership, const char *group);
/* The leader's name. `ret_trouble` gets why this task is not registered with it, or NULL. */
char *membership_describe(ClusterMembership *membership, char **ret_trouble);
