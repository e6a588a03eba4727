#include "daemon/cluster/tf-config.h"

#include <jansson.h>

#define UTF8_BYTE_ORDER_MARK "\xef\xbb\xbf"
/* An evaluator works alone, so it is often left out of "cluster". Nobody needs to find it. */
#define EVALUATOR_JOB "evaluator"
#define EVALUATOR_ADDRESS "localhost:0"

static int parse_index(const char *text, int64_t *ret) {
    g_autofree char *trimmed = g_strstrip(g_strdup(text));
    return g_ascii_string_to_signed(trimmed, 10, 0, INT32_MAX, ret, NULL) ? 0 : -1;
}

static int read_index(const json_t *index, int64_t *ret) {
    if (json_is_string(index))
        return parse_index(json_string_value(index), ret);
    double number = json_is_number(index) ? json_number_value(index) : -1;
    if (number < 0 || number > INT32_MAX || number != (double)(int64_t)number)
        return -1;
    *ret = (int64_t)number;
    return 0;
}

static bool is_absent(const json_t *value) {
    return !value || json_is_null(value);
}

static int read_identity(const json_t *task, Identity *self, Status *status) {
    if (!is_absent(task) && !json_is_object(task))
        return status_invalid(status, "\"task\" must be an object, such as {\"type\": \"worker\", \"index\": 0}");
    const json_t *type = json_object_get(task, "type"), *index = json_object_get(task, "index");
    if (!is_absent(type) && !json_is_string(type))
        return status_invalid(status, "\"task\".\"type\" must be a job name");
    if (!self->job && !is_absent(type))
        self->job = g_strdup(json_string_value(type));
    if (self->index < 0 && !is_absent(index) && read_index(index, &self->index) < 0)
        return status_invalid(status, "\"task\".\"index\" must be a whole number from 0 up");
    return 0;
}

static int add_task(Cluster *cluster, ClusterJob *job, int64_t index, const json_t *address, Status *status) {
    if (json_is_null(address)) /* How Python lists the gaps of a sparse job. */
        return 0;
    if (!json_is_string(address))
        return status_invalid(status, "Task %" G_GINT64_FORMAT " must be a \"HOST:PORT\" string", index);
    g_autofree char *trimmed = g_strstrip(g_strdup(json_string_value(address)));
    return cluster_add_task(cluster, job, index, trimmed, status);
}

/* `addressee` is the task that the text was written for, if it says so. */
static int add_job(Cluster *cluster, const char *name, json_t *tasks, const Identity *addressee, Status *status) {
    ClusterJob *job = cluster_add_job(cluster, name, status);
    if (!job)
        return -1;
    /* With dynamic workers, Kubeflow tells a ps only its own address, in a list, but gives it its real index. */
    if (json_array_size(tasks) == 1 && addressee && g_strcmp0(name, addressee->job) == 0 &&
        g_ascii_strcasecmp(name, "ps") == 0)
        return add_task(cluster, job, MAX(addressee->index, 0), json_array_get(tasks, 0), status);
    if (!json_is_array(tasks) && !json_is_object(tasks) && !json_is_null(tasks))
        return status_invalid(status, "It must be a list of addresses, or an object from task index to address");

    for (size_t i = 0; i < json_array_size(tasks); i++)
        TRY(add_task(cluster, job, (int64_t)i, json_array_get(tasks, i), status));
    const char *key;
    json_t *address;
    json_object_foreach (tasks, key, address) {
        int64_t index;
        if (parse_index(key, &index) < 0)
            return status_invalid(status, "The key \"%s\" is not a task index", key);
        TRY(add_task(cluster, job, index, address, status));
    }
    return 0;
}

static int read_config(const json_t *config, Cluster *cluster, Identity *self, Status *status) {
    json_t *jobs = json_object_get(config, "cluster"), *tasks;
    const json_t *task = json_object_get(config, "task");
    int64_t written_index;
    TRY(read_identity(task, self, status));
    bool is_addressee = read_index(json_object_get(task, "index"), &written_index) == 0 && written_index == self->index;
    bool is_evaluator = g_strcmp0(self->job, EVALUATOR_JOB) == 0;
    if (!json_is_object(jobs) && !(is_evaluator && is_absent(jobs)))
        return status_invalid(status, "\"cluster\" must be an object from job name to addresses");
    const char *name;
    json_object_foreach (jobs, name, tasks) {
        if (is_evaluator && g_str_equal(name, EVALUATOR_JOB) && json_array_size(tasks) + json_object_size(tasks) == 0)
            continue;
        if (add_job(cluster, name, tasks, is_addressee ? self : NULL, status) < 0)
            return status_prefix(status, "\"cluster\".\"%s\"", name);
    }
    STATUS(absent);
    if (!is_evaluator || cluster_job(cluster, EVALUATOR_JOB, &absent))
        return 0;
    ClusterJob *job = cluster_add_job(cluster, EVALUATOR_JOB, status);
    return job ? cluster_add_task(cluster, job, MAX(self->index, 0), EVALUATOR_ADDRESS, status) : -1;
}

Cluster *tf_config_parse(const char *text, size_t size, const char *source, Identity *self, Status *status) {
    size_t skipped = g_str_has_prefix(text, UTF8_BYTE_ORDER_MARK) ? strlen(UTF8_BYTE_ORDER_MARK) : 0;
    json_error_t error;
    json_auto_t *config = json_loadb(text + skipped, size - skipped, JSON_REJECT_DUPLICATES, &error);
    if (!config) {
        status_invalid(status, "%s, line %d, column %d: %s", source, error.line, error.column, error.text);
        return NULL;
    }
    _unref_ Cluster *cluster = cluster_new();
    if (read_config(config, cluster, self, status) < 0) {
        status_prefix(status, "%s", source);
        return NULL;
    }
    return g_steal_pointer(&cluster);
}
