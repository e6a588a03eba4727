/* Barriers. An id keeps its tasks and the outcome of its last round until the generation ends. */
#include <inttypes.h>

#include "daemon/coordination/group-internal.h"

#define BARRIER_TYPE "(xxxbis@ai)" /* Counter, time-out, beginning, open, the outcome's code and message, tasks. */
#define BARRIER_STORED_TYPE "(xxxbisai)"
#define ARRIVAL_TYPE "(sixx)" /* Barrier, task, time and request. */
#define TIMEOUT_MAX (INT64_MAX / 2)

typedef struct Barrier {
    GArray *tasks;
    int64_t counter, timeout, began;
    int64_t opened;       /* Unlike `began`, it starts afresh with the leader. */
    GHashTable *arrivals; /* From a task to its Seat. NULL between rounds. */
    GList open_link;
    Status outcome;
    char id[];
} Barrier;

typedef struct Seat {
    Arrival arrival;
    int64_t request;
    Barrier *barrier;
    Waiters waiters;
} Seat;

#define FOR_EACH_SEAT(seat, arrivals) \
    GHashTableIter each; \
    g_hash_table_iter_init(&each, arrivals); \
    for (Seat * seat; g_hash_table_iter_next(&each, NULL, (void **)&(seat));)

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

static void set_tasks(Group *group, Barrier *barrier, GArray *tasks) {
    group->bytes += barrier_bytes("", tasks) - barrier_bytes("", barrier->tasks);
    task_set_free(barrier->tasks);
    barrier->tasks = tasks ? g_array_ref(tasks) : NULL;
}

static Barrier *barrier_add(Group *group, const char *id, GArray *tasks) {
    Barrier *barrier = g_malloc0(sizeof(Barrier) + strlen(id) + 1);
    g_stpcpy(barrier->id, id);
    barrier->open_link.data = barrier;
    g_hash_table_insert(group->barriers, barrier->id, barrier);
    group->bytes += strlen(id);
    set_tasks(group, barrier, tasks);
    return barrier;
}

static unsigned n_tasks(const Group *group, const Barrier *barrier) {
    return barrier->tasks ? barrier->tasks->len : (unsigned)group->size;
}

static void save(Group *group, const Barrier *barrier) {
    const GArray *set = barrier->tasks;
    GVariant *tasks = g_variant_new_fixed_array(G_VARIANT_TYPE_INT32, set ? set->data : NULL, set ? set->len : 0, 4);
    record_save_fields(group, RECORD_BARRIER, barrier->id,
                       g_variant_new(BARRIER_TYPE, barrier->counter, barrier->timeout, barrier->began,
                                     barrier->arrivals != NULL, barrier->outcome.code, barrier->outcome.message ?: "",
                                     tasks));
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
    group_expect(group, group->now + barrier->timeout);
    barrier->arrivals = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    status_clear(&barrier->outcome);
    g_queue_push_tail_link(&group->open_barriers, &barrier->open_link);
}

static Reply outcome_of(const Barrier *barrier) {
    return (Reply){barrier->outcome.code ? &barrier->outcome : NULL, barrier->id, barrier->counter};
}

static Round *describe_round(const Group *group, const Barrier *barrier) {
    GArray *arrivals = g_array_new(FALSE, FALSE, sizeof(Arrival));
    FOR_EACH_SEAT (seat, barrier->arrivals)
        g_array_append_val(arrivals, seat->arrival);
    Round *round = round_new(group, barrier->id, barrier->tasks, arrivals);
    round->counter = barrier->counter;
    round->began = barrier->began;
    round->deadline = barrier->opened + barrier->timeout;
    if (barrier->outcome.code)
        status_copy(&round->outcome, &barrier->outcome);
    return round;
}

void barriers_add_open_rounds(const Group *group, GPtrArray *rounds) {
    for (GList *link = group->open_barriers.head; link; link = link->next)
        g_ptr_array_add(rounds, describe_round(group, link->data));
}

