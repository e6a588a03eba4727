/* The control methods, and what they build their responses with. */
#pragma once

#include "daemon/control/control.h"
#include "proto/control.pb-c.h"

Report report_status, report_ops, report_tasks, report_devices, report_sessions, report_session;
Report report_containers, report_container, report_variable, reset_container;
Report report_contexts, report_context, close_context;
Report report_steps, report_step, cancel_step, report_step_parts, cancel_step_part, report_profile, report_trace;
Report report_collectives, report_collective, report_collective_parts;
Report report_barriers, report_barrier, report_members, report_group_parts, wait_at_barrier, cancel_barrier,
    reset_member;
Report get_key, list_keys, put_key, increment_key, delete_key;

/* A longer time-out is none. */
#define BARRIER_SECONDS_MAX 1e9
/* The name may be empty. */
int check_group_name(const char *group, Status *status);

/* Appends an initialised message to a repeated field, and returns it. */
#define REPORT_ADD(query, message, field, name) \
    report_add(query, &(message)->field, &(message)->n_##field, &name##__descriptor)
void *report_add(const Query *query, void *field, size_t *count, const ProtobufCMessageDescriptor *type);
/* Appends a message or a string that exists already. */
#define REPORT_APPEND(query, message, field, item) report_append(query, &(message)->field, &(message)->n_##field, item)
int report_append(const Query *query, void *field, size_t *count, const void *item);

/* These give valid UTF-8, as protobuf demands. On failure it is empty, with the query's status set. */
const char *report_printf(const Query *query, const char *format, ...) _printf_(2, 3);
#define report_text(query, text) report_printf(query, "%s", text)

double seconds_since(int64_t monotonic_time);
