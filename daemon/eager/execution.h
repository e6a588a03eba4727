/* One run of an operation: a step on this task, and for a function that spans tasks a component on each of the others.
 * The first failure anywhere ends it everywhere. */
#pragma once

#include "daemon/collective/collectives.h"
#include "daemon/eager/context.h"
#include "daemon/task/inbox.h"
#include "daemon/task/parts.h"
#include "daemon/task/step-view.h"

typedef struct Order {
    RpcCall *call; /* Holds the messages. */
    const Operation *operation;
    const RunComponentRequest *component; /* NULL unless another task has asked for its share of a function. */
    OperationResult *result;              /* To fill in. */
    void *owner;                          /* An Object, which is kept alive until the end. */
    /* Runs once, on any thread. After success the outputs are in the context's store. */
    void (*ended)(void *owner, const Status *status);
} Order;

struct Execution {
    Object object;
    Context *context;
    Routine *routine;
    Order order;
    int64_t step_id, started_at;
    Step *step; /* NULL if this task has nothing to do. */
    Tensor **results;
    Rendezvous *rendezvous;
    bool entered; /* The rendezvous is the step table's. */
    Inbox *inbox;
    CollectiveScope scope;
    Parts parts;
    LIST_ENTRY(Execution) link; /* Under the context's lock. */
};

#define EXECUTION_NEEDS_WORKER 1

/* Returns EXECUTION_NEEDS_WORKER, with nothing done, if it would have to compile a function on the RPC thread. One that
 * has been made must be started, and always ends. */
int execution_new(Context *context, const Order *order, Execution **ret, Status *status);
/* May end it before it returns. */
void execution_start(Execution *execution);
void execution_abort(Execution *execution, const Status *reason);
/* The caller has given up, or died: it will not clean up the step either. */
void execution_abandon(Execution *execution);

StepView execution_view(const Execution *execution);
