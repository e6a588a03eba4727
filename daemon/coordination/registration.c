/* Who gets in. A process whose place is taken or spent waits as a newcomer, and disturbs nobody. The newcomers become
 * the next generation when there is one for every task, or when nobody is left of this one. */
#include "daemon/coordination/group-internal.h"

static bool has_newcomer(const Member *member) {
    return !LIST_EMPTY(&member->newcomer.call);
}

static bool is_present(const Member *member) {
    return member->view.state == MEMBER_CONNECTED && !member->hung_up;
}

static bool anyone_is_present(const Group *group) {
    if (group->n_connected)
        FOR_EACH_TASK (task, group)
            if (is_present(&group->members[task]))
                return true;
    return false;
}

/* `job_is_live` is anyone_is_present(), which is too slow to ask for each task. */
static bool may_join(const Group *group, const Member *member, bool job_is_live) {
    if (group->error.code)
        return false;
    if (member->view.incarnation == member->newcomer.incarnation && member->view.state == MEMBER_DISCONNECTED)
        return true;
    if (!member->view.incarnation && !group->policy.register_together)
        return true;
    bool is_vacant = member->view.state != MEMBER_CONNECTED || (member->hung_up && !member->restored);
    return member->view.recoverable && is_vacant && job_is_live;
}

static void admit(Group *group, int task) {
    Member *member = &group->members[task];
    if (member->view.state == MEMBER_CONNECTED)
        member_release(group, task, "was replaced by a new process");
    member->rejoined = member->view.incarnation && member->view.incarnation != member->newcomer.incarnation;
    member->view.incarnation = member->newcomer.incarnation;
    member->view.recoverable = member->newcomer.recoverable;
    group->used = true;
    member_set_state(group, task, MEMBER_CONNECTED, NULL);
    group_answer_all(group, &member->newcomer.call, &(Answer){0});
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
    if (together ? !all_here : !is_over(group) && !(all_here && group->n_connected))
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
    bool job_is_live = anyone_is_present(group);
    FOR_EACH_TASK (task, group)
        if (has_newcomer(&group->members[task]) && may_join(group, &group->members[task], job_is_live)) {
            admit(group, task);
            job_is_live = true;
        }
}

bool newcomer_takes_over(Group *group, int task) {
    Member *member = &group->members[task];
    if (group->error.code || !has_newcomer(member) || !barrier_is_open(group, ALL_TASKS_BARRIER))
        return false;
    if (member->devices) {
        group->bytes -= g_bytes_get_size(member->devices);
        g_clear_pointer(&member->devices, g_bytes_unref);
        g_autofree char *number = g_strdup_printf("%d", task);
        record_save(group, RECORD_DEVICES, number, NULL);
    }
    member->view.recoverable = true; /* So that its arrivals are taken back and fail no barrier. admit() resets it. */
    admit(group, task);
    return true;
}

int group_register(Group *group, int task, uint64_t incarnation, bool recoverable, int64_t deadline, Waiter *waiter,
                   Status *status) {
    Member *member = &group->members[task];
    if (!incarnation)
        return status_invalid(status, "%s gave no incarnation", group->names[task]);
    if (member->view.incarnation == incarnation && member->view.state != MEMBER_DISCONNECTED) {
        TRY(group_heartbeat(group, task, incarnation, status));
        group_answer(group, waiter, &(Answer){0});
        return 0;
    }
    TRY(group_check_room_to_wait(group, status));
    /* Not ABORTED, which agents retry: two processes would keep pushing each other out. */
    group_fail_all(group, &member->newcomer.call, STATUS_ALREADY_EXISTS,
                   "A later call has registered as the same task");
    member->newcomer.incarnation = incarnation;
    member->newcomer.recoverable = recoverable || group->policy.recoverable;
    member->newcomer.deadline = deadline;
    waiter->is_newcomer = true;
    group_hold(group, waiter, &member->newcomer.call);
    if (!admit_as_generation(group) && may_join(group, member, member->view.recoverable && anyone_is_present(group)))
        admit(group, task);
    if (has_newcomer(member) && is_present(member) && group->n_newcomers == 1)
        group_note(group, "A second process waits to be %s, and the running job is left alone", group->names[task]);
    group_settle(group);
    return 0;
}

static void describe_timeout(const Group *group, Status *status) {
    g_autoptr(GArray) missing = g_array_new(FALSE, FALSE, sizeof(int));
    FOR_EACH_TASK (task, group)
        if (!has_newcomer(&group->members[task]))
            g_array_append_val(missing, task);
    g_autofree char *names = task_set_describe(group, missing);
    status_format(status, STATUS_DEADLINE_EXCEEDED, "Registration timed out with %d of %d tasks%s. Missing: %s",
                  group->n_newcomers, group->size,
                  group->n_connected ? ", while an earlier run of the job is still connected" : "", names);
}

void newcomers_expire(Group *group) {
    STATUS(timeout);
    FOR_EACH_TASK (task, group) {
        Member *member = &group->members[task];
        if (!has_newcomer(member) || member->newcomer.deadline > group->now)
            continue;
        if (!timeout.code) {
            describe_timeout(group, &timeout);
            group_note(group, "%s", timeout.message);
        }
        group_answer_all(group, &member->newcomer.call, &(Answer){&timeout});
    }
}
