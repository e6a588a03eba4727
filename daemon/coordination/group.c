/* A group's life, its generations and its waiters. */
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
    FOR_EACH_TASK (task, group)
        group->members[task].view.state = MEMBER_DISCONNECTED;
    keys_init(group);
    barriers_init(group);
}

static void clear_generation(Group *group) {
    FOR_EACH_TASK (task, group) {
        Member *member = &group->members[task];
        status_clear(&member->view.error);
        g_bytes_unref(member->devices);
        *member = (Member){.newcomer = member->newcomer};
    }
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

Group *group_new(char **names, const GroupPolicy *policy, const GroupHooks *hooks, int64_t now) {
    Group *group = g_new(Group, 1);
    int size = (int)g_strv_length(names);
    *group = (Group){*policy, *hooks, names, g_new0(Member, size), size, .now = now};
    init_generation(group);
    return group;
}

static void fail_waiters(Group *group, const Status *reason, bool newcomers_too) {
    for (Waiter *waiter = LIST_FIRST(&group->waiters), *next; waiter; waiter = next) {
        next = LIST_NEXT(waiter, in_group);
        if (newcomers_too || !waiter->is_newcomer)
            group_answer(group, waiter, &(Answer){reason});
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
    g_strfreev(group->names);
    g_free(group->members);
    g_free(group);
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
    group_answer_all(group, &group->watches, &(Answer){0});
}

void group_set_time(Group *group, int64_t now) {
    group->now = now;
}

void group_expire(Group *group) {
    members_expire(group);
    barriers_expire(group);
    group_settle(group);
    newcomers_expire(group);
}

bool group_has_timeouts(const Group *group) {
    return group->n_connected || group->n_newcomers || group->open_barriers.length;
}

int group_size(const Group *group) {
    return group->size;
}

const MemberView *group_task(const Group *group, int task) {
    return &group->members[task].view;
}

uint64_t group_incarnation(const Group *group) {
    return group->incarnation;
}

int64_t group_version(const Group *group) {
    return group->version;
}

int group_watch(Group *group, int64_t version, Waiter *waiter, Status *status) {
    if (version != group->version) {
        group_answer(group, waiter, &(Answer){0});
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
    return 0;
}

void group_hold(Group *group, Waiter *waiter, Waiters *place) {
    waiter->waiting = true;
    LIST_INSERT_HEAD(&group->waiters, waiter, in_group);
    LIST_INSERT_HEAD(place, waiter, in_place);
    group->n_waiters++;
    group->n_newcomers += waiter->is_newcomer;
}

void group_answer(Group *group, Waiter *waiter, const Answer *answer) {
    if (waiter->waiting) {
        waiter->waiting = false;
        LIST_REMOVE(waiter, in_group);
        LIST_REMOVE(waiter, in_place);
        group->n_waiters--;
        group->n_newcomers -= waiter->is_newcomer;
    }
    waiter->answer(waiter, answer);
}

void group_answer_all(Group *group, Waiters *place, const Answer *answer) {
    while (!LIST_EMPTY(place))
        group_answer(group, LIST_FIRST(place), answer);
}

void group_fail_all(Group *group, Waiters *place, StatusCode code, const char *message) {
    group_answer_all(group, place, &(Answer){&(Status){code, (char *)message}});
}

void group_withdraw(Group *group, Waiter *waiter) {
    if (!waiter->waiting)
        return;
    Waiter before = *waiter; /* The answer may free it. */
    group_answer(group, waiter, &(Answer){&(Status){STATUS_CANCELLED, "The caller gave up"}});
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
