#include "daemon/collective/device-group.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/proto.h"

static void group_destroy(Object *object) {
    DeviceGroup *group = (DeviceGroup *)object;
    for (int i = 0; i < group->size; i++) {
        g_free(group->members[i].device);
        g_free(group->members[i].task);
        g_bytes_unref(group->members[i].card);
    }
    g_free(group->device_type);
    g_free(group->members);
    g_free(group->task_starts);
    g_free(group);
}

int device_group_check_size(int64_t size, Status *status) {
    if (size < 1 || size > GROUP_MAX_SIZE)
        return status_invalid(status, "group_size must be from 1 to %d, but is %" PRId64, GROUP_MAX_SIZE, size);
    return 0;
}

DeviceGroup *device_group_new(int32_t key, const char *device_type, int capacity) {
    DeviceGroup group = {{1, group_destroy},
                         key,
                         .device_type = g_strdup(device_type),
                         .members = g_new0(Member, capacity),
                         .task_starts = g_new0(int, capacity + 1)};
    return g_memdup2(&group, sizeof group);
}

int device_group_add(DeviceGroup *group, const DeviceAttributes *device, int chosen_place, ProtobufCBinaryData card,
                     Status *status) {
    DeviceName name;
    TRY(device_name_parse(device->name, &name, status));
    if (!*name.job || name.task == DEVICE_ANY || name.index == DEVICE_ANY)
        return status_invalid(status, "'%s' is not the full name of a device", device->name);
    group->members[group->size++] =
        (Member){g_strdup(device->name), task_name_format(name.job, name.task), name.index, device->incarnation,
                 chosen_place,           g_bytes_new(card.data, card.len)};
    return 0;
}

/* Tasks go by their names as text, so task:10 comes before task:2. */
static int compare_members(const void *left, const void *right) {
    const Member *a = left, *b = right;
    return strcmp(a->task, b->task) ?: a->order - b->order;
}

static int check_places(const DeviceGroup *group, Status *status) {
    g_autofree bool *taken = g_new0(bool, group->size + 1);
    for (const Member *member = group->members; member < group->members + group->size; member++) {
        int place = member->chosen_place;
        if (place < 0 || place > group->size || !place != !group->members[0].chosen_place || (place && taken[place]))
            return status_invalid(status, "Group %d needs a different rank for each member, or none, but %s has %d",
                                  group->key, member->device, place - 1);
        taken[place] = true;
    }
    return 0;
}

/* A process that is in the group under two names would wait for itself. */
static bool suits_nccl(const DeviceGroup *group) {
    g_autoptr(GHashTable) cards = g_hash_table_new(g_bytes_hash, g_bytes_equal);
    g_autoptr(GHashTable) processes = g_hash_table_new(g_int64_hash, g_int64_equal);
    for (Member *member = group->members; member < group->members + group->size; member++) {
        if (g_bytes_get_size(member->card) == 0 || !g_hash_table_add(cards, member->card) ||
            device_group_task_size(group, member->task_rank) > GPU_MAX_COUNT)
            return false;
        g_hash_table_add(processes, &member->incarnation);
    }
    return group->generation && g_hash_table_size(processes) == (size_t)group->n_tasks;
}

int device_group_finish(DeviceGroup *group, Status *status) {
    qsort(group->members, group->size, sizeof(Member), compare_members);
    for (int rank = 0; rank < group->size; rank++) {
        if (rank == 0 || !g_str_equal(group->members[rank].task, group->members[rank - 1].task))
            group->task_starts[group->n_tasks++] = rank;
        group->members[rank].task_rank = group->n_tasks - 1;
    }
    group->task_starts[group->n_tasks] = group->size;
    group->suits_nccl = suits_nccl(group);
    return check_places(group, status);
}

DeviceGroup *device_group_from_proto(const CompleteGroupResponse *response, Status *status) {
    size_t size = response->n_device_attributes;
    if (device_group_check_size((int64_t)size, status) < 0)
        return NULL;
    _unref_ DeviceGroup *group = device_group_new(response->group_key, response->device_type, (int)size);
    group->generation = response->generation;
    for (size_t i = 0; i < size; i++) {
        if (device_group_add(group, response->device_attributes[i],
                             i < response->n_chosen_place ? response->chosen_place[i] : 0,
                             i < response->n_card ? response->card[i] : (ProtobufCBinaryData){0}, status) < 0)
            return NULL;
        /* A stock leader orders a task's GPUs by the links between them. */
        group->members[i].order = (int)i;
    }
    return device_group_finish(group, status) < 0 ? NULL : g_steal_pointer(&group);
}

CompleteGroupResponse *device_group_to_proto(const DeviceGroup *group, Arena *arena, Status *status) {
    CompleteGroupResponse *response = proto_new(arena, complete_group_response, status);
    if (!response || !(response->device_attributes = proto_new_list(arena, device_attributes, group->size, status)) ||
        !(response->chosen_place = arena_new(arena, int32_t, group->size, status)) ||
        !(response->card = arena_new(arena, ProtobufCBinaryData, group->size, status)))
        return NULL;
    response->group_key = group->key;
    response->n_device_attributes = response->n_chosen_place = response->n_card = response->group_size = group->size;
    response->device_type = group->device_type;
    response->num_tasks = group->n_tasks;
    response->generation = group->generation;
    for (int i = 0; i < group->size; i++) {
        response->device_attributes[i]->name = group->members[i].device;
        response->device_attributes[i]->device_type = group->device_type;
        response->device_attributes[i]->incarnation = group->members[i].incarnation;
        response->chosen_place[i] = group->members[i].chosen_place;
        response->card[i].data = (uint8_t *)g_bytes_get_data(group->members[i].card, &response->card[i].len);
    }
    return response;
}

int device_group_rank(const DeviceGroup *group, const char *device) {
    for (int rank = 0; rank < group->size; rank++)
        if (g_str_equal(group->members[rank].device, device))
            return rank;
    return -1;
}
