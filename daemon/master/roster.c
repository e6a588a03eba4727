#include "daemon/master/roster.h"

#include "proto/master.pb-c.h"
#include "proto/worker.pb-c.h"

static void roster_destroy(Object *object) {
    Roster *roster = (Roster *)object;
    g_ptr_array_unref(roster->tasks);
    g_ptr_array_unref(roster->peers);
    g_ptr_array_unref(roster->devices);
    object_unref(roster->cluster);
    g_free(roster);
}

/* Returns 1 for a match. */
static int matches(const ClusterTask *member, Names filters, Status *status) {
    DeviceName name, filter;
    TRY(device_name_parse(member->name, &name, status));
    bool matched = filters.count == 0;
    for (size_t i = 0; i < filters.count; i++) {
        if (device_name_parse(filters.items[i], &filter, status) < 0)
            return status_prefix(status, "Invalid device filter");
        matched |= device_name_compatible(&name, &filter);
    }
    return matched;
}

Roster *roster_new(Task *task, Cluster *cluster, const ClusterTask *self, Names filters, Status *status) {
    _unref_ Roster *roster = g_new(Roster, 1);
    *roster = (Roster){{1, roster_destroy},
                       object_ref(cluster),
                       g_ptr_array_new(),
                       g_ptr_array_new_with_free_func(object_unref),
                       task_devices(task, self->name)};
    g_ptr_array_add(roster->tasks, (void *)self);
    g_ptr_array_add(roster->peers, NULL);
    g_autoptr(GPtrArray) members = cluster_tasks(cluster);
    for (size_t i = 0; i < members->len; i++) {
        ClusterTask *member = members->pdata[i];
        int matched = matches(member, filters, status);
        if (matched < 0)
            return NULL;
        if (matched && member != self) {
            g_ptr_array_add(roster->tasks, member);
            g_ptr_array_add(roster->peers, peers_get(task->peers, member->name, member->address));
        }
    }
    return g_steal_pointer(&roster);
}

Roster *roster_new_default(Task *task, Names filters, Status *status) {
    _unref_ Cluster *cluster = task_cluster(task);
    return roster_new(task, cluster, g_hash_table_lookup(cluster->tasks_by_name, task->name), filters, status);
}

void roster_ask_all(const Roster *roster, Fanout *fanout, const PeerRequest *request) {
    for (size_t i = 1; i < roster->peers->len; i++)
        fanout_add(fanout, roster->peers->pdata[i], request);
}

void roster_ask_devices(const Roster *roster, Fanout *fanout) {
    roster_ask_all(roster, fanout,
                   &(PeerRequest){WORKER_METHOD("GetStatus"), &(Empty)EMPTY__INIT, NULL,
                                  &get_status_response__descriptor, .waits_for_peer = true});
}

static int add_device(Roster *roster, int position, const DeviceAttributes *device, bool may_rename, Status *status) {
    const ClusterTask *member = roster->tasks->pdata[position];
    size_t length = device_task_length(device->name);
    if (!may_rename && (length != strlen(member->name) || strncmp(device->name, member->name, length) != 0))
        return status_set(status, STATUS_FAILED_PRECONDITION, "The cluster lists %s at %s, but the task there is %.*s",
                          member->name, member->address, (int)length, device->name);
    g_autofree char *name = g_strconcat(member->name, device->name + length, NULL);
    return device_list_add(roster->devices, name, device->incarnation, device->memory_limit, position, status);
}

int roster_add_devices(Roster *roster, const Fanout *fanout, bool may_rename, Status *status) {
    for (int position = 1; position < (int)roster->tasks->len; position++) {
        const GetStatusResponse *response = fanout_response(fanout, position - 1);
        for (size_t i = 0; i < response->n_device_attributes; i++)
            TRY(add_device(roster, position, response->device_attributes[i], may_rename, status));
    }
    return 0;
}
