/* Who gets in. A process whose place is taken or spent waits as a newcomer, and disturbs nobody. The newcomers become
 * the next generation when there is one for every task, or when nobody is left of this one. */
#include "daemon/coordination/group-internal.h"

#define REPLACEMENT_DELAY_MAX (5 * G_TIME_SPAN_SECOND)

static bool has_newcomer(const Member *member) {
    return !LIST_EMPTY(&member->newcomer.call);
}

bool group_has_newcomer(const Group *group, int task) {
    return has_newcomer(&group->members[task]);
}

bool member_is_present(const Member *member) {
    return member->view.state == MEMBER_CONNECTED && !member->hung_up;
}

/* Whether some task is present, and no second process wants the place of one that is, as a rerun's would. */
static bool job_goes_on(const Group *group) {
    bool anyone = false;
    FOR_EACH_TASK (task, group) {
        const Member *member = &group->members[task];
        if (member_is_present(member) && has_newcomer(member))
            return false;
        anyone |= member_is_present(member);
    }
    return anyone;
}

static bool may_join(const Group *group, const Member *member) {
    if (group->policy.standing)
        return !member_is_present(member);
    if (group->error.code)
        return false;
    if (member->view.incarnation == member->newcomer.incarnation && member->view.state == MEMBER_DISCONNECTED)
        return true;
    return !member->view.incarnation && !group->policy.register_together;
}

/* The first process of a rerun looks just like a replacement, so the rest of a rerun gets time to show itself. */
static int64_t replaces_at(const Group *group, const Member *member) {
    return member->newcomer.since + MIN(group->policy.heartbeat_timeout / 10, REPLACEMENT_DELAY_MAX);
}

static bool has_hung_up(const Member *member) {
    return member->view.state == MEMBER_CONNECTED && member->hung_up && !member->restored;
}

static bool may_replace(const Group *group, const Member *member) {
    return !group->error.code && member->view.recoverable && group->now >= replaces_at(group, member) &&
           (member->view.state != MEMBER_CONNECTED || has_hung_up(member));
}

static void admit(Group *group, int task) {
    Member *member = &group->members[task];
    if (member->view.state == MEMBER_CONNECTED)
        member_release(group, task, "was replaced by a new process");
    member->rejoined = member->view.incarnation && member->view.incarnation != member->newcomer.incarnation;
    member->view.incarnation = member->newcomer.incarnation;
    member->view.recoverable = member->newcomer.recoverable;
    member->view.heard = group->now;
    group->used = true;
    member_set_state(group, task, MEMBER_CONNECTED, NULL);
    group_answer_all(group, &member->newcomer.call, &(Reply){0});
}

static bool is_over(const Group *group) {
    if (group->n_connected)
        return false;
    FOR_EACH_TASK (task, group) {
        const Member *member = &group->members[task];
        /* One that was reset, or comes back itself, does not count. */
        if (member->view.incarnation &&
            !(has_newcomer(member) && member->view.incarnation == member->newcomer.incarnation))
            return true;
    }
    return false;
}

static bool admit_as_generation(Group *group) {
    bool together = group->policy.register_together, all_here = group->n_newcomers == group->size;
    if (group->policy.standing || (together ? !all_here : !is_over(group) && !(all_here && group->n_connected)))
        return false;
    if (group->used)
        group_begin_generation(group);
    FOR_EACH_TASK (task, group)
        if (has_newcomer(&group->members[task]))
            admit(group, task);
    if (all_here)
        group_note(group, "All %d tasks have registered", group->size);
    return true;
}

void newcomers_admit(Group *group) {
    if (!group->n_newcomers || admit_as_generation(group))
        return;
    bool goes_on = job_goes_on(group);
    FOR_EACH_TASK (task, group) {
        const Member *member = &group->members[task];
        if (has_newcomer(member) && (may_join(group, member) || (goes_on && may_replace(group, member))))
            admit(group, task);
        else if (has_hung_up(member) && goes_on)
            newcomer_takes_over(group, task);
    }
}

bool newcomer_takes_over(Group *group, int task) {
    Member *member = &group->members[task];
    if (group->error.code || !has_newcomer(member) || !barrier_is_open(group, ALL_TASKS_BARRIER))
        return false;
    member_drop_devices(group, task);
    group_drop_contents(group);
    member->view.recoverable = true; /* So that its arrivals are taken back and fail no barrier. admit() resets it. */
    admit(group, task);
    return true;
}

/* It may have kept a replacement waiting. */
static void on_newcomer_gone(Group *group, void *unused) {
    group_expect(group, group->now);
}

int group_register(Group *group, int task, uint64_t incarnation, bool recoverable, int64_t deadline, Waiter *waiter,
                   Status *status) {
    Member *member = &group->members[task];
    if (!incarnation)
        return status_invalid(status, "%s gave no incarnation", group->names[task]);
    if (member->view.incarnation == incarnation &&
        (member->view.state == MEMBER_CONNECTED || (member->view.state == MEMBER_ERROR && !group->policy.standing))) {
        TRY(group_heartbeat(group, task, incarnation, status));
        group_answer(group, waiter, &(Reply){0});
        return 0;
    }
    TRY(group_check_room_to_wait(group, status));
    /* Not ABORTED, which agents retry: two processes would keep pushing each other out. */
    group_fail_all(group, &member->newcomer.call, STATUS_ALREADY_EXISTS,
                   "A later call has registered as the same task");
    member->newcomer.incarnation = incarnation;
    member->newcomer.recoverable = recoverable || group->policy.recoverable || group->policy.standing;
    member->newcomer.since = group->now;
    member->newcomer.deadline = deadline;
    waiter->is_newcomer = true;
    waiter->withdrawn = on_newcomer_gone;
    group_hold(group, waiter, &member->newcomer.call);
    if (!admit_as_generation(group) && may_join(group, member))
        admit(group, task);
    if (has_newcomer(member))
        group_expect(group, member->view.recoverable || has_hung_up(member) ? group->now : deadline);
    if (has_newcomer(member) && member_is_present(member) && group->n_newcomers == 1)
        group_note(group, "A second process waits to be %s, and the running job is left alone", group->names[task]);
    group_settle(group);
    return 0;
}

static void describe_timeout(const Group *group, Status *status) {
    g_autoptr(GArray) missing = g_array_new(FALSE, FALSE, sizeof(int));
    FOR_EACH_TASK (task, group)
        if (!has_newcomer(&group->members[task]))
            g_array_append_val(missing, task);
    g_autofree char *names = group_describe_tasks(group, missing, NAMES_IN_ERRORS);
    status_format(status, STATUS_DEADLINE_EXCEEDED, "Registration timed out with %d of %d tasks%s. Missing: %s",
                  group->n_newcomers, group->size,
                  group->n_connected ? ", while an earlier run of the job is still connected" : "", names);
}

void newcomers_expire(Group *group) {
    STATUS(timeout);
    FOR_EACH_TASK (task, group) {
        Member *member = &group->members[task];
        if (!has_newcomer(member))
            continue;
        if (member->newcomer.deadline > group->now) {
            group_expect(group, member->newcomer.deadline);
            if (member->view.recoverable && replaces_at(group, member) > group->now)
                group_expect(group, replaces_at(group, member));
            continue;
        }
        if (!timeout.code) {
            describe_timeout(group, &timeout);
            group_note(group, "%s", timeout.message);
        }
        group_answer_all(group, &member->newcomer.call, &(Reply){&timeout});
        on_newcomer_gone(group, NULL);
    }
}
