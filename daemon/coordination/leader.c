#include "daemon/coordination/leader.h"

#include "daemon/coordination/messages.h"
#include "daemon/coordination/store.h"
#include "daemon/exec/side-threads.h"
#include "daemon/exec/timer.h"
#include "daemon/log.h"
#include "daemon/task/task.h"

/* Looking for time-outs takes time in proportion to the tasks. */
#define CHECK_INTERVAL_MIN (50 * G_TIME_SPAN_MILLISECOND)
#define QUICK_TO_FREE 200000

typedef STAILQ_HEAD(Calls, LeaderCall) Calls;

struct Leader {
    Store *store;
    GPtrArray *fronts;
    Job commit;
    int64_t clock_offset;

    GMutex lock;
    GArray *changes;
    Calls answered; /* They leave when `changes` and the commit under way are stored. */
    bool committing;
    GSource *alarm;
    int64_t alarm_at, checked_at;
    Status refusal; /* For every call. */
    bool stopped;   /* Otherwise a refusal lasts until a commit succeeds. */
};

#define FOR_EACH_GROUP(group, leader) \
    for (size_t i = 0; i < (leader)->fronts->len; i++) \
        for (Group *group = ((Front *)(leader)->fronts->pdata[i])->group; group; (group) = NULL)

static void send_answers(Calls *calls, const Status *instead) {
    for (LeaderCall *call = STAILQ_FIRST(calls), *next; call; call = next) {
        next = STAILQ_NEXT(call, link);
        if (instead->code)
            rpc_fail(call->rpc, instead);
        else if (call->error.code)
            rpc_fail_with_details(call->rpc, &call->error, call->details);
        else if (call->packed)
            rpc_reply_packed(call->rpc, call->packed);
        else if (call->response)
            rpc_reply(call->rpc, call->response);
        else
            rpc_reply_empty(call->rpc);
        object_unref(call);
    }
}

static void refuse_from_now_on(Leader *leader, const Status *reason) {
    status_copy(&leader->refusal, reason);
    FOR_EACH_GROUP (group, leader)
        group_stop(group, reason);
}

/* Memory is ahead of the file, so nothing may be answered from it until the changes are stored after all. Each call
 * that is refused meanwhile causes another attempt. Takes `changes`. */
static void refuse_until_stored(Leader *leader, GArray *changes, const Status *failure) {
    gsize n_later;
    g_autofree Change *later = g_array_steal(leader->changes, &n_later);
    g_array_unref(leader->changes);
    leader->changes = g_array_append_vals(changes, later, n_later);
    if (!leader->refusal.code)
        log_error("%s", failure->message);
    if (leader->stopped)
        store_free(g_steal_pointer(&leader->store)); /* That was the last attempt. */
    else
        refuse_from_now_on(leader, failure);
}

static void resume(Leader *leader) {
    log_info("Coordination has resumed");
    status_clear(&leader->refusal);
    FOR_EACH_GROUP (group, leader) {
        group_set_time(group, leader_now(leader));
        group_excuse_silence(group);
    }
}

static void commit_until_idle(Job *job) {
    Leader *leader = container_of(job, Leader, commit);
    STATUS(failure);
    g_mutex_lock(&leader->lock);
    while ((leader->changes->len && !failure.code) || !STAILQ_EMPTY(&leader->answered)) {
        g_autoptr(GArray) changes = leader->changes;
        leader->changes = changes_new();
        Calls calls = STAILQ_HEAD_INITIALIZER(calls);
        STAILQ_CONCAT(&calls, &leader->answered);
        g_mutex_unlock(&leader->lock);
        if (!failure.code && changes->len && store_commit(leader->store, changes, &failure) < 0)
            status_set(&failure, STATUS_UNAVAILABLE, "Coordination is paused: %s", failure.message);
        if (failure.code) { /* Before the answers, or a caller's next change could slip in. */
            LOCKED(&leader->lock);
            refuse_until_stored(leader, g_steal_pointer(&changes), &failure);
        }
        send_answers(&calls, &failure);
        g_clear_pointer(&changes, g_array_unref);
        g_mutex_lock(&leader->lock);
        if (!failure.code && leader->refusal.code && !leader->stopped)
            resume(leader);
    }
    leader->committing = false;
    g_mutex_unlock(&leader->lock);
}

