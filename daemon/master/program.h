/* All that is worked out once for one combination of feeds, fetches and targets: a plan for this task, and a graph for
 * each other task that takes part. */
#pragma once

#include "daemon/master/session.h"

typedef struct RemotePart {
    Peer *peer; /* The roster's. */
    MessageMemory *memory;
    GraphDef *def;
    bool has_collectives;
    _Atomic(char *) handle; /* Once the task has registered it. */
} RemotePart;

struct Program {
    Object object;
    Arena arena;
    char *key;
    StepSpec spec;
    const char *session_handle;
    Roster *roster;
    Plan *plan; /* NULL if this task has nothing to do. */
    RemotePart *remote;
    int n_remote;
    int64_t collective_key;       /* 0 if it has no collectives. */
    atomic_bool has_stock_member; /* A stock task runs one of them. Known once it is registered. */

    int64_t last_used;            /* Under the session's lock. */
    atomic_bool outlived_session; /* The other tasks have dropped its graphs already. */
    atomic_long n_runs, total_microseconds;
};

char *program_key(const StepSpec *spec);
/* The session's graph lock must be held. */
Program *program_new(Session *session, const StepSpec *spec, Status *status);

bool program_is_registered(const Program *program);
/* Adds a RegisterGraph for each other task. */
void program_ask_to_register(const Program *program, bool optimize, Fanout *fanout);
/* Reads the answers to that. Concurrent first steps may each have asked. */
void program_note_registered(Program *program, const Fanout *fanout);
