/* One step as its master sees it: the part on this task, and a RunGraph on each other task. The first failure anywhere
 * ends it everywhere. */
#pragma once

#include "daemon/collective/collectives.h"
#include "daemon/exec/step.h"
#include "daemon/master/program.h"
#include "daemon/task/inbox.h"
#include "daemon/task/parts.h"
#include "daemon/task/step-view.h"

typedef struct Run Run;

typedef struct RunSetup {
    const RunOptions *options; /* May be NULL. */
    int64_t deadline;          /* Of the client's call, or 0. */
    void *owner;               /* An Object, which is kept alive until the end. */
    /* Runs once, on any thread. After success `results` holds the fetched tensors. */
    void (*ended)(void *owner, Run *run, const Status *status);
} RunSetup;

struct Run {
    Object object;
    Session *session;
    Program *program;
    Step *step; /* NULL if this task has nothing to do. */
    Rendezvous *rendezvous;
    Inbox *inbox;
    Tensor **results;
    int64_t collective_key; /* The sequence that the scope's step id comes from, or 0. */
    CollectiveScope scope;
    Status failure; /* While the other tasks are being told of it. */

    int64_t id, started_at, timeout_ms;
    bool trace, wants_graphs;
    void *owner;
    void (*ended)(void *owner, Run *run, const Status *status);
    Parts parts;
    LIST_ENTRY(Run) link; /* Under the session's lock. */
    GSource *timer;       /* Set under the lock of `parts`. */
};

/* The caller feeds the run, then starts it. A run that has been made always ends. */
Run *run_new(Session *session, Program *program, const RunSetup *setup, Status *status);
int run_feed(Run *run, size_t index, const TensorProto *proto, Status *status);
void run_start(Run *run);
/* A partial run does not end, even when all its parts have, until it has been told that the client is through. */
void run_release(Run *run);

/* Ends the run now. Its kernels may take a moment longer, but no longer take anything from a queue. */
void run_abort(Run *run, const Status *reason);
/* Only stops the local step. run_abort() must follow. */
void run_halt(Run *run);
/* run_abort() for rpc_on_cancel(). */
void run_cancel(void *run);

StepView run_view(const Run *run);

/* The key under which a partial run's feed or fetch travels. */
char *run_partial_key(const Run *run, bool is_feed, size_t index);
/* After success: the timings and graphs that the options asked for, or NULL in `*ret` if there are none. */
int run_metadata(Run *run, Arena *arena, RunMetadata **ret, Status *status);
