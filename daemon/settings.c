#include "daemon/settings.h"

#include <math.h>
#include <omp.h>
#include <unistd.h>

#define DEFAULT_PEER_TIMEOUT 60
#define DEFAULT_MEMORY_PERCENT 90

typedef enum Kind { TEXT, LIST, PATHS, FLAG, INTEGER, BYTES, NUMBER } Kind;

typedef struct Setting {
    const char *name;
    Kind kind;
    size_t offset;
    const char *placeholder, *help;
    double least, most;
} Setting;

#define AT(field) offsetof(Settings, field)

static const Setting table[] = {
    {"cluster_spec", TEXT, AT(cluster_spec), "SPEC", "The cluster, as in 'ps|a:2222,worker|b:2222;c:2222'"},
    {"cluster-file", TEXT, AT(cluster_file), "FILE", "The cluster, in the format of TF_CONFIG"},
    {"job_name", TEXT, AT(job), "JOB", "This task's job"},
    {"task_id", INTEGER, AT(task_id), "INDEX", "This task's index in its job (default: 0)", 0, INT32_MAX},
    {"data-dir", PATHS, AT(data_dirs), "DIR", "Where graphs may read and write files; repeatable"},
    {"state-dir", TEXT, AT(state_dir), "DIR", "flowd's own directory, one for each task"},
    {"listen", LIST, AT(listen), "HOST", "Listen here instead of on the task's own address; :: is everywhere"},
    {"allow", LIST, AT(allow), "HOST|CIDR", "Also admit callers from here; repeatable"},
    {"peer-timeout", NUMBER, AT(peer_timeout), "SECONDS", "Fail steps that wait on a silent peer (default: 60)", 1,
     1e6},
    {"threads", INTEGER, AT(threads), "N", "Cores to compute on (default: all that flowd may use)", 1, 4096},
    {"cpu-devices", INTEGER, AT(cpu_devices), "N", "How many CPU devices the task has (default: 1)", 1, 1024},
    {"memory-limit", BYTES, AT(memory_limit), "SIZE", "For tensors and graphs, as in 8G (default: 90% of memory)",
     1 << 20, 1e15},
    {"isa", TEXT, AT(isa), "SET", "baseline, avx2 or avx512 (default: the processor's best)"},
    {"gpu-memory-fraction", NUMBER, AT(session.gpu_memory_fraction), "F", "Default per_process_gpu_memory_fraction", 0,
     1},
    {"operation-timeout-ms", INTEGER, AT(session.operation_timeout_ms), "MS", "Default operation_timeout_in_ms", 0,
     INT32_MAX},
    {"soft-placement", FLAG, AT(session.soft_placement), NULL, "Turn on allow_soft_placement for all sessions"},
    {"isolate-sessions", FLAG, AT(session.isolate), NULL, "Turn on isolate_session_state for all sessions"},
    {"version", FLAG, AT(show_version), NULL, "Print the version"},
};

static double unit_of(const char *suffix) {
    static const char units[] = "KMGT";
    const char *unit = *suffix ? strchr(units, g_ascii_toupper(*suffix)) : NULL;
    const char *rest = unit ? suffix + 1 : suffix;
    if (*rest && g_ascii_strcasecmp(rest, "B") != 0 && g_ascii_strcasecmp(rest, "iB") != 0 &&
        g_ascii_strcasecmp(rest, "i") != 0)
        return NAN;
    return unit ? pow(1024, (double)(unit - units + 1)) : 1;
}

static int set_number(const Setting *setting, void *field, const char *text, Status *status) {
    char *end;
    double number = g_ascii_strtod(text, &end);
    number *= end == text ? NAN : setting->kind == BYTES ? unit_of(end) : *end ? NAN : 1;
    if (!(number >= setting->least && number <= setting->most) || (setting->kind == INTEGER && number != floor(number)))
        return status_invalid(status, "--%s is '%s', but must be %s from %.0f to %.0f", setting->name, text,
                              setting->kind == INTEGER ? "a whole number"
                              : setting->kind == BYTES ? "a size, such as 512M or 8G,"
                                                       : "a number",
                              setting->least, setting->most);
    if (setting->kind == NUMBER)
        *(double *)field = number;
    else
        *(int64_t *)field = (int64_t)number;
    return 0;
}

static void append(char ***list, const char *text, bool split) {
    g_auto(GStrv) items = g_strsplit(text, ",", split ? -1 : 1);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    if (*list)
        g_strv_builder_addv(builder, (const char **)*list);
    for (size_t i = 0; items[i]; i++)
        g_strv_builder_add(builder, split ? g_strstrip(items[i]) : items[i]);
    g_strfreev(*list);
    *list = g_strv_builder_end(builder);
}

