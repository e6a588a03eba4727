#include "daemon/metrics/exposition.h"

#include <inttypes.h>

#include "common/text.h"
#include "daemon/control/reports.h"
#include "daemon/counters.h"

/* Clients name containers, and Prometheus keeps every series that it has ever seen. So only the first names get a
 * label, for the life of the process, and the others share the empty one. */
#define CONTAINER_LABELS_MAX 32
#define LABEL_BYTES_MAX 128

struct Exposition {
    Control *control;
    GMutex lock;
    GPtrArray *container_labels;
};

static char *label_value(const char *text) {
    g_autofree char *printable = text_escape(text);
    GString *value = g_string_new(printable);
    g_string_replace(value, "\\", "\\\\", 0);
    g_string_replace(value, "\"", "\\\"", 0);
    return g_string_free(value, FALSE);
}

static void declare(GString *out, const char *name, const char *type, const char *help) {
    g_string_append_printf(out, "# HELP flowd_%s %s\n# TYPE flowd_%s %s\n", name, help, name, type);
}

static void write_number(GString *out, const char *name, const char *type, const char *help, int64_t value) {
    declare(out, name, type, help);
    g_string_append_printf(out, "flowd_%s %" PRId64 "\n", name, value);
}

static void write_steps(GString *out, const char *kind, const StepCounters *steps, const char *help) {
    g_autofree char *name = g_strconcat(kind, "_duration_seconds", NULL);
    g_autofree char *failures = g_strconcat(kind, "_failures_total", NULL);
    g_autofree char *failures_help = g_strdup_printf("How many of those in flowd_%s failed.", name);
    declare(out, name, "histogram", help);
    int64_t count = 0;
    for (int i = 0; i < LATENCY_BUCKETS - 1; i++)
        g_string_append_printf(out, "flowd_%s_bucket{le=\"%.6f\"} %" PRId64 "\n", name, (double)latency_bound(i) / 1e6,
                               count += steps->by_latency[i]);
    count += steps->by_latency[LATENCY_BUCKETS - 1];
    g_string_append_printf(out, "flowd_%s_bucket{le=\"+Inf\"} %" PRId64 "\n", name, count);
    g_string_append_printf(out, "flowd_%s_sum %.6f\n", name, (double)steps->microseconds / 1e6);
    g_string_append_printf(out, "flowd_%s_count %" PRId64 "\n", name, count);
    write_number(out, failures, "counter", failures_help, steps->failed);
}

/* The lock is held. */
static guint label_index(Exposition *exposition, const char *container) {
    GPtrArray *labels = exposition->container_labels;
    g_autofree char *label = strlen(container) <= LABEL_BYTES_MAX ? label_value(container) : NULL;
    guint index = 0;
    if (!label || g_ptr_array_find_with_equal_func(labels, label, g_str_equal, &index) ||
        labels->len > CONTAINER_LABELS_MAX)
        return index;
    g_ptr_array_add(labels, g_steal_pointer(&label));
    return labels->len - 1;
}

static int write_containers(GString *out, Exposition *exposition, Status *status) {
    ARENA(arena);
    ContainerList list = CONTAINER_LIST__INIT;
    if (report_containers(&(Query){exposition->control, NULL, &arena, status}, NULL, &list) < 0 || status->code)
        return -1;
    int64_t resources[CONTAINER_LABELS_MAX + 1] = {0}, bytes[CONTAINER_LABELS_MAX + 1] = {0};
    LOCKED(&exposition->lock);
    for (size_t i = 0; i < list.n_containers; i++) {
        guint index = label_index(exposition, list.containers[i]->name);
        resources[index] += list.containers[i]->resources;
        bytes[index] += list.containers[i]->bytes;
    }
    const struct {
        const char *name, *help;
        const int64_t *values;
    } families[] = {{"container_resources", "Variables, queues and the like in a shared container.", resources},
                    {"container_bytes", "What the resources of a shared container hold.", bytes}};
    for (size_t i = 0; i < G_N_ELEMENTS(families); i++) {
        declare(out, families[i].name, "gauge", families[i].help);
        for (guint j = 0; j < exposition->container_labels->len; j++)
            g_string_append_printf(out, "flowd_%s{container=\"%s\"} %" PRId64 "\n", families[i].name,
                                   (char *)exposition->container_labels->pdata[j], families[i].values[j]);
    }
    return 0;
}

char *exposition_render(Exposition *exposition, Status *status) {
    ARENA(arena);
    TaskStatus task = TASK_STATUS__INIT;
    if (report_status(&(Query){exposition->control, NULL, &arena, status}, NULL, &task) < 0)
        return NULL;
    g_autoptr(GString) out = g_string_new(NULL);
    g_autofree char *name = label_value(task.task);
    declare(out, "info", "gauge", "Which task this is.");
    g_string_append_printf(out, "flowd_info{task=\"%s\",version=\"%s\"} 1\n", name, task.version);
    write_number(out, "uptime_seconds", "gauge", "Time since the task started.", (int64_t)task.uptime_seconds);
    write_number(out, "threads", "gauge", "Cores that the task computes on.", task.threads);
    write_number(out, "memory_bytes", "gauge", "Memory that tensors and graphs take.", task.memory_bytes);
    write_number(out, "memory_limit_bytes", "gauge", "The limit for tensors and graphs.", task.memory_limit_bytes);
    write_number(out, "sessions", "gauge", "Sessions of which this task is the master.", task.sessions);
    write_number(out, "worker_sessions", "gauge", "Sessions and eager contexts that others have here.",
                 task.worker_sessions);
    write_number(out, "silent_peers", "gauge", "Tasks that this one waits for and that do not answer.",
                 (int64_t)task.n_waiting_for);
    write_number(out, "received_bytes_total", "counter", "Bytes in gRPC messages received.", counters.received_bytes);
    write_number(out, "sent_bytes_total", "counter", "Bytes in gRPC messages sent.", counters.sent_bytes);
    write_steps(out, "step", &counters.steps, "Steps of which this task was the master.");
    write_steps(out, "step_part", &counters.parts, "This task's parts of the steps of other masters.");
    return write_containers(out, exposition, status) < 0 ? NULL : g_string_free(g_steal_pointer(&out), FALSE);
}

Exposition *exposition_new(Control *control) {
    Exposition *exposition = g_new(Exposition, 1);
    *exposition = (Exposition){control, .container_labels = g_ptr_array_new_with_free_func(g_free)};
    g_ptr_array_add(exposition->container_labels, g_strdup(""));
    g_ptr_array_add(exposition->container_labels, label_value(containers_default_name(control->task->containers)));
    return exposition;
}

void exposition_free(Exposition *exposition) {
    g_ptr_array_unref(exposition->container_labels);
    g_free(exposition);
}
