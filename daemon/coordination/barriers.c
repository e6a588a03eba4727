/* Barriers. An id keeps its tasks and the outcome of its last round until the generation ends. */
#include <inttypes.h>

#include "daemon/coordination/group-internal.h"

#define BARRIER_TYPE "(xxbis@ai)" /* Counter, time-out, open, the outcome's code and message, tasks. */
#define BARRIER_STORED_TYPE "(xxbisai)"
#define ARRIVAL_TYPE "(si)" /* Barrier and task. */
#define TIMEOUT_MAX (INT64_MAX / 2)

typedef struct Barrier {
    GArray *tasks;
    int64_t counter, timeout, opened;
    GHashTable *arrivals; /* From a task to its Waiters. NULL between rounds. */
    GList open_link;
    Status outcome;
    char id[];
} Barrier;

static void barrier_free(void *pointer) {
    Barrier *barrier = pointer;
    task_set_free(barrier->tasks);
    g_clear_pointer(&barrier->arrivals, g_hash_table_destroy);
    status_clear(&barrier->outcome);
    g_free(barrier);
}

void barriers_init(Group *group) {
    group->barriers = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, barrier_free);
}

static size_t barrier_bytes(const char *id, const GArray *tasks) {
    return strlen(id) + (tasks ? tasks->len * sizeof(int) : 0);
}

static Barrier *barrier_add(Group *group, const char *id, GArray *tasks) {
    Barrier *barrier = g_malloc0(sizeof(Barrier) + strlen(id) + 1);
    g_stpcpy(barrier->id, id);
    barrier->tasks = tasks ? g_array_ref(tasks) : NULL;
    barrier->open_link.data = barrier;
    g_hash_table_insert(group->barriers, barrier->id, barrier);
    group->bytes += barrier_bytes(id, tasks);
    return barrier;
}

static unsigned n_tasks(const Group *group, const Barrier *barrier) {
    return barrier->tasks ? barrier->tasks->len : (unsigned)group->size;
}

static void save(Group *group, const Barrier *barrier) {
    const GArray *set = barrier->tasks;
    GVariant *tasks = g_variant_new_fixed_array(G_VARIANT_TYPE_INT32, set ? set->data : NULL, set ? set->len : 0, 4);
    record_save_fields(group, RECORD_BARRIER, barrier->id,
                       g_variant_new(BARRIER_TYPE, barrier->counter, barrier->timeout, barrier->arrivals != NULL,
                                     barrier->outcome.code, barrier->outcome.message ?: "", tasks));
}

/* The length keeps one id from being the prefix of another. */
static char *arrivals_prefix(const Barrier *barrier) {
    return g_strdup_printf("%zu:%s:", strlen(barrier->id), barrier->id);
}

static char *arrival_name(const Barrier *barrier, int task) {
    g_autofree char *prefix = arrivals_prefix(barrier);
    return g_strdup_printf("%s%d", prefix, task);
}

static void open_round(Group *group, Barrier *barrier) {
    barrier->opened = group->now;
    barrier->arrivals = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    status_clear(&barrier->outcome);
    g_queue_push_tail_link(&group->open_barriers, &barrier->open_link);
}

static Answer outcome_of(const Barrier *barrier) {
    return (Answer){barrier->outcome.code ? &barrier->outcome : NULL, barrier->id, barrier->counter};
}

/* Ends the round with `barrier->outcome`. */
static void finish(Group *group, Barrier *barrier) {
    bool is_shutdown = g_str_equal(barrier->id, SHUTDOWN_BARRIER);
    if (is_shutdown && barrier->outcome.code)
        status_format(&barrier->outcome, STATUS_INTERNAL, "Shutdown barrier has failed. %s", barrier->outcome.message);
    g_autoptr(GHashTable) arrivals = g_steal_pointer(&barrier->arrivals);
    g_queue_unlink(&group->open_barriers, &barrier->open_link);
    g_autofree char *prefix = arrivals_prefix(barrier);
    record_erase(group, RECORD_ARRIVAL, prefix);
    save(group, barrier);
    if (is_shutdown)
        members_finish_shutdown(group, &barrier->outcome);

    Answer answer = outcome_of(barrier);
    GHashTableIter each;
    g_hash_table_iter_init(&each, arrivals);
    for (void *waiters; g_hash_table_iter_next(&each, NULL, &waiters);)
        group_answer_all(group, waiters, &answer);
}

