#include "daemon/settings.h"

#include <errno.h>
#include <unistd.h>

#include "daemon/log.h"
#include "daemon/metrics/metrics.h"
#include "daemon/rpc/admission.h"
#include "daemon/service/config-file.h"
#include "daemon/service/machine.h"
#include "daemon/service/setting.h"
#include "kernels/gpu/gpu.h"
#include "kernels/shape.h"

#define SYSTEM_CONFIG "/etc/flowd/flowd.conf"
#define SYSTEM_CLUSTER "/etc/flowd/cluster.json"
#define DEFAULT_PEER_TIMEOUT 60
#define DEFAULT_CLIENT_TIMEOUT 900
#define DEFAULT_HEARTBEAT_TIMEOUT 100
#define DEFAULT_IDLE_TIMEOUT 600
#define DEFAULT_MEMORY_PERCENT 90
#define LEAST_SPARE_MEMORY (64 << 20)

#define AT(field) offsetof(Settings, field)
#define AT_LIMIT(name) AT(limits.most[LIMIT_##name])

/* A new row also needs a paragraph in flowd(8), and its name in flowd.conf(5) unless it is COMMAND_LINE. */
static const Setting table[] = {
    {"instance", SETTING_TEXT, AT(instance), "JOB-INDEX", "This task, as in worker-2; by default set up in /etc/flowd",
     .scope = COMMAND_LINE},
    {"config", SETTING_PATH, AT(config), "FILE", "Settings, in the format of flowd.conf(5)", .scope = COMMAND_LINE},
    {"cluster_spec", SETTING_TEXT, AT(cluster_spec), "SPEC", "The cluster, as in 'ps|a:2222,worker|b:2222;c:2222'",
     .scope = COMMAND_LINE},
    {"job_name", SETTING_TEXT, AT(job), "JOB", "This task's job", .scope = COMMAND_LINE},
    {"task_id", SETTING_INTEGER, AT(task_id), "INDEX", "This task's index in its job (default: 0)", 0, INT32_MAX,
     .scope = COMMAND_LINE},
    {"cluster-file", SETTING_PATH, AT(cluster_file), "FILE", "The cluster, in the format of TF_CONFIG",
     .scope = RELOADABLE},
    {"data-dir", SETTING_PATHS, AT(data_dirs), "DIR", "Where graphs may read and write files; repeatable"},
    {"state-dir", SETTING_PATH, AT(state_dir), "DIR", "flowd's own directory, one for each task"},
    {"listen", SETTING_LIST, AT(listen), "HOST", "Listen here instead of on the task's own address; :: is everywhere"},
    {"allow", SETTING_LIST, AT(allow), "HOST|CIDR", "Also admit callers from here; repeatable", .scope = RELOADABLE,
     .check = admission_check_syntax},
    {"tls-ca", SETTING_PATH, AT(tls.files.ca), "FILE", "Serve mutual TLS, and trust these authorities",
     .scope = RELOADABLE},
    {"tls-cert", SETTING_PATH, AT(tls.files.certificate), "FILE", "This task's certificate", .scope = RELOADABLE},
    {"tls-key", SETTING_PATH, AT(tls.files.key), "FILE", "Its private key", .scope = RELOADABLE},
    {"tls-port-offset", SETTING_INTEGER, AT(tls.port_offset), "N",
     "Each task's TLS port is its port plus N (default: 1000)", 1, UINT16_MAX},
    {"plaintext-peers", SETTING_LIST, AT(tls.plaintext_peers), "TASKS",
     "Call these without TLS: JOB, JOB-INDEX, HOST:PORT or *", .scope = RELOADABLE},
    {"metrics", SETTING_TEXT, AT(metrics), "[HOST:]PORT", "Serve Prometheus metrics; a port alone means localhost",
     .check = metrics_check_address},
    {"bus", SETTING_FLAG, AT(bus), NULL, "Serve flowctl on the system bus (default: only with --instance)"},
    {"peer-timeout", SETTING_NUMBER, AT(peer_timeout), "SECONDS", "Fail steps that wait on a silent peer (default: 60)",
     1, 1e6},
    {"client-timeout", SETTING_NUMBER, AT(client_timeout), "SECONDS",
     "Cancel the calls from a silent host (default: 900)", 1, 1e6},
    {"shared-memory", SETTING_FLAG, AT(shared_memory), NULL,
     "Pass large tensors to flowds on this host through memory (default: yes)"},
    {"collective-leader", SETTING_TEXT, AT(collective_leader), "JOB-INDEX",
     "The task that forms groups (default: chief, else worker-0)"},
    {"threads", SETTING_INTEGER, AT(threads), "N", "Cores to compute on (default: all that flowd may use)", 1, 4096},
    {"cpu-devices", SETTING_INTEGER, AT(cpu_devices), "N", "How many CPU devices the task has (default: 1)", 1, 1024},
    {"memory-limit", SETTING_BYTES, AT(memory_limit), "SIZE",
     "For all that the task holds, as in 8G (default: 90% of memory)", 1 << 24, 1e15},
    {"max-message-size", SETTING_BYTES, AT_LIMIT(MESSAGE_SIZE), "SIZE", "Of a message that arrives (default: 2G)",
     1 << 16, 1U << 31},
    {"max-message-depth", SETTING_INTEGER, AT_LIMIT(MESSAGE_DEPTH), "N", "Of messages within messages (default: 64)",
     16, 1024},
    {"max-call-depth", SETTING_INTEGER, AT_LIMIT(CALL_DEPTH), "N", "Of nested functions and datasets (default: 1024)",
     1, 2048},
    {"max-loop-depth", SETTING_INTEGER, AT_LIMIT(LOOP_DEPTH), "N", "Of nested loops (default: 256)", 1, 1024},
    {"max-graph-nodes", SETTING_INTEGER, AT_LIMIT(GRAPH_NODES), "N", "In a graph, after inlining (default: 10000000)",
     1, 1e8},
    {"max-tensor-rank", SETTING_INTEGER, AT_LIMIT(TENSOR_RANK), "N", "Dimensions of a tensor (default: 16)", 1,
     SHAPE_MAX_RANK},
    {"max-tensor-size", SETTING_BYTES, AT_LIMIT(TENSOR_SIZE), "SIZE", "Of one tensor (default: 256T)", 1 << 16, 1e15},
    {"max-sessions", SETTING_INTEGER, AT_LIMIT(SESSIONS), "N",
     "Sessions, worker sessions and eager contexts, each (default: 100000)", 1, INT32_MAX},
    {"max-pending-calls", SETTING_INTEGER, AT_LIMIT(PENDING_CALLS), "N", "Calls not yet answered (default: 500000)", 16,
     INT32_MAX},
    {"max-decompressed-size", SETTING_BYTES, AT_LIMIT(DECOMPRESSED_SIZE), "SIZE",
     "Of a compressed string or record (default: 2G)", 1 << 10, 1U << 31},
    {"max-image-pixels", SETTING_INTEGER, AT_LIMIT(IMAGE_PIXELS), "N", "Of a decoded image (default: 536870912)", 1,
     INT32_MAX},
    {"idle-timeout", SETTING_NUMBER, AT(idle_timeout), "SECONDS", "Drop the plans of an idle session (default: 600)",
     0.1, 1e9},
    {"isa", SETTING_TEXT, AT(isa), "SET", "baseline, avx2 or avx512 (default: the processor's best)"},
    {"log-level", SETTING_TEXT, AT(log_level), "LEVEL", "error, warning, info or debug (default: info)",
     .scope = RELOADABLE, .check = log_level_parse},
    {"gpus", SETTING_TEXT, AT(gpus), "all|LIST", "The graphics cards to compute on, as in 0,1 (default: none)",
     .check = gpus_check_syntax},
    {"gpu-module", SETTING_PATH, AT(gpu_module), "FILE", "The module that drives them (default: the installed one)"},
    {"tf32", SETTING_FLAG, AT(tf32), NULL, "Let GPUs multiply floats with 10-bit mantissas (default: yes)"},
    {"nccl", SETTING_FLAG, AT(nccl), NULL, "Let collectives between GPUs use NCCL, unless TLS is on (default: yes)"},
    {"gpu-memory-fraction", SETTING_NUMBER, AT(session.gpu_memory_fraction), "F",
     "Default per_process_gpu_memory_fraction", 0, 1},
    {"operation-timeout-ms", SETTING_INTEGER, AT(session.operation_timeout_ms), "MS", "Default operation_timeout_in_ms",
     0, INT32_MAX},
    {"soft-placement", SETTING_FLAG, AT(session.soft_placement), NULL, "Turn on allow_soft_placement for all sessions"},
    {"isolate-sessions", SETTING_FLAG, AT(session.isolate), NULL, "Turn on isolate_session_state for all sessions"},
    {"leader", SETTING_TEXT, AT(coordination.leader), "JOB-INDEX",
     "The task that all register with (default: ps-0, else chief)"},
    {"jax-processes", SETTING_INTEGER, AT(coordination.jax_processes), "N", "Coordinate a JAX job of N processes", 1,
     100000},
    {"coordinated-jobs", SETTING_LIST, AT(coordination.jobs), "JOBS",
     "The TensorFlow jobs to coordinate (default: chief,worker)"},
    {"heartbeat-timeout", SETTING_NUMBER, AT(coordination.heartbeat_timeout), "SECONDS",
     "Fail a coordinated task that is silent (default: 100)", 1, 1e6},
    {"recoverable-tasks", SETTING_FLAG, AT(coordination.recoverable), NULL,
     "Let a coordinated task fail and rejoin without failing the others"},
    {"check-config", SETTING_FLAG, AT(check_config), NULL, "Check the settings and the cluster, and exit",
     .scope = COMMAND_LINE},
    {"check-graph", SETTING_TEXT, AT(check_graph), "FILE", "Report in JSON what flowd cannot run of a graph, and exit",
     .scope = COMMAND_LINE},
    {"version", SETTING_FLAG, AT(show_version), NULL, "Print the version", .scope = COMMAND_LINE},
};

