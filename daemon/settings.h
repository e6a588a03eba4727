/* Everything that can be set, by a flag or in flowd.conf, from one table. flowd(8) describes each setting. */
#pragma once

#include "common/limits.h"
#include "daemon/cluster/tf-config.h"
#include "daemon/master/session-config.h"
#include "daemon/rpc/tls.h"

typedef struct CoordinationSettings {
    char *leader;
    int64_t jax_processes;
    char **jobs;
    double heartbeat_timeout;
    bool recoverable;
} CoordinationSettings;

typedef struct Settings {
    Cluster *cluster;
    const ClusterTask
        *self; /* NULL only with --version and --check-graph, or with --check-config for no particular task. */
    char *job;

    char *instance, *config, *cluster_spec, *cluster_file, *state_dir, *isa, *log_level;
    char **data_dirs, **listen, **allow;
    int64_t task_id, threads, cpu_devices, memory_limit;
    Limits limits;
    double peer_timeout, client_timeout, idle_timeout;
    bool shared_memory, tf32, nccl;
    char *gpus, *gpu_module;
    SessionOptions session;
    TlsSettings tls;
    char *metrics, *check_graph, *collective_leader;
    CoordinationSettings coordination;
    bool bus, check_config, show_version;
} Settings;

/* Reads the flags and the files that they lead to. Prints the help and exits if that is asked for. `settings` must be
 * cleared after a failure too. */
int settings_load(Settings *settings, char **argv, Status *status);
/* Exchanges the cluster and the reloadable settings with those of `fresh`. Returns the names of the other settings that
 * differ, or NULL if none does. */
char *settings_take_reloadable(Settings *settings, Settings *fresh);
void settings_clear(Settings *settings);