#define FAIL_ROUND(group, barrier, code, format, ...) \
    do { \
        status_format(&(barrier)->outcome, code, "The barrier %s::%" PRId64 " " format, (barrier)->id, \
                      (barrier)->counter, __VA_ARGS__); \
        finish(group, barrier); \
    } while (0)

static void fail_if_a_task_is_lost(Group *group, Barrier *barrier) {
    FOR_EACH_IN_SET (task, group, barrier->tasks) {
        const MemberView *view = &group->members[task].view;
        if (view->state == MEMBER_ERROR && !view->recoverable) {
            FAIL_ROUND(group, barrier, STATUS_INTERNAL, "needs %s, which has failed: %s", group->names[task],
                       view->error.message);
            return;
        }
    }
}

static void fail_if_call_is_wrong(Group *group, Barrier *barrier, const BarrierCall *call, GArray *tasks) {
    const char *caller = group->names[call->task];
    if (call->counter != barrier->counter)
        FAIL_ROUND(group, barrier, STATUS_INTERNAL, "was called by %s with the counter %" PRId64, caller,
                   call->counter);
    else if (call->stranger)
        FAIL_ROUND(group, barrier, STATUS_INVALID_ARGUMENT, "lists %s, which is not in the job", call->stranger);
    else if (!task_set_equal(barrier->tasks, tasks))
        FAIL_ROUND(group, barrier, STATUS_INVALID_ARGUMENT, "was given other tasks by %s than by its first caller",
                   caller);
    else if (!task_set_has(barrier->tasks, call->task))
        FAIL_ROUND(group, barrier, STATUS_INVALID_ARGUMENT, "was called by %s, which is not one of its tasks", caller);
}

static Waiters *add_arrival(Barrier *barrier, int task) {
    Waiters *waiters = g_new0(Waiters, 1);
    g_hash_table_insert(barrier->arrivals, GINT_TO_POINTER(task), waiters);
    return waiters;
}

static void arrive(Group *group, Barrier *barrier, int task, Waiter *waiter) {
    Waiters *waiters = g_hash_table_lookup(barrier->arrivals, GINT_TO_POINTER(task));
    if (waiters) {
        group_fail_all(group, waiters, STATUS_CANCELLED, "The task has called the barrier again");
    } else {
        waiters = add_arrival(barrier, task);
        g_autofree char *name = arrival_name(barrier, task);
        record_save_fields(group, RECORD_ARRIVAL, name, g_variant_new(ARRIVAL_TYPE, barrier->id, task));
    }
    group_hold(group, waiter, waiters);
    if (g_hash_table_size(barrier->arrivals) == n_tasks(group, barrier))
        finish(group, barrier);
}

static int check_room_for_barrier(const Group *group, const char *id, const GArray *tasks, Status *status) {
    const GroupLimits *limits = &group->policy.limits;
    if (strlen(id) > limits->key_bytes)
        return status_set(status, STATUS_RESOURCE_EXHAUSTED,
                          "The barrier id '%.60s...' is longer than the limit of %zu bytes", id, limits->key_bytes);
    if (g_hash_table_size(group->barriers) >= limits->barriers)
        return status_set(status, STATUS_RESOURCE_EXHAUSTED, "The job has %zu barrier ids, which is the limit",
                          limits->barriers);
    return group_check_room(group, barrier_bytes(id, tasks), status);
}

