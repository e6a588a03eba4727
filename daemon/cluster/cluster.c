#include "daemon/cluster/cluster.h"

#include <inttypes.h>

#include "common/proto.h"
#include "daemon/cluster/address.h"
#include "daemon/graph/device.h"

#define CLUSTER_MAX_TASKS 100000

static void task_free(void *pointer) {
    ClusterTask *task = pointer;
    g_free(task->name);
    g_free(task->address);
    g_free(task);
}

static void job_free(void *pointer) {
    ClusterJob *job = pointer;
    g_free(job->name);
    g_ptr_array_unref(job->tasks);
    g_free(job);
}

static void cluster_destroy(Object *object) {
    Cluster *cluster = (Cluster *)object;
    g_hash_table_destroy(cluster->tasks_by_name);
    g_ptr_array_unref(cluster->jobs);
    g_free(cluster);
}

Cluster *cluster_new(void) {
    Cluster *cluster = g_new(Cluster, 1);
    *cluster = (Cluster){
        {1, cluster_destroy}, g_ptr_array_new_with_free_func(job_free), g_hash_table_new(g_str_hash, g_str_equal)};
    return cluster;
}

static ClusterJob *job_at(const Cluster *cluster, size_t position) {
    return cluster->jobs->pdata[position];
}

static ClusterTask *task_at(const ClusterJob *job, size_t position) {
    return job->tasks->pdata[position];
}

ClusterJob *cluster_add_job(Cluster *cluster, const char *name, Status *status) {
    /* The name becomes part of device names and rendezvous keys, in which these characters separate parts. */
    if (!*name || strlen(name) >= DEVICE_NAME_PART_MAX || strpbrk(name, "/:;* \t\r\n") ||
        !g_utf8_validate(name, -1, NULL)) {
        status_invalid(status,
                       "'%s' is not a valid job name: it needs 1 to %d characters, none of them a space or /:;*", name,
                       DEVICE_NAME_PART_MAX - 1);
        return NULL;
    }
    int position = (int)cluster->jobs->len;
    while (position > 0 && strcmp(job_at(cluster, position - 1)->name, name) > 0)
        position--;
    if (position > 0 && g_str_equal(job_at(cluster, position - 1)->name, name)) {
        status_invalid(status, "The job '%s' is listed twice", name);
        return NULL;
    }
    ClusterJob *job = g_new(ClusterJob, 1);
    *job = (ClusterJob){g_strdup(name), g_ptr_array_new_with_free_func(task_free)};
    g_ptr_array_insert(cluster->jobs, position, job);
    return job;
}

int cluster_add_task(Cluster *cluster, ClusterJob *job, int64_t index, const char *address, Status *status) {
    g_autofree char *host = NULL;
    uint16_t port;
    if (index < 0 || index > INT32_MAX)
        return status_invalid(status, "Job '%s' has the invalid task index %" PRId64, job->name, index);
    if (address_split(address, &host, &port, status) < 0)
        return status_prefix(status, "Task %" PRId64 " of job '%s'", index, job->name);
    if (g_hash_table_size(cluster->tasks_by_name) == CLUSTER_MAX_TASKS)
        return status_invalid(status, "A cluster can have at most %d tasks", CLUSTER_MAX_TASKS);
    int position = (int)job->tasks->len;
    while (position > 0 && task_at(job, position - 1)->index > index)
        position--;
    if (position > 0 && task_at(job, position - 1)->index == index)
        return status_invalid(status, "Job '%s' lists task %" PRId64 " twice", job->name, index);

    ClusterTask *task = g_new(ClusterTask, 1);
    *task = (ClusterTask){(int)index, task_name_format(job->name, (int)index), g_strdup(address)};
    g_ptr_array_insert(job->tasks, position, task);
    g_hash_table_insert(cluster->tasks_by_name, task->name, task);
    return 0;
}

static int add_job_spec(Cluster *cluster, const char *text, Status *status) {
    g_auto(GStrv) halves = g_strsplit(text, "|", -1);
    if (g_strv_length(halves) != 2)
        return status_invalid(
            status, "'%s' is not a job: write NAME|HOST:PORT, with ';' between tasks and ',' between jobs", text);
    ClusterJob *job = cluster_add_job(cluster, g_strstrip(halves[0]), status);
    if (!job)
        return -1;
    g_auto(GStrv) addresses = g_strsplit(g_strstrip(halves[1]), ";", -1);
    for (int i = 0; addresses[i]; i++)
        if (*g_strstrip(addresses[i]) || addresses[i + 1]) /* A separator at the very end is harmless. */
            TRY(cluster_add_task(cluster, job, i, addresses[i], status));
    return 0;
}

