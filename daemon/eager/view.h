/* The cluster as a context's client last described it. A view is constant; an update makes a new one. */
#pragma once

#include "daemon/master/roster.h"
#include "proto/worker.pb-c.h"

typedef struct View {
    Object object;
    const char *task; /* This one, as the client names it. */
    Roster *roster;   /* It has every task, but only the devices that the client's filters let this task use. */
    GHashTable *devices_by_name;
} View;

View *view_new(Task *task, const ServerDef *def, DeviceAttributes *const *devices, size_t n_devices, Status *status);
/* By its full name. */
const Device *view_device(const View *view, const char *name, Status *status);
/* The first of this task's devices that fits a name, which may be partial. */
const Device *view_own_device(const View *view, const char *name, Status *status);
