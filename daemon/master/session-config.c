#include "daemon/master/session-config.h"

#include "daemon/task/task.h"

SessionOptions session_options_merge(SessionOptions options, const ConfigProto *config) {
    if (!config)
        return options;
    if (config->gpu_options && config->gpu_options->per_process_gpu_memory_fraction != 0)
        options.gpu_memory_fraction = config->gpu_options->per_process_gpu_memory_fraction;
    options.operation_timeout_ms = config->operation_timeout_in_ms ?: options.operation_timeout_ms;
    options.soft_placement |= config->allow_soft_placement;
    options.unoptimized |= !options_allow_optimizing(config->graph_options);
    options.isolate |= config->isolate_session_state;
    /* A cluster of the session's own may give this task another's name, and so another's variable names. */
    if (config->cluster_def && config->cluster_def->n_job > 0)
        options.isolate =
            !config->experimental || !config->experimental->share_session_state_in_clusterspec_propagation;
    return options;
}
