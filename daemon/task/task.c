#include "daemon/task/task.h"

#include <stdlib.h>

#include "common/memory.h"
#include "kernels/gpu/gpu.h"

uint64_t random_id(void) {
    uint64_t id;
    arc4random_buf(&id, sizeof id);
    return id ?: 1;
}

/* Ids with a higher bit set are those of collective steps. */
#define STEP_ID_MASK (((uint64_t)1 << 56) - 1)

int64_t task_random_step_id(void) {
    return (int64_t)(random_id() & STEP_ID_MASK);
}

int64_t task_local_step_id(const Task *task) {
    static _Atomic uint64_t count;
    return (int64_t)((task->incarnation + count++) & STEP_ID_MASK);
}

Task *task_new(Cluster *cluster, const char *job, int index, int n_cpu_devices, double peer_timeout) {
    Task task = {object_ref(cluster), g_strdup(job),    task_name_format(job, index), n_cpu_devices,    random_id(),
                 containers_new(job), step_table_new(), peers_new(peer_timeout),      request_ids_new()};
    return g_memdup2(&task, sizeof task);
}

void task_free(Task *task) {
    step_table_free(task->steps);
    peers_free(task->peers);
    request_ids_free(task->request_ids);
    object_unref(task->containers);
    object_unref(task->cluster);
    g_free(task->job);
    g_free(task->name);
    g_free(task);
}

Cluster *task_cluster(Task *task) {
    LOCKED(&task->cluster_lock);
    return object_ref(task->cluster);
}

void task_set_cluster(Task *task, Cluster *cluster) {
    LOCKED(&task->cluster_lock);
    object_unref(task->cluster);
    task->cluster = object_ref(cluster);
}

static Device *add_device(GPtrArray *devices, const Task *task, const char *name, const char *type, int index,
                          size_t limit) {
    g_autofree char *device = g_strdup_printf("%s/device:%s:%d", name, type, index);
    STATUS(status);
    if (device_list_add(devices, device, task->incarnation, (int64_t)limit, 0, &status) < 0)
        g_error("A cluster accepted a job name that devices cannot have: %s", status.message);
    return devices->pdata[devices->len - 1];
}

GPtrArray *task_devices_for(const Task *task, const char *name, const GpuChoice *choice) {
    GPtrArray *devices = device_list_new();
    for (int i = 0; i < task->n_cpu_devices; i++)
        add_device(devices, task, name, "CPU", i, memory_limit());
    double fraction = choice->memory_fraction > 0 ? choice->memory_fraction : task->gpu_memory_fraction ?: 1;
    for (int i = 0; i < (choice->n_visible ?: gpu_count); i++) {
        Gpu *gpu = gpu_at(choice->n_visible ? choice->visible[i] : i);
        size_t limit = MAX((size_t)(MIN(fraction, 1) * (double)gpu_card(gpu)->memory), 1);
        if (!gpu_loss(gpu))
            add_device(devices, task, name, "GPU", i, limit)->share = (GpuShare){gpu, limit};
    }
    return devices;
}

GPtrArray *task_devices(const Task *task, const char *name) {
    return task_devices_for(task, name, &(GpuChoice){0});
}

static const char *describe_gpu(const Device *device, Arena *arena, Status *status) {
    const GpuCard *card = gpu_card(device->share.gpu);
    return arena_printf(arena, status, "device: %d, name: %s, pci bus id: %s, compute capability: %d.%d",
                        gpu_index(device->share.gpu), card->model, card->bus_id, card->major, card->minor);
}

DeviceAttributes **devices_to_proto(const GPtrArray *devices, Arena *arena, Status *status) {
    DeviceAttributes **list = proto_new_list(arena, device_attributes, devices->len, status);
    for (size_t i = 0; list && i < devices->len; i++) {
        const Device *device = devices->pdata[i];
        list[i]->name = device->name;
        list[i]->device_type = device->parts.type;
        list[i]->memory_limit = device->memory_limit;
        list[i]->incarnation = device->incarnation;
        if (device->share.gpu && !(list[i]->physical_device_desc = describe_gpu(device, arena, status)))
            return NULL;
    }
    return list;
}

void task_reset_containers(Task *task, const char *const *names, size_t count) {
    for (size_t i = 0; i < MAX(count, 1); i++)
        containers_reset(task->containers, count ? names[i] : "");
}
