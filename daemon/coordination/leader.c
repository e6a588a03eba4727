#include "daemon/coordination/leader.h"

#include "daemon/coordination/messages.h"
#include "daemon/coordination/store.h"
#include "daemon/exec/side-threads.h"
#include "daemon/exec/timer.h"
#include "daemon/log.h"
#include "daemon/task/task.h"

#define TICK_MS 100

typedef STAILQ_HEAD(Calls, LeaderCall) Calls;

struct Leader {
    Store *store;
    GPtrArray *fronts;
    Job commit;

    GMutex lock;
    GArray *changes;
    Calls answered; /* They leave when `changes` and the commit under way are stored. */
    bool committing, ticking;
    Status refusal;       /* For every call. */
    Status write_failure; /* Only for the thread that commits. */
};

static void send_answers(Calls *calls, const Status *instead) {
    for (LeaderCall *call = STAILQ_FIRST(calls), *next; call; call = next) {
        next = STAILQ_NEXT(call, link);
        if (instead->code)
            rpc_fail(call->rpc, instead);
        else if (call->error.code)
            rpc_fail_with_details(call->rpc, &call->error, call->details);
        else if (call->response)
            rpc_reply(call->rpc, call->response);
        else
            rpc_reply_empty(call->rpc);
        object_unref(call);
    }
}

static void refuse_from_now_on(Leader *leader, const Status *reason) {
    status_copy(&leader->refusal, reason);
    for (size_t i = 0; i < leader->fronts->len; i++) {
        const Front *front = leader->fronts->pdata[i];
        if (front->group)
            group_stop(front->group, reason);
    }
}

/* Memory is ahead of the file after a failure, so nothing more may be answered from it. */
static void store_changes(Leader *leader, const GArray *changes) {
    Status *failure = &leader->write_failure;
    if (failure->code || !changes->len || store_commit(leader->store, changes, failure) == 0)
        return;
    status_prefix(failure, "Coordination has stopped until flowd is restarted");
    log_error("%s", failure->message);
    LOCKED(&leader->lock);
    refuse_from_now_on(leader, failure);
}

static void commit_until_idle(Job *job) {
    Leader *leader = container_of(job, Leader, commit);
    g_mutex_lock(&leader->lock);
    while (leader->changes->len || !STAILQ_EMPTY(&leader->answered)) {
        GArray *changes = leader->changes;
        leader->changes = changes_new();
        Calls calls = STAILQ_HEAD_INITIALIZER(calls);
        STAILQ_CONCAT(&calls, &leader->answered);
        g_mutex_unlock(&leader->lock);
        store_changes(leader, changes);
        send_answers(&calls, &leader->write_failure);
        g_array_unref(changes);
        g_mutex_lock(&leader->lock);
    }
    leader->committing = false;
    g_mutex_unlock(&leader->lock);
}

static bool has_timeouts(const Leader *leader) {
    for (size_t i = 0; i < leader->fronts->len; i++) {
        const Front *front = leader->fronts->pdata[i];
        if (front->group && group_has_timeouts(front->group))
            return !leader->refusal.code;
    }
    return false;
}

static gboolean tick(void *context);

/* Sets in motion whatever was asked for under the lock. */
static void unlock(Leader *leader) {
    Calls calls = STAILQ_HEAD_INITIALIZER(calls);
    if (!leader->ticking && has_timeouts(leader)) {
        leader->ticking = true;
        g_source_unref(timer_new(TICK_MS, tick, leader, NULL));
    }
    if (!leader->committing && leader->changes->len) {
        leader->committing = true;
        side_threads_post(&leader->commit);
    } else if (!leader->committing) {
        STAILQ_CONCAT(&calls, &leader->answered);
    }
    g_mutex_unlock(&leader->lock);
    send_answers(&calls, &(Status){0});
}

static gboolean tick(void *context) {
    Leader *leader = context;
    g_mutex_lock(&leader->lock);
    for (size_t i = 0; i < leader->fronts->len && !leader->refusal.code; i++) {
        const Front *front = leader->fronts->pdata[i];
        if (front->group) {
            group_set_time(front->group, g_get_monotonic_time());
            group_expire(front->group);
        }
    }
    bool again = leader->ticking = has_timeouts(leader);
    unlock(leader);
    return again;
}

static void save(void *context, const char *name, GBytes *value) {
    const Front *front = context;
    Change change = {front->name, g_strdup(name), value ? g_bytes_ref(value) : NULL};
    g_array_append_val(front->leader->changes, change);
}

static void erase(void *context, const char *prefix) {
    const Front *front = context;
    Change change = {front->name, g_strdup(prefix), .is_prefix = true};
    g_array_append_val(front->leader->changes, change);
}