static int join(Group *group, Barrier *barrier, const BarrierCall *call, GArray *tasks, Waiter *waiter,
                Status *status) {
    if (call->counter == INT64_MAX)
        return status_invalid(status, "The counter of the barrier %s is too large", call->id);
    TRY(group_check_room_to_wait(group, status));
    if (!barrier || (!barrier->arrivals && call->counter == barrier->counter + 1)) {
        barrier = barrier ?: barrier_add(group, call->id, tasks);
        barrier->counter = call->counter;
        barrier->timeout = CLAMP(call->timeout, 0, TIMEOUT_MAX);
        open_round(group, barrier);
        save(group, barrier);
        fail_if_a_task_is_lost(group, barrier);
    } else if (!barrier->arrivals && call->counter != barrier->counter) {
        STATUS(error);
        status_set(&error, STATUS_INTERNAL, "The barrier %s was called with the counter %" PRId64 " after %" PRId64,
                   barrier->id, call->counter, barrier->counter);
        group_answer(group, waiter, &(Answer){&error, barrier->id, barrier->counter});
        return 0;
    }
    if (barrier->arrivals)
        fail_if_call_is_wrong(group, barrier, call, tasks);
    if (barrier->arrivals) {
        arrive(group, barrier, call->task, waiter);
    } else {
        Answer answer = outcome_of(barrier);
        group_answer(group, waiter, &answer);
    }
    return 0;
}

bool barrier_is_open(const Group *group, const char *id) {
    const Barrier *barrier = g_hash_table_lookup(group->barriers, id);
    return barrier && barrier->arrivals;
}

static int check_id(const char *id, Status *status) {
    if (!g_utf8_validate(id, -1, NULL))
        return status_invalid(status, "The barrier id '%s' is not UTF-8", id);
    if (g_str_has_prefix(id, OWN_BARRIER_PREFIX))
        return status_invalid(status, "Barrier ids that begin with '" OWN_BARRIER_PREFIX "' are flowd's own");
    return 0;
}

int group_barrier(Group *group, const BarrierCall *call, Waiter *waiter, Status *status) {
    TRY(check_id(call->id, status));
    g_autoptr(GArray) tasks = task_set_new(group, call->tasks);
    Barrier *barrier = g_hash_table_lookup(group->barriers, call->id);
    BarrierCall synced = *call;
    if (!barrier)
        TRY(check_room_for_barrier(group, call->id, tasks, status));
    else if (group->members[call->task].rejoined && call->counter == 0)
        synced.counter = barrier->counter + !barrier->arrivals;
    return join(group, barrier, &synced, tasks, waiter, status);
}

int barrier_join_own(Group *group, const char *id, int task, int64_t timeout, Waiter *waiter, Status *status) {
    Barrier *barrier = g_hash_table_lookup(group->barriers, id);
    int64_t counter = barrier ? barrier->counter + (barrier->outcome.code != STATUS_OK) : 0;
    return join(group, barrier, &(BarrierCall){id, counter, timeout, task}, NULL, waiter, status);
}

int group_cancel_barrier(Group *group, const char *id, int64_t counter, int task, Status *status) {
    TRY(check_id(id, status));
    Barrier *barrier = g_hash_table_lookup(group->barriers, id);
    if (!barrier || !barrier->arrivals || barrier->counter != counter)
        return status_set(status, STATUS_FAILED_PRECONDITION, "The barrier %s::%" PRId64 " is not open", id, counter);
    FAIL_ROUND(group, barrier, STATUS_CANCELLED, "was cancelled by %s", group->names[task]);
    return 0;
}

/* The barrier waits for the task's next process. */
static void take_back_arrival(Group *group, Barrier *barrier, int task) {
    Waiters *waiters = g_hash_table_lookup(barrier->arrivals, GINT_TO_POINTER(task));
    if (!waiters)
        return;
    group_fail_all(group, waiters, STATUS_ABORTED, "This process no longer takes part in the job");
    g_hash_table_remove(barrier->arrivals, GINT_TO_POINTER(task));
    g_autofree char *name = arrival_name(barrier, task);
    record_save(group, RECORD_ARRIVAL, name, NULL);
}

