/* A group's life, its generations and its waiters. */
#include "common/memory.h"
#include "daemon/coordination/group-internal.h"

const GroupLimits group_default_limits = {
    .key_bytes = 4096,
    .value_bytes = (size_t)256 << 20,
    .total_bytes = (size_t)4 << 30,
    .keys = 4000000,
    .barriers = 1000000,
    .waiters = 500000,
};

static void init_generation(Group *group) {
    group->incarnation = group->hooks.new_incarnation();
    group->version++;
    group->failures_version++;
    FOR_EACH_TASK (task, group)
        group->members[task].view.state = MEMBER_DISCONNECTED;
    keys_init(group);
    barriers_init(group);
}

static void member_clear(Member *member) {
    status_clear(&member->view.error);
    g_bytes_unref(member->devices);
    ledger_free(member->ledger);
    *member = (Member){.newcomer = member->newcomer};
}

static void clear_generation(Group *group) {
    FOR_EACH_TASK (task, group)
        member_clear(&group->members[task]);
    g_queue_clear_full(&group->recent_rounds, object_unref);
    alive_rounds_clear(group);
    g_queue_init(&group->open_barriers); /* Its links are part of the barriers. */
    g_hash_table_destroy(group->barriers);
    g_hash_table_destroy(group->gets);
    g_tree_destroy(group->keys);
    g_clear_pointer(&group->devices, g_bytes_unref);
    status_clear(&group->error);
    group->n_connected = 0;
    group->bytes = 0;
    group->saved = group->used = false;
}

static void set_roster(Group *group, char **names) {
    group->names = names;
    group->size = (int)g_strv_length(names);
    group->members = g_new0(Member, group->size);
    group->numbers = g_hash_table_new(g_str_hash, g_str_equal);
    FOR_EACH_TASK (task, group)
        g_hash_table_insert(group->numbers, names[task], GINT_TO_POINTER(task + 1));
}

static void clear_roster(const Group *group) {
    g_hash_table_destroy(group->numbers);
    g_strfreev(group->names);
    g_free(group->members);
}

Group *group_new(char **names, const GroupPolicy *policy, const GroupHooks *hooks, int64_t now) {
    Group *group = g_new(Group, 1);
    /* The version of the failures is not stored, and must differ from any that a watcher had before a restart. */
    *group = (Group){*policy, *hooks, .now = now, .due = INT64_MAX, .failures_version = now};
    set_roster(group, names);
    init_generation(group);
    return group;
}

static void fail_waiters(Group *group, const Status *reason, bool newcomers_too) {
    for (Waiter *waiter = LIST_FIRST(&group->waiters), *next; waiter; waiter = next) {
        next = LIST_NEXT(waiter, in_group);
        if (newcomers_too || !waiter->is_newcomer)
            group_answer(group, waiter, &(Reply){reason});
    }
}

void group_stop(Group *group, const Status *reason) {
    fail_waiters(group, reason, true);
}

void group_free(Group *group) {
    if (!group)
        return;
    g_assert(group->n_waiters == 0);
    clear_generation(group);
    clear_roster(group);
    g_free(group);
}

static void change_roster(Group *group, char **names) {
    group_stop(group, &(Status){STATUS_UNAVAILABLE, "The leader's list of tasks has changed"});
    barriers_drop(group, ALL_BARRIERS);
    alive_rounds_clear(group);
    FOR_EACH_TASK (task, group)
        member_drop_devices(group, task);
    Group old = *group;
    set_roster(group, names);
    group->n_connected = 0;
    FOR_EACH_TASK (task, group) {
        int before = group_find_task(&old, names[task]);
        group->members[task] = before < 0 ? (Member){{MEMBER_DISCONNECTED}} : old.members[before];
        group->n_connected += group->members[task].view.state == MEMBER_CONNECTED;
        if (before >= 0)
            old.members[before] = (Member){0};
    }
    FOR_EACH_TASK (task, &old)
        member_clear(&old.members[task]);
    clear_roster(&old);
    group->version++;
    group->failures_version++;
    records_renumber(group);
}

void group_reconfigure(Group *group, char **names, const GroupPolicy *policy) {
    group->policy = *policy;
    if (g_strv_equal((const char **)names, (const char **)group->names))
        g_strfreev(names);
    else
        change_roster(group, names);
    if (policy->standing) {
        status_clear(&group->error);
        FOR_EACH_TASK (task, group)
            group->members[task].view.recoverable = true;
    }
    newcomers_admit(group);
    group_expire(group);
}

void group_drop_contents(Group *group) {
    keys_drop(group);
    barriers_drop(group, TASKS_BARRIERS);
}

