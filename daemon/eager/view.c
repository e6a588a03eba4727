#include "daemon/eager/view.h"

static void view_destroy(Object *object) {
    View *view = (View *)object;
    g_hash_table_destroy(view->devices_by_name);
    object_unref(view->roster);
    g_free(view);
}

static int add_others_devices(Roster *roster, DeviceAttributes *const *devices, size_t count, Status *status) {
    g_autoptr(GHashTable) positions = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 1; i < roster->tasks->len; i++)
        g_hash_table_insert(positions, ((ClusterTask *)roster->tasks->pdata[i])->name, GUINT_TO_POINTER(i));
    for (size_t i = 0; i < count; i++) {
        const DeviceAttributes *device = devices[i];
        g_autofree char *task = g_strndup(device->name, device_task_length(device->name));
        int position = GPOINTER_TO_INT(g_hash_table_lookup(positions, task));
        if (position > 0)
            TRY(device_list_add(roster->devices, device->name, device->incarnation, device->memory_limit, position,
                                status));
    }
    return 0;
}

View *view_new(Task *task, const ServerDef *def, DeviceAttributes *const *devices, size_t n_devices, Status *status) {
    if (!def || !def->cluster) {
        status_invalid(status, "A context needs a server_def with a cluster");
        return NULL;
    }
    _unref_ Cluster *cluster = cluster_from_proto(def->cluster, status);
    const ClusterTask *self = cluster ? cluster_task(cluster, def->job_name, def->task_index, status) : NULL;
    _unref_ Roster *roster = self ? roster_new(task, cluster, self, (Names){0}, status) : NULL;
    if (!roster || add_others_devices(roster, devices, n_devices, status) < 0)
        return NULL;
    View view = {{1, view_destroy}, self->name, object_ref(roster), g_hash_table_new(g_str_hash, g_str_equal)};
    for (size_t i = 0; i < roster->devices->len; i++)
        g_hash_table_insert(view.devices_by_name, ((Device *)roster->devices->pdata[i])->name,
                            roster->devices->pdata[i]);
    return g_memdup2(&view, sizeof view);
}

/* ClusterCoordinator looks for "unknown device". */
const Device *view_device(const View *view, const char *name, Status *status) {
    const Device *device = g_hash_table_lookup(view->devices_by_name, name);
    if (!device)
        status_invalid(status, "%s unknown device.", name);
    return device;
}

const Device *view_own_device(const View *view, const char *name, Status *status) {
    const Device *device = g_hash_table_lookup(view->devices_by_name, name);
    if (device && device->task == 0)
        return device;
    DeviceName wanted;
    if (device_name_parse(name, &wanted, status) < 0)
        return NULL;
    for (size_t i = 0; i < view->roster->devices->len; i++) {
        device = view->roster->devices->pdata[i];
        if (device->task == 0 && device_name_compatible(&device->parts, &wanted))
            return device;
    }
    status_invalid(status, "%s has no device %s", view->task, name);
    return NULL;
}