#define FOR_EACH_SETTING(setting) for (const Setting *setting = table; setting < table + G_N_ELEMENTS(table); setting++)

/* What was given, before any of it is applied. */
typedef struct Sources {
    GArray *flags, *lines; /* ConfigLine */
    const char *file;
    bool is_instance, uses_system_files;
} Sources;

static void sources_clear(Sources *sources) {
    g_array_unref(sources->flags);
    g_array_unref(sources->lines);
}

static const Setting *find(const char *name) {
    FOR_EACH_SETTING (setting)
        if (g_str_equal(setting->name, name))
            return setting;
    return NULL;
}

static gboolean on_option(const char *option, const char *text, void *flags, GError **error) {
    g_array_append_vals(flags, &(ConfigLine){.key = g_strdup(option + strlen("--")), .value = g_strdup(text)}, 1);
    return TRUE;
}

static int read_flags(char **argv, GArray *flags, Status *status) {
    GOptionEntry entries[G_N_ELEMENTS(table) + 1] = {0};
    for (size_t i = 0; i < G_N_ELEMENTS(table); i++)
        entries[i] = (GOptionEntry){table[i].name,
                                    0,
                                    table[i].kind == SETTING_FLAG ? G_OPTION_FLAG_OPTIONAL_ARG : G_OPTION_FLAG_FILENAME,
                                    G_OPTION_ARG_CALLBACK,
                                    on_option,
                                    table[i].help,
                                    table[i].placeholder};
    GOptionGroup *group = g_option_group_new("flowd", "", "", flags, NULL);
    g_option_group_add_entries(group, entries);
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_option_context_set_summary(
        context, "Serve one task of a TensorFlow cluster. Without --cluster_spec or --cluster-file, the\n"
                 "cluster comes from the TF_CONFIG variable, or with --instance from /etc/flowd. See flowd(8).");
    g_option_context_set_main_group(context, group);
    g_autoptr(GError) error = NULL;
    g_auto(GStrv) rest = g_strdupv(argv);
    if (!g_option_context_parse_strv(context, &rest, &error))
        return status_invalid(status, "%s", error->message);
    return rest[1] ? status_invalid(status, "Unexpected argument '%s'", rest[1]) : 0;
}

