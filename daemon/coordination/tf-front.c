#include "daemon/coordination/tf-front.h"

char **tf_front_set_roster(TfFront *tf, Cluster *cluster, char *const *jobs, Status *status) {
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    g_autoptr(GArray) roster = g_array_new(FALSE, FALSE, sizeof(RosterEntry));
    for (size_t j = 0; j < cluster->jobs->len; j++) {
        const ClusterJob *job = cluster->jobs->pdata[j];
        for (size_t i = 0; i < job->tasks->len && (!jobs || g_strv_contains((const char **)jobs, job->name)); i++) {
            RosterEntry entry = {TF_TASK__INIT, job->tasks->pdata[i]};
            entry.wire.job_name = job->name;
            entry.wire.task_id = entry.task->index;
            g_array_append_val(roster, entry);
            g_strv_builder_add(names, entry.task->name);
        }
    }
    if (!roster->len) {
        g_autofree char *listed = jobs ? g_strjoinv(", ", (char **)jobs) : g_strdup("all");
        status_set(status, STATUS_FAILED_PRECONDITION, "The cluster has no task in the --coordinated-jobs (%s)",
                   listed);
        return NULL;
    }
    object_ref(cluster);
    tf_front_clear(&tf->front);
    tf->cluster = cluster;
    tf->roster = g_steal_pointer(&roster);
    return g_strv_builder_end(names);
}

void tf_front_clear(Front *front) {
    TfFront *tf = (TfFront *)front;
    object_unref(tf->cluster);
    g_clear_pointer(&tf->roster, g_array_unref);
}

int tf_find_task(const LeaderCall *call, const TfTask *wire, Status *status) {
    if (!wire)
        return status_invalid(status, "The request names no task");
    g_autofree char *name = task_name_format(wire->job_name, wire->task_id);
    int task = group_find_task(call->front->group, name);
    if (task >= 0)
        return task;
    if (!cluster_task(((TfFront *)call->front)->cluster, wire->job_name, wire->task_id, status))
        return status_invalid(status, "%s", status->message);
    return status_invalid(status, "The job %s is not among flowd's --coordinated-jobs", wire->job_name);
}
