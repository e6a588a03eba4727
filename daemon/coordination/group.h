/* The leader's state for one group of tasks: who is there, their keys and their barriers.
 *
 * A group has no socket, clock, file or lock. Its owner serialises the calls, says what time it is, and stores the
 * records that the hooks hand out. The owner must pass on no answer until the records before it are stored.
 *
 * Tasks are numbered by their place in the roster. A function that takes a Waiter either fails, or answers the waiter
 * exactly once, at once or later. Times are in microseconds. */
#pragma once

#include <sys/queue.h>

#include "kernels/object.h"

typedef struct Group Group;

/* The numbers are those on the wire. */
typedef enum MemberState { MEMBER_DISCONNECTED = 2, MEMBER_CONNECTED, MEMBER_ERROR } MemberState;

typedef struct MemberView {
    MemberState state;
    uint64_t incarnation; /* 0 until it registers, and after a reset. */
    bool recoverable;
    Status error;
    int64_t heard; /* When its process last called. 0 if it never has. */
} MemberView;

typedef struct KeyEntry {
    GBytes *value;
    char key[];
} KeyEntry;

/* Valid only while it is being given. */
typedef struct Reply {
    const Status *error; /* NULL on success. */
    const char *barrier; /* Set if this is the outcome of a round, whose number is `counter`. */
    int64_t counter;
    GBytes *value;
    const GPtrArray *entries; /* KeyEntry */
    const GArray *tasks;      /* int */
    int64_t serial;           /* If not 0, answers with the same one have the same tasks. */
} Reply;

/* The caller sets `answer` and zeroes the rest. `answer` may look at the group, but not change it. */
typedef struct Waiter {
    void (*answer)(struct Waiter *waiter, const Reply *answer);
    bool waiting, is_newcomer;
    LIST_ENTRY(Waiter) in_group, in_place;
    void (*withdrawn)(Group *group, void *place);
    void *place;
} Waiter;

typedef struct GroupLimits {
    size_t key_bytes, value_bytes, total_bytes, keys, barriers, waiters;
} GroupLimits;

extern const GroupLimits group_default_limits;

typedef struct GroupPolicy {
    int64_t heartbeat_timeout;
    int64_t shutdown_timeout; /* 0 lets each task leave alone. */
    bool register_together;   /* A generation begins only when every task is there. */
    bool recoverable;         /* Every task is, whatever it says of itself. */
    GroupLimits limits;
    /* There are no generations: tasks come and go one by one, and the keys stay. Implies `recoverable`. */
    bool standing;
    /* The leader's own task, or NULL. Its coming and going is not worth a first record. */
    const char *own_name;
} GroupPolicy;

typedef struct GroupHooks {
    void *context;
    uint64_t (*new_incarnation)(void);
    /* A NULL value removes the record. */
    void (*save)(void *context, const char *name, GBytes *value);
    void (*erase)(void *context, const char *prefix);
    /* Optional. Tells a connected task that is not polling of the failure of `source`. */
    void (*push_error)(void *context, int task, int source, bool reported, const Status *error);
    /* Optional. A line for the operator. */
    void (*note)(void *context, const char *text);
} GroupHooks;

/* Takes `names`, which is the roster. */
Group *group_new(char **names, const GroupPolicy *policy, const GroupHooks *hooks, int64_t now);
/* Fails every waiter. */
void group_stop(Group *group, const Status *reason);
void group_free(Group *group);
/* Takes the saved records of a new group, in the order of their names. Time-outs start afresh. Those of another roster
 * are ignored, and erased by the first change, except for a standing group's keys. */
int group_restore(Group *group, const char *name, GBytes *value, Status *status);
/* Takes `names`. Keeps the keys, and the tasks whose names stay. Unless the roster is the same it drops the barriers,
 * and the waiters fail with UNAVAILABLE. */
void group_reconfigure(Group *group, char **names, const GroupPolicy *policy);
/* Drops the keys and the barriers that tasks have made. */
void group_drop_contents(Group *group);
/* How many keys and barriers there are. */
size_t group_count_contents(const Group *group);

void group_set_time(Group *group, int64_t now);
/* Acts on the time-outs that have passed. */
void group_expire(Group *group);
/* For after a time in which heartbeats were not taken. */
void group_excuse_silence(Group *group);
/* No time-out passes before this. INT64_MAX if there is none. */
int64_t group_due(const Group *group);
/* Answers CANCELLED, if the waiter still waits. An arrival at a barrier stays counted, unless it has a `request`. */
void group_withdraw(Group *group, Waiter *waiter);

