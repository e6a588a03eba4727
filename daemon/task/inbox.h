/* Brings the tensors that a step wants from other tasks into its own rendezvous. A failure aborts the rendezvous.
 *
 * A flowd is asked for all that it has for this task, with one call open for as long as anything is wanted. Over a
 * link it then pushes each batch as it is ready, until the plan's receives are covered. A task that does not know that
 * call is asked for each tensor with RecvTensor. */
#pragma once

#include "daemon/exec/plan.h"
#include "daemon/task/task.h"

/* An Object. */
typedef struct Inbox Inbox;

/* `own_name` is this task's in `cluster`. `plan` is NULL if the step has none here. */
Inbox *inbox_new(Task *task, Cluster *cluster, const char *own_name, int64_t step_id, Rendezvous *rendezvous,
                 Plan *plan);
/* A RemoteSource, whose context is the inbox. */
int inbox_want(void *context, const char *source_task, const char *key, Status *status);
/* The same for a step whose other tensors are wanted by other inboxes, and so must stay where they are. */
int inbox_want_alone(void *context, const char *source_task, const char *key, Status *status);
/* Cancels the open calls, and makes no more. Accepts NULL. */
void inbox_close(Inbox *inbox);
