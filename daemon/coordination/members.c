/* Registered tasks: heartbeats, failures and leaving. */
#include "daemon/coordination/group-internal.h"

#define ALL_TASKS_TIMEOUT G_TIME_SPAN_HOUR

void member_set_state(Group *group, int task, MemberState state, const Status *error) {
    Member *member = &group->members[task];
    group->n_connected += (state == MEMBER_CONNECTED) - (member->view.state == MEMBER_CONNECTED);
    group->failures_version += (state == MEMBER_ERROR) != (member->view.state == MEMBER_ERROR);
    member->view.state = state;
    if (state == MEMBER_CONNECTED)
        group_expect(group, group->now + group->policy.heartbeat_timeout);
    status_clear(&member->view.error);
    if (error)
        status_copy(&member->view.error, error);
    member->last_heard = group->now;
    member->hung_up = member->restored = false;
    group->version++;
    record_save_member(group, task);
}

void member_release(Group *group, int task, const char *what_happened) {
    Member *member = &group->members[task];
    if (member->view.state == MEMBER_ERROR)
        group_answer_all(group, &member->poll, &(Reply){&member->view.error});
    else /* The one code that an agent takes as harmless. */
        group_fail_all(group, &member->poll, STATUS_CANCELLED, "The task has disconnected");
    g_autofree char *message = g_strdup_printf("%s %s", group->names[task], what_happened);
    group_fail_all(group, &member->failure_watch, STATUS_FAILED_PRECONDITION, message);
    barriers_lose_task(group, task, what_happened);
}

static void spread(Group *group, int source, bool reported, const Status *error) {
    if (group->error.code)
        return;
    status_copy(&group->error, error);
    record_save_generation(group);
    FOR_EACH_TASK (task, group) {
        Member *member = &group->members[task];
        /* A newcomer has the task's address now, and this error is not its job's. */
        if (LIST_EMPTY(&member->poll) && LIST_EMPTY(&member->newcomer.call) && member->view.state == MEMBER_CONNECTED &&
            group->hooks.push_error)
            group->hooks.push_error(group->hooks.context, task, source, reported, error);
        group_answer_all(group, &member->poll, &(Reply){error});
    }
}

static void fail(Group *group, const GArray *tasks, bool reported, const Status *error) {
    group_note(group, "%s", error->message);
    FOR_EACH_IN_SET (task, group, tasks)
        member_set_state(group, task, MEMBER_ERROR, error);
    FOR_EACH_IN_SET (task, group, tasks) {
        if (!group->members[task].view.recoverable)
            spread(group, task, reported, error);
        member_release(group, task, "has failed");
    }
}

void members_expire(Group *group) {
    g_autoptr(GArray) silent = g_array_new(FALSE, FALSE, sizeof(int));
    FOR_EACH_TASK (task, group) {
        int64_t last_moment = group->members[task].last_heard + group->policy.heartbeat_timeout;
        if (group->members[task].view.state != MEMBER_CONNECTED)
            continue;
        if (group->now <= last_moment)
            group_expect(group, last_moment);
        else if (!newcomer_takes_over(group, task))
            g_array_append_val(silent, task);
    }
    if (!silent->len)
        return;
    g_autofree char *names = group_describe_tasks(group, silent, NAMES_IN_ERRORS);
    STATUS(error);
    status_set(&error, STATUS_UNAVAILABLE, "These tasks stopped sending heartbeats for %g s: %s",
               (double)group->policy.heartbeat_timeout / G_USEC_PER_SEC, names);
    fail(group, silent, false, &error);
}

void group_excuse_silence(Group *group) {
    FOR_EACH_TASK (task, group)
        if (group->members[task].view.state == MEMBER_CONNECTED)
            group->members[task].last_heard = group->now;
}

int group_check_incarnation(const Group *group, int task, uint64_t incarnation, Status *status) {
    uint64_t registered = group->members[task].view.incarnation;
    if (registered && registered != incarnation)
        return status_set(status, STATUS_ABORTED, "Another process has registered as %s", group->names[task]);
    return 0;
}

