/* This process as a member of its cluster: what its master and its worker share. */
#pragma once

#include "daemon/cluster/cluster.h"
#include "daemon/graph/device.h"
#include "daemon/rpc/peer.h"
#include "daemon/rpc/request-ids.h"
#include "daemon/task/step-table.h"
#include "kernels/gpu/gpu.h"
#include "kernels/resource.h"

#define WORKER_METHOD(name) "/tensorflow.WorkerService/" name

typedef struct Collectives Collectives;
typedef struct JobMemberships JobMemberships;

typedef struct Task {
    Cluster *cluster; /* A reload replaces it: use task_cluster(). */
    char *job, *name;
    int n_cpu_devices;
    uint64_t incarnation;
    Containers *containers; /* Those of the sessions that are not isolated. */
    StepTable *steps;
    Peers *peers;
    RequestIds *request_ids;
    GMutex cluster_lock;
    /* The daemon sets these, and frees them. */
    double gpu_memory_fraction;
    Collectives *collectives;
    JobMemberships *job_memberships;
} Task;

Task *task_new(Cluster *cluster, const char *job, int index, int n_cpu_devices, double peer_timeout);
void task_free(Task *task);

/* A new reference to the current cluster, which has this task. A session keeps the one that it began with. */
Cluster *task_cluster(Task *task);
void task_set_cluster(Task *task, Cluster *cluster);

/* A list of this process's devices, under the task name that a session knows it by. */
GPtrArray *task_devices(const Task *task, const char *name);

/* What a session's gpu_options say. Zeros leave the task's own settings. */
typedef struct GpuChoice {
    double memory_fraction;
    int n_visible, visible[GPU_MAX_COUNT]; /* The session's GPU:i is the task's GPU:visible[i]. */
} GpuChoice;

GPtrArray *task_devices_for(const Task *task, const char *name, const GpuChoice *choice);
/* The result refers to `devices`. */
DeviceAttributes **devices_to_proto(const GPtrArray *devices, Arena *arena, Status *status);
/* No names means the default container. */
void task_reset_containers(Task *task, const char *const *names, size_t count);

static inline bool options_allow_optimizing(const GraphOptions *options) {
    return !options || !options->optimizer_options || options->optimizer_options->opt_level >= 0;
}

/* Unpredictable, and never 0. */
uint64_t random_id(void);
int64_t task_random_step_id(void);
/* Only operators see the id of a step that stays on this task, so it need not be unpredictable. */
int64_t task_local_step_id(const Task *task);
