/* This task's part in a TensorFlow job whose contexts ask for the coordination service. As in TensorFlow, a task is in
 * one such job at a time, and all its contexts share that. Thread-safe. */
#pragma once

#include "daemon/coordination/leader.h"
#include "daemon/task/task.h"
#include "proto/worker.pb-c.h"

typedef struct JobMemberships JobMemberships;
/* An Object. Releasing the last one leaves the job. */
typedef struct JobMembership JobMembership;

/* It runs once, on any thread, perhaps before the function that takes it returns. */
typedef void (*JobJoined)(void *context, const Status *status);

JobMemberships *job_memberships_new(Task *task, Leader *leader, RpcServer *server);
/* Reports `reason` to the leader as this task's failure, which is how a chief learns that it must wait for the task. */
void job_memberships_stop(JobMemberships *memberships, const Status *reason);
/* After every JobMembership has been released. */
void job_memberships_free(JobMemberships *memberships);

/* For a new context. Leads the job if `server` says so, and registers with the leader. Returns NULL if `server` asks
 * for no coordination or is wrong; `joined` runs in any case. */
JobMembership *job_membership_start(JobMemberships *memberships, const ServerDef *server, JobJoined joined,
                                    void *context);
/* For a context that is updated: registers again if the task has failed meanwhile. `membership` may be NULL. */
void job_membership_renew(JobMembership *membership, JobJoined joined, void *context);
