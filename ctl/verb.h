/* What a verb is given, and the verbs. Their table is in verb-table.c. */
#pragma once

#include <jansson.h>

#include "ctl/command-line.h"
#include "ctl/transport.h"

typedef struct Invocation {
    const CommandLine *options;
    char **arguments;
    size_t n_arguments;
    Transport *transport;
    Arena *arena;
    double timeout_seconds; /* 0 for none. */
    /* What the verb leaves to be printed. It may do so even if it then fails. */
    json_t *result;
} Invocation;

/* The transport to the task that the options name. */
Transport *transport_for(const CommandLine *options, double timeout_seconds, Arena *arena, Status *status);
/* Calls a method and adds its response to the result. */
int invocation_report(Invocation *invocation, const Method *method, const ProtobufCMessage *request, Status *status);
/* Fails with CANCELLED if there is a user at a terminal who does not agree. */
int invocation_confirm(const Invocation *invocation, const char *question, Status *status);
/* The master answers ABORTED for a session that it does not have. Makes that NOT_FOUND, as elsewhere. */
void clarify_missing_session(Status *status);

typedef int VerbHandler(Invocation *invocation, Status *status);
VerbHandler verb_status, verb_ops, verb_container_list, verb_container_show, verb_session_list, verb_session_show;
VerbHandler verb_graph_check;
VerbHandler verb_session_create, verb_session_close, verb_session_reset, verb_session_run, verb_session_signatures;
VerbHandler verb_context_list, verb_context_show, verb_context_close;
VerbHandler verb_container_dump, verb_container_reset, verb_step_list, verb_step_show, verb_step_cancel;
VerbHandler verb_device_list, verb_top, verb_trace, verb_collective_list, verb_collective_show;
VerbHandler verb_barrier_list, verb_barrier_show, verb_barrier_wait, verb_barrier_cancel, verb_task_list,
    verb_task_reset;
VerbHandler verb_key_get, verb_key_put, verb_key_increment, verb_key_list, verb_key_delete;