static gboolean on_alarm(void *context);

static void set_alarm(Leader *leader) {
    int64_t due = INT64_MAX;
    FOR_EACH_GROUP (group, leader)
        due = MIN(due, group_due(group));
    due = MAX(due, leader->checked_at + CHECK_INTERVAL_MIN);
    if (due >= leader->alarm_at || leader->refusal.code)
        return;
    timer_cancel(leader->alarm);
    leader->alarm_at = due;
    leader->alarm = timer_new((due - leader_now(leader)) / 1000 + 1, on_alarm, leader, NULL);
}

int64_t leader_now(const Leader *leader) {
    return g_get_monotonic_time() + leader->clock_offset;
}

Leader *leader_lock(Leader *leader) {
    g_mutex_lock(&leader->lock);
    int64_t now = leader_now(leader);
    FOR_EACH_GROUP (group, leader)
        group_set_time(group, now);
    return leader;
}

void leader_unlock(Leader *leader) {
    Calls calls = STAILQ_HEAD_INITIALIZER(calls);
    set_alarm(leader);
    if (!leader->committing && leader->changes->len && leader->store) {
        leader->committing = true;
        side_threads_post(&leader->commit);
    } else if (!leader->committing) {
        STAILQ_CONCAT(&calls, &leader->answered);
    }
    g_mutex_unlock(&leader->lock);
    send_answers(&calls, &(Status){0});
}

static gboolean on_alarm(void *context) {
    Leader *leader = context;
    LEADER_LOCKED(leader);
    leader->alarm_at = INT64_MAX;
    leader->checked_at = leader_now(leader);
    FOR_EACH_GROUP (group, leader)
        if (!leader->refusal.code)
            group_expire(group);
    return G_SOURCE_REMOVE;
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
    log_info("Leading the %s group: %s", ((Front *)front)->name, text);
}

void front_make_group(Front *front, char **names) {
    GroupHooks hooks = {front, random_id, save, erase, front->push_error, note};
    front->group = group_new(names, &front->policy, &hooks, leader_now(front->leader));
}

int front_need_group(Front *front, Status *status) {
    if (front->group)
        return 0;
    char **names = front->roster(front, status);
    if (!names)
        return -1;
    front_make_group(front, names);
    return 0;
}

static void call_destroy(Object *object) {
    LeaderCall *call = (LeaderCall *)object;
    status_clear(&call->error);
    object_unref(call->packed);
    object_unref(call->rpc);
    g_free(call);
}

static void on_answer(Waiter *waiter, const Reply *answer) {
    LeaderCall *call = container_of(waiter, LeaderCall, waiter);
    const LeaderMethod *method = leader_method(call);
    call->answered = true;
    if (answer->error) {
        status_copy(&call->error, answer->error);
        /* Without details, a registering agent tries again, as it should while flowd restarts or takes other tasks. */
        call->may_try_again |= waiter->is_newcomer && answer->error->code == STATUS_UNAVAILABLE;
        if (!call->front->leader->refusal.code && !call->may_try_again)
            call->details = error_details(call, answer);
    } else if (method->respond) {
        call->response = method->respond(call, answer, &call->error);
    }
    STAILQ_INSERT_TAIL(&call->front->leader->answered, call, link);
}

static void on_cancel(void *owner) {
    LeaderCall *call = owner;
    LEADER_LOCKED(call->front->leader);
    group_withdraw(call->front->group, &call->waiter);
}

