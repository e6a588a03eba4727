/* A client's session: its graph, the programs made from it, and the steps that are running. */
#pragma once

#include "daemon/exec/plan.h"
#include "daemon/master/roster.h"
#include "daemon/master/session-config.h"

typedef struct Program Program;

/* What a client can hold on to by number. */
typedef enum HeldKind { HELD_CALLABLE, HELD_PARTIAL_RUN, HELD_KINDS } HeldKind;

typedef struct Session {
    Object object;
    Task *task;
    char *handle, *client;
    int64_t created_at;
    SessionOptions options;
    Roster *roster;
    Containers *containers;
    KernelCache *kernels;

    GMutex graph_lock; /* Held while the graph is extended or planned, which can take long. */
    Graph *graph;
    atomic_long version, n_nodes;

    GMutex lock;
    Status closed;        /* Why, once it is. */
    GHashTable *programs; /* By their keys. */
    GHashTable *held[HELD_KINDS];
    int64_t next_number[HELD_KINDS];
    LIST_HEAD(, Run) runs;
    int64_t n_steps, n_failed_steps, used_at;
} Session;

/* With an empty graph. */
Session *session_new(Task *task, Roster *roster, SessionOptions options, const char *client);
/* Adds and places nodes. `owner` is the Object that holds the memory of `def`. Returns the new version. A session's
 * first graph extends version -1. */
int64_t session_extend(Session *session, int64_t version, const GraphDef *def, void *owner, Status *status);
/* Ends all steps with `reason`, and refuses new ones. */
void session_close(Session *session, const Status *reason);
/* Drops the cached programs, if no step has run since `time`. The graph and all state stay. */
void session_rest(Session *session, int64_t time);

/* A new reference to the cached program for `spec`, or NULL. */
Program *session_find_program(Session *session, const StepSpec *spec);
/* The same, but makes and caches the program if there is none. */
Program *session_get_program(Session *session, const StepSpec *spec, Status *status);

/* Keeps a reference to the Object, and returns its number. */
int64_t session_hold(Session *session, HeldKind kind, void *object, Status *status);
/* A new reference, or NULL. */
void *session_held(Session *session, HeldKind kind, int64_t number);
void session_release(Session *session, HeldKind kind, int64_t number);