static int check_connected(const Group *group, int task, StatusCode if_disconnected, Status *status) {
    const MemberView *view = &group->members[task].view;
    if (view->state == MEMBER_ERROR)
        return status_set(status, STATUS_ABORTED, "%s has failed: %s", group->names[task], view->error.message);
    if (view->state == MEMBER_DISCONNECTED)
        return status_set(status, if_disconnected, "%s is not registered", group->names[task]);
    return 0;
}

int group_check_connected(const Group *group, int task, uint64_t incarnation, Status *status) {
    TRY(group_check_incarnation(group, task, incarnation, status));
    return check_connected(group, task, STATUS_ABORTED, status);
}

/* Its calls may still be on their way. */
static bool has_just_left(const Group *group, const Member *member) {
    return member->view.state == MEMBER_DISCONNECTED && member->last_heard &&
           group->now - member->last_heard <= group->policy.heartbeat_timeout;
}

/* Shows that the job is live, which a task's replacement may be waiting for. */
static void note_present(Group *group, Member *member) {
    member->view.heard = group->now;
    if (!member->hung_up)
        return;
    member->hung_up = member->restored = false;
    newcomers_admit(group);
    group_settle(group);
}

int group_heartbeat(Group *group, int task, uint64_t incarnation, Status *status) {
    Member *member = &group->members[task];
    TRY(group_check_incarnation(group, task, incarnation, status));
    if (has_just_left(group, member))
        return 0;
    TRY(check_connected(group, task, STATUS_INVALID_ARGUMENT, status));
    member->last_heard = group->now;
    note_present(group, member);
    return 0;
}

int group_report_error(Group *group, int task, const Status *error, Status *status) {
    if (!error->code)
        return status_invalid(status, "%s reported an error whose code is OK", group->names[task]);
    if (group->members[task].view.state != MEMBER_CONNECTED)
        return status_set(status, STATUS_FAILED_PRECONDITION, "%s is not connected", group->names[task]);
    STATUS(named);
    status_set(&named, error->code, "%s reported: %s", group->names[task], error->message);
    g_autoptr(GArray) tasks = g_array_append_val(g_array_new(FALSE, FALSE, sizeof(int)), task);
    fail(group, tasks, true, &named);
    group_settle(group);
    return 0;
}

static void on_poll_withdrawn(Group *group, void *place) {
    Member *member = place;
    member->hung_up = true;
    if (member->view.recoverable)
        newcomers_admit(group);
    group_settle(group);
}

int group_poll_for_error(Group *group, int task, Waiter *waiter, Status *status) {
    Member *member = &group->members[task];
    if (has_just_left(group, member))
        return status_set(status, STATUS_CANCELLED, "The task has disconnected");
    if (group->error.code)
        return status_copy(status, &group->error);
    TRY(check_connected(group, task, STATUS_FAILED_PRECONDITION, status));
    TRY(group_check_room_to_wait(group, status));
    group_fail_all(group, &member->poll, STATUS_CANCELLED, "The task has polled again");
    waiter->withdrawn = on_poll_withdrawn;
    waiter->place = member;
    group_hold(group, waiter, &member->poll);
    note_present(group, member);
    return 0;
}

static void on_failure_watch_withdrawn(Group *group, void *place) {
    int task = (int)((Member *)place - group->members);
    STATUS(error);
    status_set(&error, STATUS_UNAVAILABLE, "%s has lost its connection to the leader", group->names[task]);
    g_autoptr(GArray) tasks = g_array_append_val(g_array_new(FALSE, FALSE, sizeof(int)), task);
    fail(group, tasks, false, &error);
    group_settle(group);
}

int group_watch_failures(Group *group, int task, int64_t version, Waiter *waiter, Status *status) {
    Member *member = &group->members[task];
    TRY(check_connected(group, task, STATUS_FAILED_PRECONDITION, status));
    TRY(group_check_room_to_wait(group, status));
    note_present(group, member);
    group_fail_all(group, &member->failure_watch, STATUS_CANCELLED, "The task watches again");
    if (version != group->failures_version) {
        group_answer(group, waiter, &(Reply){0});
        return 0;
    }
    group->settled_failures_version = version;
    waiter->withdrawn = on_failure_watch_withdrawn;
    waiter->place = member;
    group_hold(group, waiter, &member->failure_watch);
    return 0;
}