static void note(void *front, const char *text) {
    log_info("Coordinating %s: %s", ((Front *)front)->name, text);
}

static int need_group(Front *front, Status *status) {
    if (front->group)
        return 0;
    char **names = front->roster(front, status);
    if (!names)
        return -1;
    GroupHooks hooks = {front, random_id, save, erase, front->push_error, note};
    front->group = group_new(names, &front->policy, &hooks, g_get_monotonic_time());
    return 0;
}

static void call_destroy(Object *object) {
    LeaderCall *call = (LeaderCall *)object;
    status_clear(&call->error);
    object_unref(call->rpc);
    g_free(call);
}

static void on_answer(Waiter *waiter, const Answer *answer) {
    LeaderCall *call = container_of(waiter, LeaderCall, waiter);
    const LeaderMethod *method = leader_method(call);
    call->answered = true;
    if (answer->error) {
        status_copy(&call->error, answer->error);
        /* Without details, a registering agent tries again, as it should while flowd restarts. */
        if (!call->front->leader->refusal.code)
            call->details = error_details(call, answer);
    } else if (method->respond) {
        call->response = method->respond(call, answer, &call->error);
    }
    STAILQ_INSERT_TAIL(&call->front->leader->answered, call, link);
}

static void on_cancel(void *owner) {
    LeaderCall *call = owner;
    g_mutex_lock(&call->front->leader->lock);
    group_set_time(call->front->group, g_get_monotonic_time());
    group_withdraw(call->front->group, &call->waiter);
    unlock(call->front->leader);
}

static int start(LeaderCall *call, const void *request, Status *status) {
    Front *front = call->front;
    if (front->leader->refusal.code)
        return status_copy(status, &front->leader->refusal);
    if (!front->leader->store)
        return status_set(status, STATUS_FAILED_PRECONDITION, "flowd needs a --state-dir to coordinate a job");
    TRY(need_group(front, status));
    group_set_time(front->group, g_get_monotonic_time());
    return leader_method(call)->start(call, front->group, request, status);
}

int leader_handle(void *front, RpcCall *rpc, const void *request, Status *status) {
    _unref_ LeaderCall *call = g_new(LeaderCall, 1);
    /* The second reference goes with the answer. */
    *call = (LeaderCall){{2, call_destroy}, {on_answer}, front, object_ref(rpc)};
    Leader *leader = call->front->leader;
    g_mutex_lock(&leader->lock);
    if (start(call, request, status) < 0)
        on_answer(&call->waiter, &(Answer){status});
    else if (!call->answered && !call->waiter.waiting)
        on_answer(&call->waiter, &(Answer){0});
    bool waits = call->waiter.waiting;
    unlock(leader);
    if (waits)
        rpc_on_cancel(rpc, on_cancel, call);
    return 0;
}

static void front_free(void *pointer) {
    Front *front = pointer;
    group_free(front->group);
    if (front->clear)
        front->clear(front);
    g_free(front);
}

Leader *leader_new(const char *state_dir) {
    Leader *leader = g_new0(Leader, 1);
    leader->store = state_dir ? store_new(state_dir) : NULL;
    leader->fronts = g_ptr_array_new_with_free_func(front_free);
    leader->commit.run = commit_until_idle;
    leader->changes = changes_new();
    STAILQ_INIT(&leader->answered);
    return leader;
}

void leader_add(Leader *leader, Front *front) {
    front->leader = leader;
    g_ptr_array_add(leader->fronts, front);
}

/* The records of a group that is not configured now stay in the file. */
static int restore_record(void *context, const char *group, const char *name, GBytes *value, Status *status) {
    const Leader *leader = context;
    for (size_t i = 0; i < leader->fronts->len; i++) {
        Front *front = leader->fronts->pdata[i];
        STATUS(not_configured);
        if (g_str_equal(front->name, group) && need_group(front, &not_configured) == 0)
            return group_restore(front->group, name, value, status);
    }
    return 0;
}

int leader_restore(Leader *leader, Status *status) {
    if (leader->store)
        TRY(store_load(leader->store, restore_record, leader, status));
    g_mutex_lock(&leader->lock);
    unlock(leader);
    return 0;
}

void leader_stop(Leader *leader, const Status *reason) {
    g_mutex_lock(&leader->lock);
    refuse_from_now_on(leader, reason);
    unlock(leader);
}

void leader_free(Leader *leader) {
    g_ptr_array_unref(leader->fronts);
    g_array_unref(leader->changes);
    store_free(leader->store);
    status_clear(&leader->refusal);
    status_clear(&leader->write_failure);
    g_free(leader);
}