static int set(Settings *settings, const Setting *setting, const char *text, Status *status) {
    void *field = (char *)settings + setting->offset;
    if (setting->kind != FLAG && !*text)
        return status_invalid(status, "--%s is empty", setting->name);
    switch (setting->kind) {
    case TEXT:
        g_free(*(char **)field);
        *(char **)field = g_strdup(text);
        return 0;
    case LIST:
    case PATHS: append(field, text, setting->kind == LIST); return 0;
    case FLAG: *(bool *)field = true; return 0;
    default: return set_number(setting, field, text, status);
    }
}

static gboolean on_option(const char *option, const char *text, void *settings, GError **error) {
    const Setting *setting = table;
    while (!g_str_equal(setting->name, option + strlen("--")))
        setting++;
    STATUS(status);
    if (set(settings, setting, text, &status) < 0)
        g_set_error_literal(error, G_OPTION_ERROR, G_OPTION_ERROR_BAD_VALUE, status.message);
    return !status.code;
}

static int parse_flags(Settings *settings, int argc, char **argv, Status *status) {
    GOptionEntry entries[G_N_ELEMENTS(table) + 1] = {0};
    for (size_t i = 0; i < G_N_ELEMENTS(table); i++)
        entries[i] = (GOptionEntry){
            table[i].name,         0,         table[i].kind == FLAG ? G_OPTION_FLAG_NO_ARG : G_OPTION_FLAG_FILENAME,
            G_OPTION_ARG_CALLBACK, on_option, table[i].help,
            table[i].placeholder};
    GOptionGroup *group = g_option_group_new("flowd", "", "", settings, NULL);
    g_option_group_add_entries(group, entries);
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_option_context_set_summary(
        context, "Serve one task of a TensorFlow cluster. Without --cluster_spec or --cluster-file, the\n"
                 "cluster comes from the TF_CONFIG variable. See flowd(8).");
    g_option_context_set_main_group(context, group);
    g_autoptr(GError) error = NULL;
    if (!g_option_context_parse(context, &argc, &argv, &error))
        return status_invalid(status, "%s", error->message);
    return argc > 1 ? status_invalid(status, "Unexpected argument '%s'", argv[1]) : 0;
}

static Cluster *read_cluster(const Settings *settings, Identity *self, Status *status) {
    const char *variable = g_getenv("TF_CONFIG");
    g_autofree char *text = NULL;
    g_autoptr(GError) error = NULL;
    gsize size;
    if (settings->cluster_spec && settings->cluster_file) {
        status_invalid(status, "Give only one of --cluster_spec and --cluster-file");
    } else if (settings->cluster_spec) {
        Cluster *cluster = cluster_from_spec(settings->cluster_spec, status);
        if (cluster)
            return cluster;
        status_prefix(status, "--cluster_spec");
    } else if (settings->cluster_file) {
        if (g_file_get_contents(settings->cluster_file, &text, &size, &error))
            return tf_config_parse(text, size, settings->cluster_file, self, status);
        status_invalid(status, "--cluster-file: %s", error->message);
    } else if (variable && *variable) {
        return tf_config_parse(variable, strlen(variable), "TF_CONFIG", self, status);
    } else {
        status_invalid(status, "No cluster is given: use --cluster_spec, --cluster-file or TF_CONFIG (see --help)");
    }
    return NULL;
}

int settings_parse(Settings *settings, int argc, char **argv, Status *status) {
    *settings = (Settings){
        .task_id = -1,
        .threads = omp_get_num_procs(),
        .cpu_devices = 1,
        .memory_limit = sysconf(_SC_PHYS_PAGES) / 100 * DEFAULT_MEMORY_PERCENT * sysconf(_SC_PAGESIZE),
        .peer_timeout = DEFAULT_PEER_TIMEOUT,
    };
    TRY(parse_flags(settings, argc, argv, status));
    if (settings->show_version)
        return 0;
    Identity self = {settings->job, settings->task_id};
    settings->cluster = read_cluster(settings, &self, status);
    settings->job = self.job;
    if (!settings->cluster)
        return -1;
    if (!self.job)
        return status_invalid(status, "This task's job is not given: use --job_name");
    return (settings->self = cluster_task(settings->cluster, self.job, MAX(self.index, 0), status)) ? 0 : -1;
}

void settings_clear(Settings *settings) {
    for (const Setting *setting = table; setting < table + G_N_ELEMENTS(table); setting++) {
        void *field = (char *)settings + setting->offset;
        if (setting->kind == TEXT)
            g_free(*(char **)field);
        else if (setting->kind == LIST || setting->kind == PATHS)
            g_strfreev(*(char ***)field);
    }
    object_unref(settings->cluster);
}
