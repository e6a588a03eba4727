/* What one eager client keeps on this task. All of it goes with the context, named resources too: clients name tables
 * by a counter, so the next program would otherwise meet this one's. Thread-safe. */
#pragma once

#include "daemon/eager/catalog.h"
#include "daemon/eager/tensor-store.h"

typedef struct Execution Execution;

typedef struct Context {
    Object object;
    Task *task;
    uint64_t id;
    char *handle; /* For operators. */
    char *client;
    int64_t created_at, keep_alive_seconds;
    _Atomic int64_t used_at;
    Containers *containers;
    TensorStore *tensors;
    Catalog *catalog;
    _Atomic(struct JobMembership *) job; /* NULL without the coordination service. */

    GMutex lock;
    View *view;
    uint64_t view_id;
    LIST_HEAD(, Execution) executions;
    int64_t n_steps, n_failed_steps;
    Status closed;
} Context;

/* With `containers` NULL it gets new ones. */
Context *context_new(Task *task, const CreateContextRequest *request, const char *client, Containers *containers,
                     Status *status);
/* A new reference. */
View *context_view(Context *context);
uint64_t context_view_id(Context *context);
int context_update(Context *context, const UpdateContextRequest *request, Status *status);

/* References to those that have not ended: all of them, or with `step_id` those of one step. */
GPtrArray *context_executions(Context *context, const int64_t *step_id);
void context_abort_executions(Context *context, const int64_t *step_id, const Status *reason);
/* Ends all executions with `reason`, and refuses new ones. */
void context_close(Context *context, const Status *reason);