/* Ends the round with `barrier->outcome`. */
static void finish(Group *group, Barrier *barrier) {
    bool is_shutdown = g_str_equal(barrier->id, SHUTDOWN_BARRIER);
    if (is_shutdown && barrier->outcome.code)
        status_format(&barrier->outcome, STATUS_INTERNAL, "Shutdown barrier has failed. %s", barrier->outcome.message);
    rounds_add_recent(group, describe_round(group, barrier));
    g_autoptr(GHashTable) arrivals = g_steal_pointer(&barrier->arrivals);
    g_queue_unlink(&group->open_barriers, &barrier->open_link);
    g_autofree char *prefix = arrivals_prefix(barrier);
    record_erase(group, RECORD_ARRIVAL, prefix);
    save(group, barrier);
    if (is_shutdown)
        members_finish_shutdown(group, &barrier->outcome);

    Reply answer = outcome_of(barrier);
    FOR_EACH_SEAT (seat, arrivals) {
        if (seat->request)
            group_add_receipt(group, seat->arrival.task, seat->request, &answer);
        group_answer_all(group, &seat->waiters, &answer);
    }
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

static Seat *add_seat(Barrier *barrier, Arrival arrival) {
    Seat *seat = g_memdup2(&(Seat){arrival, .barrier = barrier}, sizeof(Seat));
    g_hash_table_insert(barrier->arrivals, GINT_TO_POINTER(arrival.task), seat);
    return seat;
}

/* The barrier waits for the task to come again. */
static void take_back_arrival(Group *group, Barrier *barrier, int task) {
    Seat *seat = g_hash_table_lookup(barrier->arrivals, GINT_TO_POINTER(task));
    if (!seat)
        return;
    group_fail_all(group, &seat->waiters, STATUS_ABORTED, "This process no longer takes part in the job");
    bool is_abandoned = seat->request && g_hash_table_size(barrier->arrivals) == 1;
    g_hash_table_remove(barrier->arrivals, GINT_TO_POINTER(task));
    g_autofree char *name = arrival_name(barrier, task);
    record_save(group, RECORD_ARRIVAL, name, NULL);
    if (is_abandoned)
        FAIL_ROUND(group, barrier, STATUS_CANCELLED, "was left by %s, the last that waited", group->names[task]);
}

static void on_request_withdrawn(Group *group, void *place) {
    const Seat *seat = place;
    take_back_arrival(group, seat->barrier, seat->arrival.task);
}

static void arrive(Group *group, Barrier *barrier, const BarrierCall *call, Waiter *waiter) {
    Seat *seat = g_hash_table_lookup(barrier->arrivals, GINT_TO_POINTER(call->task));
    if (seat)
        group_fail_all(group, &seat->waiters, STATUS_CANCELLED, "The task has called the barrier again");
    if (!seat || seat->request != call->request) {
        seat = seat ?: add_seat(barrier, (Arrival){call->task, group->now});
        seat->request = call->request;
        g_autofree char *name = arrival_name(barrier, call->task);
        record_save_fields(group, RECORD_ARRIVAL, name,
                           g_variant_new(ARRIVAL_TYPE, barrier->id, call->task, seat->arrival.at, seat->request));
    }
    if (call->request) {
        barrier->timeout = MIN(barrier->timeout, group->now - barrier->opened + CLAMP(call->timeout, 0, TIMEOUT_MAX));
        group_expect(group, barrier->opened + barrier->timeout);
        waiter->withdrawn = on_request_withdrawn;
        waiter->place = seat;
    }
    group->members[call->task].view.heard = group->now;
    group_hold(group, waiter, &seat->waiters);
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
        if (call->request)
            set_tasks(group, barrier, tasks);
        barrier->counter = call->counter;
        barrier->began = group->now;
        barrier->timeout = CLAMP(call->timeout, 0, TIMEOUT_MAX);
        open_round(group, barrier);
        save(group, barrier);
        fail_if_a_task_is_lost(group, barrier);
    } else if (!barrier->arrivals && call->counter != barrier->counter) {
        STATUS(error);
        status_set(&error, STATUS_INTERNAL, "The barrier %s was called with the counter %" PRId64 " after %" PRId64,
                   barrier->id, call->counter, barrier->counter);
        group_answer(group, waiter, &(Reply){&error, barrier->id, barrier->counter});
        return 0;
    }
    if (barrier->arrivals)
        fail_if_call_is_wrong(group, barrier, call, tasks);
    if (barrier->arrivals) {
        arrive(group, barrier, call, waiter);
    } else {
        Reply answer = outcome_of(barrier);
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
    /* No generation ever ends them, and their outcomes are in the receipts. */
    if (call->request && g_hash_table_size(group->barriers) >= group->policy.limits.barriers)
        barriers_drop(group, ENDED_BARRIERS);
    Barrier *barrier = g_hash_table_lookup(group->barriers, call->id);
    BarrierCall synced = *call;
    synced.counter = call->request ? 0 : call->counter;
    if (!barrier)
        TRY(check_room_for_barrier(group, call->id, tasks, status));
    else if (call->request || (group->members[call->task].rejoined && call->counter == 0))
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

int group_abort_barrier(Group *group, const char *id, const char *who, Status *status) {
    TRY(check_id(id, status));
    Barrier *barrier = g_hash_table_lookup(group->barriers, id);
    if (!barrier || !barrier->arrivals)
        return status_set(status, STATUS_NOT_FOUND, "Nobody is waiting at the barrier %s", id);
    FAIL_ROUND(group, barrier, STATUS_CANCELLED, "was cancelled by %s", who);
    return 0;
}

/* Unlike the end of a round, this has no consequences. */
static void discard_round(Group *group, Barrier *barrier) {
    FOR_EACH_SEAT (seat, barrier->arrivals)
        group_fail_all(group, &seat->waiters, STATUS_ABORTED, "The barrier belongs to an earlier run");
    g_queue_unlink(&group->open_barriers, &barrier->open_link);
    g_autofree char *prefix = arrivals_prefix(barrier);
    record_erase(group, RECORD_ARRIVAL, prefix);
}

void barriers_drop(Group *group, BarrierChoice choice) {
    GHashTableIter each;
    g_hash_table_iter_init(&each, group->barriers);
    for (Barrier *barrier; g_hash_table_iter_next(&each, NULL, (void **)&barrier);) {
        if ((choice != ALL_BARRIERS && g_str_has_prefix(barrier->id, OWN_BARRIER_PREFIX)) ||
            (choice == ENDED_BARRIERS && barrier->arrivals))
            continue;
        if (barrier->arrivals)
            discard_round(group, barrier);
        record_save(group, RECORD_BARRIER, barrier->id, NULL);
        group->bytes -= barrier_bytes(barrier->id, barrier->tasks);
        g_hash_table_iter_remove(&each);
    }
    g_queue_clear_full(&group->recent_rounds, object_unref);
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
    g_autofree char *names = group_describe_tasks(group, missing, NAMES_IN_ERRORS);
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
        else if (barrier->arrivals)
            group_expect(group, barrier->opened + barrier->timeout);
    }
}

int barrier_restore(Group *group, const char *id, GBytes *value, Status *status) {
    g_autoptr(GVariant) fields = record_fields(value, BARRIER_STORED_TYPE), listed = NULL;
    g_autofree char *message = NULL;
    int64_t counter, timeout, began;
    gboolean is_open;
    int code;
    g_variant_get(fields, BARRIER_TYPE, &counter, &timeout, &began, &is_open, &code, &message, &listed);
    gsize count;
    const int *numbers = g_variant_get_fixed_array(listed, &count, sizeof(int));
    for (size_t i = 0; i < count; i++)
        if (numbers[i] < 0 || numbers[i] >= group->size)
            return status_set(status, STATUS_DATA_LOSS, "The barrier %s lists an unknown task", id);
    g_autoptr(GArray) tasks =
        count ? g_array_append_vals(g_array_new(FALSE, FALSE, sizeof(int)), numbers, count) : NULL;
    Barrier *barrier = barrier_add(group, id, tasks);
    barrier->counter = counter;
    barrier->timeout = CLAMP(timeout, 0, TIMEOUT_MAX);
    barrier->began = began;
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
    int64_t at, request;
    g_variant_get(fields, ARRIVAL_TYPE, &id, &task, &at, &request);
    Barrier *barrier = g_hash_table_lookup(group->barriers, id);
    if (!barrier || !barrier->arrivals || task < 0 || task >= group->size)
        return status_set(status, STATUS_DATA_LOSS, "An arrival at the barrier %s makes no sense", id);
    add_seat(barrier, (Arrival){task, at})->request = request;
    return 0;
}
