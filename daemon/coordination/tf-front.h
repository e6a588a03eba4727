/* A group whose tasks have TensorFlow's names: a TensorFlow job, or the cluster's flowds. */
#pragma once

#include "daemon/coordination/leader.h"
#include "daemon/task/task.h"
#include "proto/coordination_tf.pb-c.h"

typedef struct RosterEntry {
    TfTask wire;
    const ClusterTask *task;
} RosterEntry;

typedef struct TfFront {
    Front front;
    Task *task;
    Cluster *cluster; /* As it was when the roster was made. */
    GArray *roster;   /* RosterEntry */
} TfFront;

/* The same methods under the two services' names. Their service is a TfFront. */
extern const RpcMethod tf_job_methods[], tf_cluster_methods[];

/* Makes the tasks of `jobs`, or of all jobs if that is NULL, the roster. Returns their names. */
char **tf_front_set_roster(TfFront *tf, Cluster *cluster, char *const *jobs, Status *status);
void tf_front_clear(Front *front);

static inline RosterEntry *tf_front_entry(const Front *front, int task) {
    return &g_array_index(((const TfFront *)front)->roster, RosterEntry, task);
}

/* The task's number, or -1. */
int tf_find_task(const LeaderCall *call, const TfTask *wire, Status *status);