static int apply_flags(Settings *settings, const GArray *flags, Status *status) {
    for (size_t i = 0; i < flags->len; i++) {
        const ConfigLine *flag = &g_array_index(flags, ConfigLine, i);
        TRY(setting_assign(find(flag->key), settings, flag->value, NULL, status));
    }
    return 0;
}

static int apply_line(Settings *settings, const ConfigLine *line, const char *file, Status *status) {
    g_autofree char *underscored = g_strdelimit(g_strdup(line->key), "-", '_'); /* As in TensorFlow's flags. */
    const Setting *setting = find(line->key) ?: find(underscored);
    if (!setting)
        status_invalid(status, "Unknown setting '%s'; flowd.conf(5) lists the keys for KEY = VALUE", line->key);
    else if (setting->scope == COMMAND_LINE)
        status_invalid(status, "--%s works only on the command line", setting->name);
    else if (setting_assign(setting, settings, line->value, file, status) == 0)
        return 0;
    return status_prefix(status, "%s:%d", file, line->number);
}

static int apply_section(Settings *settings, const Sources *sources, const char *section, Status *status) {
    for (size_t i = 0; i < sources->lines->len; i++) {
        const ConfigLine *line = &g_array_index(sources->lines, ConfigLine, i);
        if (g_strcmp0(line->section, section) == 0)
            TRY(apply_line(settings, line, sources->file, status));
    }
    return 0;
}

