/* The jobs of a cluster and the addresses of their tasks. A job may be empty, or sparse: its indices may have gaps. A
 * cluster is built by one thread and constant from then on. */
#pragma once

#include "common/arena.h"
#include "kernels/object.h"
#include "proto/config.pb-c.h"

typedef struct ClusterTask {
    int index;
    char *name; /* /job:JOB/replica:0/task:INDEX */
    char *address;
} ClusterTask;

typedef struct ClusterJob {
    char *name;
    GPtrArray *tasks; /* Sorted by index. */
} ClusterJob;

typedef struct Cluster {
    Object object;
    GPtrArray *jobs; /* Sorted by name. */
    GHashTable *tasks_by_name;
} Cluster;

Cluster *cluster_new(void);
ClusterJob *cluster_add_job(Cluster *cluster, const char *name, Status *status);
int cluster_add_task(Cluster *cluster, ClusterJob *job, int64_t index, const char *address, Status *status);

/* "ps|a:2222,worker|b:2222;c:2222" */
Cluster *cluster_from_spec(const char *spec, Status *status);
Cluster *cluster_from_proto(const ClusterDef *def, Status *status);
/* The message refers to the cluster's memory, which the arena keeps alive. */
ClusterDef *cluster_to_proto(Cluster *cluster, Arena *arena, Status *status);
bool cluster_equal(const Cluster *a, const Cluster *b);

/* On failure these say what the cluster does have. */
const ClusterJob *cluster_job(const Cluster *cluster, const char *name, Status *status);
const ClusterTask *cluster_task(const Cluster *cluster, const char *job, int64_t index, Status *status);

/* `name` is JOB-INDEX or a task's full name. NULL if there is none. */
const ClusterTask *cluster_find_task(const Cluster *cluster, const char *name);

/* All the tasks, in the order of their jobs and indices. */
GPtrArray *cluster_tasks(const Cluster *cluster);
