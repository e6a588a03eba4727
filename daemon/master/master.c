#include "daemon/master/master.h"

#include "common/limits.h"
#include "common/memory.h"
#include "daemon/counters.h"
#include "daemon/exec/timer.h"
#include "proto/master.pb-c.h"
#include "proto/worker.pb-c.h"

static void rest_idle_sessions(Job *job) {
    Master *master = container_of(job, Master, sweep);
    g_autoptr(GPtrArray) sessions = master_list_sessions(master);
    for (size_t i = 0; i < sessions->len; i++)
        session_rest(sessions->pdata[i], g_get_monotonic_time() - master->idle_microseconds);
    LOCKED(&master->lock);
    master->sweeping = false;
}

/* Freeing programs takes too long for the timer thread. */
static gboolean on_sweep_timer(void *pointer) {
    Master *master = pointer;
    LOCKED(&master->lock);
    if (!master->stopping && !master->sweeping) {
        master->sweeping = true;
        workers_post(&master->sweep);
    }
    if (g_hash_table_size(master->sessions) == 0)
        timer_cancel(g_steal_pointer(&master->sweep_timer));
    return G_SOURCE_CONTINUE;
}

Master *master_new(Task *task, SessionOptions defaults, double idle_seconds) {
    Master *master = g_new(Master, 1);
    *master = (Master){task, defaults, (int64_t)(idle_seconds * G_USEC_PER_SEC), .sweep.run = rest_idle_sessions,
                       .sessions = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, object_unref)};
    return master;
}

void master_free(Master *master) {
    g_hash_table_destroy(master->sessions);
    g_free(master);
}

Session *master_find_session(Master *master, const char *handle) {
    LOCKED(&master->lock);
    return object_ref(g_hash_table_lookup(master->sessions, handle));
}

int master_count_sessions(Master *master) {
    LOCKED(&master->lock);
    return (int)g_hash_table_size(master->sessions);
}

static int compare_ages(const void *a, const void *b) {
    int64_t left = (*(Session *const *)a)->created_at, right = (*(Session *const *)b)->created_at;
    return (left > right) - (left < right);
}

GPtrArray *master_list_sessions(Master *master) {
    GPtrArray *list = g_ptr_array_new_with_free_func(object_unref);
    LOCKED(&master->lock);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, master->sessions);
    for (void *session; g_hash_table_iter_next(&iterator, NULL, &session);)
        g_ptr_array_add(list, object_ref(session));
    g_ptr_array_sort(list, compare_ages);
    return list;
}

int master_add_session(Master *master, Session *session, Status *status) {
    LOCKED(&master->lock);
    if (master->stopping)
        return status_set(status, STATUS_UNAVAILABLE, "flowd is shutting down");
    TRY(memory_check(status));
    TRY(limit_check(LIMIT_SESSIONS, g_hash_table_size(master->sessions) + 1, status));
    g_hash_table_insert(master->sessions, session->handle, object_ref(session));
    if (!master->sweep_timer)
        master->sweep_timer = timer_new(master->idle_microseconds / 1000 / 2, on_sweep_timer, master, NULL);
    counters_announce();
    return 0;
}

static void ask_to_delete(const Session *session, Fanout *fanout) {
    SessionRequest request = SESSION_REQUEST__INIT;
    request.session_handle = session->handle;
    roster_ask_all(session->roster, fanout,
                   &(PeerRequest){WORKER_METHOD("DeleteWorkerSession"), &request, NULL, &empty__descriptor,
                                  TEARDOWN_TIMEOUT_MS, .is_owed = true});
}

/* A task that cannot be reached is told when it is back. */
static void on_deleted(void *call, Fanout *fanout, const Status *status) {
    if (call)
        rpc_reply_empty(call);
}

/* Answers `call`, if there is one, afterwards. */
static void delete_worker_sessions(const Session *session, RpcCall *call) {
    _unref_ Fanout *fanout = fanout_new(&(FanoutOptions){call, on_deleted, .patient = true});
    ask_to_delete(session, fanout);
    fanout_start(fanout);
}

void master_delete_worker_sessions(const Session *session) {
    delete_worker_sessions(session, NULL);
}

void master_remove_session(Master *master, Session *session, const Status *reason, RpcCall *call) {
    g_mutex_lock(&master->lock);
    g_hash_table_remove(master->sessions, session->handle);
    g_mutex_unlock(&master->lock);
    counters_announce();
    session_close(session, reason);
    delete_worker_sessions(session, call);
}

void master_remove_all_sessions(Master *master, const Status *reason) {
    g_autoptr(GPtrArray) sessions = master_list_sessions(master);
    for (size_t i = 0; i < sessions->len; i++)
        master_remove_session(master, sessions->pdata[i], reason, NULL);
}

void master_stop(Master *master, const Status *reason) {
    g_mutex_lock(&master->lock);
    master->stopping = true;
    timer_cancel(g_steal_pointer(&master->sweep_timer));
    g_mutex_unlock(&master->lock);
    master_remove_all_sessions(master, reason);
}
