/* Everything that can be set when flowd starts, parsed once. flowd(8) describes each. */
#pragma once

#include "daemon/cluster/tf-config.h"
#include "daemon/master/session-config.h"

typedef struct Settings {
    Cluster *cluster;
    const ClusterTask *self;
    char *job;

    char *cluster_spec, *cluster_file, *state_dir, *isa;
    char **data_dirs, **listen, **allow;
    int64_t task_id, threads, cpu_devices, memory_limit;
    double peer_timeout;
    SessionOptions session;
    bool show_version;
} Settings;

/* Prints the help and exits if that is asked for. */
int settings_parse(Settings *settings, int argc, char **argv, Status *status);
void settings_clear(Settings *settings);