int group_size(const Group *group);
const MemberView *group_task(const Group *group, int task);
const char *group_task_name(const Group *group, int task);
/* The names of the first few `tasks`, and how many more there are. */
char *group_describe_tasks(const Group *group, const GArray *set, unsigned few);
/* -1 if there is none. */
int group_find_task(const Group *group, const char *name);
/* Whether a process waits to be let in as this task. */
bool group_has_newcomer(const Group *group, int task);
/* Each generation has its own. */
uint64_t group_incarnation(const Group *group);
/* Grows whenever a task's state changes. */
int64_t group_version(const Group *group);

/* A task that cannot join the current generation waits for the next, until `deadline`. */
int group_register(Group *group, int task, uint64_t incarnation, bool recoverable, int64_t deadline, Waiter *waiter,
                   Status *status);
int group_check_incarnation(const Group *group, int task, uint64_t incarnation, Status *status);
int group_heartbeat(Group *group, int task, uint64_t incarnation, Status *status);
/* Fails if this process is not the one that is connected as the task. */
int group_check_connected(const Group *group, int task, uint64_t incarnation, Status *status);
int group_report_error(Group *group, int task, const Status *error, Status *status);
/* The answer is never a success. */
int group_poll_for_error(Group *group, int task, Waiter *waiter, Status *status);
int group_reset(Group *group, int task, Status *status);
int group_shutdown(Group *group, int task, Waiter *waiter, Status *status);
/* A barrier of all tasks. Once it is passed, group_devices() has everyone's `devices`, end to end. */
int group_wait_for_all(Group *group, int task, const void *devices, size_t size, Waiter *waiter, Status *status);
GBytes *group_devices(Group *group);

/* Waits while `version` is current. */
int group_watch(Group *group, int64_t version, Waiter *waiter, Status *status);
/* The same, but only a task's failure or its end counts as a change. Withdrawing the waiter fails `task`. */
int group_watch_failures(Group *group, int task, int64_t version, Waiter *waiter, Status *status);
int64_t group_failures_version(const Group *group);
/* Answers with the connected ones of `tasks`, once they have all asked. Sorts `tasks`; none means all. */
int group_alive_tasks(Group *group, int task, GArray *tasks, Waiter *waiter, Status *status);

int group_insert(Group *group, const char *key, const void *value, size_t size, bool overwrite, Status *status);
int group_get(Group *group, const char *key, Waiter *waiter, Status *status);
/* These two lend their result until the next change. */
GBytes *group_try_get(Group *group, const char *key, Status *status);
GBytes *group_increment(Group *group, const char *key, int64_t increment, Status *status);
/* Everything beneath the directory, in order. */
GPtrArray *group_list(Group *group, const char *directory);
GPtrArray *group_list_all(Group *group);
/* Removes the key and everything beneath it. */
void group_delete(Group *group, const char *key);

typedef struct BarrierCall {
    const char *id;
    int64_t counter, timeout;
    int task;
    GArray *tasks;        /* int, which gets sorted. NULL or none means all. */
    const char *stranger; /* A listed task that is not in the roster, or NULL. */
    /* If not 0, the number of a Request. The call then ignores `counter`, and joins the open round or opens one with
     * its own tasks. The round ends when the first of its callers runs out of time, and leaves each a receipt. */
    int64_t request;
} BarrierCall;

int group_barrier(Group *group, const BarrierCall *call, Waiter *waiter, Status *status);
int group_cancel_barrier(Group *group, const char *id, int64_t counter, int task, Status *status);
/* Cancels whichever round is open. */
int group_abort_barrier(Group *group, const char *id, const char *who, Status *status);

typedef struct Arrival {
    int task;
    int64_t at;
} Arrival;

/* A round of a barrier, as an operator sees it. Constant. */
typedef struct Round {
    Object object;
    char *id;
    int64_t counter, began, deadline, ended; /* `ended` is 0 while it is open. */
    GArray *arrivals;                        /* Arrival, the earliest first. */
    GArray *missing;                         /* int */
    Status outcome;
} Round;

#define RECENT_ROUNDS 32

/* The open rounds, the oldest first, and then those that ended last, the latest first. */
GPtrArray *group_rounds(const Group *group);

/* Names a change that its sender may repeat, because the answer was lost. A process counts up from a random number. */
typedef struct Request {
    int task;
    uint64_t incarnation;
    int64_t number;
    const int64_t *open; /* The earlier ones that the process may yet repeat, in rising order. */
    size_t n_open;
} Request;

/* Returns 1, and answers as before, if the request has a receipt. Returns 0 if it is to be carried out. */
int group_recall(Group *group, const Request *request, Waiter *waiter, Status *status);
/* Keeps the error, counter and value of `answer` until the task has no more use for them. */
void group_add_receipt(Group *group, int task, int64_t number, const Reply *answer);
