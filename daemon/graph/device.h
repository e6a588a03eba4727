/* Devices and their names, such as /job:worker/replica:0/task:3/device:CPU:0. */
#pragma once

#include "kernels/op-node.h"

#define DEVICE_NAME_PART_MAX 128
#define DEVICE_ANY (-1)

/* Any part may be left open: an empty string or DEVICE_ANY. */
typedef struct DeviceName {
    char job[DEVICE_NAME_PART_MAX];
    char type[DEVICE_NAME_PART_MAX / 4];
    int replica, task, index;
} DeviceName;

#define DEVICE_NAME_OPEN ((DeviceName){.replica = DEVICE_ANY, .task = DEVICE_ANY, .index = DEVICE_ANY})

int device_name_parse(const char *text, DeviceName *ret, Status *status);
char *device_name_format(const DeviceName *name);
/* Whether some device could have both names. */
bool device_name_compatible(const DeviceName *a, const DeviceName *b);
/* Fills the open parts of `name` from `defaults`. */
void device_name_complete(DeviceName *name, const DeviceName *defaults);
char *task_name_format(const char *job, int index);
/* The length of the part of a full device name that names its task. */
size_t device_task_length(const char *device);

typedef struct Device {
    char *name;
    DeviceName parts;
    uint64_t incarnation; /* Changes when the task restarts. */
    int64_t memory_limit;
    int task; /* The position of its task among a session's; 0 is this process. */
    GpuShare share;
} Device;

static inline bool device_is_gpu(const Device *device) {
    return g_str_equal(device->parts.type, "GPU");
}

/* An empty array of Device *. The first device added is the default one. */
GPtrArray *device_list_new(void);
/* `name` must be complete. */
int device_list_add(GPtrArray *devices, const char *name, uint64_t incarnation, int64_t memory_limit, int task,
                    Status *status);