int leader_check(const Leader *leader, Status *status) {
    if (leader->refusal.code)
        return status_copy(status, &leader->refusal);
    if (!leader->store)
        return status_set(status, STATUS_FAILED_PRECONDITION, "flowd needs a --state-dir to be a leader");
    return 0;
}

static int start(LeaderCall *call, const void *request, Status *status) {
    Front *front = call->front;
    TRY(leader_check(front->leader, status));
    if (front->serve)
        return front->serve(call, request, status);
    TRY(front_need_group(front, status));
    return leader_method(call)->start(call, front->group, request, status);
}

int leader_handle(void *front, RpcCall *rpc, const void *request, Status *status) {
    _unref_ LeaderCall *call = g_new(LeaderCall, 1);
    /* The second reference goes with the answer. */
    *call = (LeaderCall){{2, call_destroy}, {on_answer}, front, object_ref(rpc)};
    Leader *leader = leader_lock(call->front->leader);
    if (start(call, request, status) < 0)
        on_answer(&call->waiter, &(Reply){status});
    else if (!call->answered && !call->waiter.waiting)
        on_answer(&call->waiter, &(Reply){0});
    bool waits = call->waiter.waiting;
    leader_unlock(leader);
    if (waits)
        rpc_on_cancel(rpc, on_cancel, call);
    return 0;
}

static void front_free(void *pointer) {
    Front *front = pointer;
    group_free(front->group);
    g_hash_table_destroy(front->shared_responses);
    if (front->clear)
        front->clear(front);
    g_free(front);
}

Leader *leader_new(const char *state_dir) {
    Leader *leader = g_new0(Leader, 1);
    leader->store = state_dir ? store_new(state_dir) : NULL;
    leader->fronts = g_ptr_array_new_with_free_func(front_free);
    leader->commit.run = commit_until_idle;
    leader->clock_offset = g_get_real_time() - g_get_monotonic_time();
    leader->alarm_at = INT64_MAX;
    leader->changes = changes_new();
    STAILQ_INIT(&leader->answered);
    return leader;
}

void leader_add(Leader *leader, Front *front) {
    front->leader = leader;
    front->shared_responses = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, object_unref);
    g_ptr_array_add(leader->fronts, front);
}

const GPtrArray *leader_fronts(const Leader *leader) {
    return leader->fronts;
}

Front *leader_find(const Leader *leader, const char *name) {
    for (size_t i = 0; i < leader->fronts->len; i++)
        if (g_str_equal(((Front *)leader->fronts->pdata[i])->name, name))
            return leader->fronts->pdata[i];
    return NULL;
}

/* The records of a group that is not configured now stay in the file. */
static int restore_record(void *leader, const char *group, const char *name, GBytes *value, Status *status) {
    Front *front = leader_find(leader, group);
    STATUS(not_configured);
    return front && front_need_group(front, &not_configured) == 0 ? group_restore(front->group, name, value, status)
                                                                  : 0;
}

int leader_restore(Leader *leader, bool expects_changes, Status *status) {
    LEADER_LOCKED(leader);
    if (!leader->store)
        return 0;
    TRY(store_load(leader->store, restore_record, leader, status));
    return expects_changes ? store_prepare(leader->store, status) : 0;
}

void leader_stop(Leader *leader, const Status *reason) {
    LEADER_LOCKED(leader);
    leader->stopped = true;
    refuse_from_now_on(leader, reason);
}

bool leader_is_slow_to_free(Leader *leader) {
    LEADER_LOCKED(leader);
    size_t count = 0;
    FOR_EACH_GROUP (group, leader)
        count += group_count_contents(group);
    return count > QUICK_TO_FREE;
}

void leader_free(Leader *leader) {
    timer_cancel(leader->alarm);
    g_ptr_array_unref(leader->fronts);
    g_array_unref(leader->changes);
    store_free(leader->store);
    status_clear(&leader->refusal);
    g_free(leader);
}