/* A copy, since the end of the shutdown barrier ends others. */
static GList *open_barriers(const Group *group) {
    return g_list_copy(group->open_barriers.head);
}

void barriers_lose_task(Group *group, int task, const char *what_happened) {
    const MemberView *view = &group->members[task].view;
    g_autoptr(GList) open = open_barriers(group);
    for (GList *link = open; link; link = link->next) {
        Barrier *barrier = link->data;
        if (!barrier->arrivals || !task_set_has(barrier->tasks, task))
            continue;
        if (view->recoverable)
            take_back_arrival(group, barrier, task);
        else
            FAIL_ROUND(group, barrier, STATUS_INTERNAL, "needs %s, which %s%s%s", group->names[task], what_happened,
                       view->error.code ? ": " : "", view->error.message ?: "");
    }
}

static void time_out(Group *group, Barrier *barrier) {
    g_autoptr(GArray) missing = g_array_new(FALSE, FALSE, sizeof(int));
    FOR_EACH_IN_SET (task, group, barrier->tasks)
        if (!g_hash_table_contains(barrier->arrivals, GINT_TO_POINTER(task)))
            g_array_append_val(missing, task);
    g_autofree char *names = task_set_describe(group, missing);
    /* Programs match on the first words. */
    status_format(&barrier->outcome, STATUS_DEADLINE_EXCEEDED,
                  "Barrier timed out. Id: %s::%" PRId64 ". %u of %u tasks arrived within %g s. Missing: %s",
                  barrier->id, barrier->counter, g_hash_table_size(barrier->arrivals), n_tasks(group, barrier),
                  (double)barrier->timeout / G_USEC_PER_SEC, names);
    group_note(group, "%s", barrier->outcome.message);
    finish(group, barrier);
}

void barriers_expire(Group *group) {
    g_autoptr(GList) open = open_barriers(group);
    for (GList *link = open; link; link = link->next) {
        Barrier *barrier = link->data;
        if (barrier->arrivals && group->now - barrier->opened >= barrier->timeout)
            time_out(group, barrier);
    }
}

int barrier_restore(Group *group, const char *id, GBytes *value, Status *status) {
    g_autoptr(GVariant) fields = record_fields(value, BARRIER_STORED_TYPE), listed = NULL;
    g_autofree char *message = NULL;
    int64_t counter, timeout;
    gboolean is_open;
    int code;
    g_variant_get(fields, BARRIER_TYPE, &counter, &timeout, &is_open, &code, &message, &listed);
    gsize count;
    const int *numbers = g_variant_get_fixed_array(listed, &count, sizeof(int));
    for (size_t i = 0; i < count; i++)
        if (numbers[i] < 0 || numbers[i] >= group->size)
            return status_set(status, STATUS_DATA_LOSS, "The barrier %s lists an unknown task", id);
    g_autoptr(GArray) tasks =
        count ? g_array_append_vals(g_array_new(FALSE, FALSE, sizeof(int)), numbers, count) : NULL;
    Barrier *barrier = barrier_add(group, id, tasks);
    barrier->counter = counter;
    barrier->timeout = timeout;
    if (is_open)
        open_round(group, barrier);
    else if (code)
        status_format(&barrier->outcome, code, "%s", message);
    return 0;
}

int barrier_restore_arrival(Group *group, GBytes *value, Status *status) {
    g_autoptr(GVariant) fields = record_fields(value, ARRIVAL_TYPE);
    g_autofree char *id = NULL;
    int task;
    g_variant_get(fields, ARRIVAL_TYPE, &id, &task);
    Barrier *barrier = g_hash_table_lookup(group->barriers, id);
    if (!barrier || !barrier->arrivals || task < 0 || task >= group->size)
        return status_set(status, STATUS_DATA_LOSS, "An arrival at the barrier %s makes no sense", id);
    add_arrival(barrier, task);
    return 0;
}
