/* The devices of a complete group, in the order of their ranks.
 *
 * If all of them and the leader are flowd, the group has a generation. A failure ends that, and the members form the
 * group anew. A group with a stock member has none: stock joins once and remembers for ever. */
#pragma once

#include "common/arena.h"
#include "daemon/graph/device.h"
#include "kernels/gpu/gpu.h"
#include "kernels/object.h"
#include "proto/collective.pb-c.h"

#define GROUP_MAX_SIZE 4096

typedef struct Member {
    char *device, *task;
    int order; /* Among the devices of its task. */
    uint64_t incarnation;
    int chosen_place; /* The rank that the program gave it, plus one, or 0. */
    GBytes *card;     /* Its UUID, if it may use NCCL; or else empty. */
    int task_rank;
} Member;

/* Constant once it is finished. */
typedef struct DeviceGroup {
    Object object;
    int32_t key;
    uint64_t generation;
    char *device_type;
    int size, n_tasks;
    bool suits_nccl; /* It has a generation, and each member has a card of its own. */
    Member *members;
    int *task_starts; /* The first rank of each task, and then `size`. */
} DeviceGroup;

DeviceGroup *device_group_new(int32_t key, const char *device_type, int capacity);
int device_group_add(DeviceGroup *group, const DeviceAttributes *device, int chosen_place, ProtobufCBinaryData card,
                     Status *status);
/* Ranks the members as stock does. */
int device_group_finish(DeviceGroup *group, Status *status);

DeviceGroup *device_group_from_proto(const CompleteGroupResponse *response, Status *status);
/* The message refers to the group. */
CompleteGroupResponse *device_group_to_proto(const DeviceGroup *group, Arena *arena, Status *status);

/* -1 if it is no member. */
int device_group_rank(const DeviceGroup *group, const char *device);
int device_group_check_size(int64_t size, Status *status);

static inline int device_group_task_size(const DeviceGroup *group, int task_rank) {
    return group->task_starts[task_rank + 1] - group->task_starts[task_rank];
}
