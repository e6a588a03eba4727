/* What a master on another task keeps here: its registered graphs, and its running steps. */
#pragma once

#include "daemon/exec/plan.h"
#include "daemon/task/task.h"
#include "proto/worker.pb-c.h"

typedef struct WorkerSession {
    Object object;
    Task *task;
    char *handle;
    char *name; /* Of this task. A session that brings its own cluster may rename it. */
    char *master_task;
    int64_t master_incarnation;
    Cluster *cluster;
    GPtrArray *devices;
    Containers *containers;
    KernelCache *kernels;

    GMutex lock;
    GHashTable *graphs; /* Handle -> Plan */
    int64_t n_registered;
    GHashTable *runs; /* The GraphRun objects that have not ended. */
    bool closed;
} WorkerSession;

/* The sessions of one task, by handle. Thread-safe. */
typedef struct WorkerSessions WorkerSessions;

WorkerSessions *worker_sessions_new(Task *task);
void worker_sessions_free(WorkerSessions *sessions);
int worker_sessions_count(WorkerSessions *sessions);
/* References to all of them, the legacy one included. */
GPtrArray *worker_sessions_list(WorkerSessions *sessions);

int worker_sessions_create(WorkerSessions *sessions, const CreateWorkerSessionRequest *request, Status *status);
/* A new reference. A caller that never created a session, or gives no handle, gets the built-in legacy one. */
WorkerSession *worker_sessions_find(WorkerSessions *sessions, const char *handle, bool was_created, Status *status);
/* Ends the session's steps. Does nothing for the legacy session or an unknown one. */
void worker_sessions_delete(WorkerSessions *sessions, const char *handle);
void worker_sessions_abort_step(WorkerSessions *sessions, int64_t step_id, const Status *reason);
/* Ends all steps with `reason`, and refuses new ones. */
void worker_sessions_close_all(WorkerSessions *sessions, const Status *reason);

/* `owner` is the Object that holds the memory of `def`. Returns the graph's handle. */
char *worker_session_register(WorkerSession *session, const GraphDef *def, void *owner, bool optimize, Status *status);
int worker_session_deregister(WorkerSession *session, const char *handle, Status *status);
Plan *worker_session_plan(WorkerSession *session, const char *handle, Status *status);