static const char *tf_config_variable(void) {
    const char *text = g_getenv("TF_CONFIG");
    return text && *text ? text : NULL;
}

/* A flowd that is told its cluster has nothing to do with the system's. A mistake in another task's section counts. */
static int read_file(Sources *sources, const Settings *flags, Status *status) {
    sources->uses_system_files = (flags->instance || flags->check_config) && !flags->cluster_spec &&
                                 !flags->cluster_file && !tf_config_variable();
    sources->is_instance = flags->instance;
    sources->file = flags->config;
    if (!sources->file && sources->uses_system_files && (access(SYSTEM_CONFIG, F_OK) == 0 || errno != ENOENT))
        sources->file = SYSTEM_CONFIG;
    if (sources->file)
        TRY(config_file_read(sources->file, sources->lines, status));
    _cleanup_(settings_clear) Settings scratch = {0};
    for (size_t i = 0; i < sources->lines->len; i++)
        TRY(apply_line(&scratch, &g_array_index(sources->lines, ConfigLine, i), sources->file, status));
    return 0;
}

/* The last hyphen counts, since job names may have some. */
static bool split_instance(const char *name, Identity *ret) {
    const char *hyphen = strrchr(name, '-');
    if (!hyphen || hyphen == name || !g_ascii_isdigit(hyphen[1]) || (hyphen[1] == '0' && hyphen[2]) ||
        !g_ascii_string_to_signed(hyphen + 1, 10, 0, INT32_MAX, &ret->index, NULL))
        return false;
    ret->job = g_strndup(name, hyphen - name);
    return true;
}

static void identity_clear(Identity *identity) {
    g_free(identity->job);
}

static int identify(const Settings *flags, Identity *ret, Status *status) {
    if (flags->instance && (flags->job || flags->task_id >= 0))
        return status_invalid(status, "Give either --instance, or --job_name and --task_id");
    *ret = (Identity){g_strdup(flags->job), flags->task_id};
    if (flags->instance && !split_instance(flags->instance, ret))
        return status_invalid(status, "The instance '%s' is not JOB-INDEX, such as worker-2", flags->instance);
    return 0;
}

static Cluster *read_cluster(const Settings *settings, const Sources *sources, Identity *self, Status *status) {
    const char *file = settings->cluster_file ?: sources->uses_system_files ? SYSTEM_CLUSTER : NULL;
    const char *variable = tf_config_variable();
    g_autofree char *text = NULL;
    g_autoptr(GError) error = NULL;
    gsize size;
    if (settings->cluster_spec) {
        Cluster *cluster = cluster_from_spec(settings->cluster_spec, status);
        if (cluster)
            return cluster;
        status_prefix(status, "--cluster_spec");
    } else if (file) {
        if (g_file_get_contents(file, &text, &size, &error))
            return tf_config_parse(text, size, file, self, status);
        status_invalid(status, "Cannot read the cluster (see flowd-cluster.json(5)): %s", error->message);
    } else if (variable) {
        return tf_config_parse(variable, strlen(variable), "TF_CONFIG", self, status);
    } else {
        status_invalid(status,
                       "No cluster is given: use --cluster_spec, --cluster-file, --instance or TF_CONFIG (see --help)");
    }
    return NULL;
}

static int64_t default_memory_limit(void) {
    int64_t all = machine_memory();
    return MIN(all / 100 * DEFAULT_MEMORY_PERCENT, MAX(all - LEAST_SPARE_MEMORY, all / 2));
}