static void disconnect(Group *group, int task) {
    member_set_state(group, task, MEMBER_DISCONNECTED, NULL);
    member_release(group, task, "has disconnected");
}

static int check_not_disconnected(const Group *group, int task, Status *status) {
    if (group->members[task].view.state == MEMBER_DISCONNECTED)
        return status_set(status, STATUS_FAILED_PRECONDITION, "%s is disconnected already", group->names[task]);
    return 0;
}

static void forgive_if_nobody_is_failed(Group *group) {
    if (!group->error.code)
        return;
    FOR_EACH_TASK (task, group)
        if (group->members[task].view.state == MEMBER_ERROR && !group->members[task].view.recoverable)
            return;
    status_clear(&group->error);
    record_save_generation(group);
}

int group_reset(Group *group, int task, Status *status) {
    if (!group->policy.standing) /* There a task may outlive the leader's memory of it. */
        TRY(check_not_disconnected(group, task, status));
    group->members[task].view.incarnation = 0; /* The place is free for any process. */
    disconnect(group, task);
    forgive_if_nobody_is_failed(group);
    group_settle(group);
    return 0;
}

int group_shutdown(Group *group, int task, Waiter *waiter, Status *status) {
    TRY(check_not_disconnected(group, task, status));
    if (group->policy.shutdown_timeout && !group->members[task].view.recoverable) {
        TRY(barrier_join_own(group, SHUTDOWN_BARRIER, task, group->policy.shutdown_timeout, waiter, status));
    } else {
        disconnect(group, task);
        group_answer(group, waiter, &(Reply){0});
    }
    group_settle(group);
    return 0;
}

void members_finish_shutdown(Group *group, const Status *outcome) {
    g_autoptr(GArray) connected = g_array_new(FALSE, FALSE, sizeof(int));
    FOR_EACH_TASK (task, group)
        if (group->members[task].view.state == MEMBER_CONNECTED)
            g_array_append_val(connected, task);
    if (outcome->code) {
        fail(group, connected, false, outcome);
        return;
    }
    FOR_EACH_IN_SET (task, group, connected)
        disconnect(group, task);
    group_note(group, "All %d tasks have shut down", group->size);
}

void member_drop_devices(Group *group, int task) {
    Member *member = &group->members[task];
    if (!member->devices)
        return;
    group->bytes -= g_bytes_get_size(member->devices);
    g_clear_pointer(&member->devices, g_bytes_unref);
    g_clear_pointer(&group->devices, g_bytes_unref);
    g_autofree char *number = g_strdup_printf("%d", task);
    record_save(group, RECORD_DEVICES, number, NULL);
}

/* The task's process has probably died while the job was starting. */
static void on_start_withdrawn(Group *group, void *place) {
    Member *member = place;
    member->hung_up = true;
    newcomers_admit(group);
    group_settle(group);
}

int group_wait_for_all(Group *group, int task, const void *devices, size_t size, Waiter *waiter, Status *status) {
    Member *member = &group->members[task];
    TRY(check_connected(group, task, STATUS_FAILED_PRECONDITION, status));
    if (!member->devices) {
        if (size > group->policy.limits.value_bytes)
            return status_set(status, STATUS_RESOURCE_EXHAUSTED,
                              "The devices of %s have %zu bytes, and the limit is %zu", group->names[task], size,
                              group->policy.limits.value_bytes);
        TRY(group_check_room(group, size, status));
        group->bytes += size;
        member->devices = g_bytes_new(devices, size);
        g_autofree char *number = g_strdup_printf("%d", task);
        record_save(group, RECORD_DEVICES, number, member->devices);
    }
    note_present(group, member);
    waiter->withdrawn = on_start_withdrawn;
    waiter->place = member;
    return barrier_join_own(group, ALL_TASKS_BARRIER, task, ALL_TASKS_TIMEOUT, waiter, status);
}

GBytes *group_devices(Group *group) {
    if (!group->devices) {
        GString *all = g_string_new(NULL);
        FOR_EACH_TASK (task, group) {
            GBytes *own = group->members[task].devices;
            if (own && g_bytes_get_size(own))
                g_string_append_len(all, g_bytes_get_data(own, NULL), (gssize)g_bytes_get_size(own));
        }
        group->devices = g_string_free_to_bytes(all);
    }
    return group->devices;
}