size_t group_count_contents(const Group *group) {
    return g_tree_nnodes(group->keys) + g_hash_table_size(group->barriers);
}

void group_begin_generation(Group *group) {
    STATUS(reason);
    status_set(&reason, STATUS_ABORTED, "A new run of the job has taken the place of this one");
    fail_waiters(group, &reason, false);
    clear_generation(group);
    init_generation(group);
    group_note(group, "A new run begins, so the keys and barriers of the last one are dropped");
}

void group_settle(Group *group) {
    if (group->settled_version == group->version)
        return;
    newcomers_admit(group);
    group->settled_version = group->version;
    alive_rounds_settle(group);
    group_answer_all(group, &group->watches, &(Reply){0});
    if (group->settled_failures_version != group->failures_version)
        FOR_EACH_TASK (task, group)
            group_answer_all(group, &group->members[task].failure_watch, &(Reply){0});
    group->settled_failures_version = group->failures_version;
}

void group_set_time(Group *group, int64_t now) {
    group->now = now;
}

void group_expire(Group *group) {
    group->due = INT64_MAX;
    members_expire(group);
    barriers_expire(group);
    newcomers_admit(group);
    group_settle(group);
    newcomers_expire(group);
}

void group_expect(Group *group, int64_t time) {
    group->due = MIN(group->due, time);
}

int64_t group_due(const Group *group) {
    return group->due;
}

int group_size(const Group *group) {
    return group->size;
}

const MemberView *group_task(const Group *group, int task) {
    return &group->members[task].view;
}

const char *group_task_name(const Group *group, int task) {
    return group->names[task];
}

int group_find_task(const Group *group, const char *name) {
    return GPOINTER_TO_INT(g_hash_table_lookup(group->numbers, name)) - 1;
}

int64_t group_failures_version(const Group *group) {
    return group->failures_version;
}

uint64_t group_incarnation(const Group *group) {
    return group->incarnation;
}

int64_t group_version(const Group *group) {
    return group->version;
}

int group_watch(Group *group, int64_t version, Waiter *waiter, Status *status) {
    if (version != group->version) {
        group_answer(group, waiter, &(Reply){0});
        return 0;
    }
    TRY(group_check_room_to_wait(group, status));
    group->settled_version = version;
    group_hold(group, waiter, &group->watches);
    return 0;
}

int group_check_room_to_wait(const Group *group, Status *status) {
    if (group->n_waiters >= group->policy.limits.waiters)
        return status_set(status, STATUS_RESOURCE_EXHAUSTED, "%zu calls are waiting already, which is the limit",
                          group->n_waiters);
    return 0;
}

int group_check_room(const Group *group, size_t more_bytes, Status *status) {
    if (group->bytes + more_bytes > group->policy.limits.total_bytes)
        return status_set(status, STATUS_RESOURCE_EXHAUSTED,
                          "The job's keys, values and barriers would pass their limit of %zu bytes",
                          group->policy.limits.total_bytes);
    return memory_check(status);
}

void group_hold(Group *group, Waiter *waiter, Waiters *place) {
    waiter->waiting = true;
    LIST_INSERT_HEAD(&group->waiters, waiter, in_group);
    LIST_INSERT_HEAD(place, waiter, in_place);
    group->n_waiters++;
    group->n_newcomers += waiter->is_newcomer;
}

void group_answer(Group *group, Waiter *waiter, const Reply *answer) {
    if (waiter->waiting) {
        waiter->waiting = false;
        LIST_REMOVE(waiter, in_group);
        LIST_REMOVE(waiter, in_place);
        group->n_waiters--;
        group->n_newcomers -= waiter->is_newcomer;
    }
    waiter->answer(waiter, answer);
}

void group_answer_all(Group *group, Waiters *place, const Reply *answer) {
    while (!LIST_EMPTY(place))
        group_answer(group, LIST_FIRST(place), answer);
}

void group_fail_all(Group *group, Waiters *place, StatusCode code, const char *message) {
    group_answer_all(group, place, &(Reply){&(Status){code, (char *)message}});
}

void group_withdraw(Group *group, Waiter *waiter) {
    if (!waiter->waiting)
        return;
    Waiter before = *waiter; /* The answer may free it. */
    group_answer(group, waiter, &(Reply){&(Status){STATUS_CANCELLED, "The caller gave up"}});
    if (before.withdrawn)
        before.withdrawn(group, before.place);
}

void group_note(Group *group, const char *format, ...) {
    if (!group->hooks.note)
        return;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    group->hooks.note(group->hooks.context, text);
}
