/* The control methods. The response comes initialised, and all that it points to belongs to `arena`. */
#pragma once

#include "daemon/control/control.h"
#include "proto/control.pb-c.h"

typedef int Report(Control *control, const void *request, void *response, Arena *arena, Status *status);

Report report_status, report_ops, report_sessions, report_session, report_containers, report_container;

/* Appends an initialised message to a repeated field, and returns it. */
#define REPORT_ADD(message, field, name, arena, status) \
    report_add(&(message)->field, &(message)->n_##field, &name##__descriptor, arena, status)
void *report_add(void *field, size_t *count, const ProtobufCMessageDescriptor *type, Arena *arena, Status *status);
/* A copy that is valid UTF-8, as protobuf demands. On failure it is empty, with `status` set. */
const char *report_text(const char *text, Arena *arena, Status *status);
double seconds_since(int64_t monotonic_time);
