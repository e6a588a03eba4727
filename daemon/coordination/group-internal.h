/* What the files of a group share. */
#pragma once

#include "daemon/coordination/group.h"

#define OWN_BARRIER_PREFIX "flowd:"
#define SHUTDOWN_BARRIER OWN_BARRIER_PREFIX "shutdown"
#define ALL_TASKS_BARRIER OWN_BARRIER_PREFIX "all-tasks"

/* The first letter of a record's name, so that each is restored after what it refers to. A change to these or to a
 * record's type needs a new STORE_SCHEMA_VERSION. */
enum {
    RECORD_GENERATION = '1',
    RECORD_MEMBER,
    RECORD_DEVICES,
    RECORD_BARRIER,
    RECORD_ARRIVAL,
    RECORD_RECEIPT,
    RECORD_KEY
};

typedef LIST_HEAD(Waiters, Waiter) Waiters;

typedef struct Ledger Ledger;

typedef struct Member {
    MemberView view;
    int64_t last_heard; /* Or when its state changed, or the leader restarted. */
    bool hung_up;       /* Its poll was cut off or the leader restarted, and it has not been heard since. */
    bool restored;      /* `hung_up` is only a guess, made at a restart. */
    bool rejoined;      /* It took the place of another process, so it does not know the barriers' counters. */
    GBytes *devices;
    Ledger *ledger; /* NULL until it has sent a Request. */
    Waiters poll, failure_watch;
    struct {
        Waiters call; /* At most one. */
        uint64_t incarnation;
        bool recoverable;
        int64_t since, deadline;
    } newcomer;
} Member;

struct Group {
    GroupPolicy policy;
    GroupHooks hooks;
    char **names;
    GHashTable *numbers; /* From a name to its place in `names`. */
    Member *members;
    int size, n_connected, n_newcomers;
    int64_t now, due, version, settled_version, failures_version, settled_failures_version, n_alive_answers;
    uint64_t incarnation;
    bool saved; /* The stored records are this generation's. */
    bool has_restored;
    bool used;    /* A task has registered in this generation. */
    Status error; /* The first failure that spread. */
    GBytes *devices;
    Waiters waiters, watches;
    size_t n_waiters, bytes;
    GTree *keys;          /* KeyEntry */
    GHashTable *gets;     /* By key. */
    GHashTable *barriers; /* By id. */
    GQueue open_barriers, recent_rounds, alive_rounds;
};

#define FOR_EACH_TASK(task, group) for (int task = 0; task < (group)->size; task++)

/* group.c */
int group_check_room_to_wait(const Group *group, Status *status);
int group_check_room(const Group *group, size_t more_bytes, Status *status);
void group_hold(Group *group, Waiter *waiter, Waiters *place);
void group_answer(Group *group, Waiter *waiter, const Reply *answer);
void group_answer_all(Group *group, Waiters *place, const Reply *answer);
void group_fail_all(Group *group, Waiters *place, StatusCode code, const char *message);
void group_note(Group *group, const char *format, ...) _printf_(2, 3);
/* Says that a time-out may pass then. */
void group_expect(Group *group, int64_t time);
/* Drops everything but the newcomers. */
void group_begin_generation(Group *group);
/* Follows up on changed task states. */
void group_settle(Group *group);

/* task-set.c. A set is a sorted array of int, or NULL for all tasks. */
GArray *task_set_new(const Group *group, GArray *tasks);
void task_set_free(GArray *set);
bool task_set_has(GArray *set, int task);
bool task_set_equal(const GArray *a, const GArray *b);
#define FOR_EACH_IN_SET(task, group, set) \
    for (int place = 0, task; place < ((set) ? (int)(set)->len : (group)->size) && \
                              (task = (set) ? g_array_index(set, int, place) : place, true); \
         place++)
#define NAMES_IN_ERRORS 20

/* records.c */
void record_save(Group *group, char kind, const char *name, GBytes *value);
/* Takes a floating reference. */
void record_save_fields(Group *group, char kind, const char *name, GVariant *fields);
void record_erase(Group *group, char kind, const char *prefix);
/* Replaces all the records that number tasks, after a change of roster. */
void records_renumber(Group *group);
void record_save_generation(Group *group);
void record_save_member(Group *group, int task);
GVariant *record_fields(GBytes *value, const char *type);

/* members.c */
void member_set_state(Group *group, int task, MemberState state, const Status *error);
/* Ends what the task's process was waiting for, and what was waiting for it. */
void member_release(Group *group, int task, const char *what_happened);
void member_drop_devices(Group *group, int task);
void members_expire(Group *group);
void members_finish_shutdown(Group *group, const Status *outcome);

/* registration.c */
bool member_is_present(const Member *member);
void newcomers_admit(Group *group);
void newcomers_expire(Group *group);
/* Gives the place of a silent task to the process that waits for it, if the job is still starting. The job was then run
 * again after a crash, and the other newcomers have taken the places that were never filled. They are all still waiting
 * for each other, so whatever keys and barriers there are belong to the last run. */
bool newcomer_takes_over(Group *group, int task);

/* alive-tasks.c */
void alive_rounds_settle(Group *group);
void alive_rounds_clear(Group *group);

/* receipts.c */
void ledger_free(Ledger *ledger);
void receipts_save(Group *group, int task);
int receipt_restore(Group *group, GBytes *value, Status *status);

/* rounds.c */
/* Takes `arrivals`. Whoever else is in `tasks` is missing. */
Round *round_new(const Group *group, const char *id, GArray *tasks, GArray *arrivals);
void rounds_add_recent(Group *group, Round *round);

/* keys.c */
void keys_init(Group *group);
void keys_drop(Group *group);
int keys_restore(Group *group, const char *key, GBytes *value, Status *status);

/* barriers.c */
void barriers_init(Group *group);
typedef enum BarrierChoice { ALL_BARRIERS, TASKS_BARRIERS, ENDED_BARRIERS } BarrierChoice;
void barriers_drop(Group *group, BarrierChoice choice);
void barriers_add_open_rounds(const Group *group, GPtrArray *rounds);
/* For flowd's own barriers, whose callers send no counter. A round that failed is tried again. */
int barrier_join_own(Group *group, const char *id, int task, int64_t timeout, Waiter *waiter, Status *status);
void barriers_lose_task(Group *group, int task, const char *what_happened);
void barriers_expire(Group *group);
bool barrier_is_open(const Group *group, const char *id);
int barrier_restore(Group *group, const char *id, GBytes *value, Status *status);
int barrier_restore_arrival(Group *group, GBytes *value, Status *status);
