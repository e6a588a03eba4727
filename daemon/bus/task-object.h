/* The object that a task shows on the bus. Its methods and properties are derived from the control and master services
 * and from TaskStatus. Every user receives its signals, so they tell no more than the status does. */
#pragma once

#include "daemon/bus/calls.h"
#include "daemon/control/control.h"

typedef struct TaskObject TaskObject;

TaskObject *task_object_new(Control *control, BusCalls *calls);
/* After the connections that it was published on. */
void task_object_free(TaskObject *object);

/* A negative errno on failure. */
int task_object_publish(TaskObject *object, sd_bus *bus);
/* Signals what has changed since the last time. */
void task_object_signal_changes(TaskObject *object, sd_bus *bus);