Cluster *cluster_from_spec(const char *spec, Status *status) {
    _unref_ Cluster *cluster = cluster_new();
    g_auto(GStrv) jobs = g_strsplit(spec, ",", -1);
    for (int i = 0; jobs[i]; i++)
        if (*g_strstrip(jobs[i]) && add_job_spec(cluster, jobs[i], status) < 0)
            return NULL;
    return g_steal_pointer(&cluster);
}

Cluster *cluster_from_proto(const ClusterDef *def, Status *status) {
    _unref_ Cluster *cluster = cluster_new();
    for (size_t i = 0; i < def->n_job; i++) {
        ClusterJob *job = cluster_add_job(cluster, def->job[i]->name, status);
        if (!job)
            return NULL;
        for (size_t j = 0; j < def->job[i]->n_tasks; j++)
            if (cluster_add_task(cluster, job, def->job[i]->tasks[j]->key, def->job[i]->tasks[j]->value, status) < 0)
                return NULL;
    }
    return g_steal_pointer(&cluster);
}

ClusterDef *cluster_to_proto(Cluster *cluster, Arena *arena, Status *status) {
    ClusterDef *def = proto_new(arena, cluster_def, status);
    if (!def || arena_adopt(arena, object_ref(cluster), object_unref, status) < 0 ||
        !(def->job = proto_new_list(arena, job_def, def->n_job = cluster->jobs->len, status)))
        return NULL;
    for (size_t i = 0; i < def->n_job; i++) {
        const ClusterJob *job = job_at(cluster, i);
        JobDef *out = def->job[i];
        out->name = job->name;
        if (!(out->tasks = proto_new_list(arena, job_def__tasks_entry, out->n_tasks = job->tasks->len, status)))
            return NULL;
        for (size_t j = 0; j < out->n_tasks; j++) {
            out->tasks[j]->key = task_at(job, j)->index;
            out->tasks[j]->value = task_at(job, j)->address;
        }
    }
    return def;
}

static bool job_equal(const ClusterJob *a, const ClusterJob *b) {
    if (!g_str_equal(a->name, b->name) || a->tasks->len != b->tasks->len)
        return false;
    for (size_t i = 0; i < a->tasks->len; i++)
        if (task_at(a, i)->index != task_at(b, i)->index ||
            !g_str_equal(task_at(a, i)->address, task_at(b, i)->address))
            return false;
    return true;
}

bool cluster_equal(const Cluster *a, const Cluster *b) {
    if (a->jobs->len != b->jobs->len)
        return false;
    for (size_t i = 0; i < a->jobs->len; i++)
        if (!job_equal(job_at(a, i), job_at(b, i)))
            return false;
    return true;
}

const ClusterJob *cluster_job(const Cluster *cluster, const char *name, Status *status) {
    g_autoptr(GString) names = g_string_new(NULL);
    for (size_t i = 0; i < cluster->jobs->len; i++) {
        if (g_str_equal(job_at(cluster, i)->name, name))
            return job_at(cluster, i);
        g_string_append_printf(names, "%s'%s'", i ? ", " : "", job_at(cluster, i)->name);
    }
    status_invalid(status, "The job '%s' is not in the cluster, which has %s", name,
                   names->len ? names->str : "no jobs");
    return NULL;
}

const ClusterTask *cluster_task(const Cluster *cluster, const char *job_name, int64_t index, Status *status) {
    const ClusterJob *job = cluster_job(cluster, job_name, status);
    if (!job)
        return NULL;
    for (size_t i = 0; i < job->tasks->len; i++)
        if (task_at(job, i)->index == index)
            return task_at(job, i);
    status_invalid(status, "Job '%s' has no task with index %" PRId64 ": it has %u task%s", job_name, index,
                   job->tasks->len, job->tasks->len == 1 ? "" : "s");
    return NULL;
}

const ClusterTask *cluster_find_task(const Cluster *cluster, const char *name) {
    const ClusterTask *task = g_hash_table_lookup(cluster->tasks_by_name, name);
    const char *dash = strrchr(name, '-');
    if (task || !dash)
        return task;
    g_autofree char *full = g_strdup_printf("/job:%.*s/replica:0/task:%s", (int)(dash - name), name, dash + 1);
    return g_hash_table_lookup(cluster->tasks_by_name, full);
}

GPtrArray *cluster_tasks(const Cluster *cluster) {
    GPtrArray *tasks = g_ptr_array_new();
    for (size_t i = 0; i < cluster->jobs->len; i++)
        g_ptr_array_extend(tasks, job_at(cluster, i)->tasks, NULL, NULL);
    return tasks;
}