/* From the weakest source to the strongest. The cluster may complete `self`. */
static int combine(Settings *settings, const Sources *sources, Identity *self, Status *status) {
    settings_clear(settings);
    *settings = (Settings){
        .threads = machine_cores(),
        .cpu_devices = 1,
        .memory_limit = default_memory_limit(),
        .limits = default_limits,
        .idle_timeout = DEFAULT_IDLE_TIMEOUT,
        .peer_timeout = DEFAULT_PEER_TIMEOUT,
        .client_timeout = DEFAULT_CLIENT_TIMEOUT,
        .shared_memory = true,
        .tf32 = true,
        .nccl = true,
        .tls.port_offset = TLS_DEFAULT_PORT_OFFSET,
        .coordination.heartbeat_timeout = DEFAULT_HEARTBEAT_TIMEOUT,
        .bus = sources->is_instance,
    };
    TRY(apply_section(settings, sources, NULL, status));
    if (self->job) {
        g_autofree char *instance = g_strdup_printf("%s-%d", self->job, (int)MAX(self->index, 0));
        TRY(apply_section(settings, sources, self->job, status));
        TRY(apply_section(settings, sources, instance, status));
    }
    TRY(apply_flags(settings, sources->flags, status));
    return (settings->cluster = read_cluster(settings, sources, self, status)) ? 0 : -1;
}

/* Not an error, or taking a task out of the cluster would keep the others from starting. */
static void warn_of_stray_sections(const Sources *sources, const Cluster *cluster) {
    const char *previous = NULL;
    for (size_t i = 0; i < sources->lines->len; i++) {
        const ConfigLine *line = &g_array_index(sources->lines, ConfigLine, i);
        _cleanup_(identity_clear) Identity task = {0};
        STATUS(absent);
        if (g_strcmp0(line->section, previous) != 0 && !cluster_job(cluster, line->section, &absent) &&
            !(split_instance(line->section, &task) && cluster_task(cluster, task.job, task.index, &absent)))
            log_warning("%s:%d has no effect: [%s] is neither a job nor a task of the cluster", sources->file,
                        line->number, line->section);
        previous = line->section;
    }
}

int settings_load(Settings *settings, char **argv, Status *status) {
    *settings = (Settings){0};
    _cleanup_(sources_clear) Sources sources = {config_lines_new(), config_lines_new()};
    _cleanup_(settings_clear) Settings flags = {.task_id = -1};
    _cleanup_(identity_clear) Identity self = {0};
    TRY(read_flags(argv, sources.flags, status));
    TRY(apply_flags(&flags, sources.flags, status));
    settings->check_graph = g_steal_pointer(&flags.check_graph);
    if ((settings->show_version = flags.show_version) || settings->check_graph)
        return 0;
    if (flags.cluster_spec && flags.cluster_file)
        return status_invalid(status, "Give only one of --cluster_spec and --cluster-file");
    TRY(identify(&flags, &self, status));
    TRY(read_file(&sources, &flags, status));

    bool knew_self = self.job && self.index >= 0;
    TRY(combine(settings, &sources, &self, status));
    if (!knew_self && sources.file) /* Only now is it known which sections apply. */
        TRY(combine(settings, &sources, &self, status));
    warn_of_stray_sections(&sources, settings->cluster);
    if (!self.job)
        return settings->check_config ? 0 : status_invalid(status, "This task's job is not given: use --job_name");
    g_free(settings->job);
    settings->job = g_steal_pointer(&self.job);
    settings->task_id = MAX(self.index, 0);
    return (settings->self = cluster_task(settings->cluster, settings->job, settings->task_id, status)) ? 0 : -1;
}

char *settings_take_reloadable(Settings *settings, Settings *fresh) {
    g_autoptr(GString) unapplied = g_string_new(NULL);
    FOR_EACH_SETTING (setting) {
        if (setting->scope == RELOADABLE)
            setting_swap(setting, settings, fresh);
        else if (!setting_equal(setting, settings, fresh))
            g_string_append_printf(unapplied, "%s%s", unapplied->len ? ", " : "", setting->name);
    }
    Cluster *old = settings->cluster;
    settings->cluster = fresh->cluster;
    settings->self = g_steal_pointer(&fresh->self);
    fresh->cluster = old;
    return unapplied->len ? g_strdup(unapplied->str) : NULL;
}

void settings_clear(Settings *settings) {
    FOR_EACH_SETTING (setting) {
        setting_clear(setting, settings);
    }
    object_unref(g_steal_pointer(&settings->cluster));
}
