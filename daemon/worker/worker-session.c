#include "daemon/worker/worker-session.h"

#include "common/limits.h"
#include "common/memory.h"
#include "daemon/log.h"
#include "daemon/worker/graph-run.h"

struct WorkerSessions {
    Task *task;
    WorkerSession *legacy;
    GMutex lock;
    GHashTable *by_handle;
    GHashTable *incarnations; /* Of masters by name, as far as they are known to have no older sessions here. */
    bool closed;
};

static void session_destroy(Object *object) {
    WorkerSession *session = (WorkerSession *)object;
    g_hash_table_destroy(session->graphs);
    g_hash_table_destroy(session->runs);
    object_unref(session->kernels);
    if (*session->handle)
        object_unref(session->containers);
    object_unref(session->cluster);
    g_ptr_array_unref(session->devices);
    g_free(session->handle);
    g_free(session->name);
    g_free(session->master_task);
    g_free(session);
}

static WorkerSession *session_new(Task *task, const CreateWorkerSessionRequest *request, Status *status) {
    const ServerDef *def = request->server_def;
    bool own_cluster = def && def->cluster && def->cluster->n_job > 0;
    _unref_ Cluster *cluster = own_cluster ? cluster_from_proto(def->cluster, status) : task_cluster(task);
    const ClusterTask *renamed =
        cluster && own_cluster ? cluster_task(cluster, def->job_name, def->task_index, status) : NULL;
    if (own_cluster && !renamed)
        return NULL;
    const char *name = renamed ? renamed->name : task->name;
    /* The session without a handle lasts as long as the task, and must not look like a user of its containers. */
    if (*request->session_handle && !request->isolate_session_state)
        object_ref(task->containers);
    WorkerSession session = {
        .object = {1, session_destroy},
        .task = task,
        .handle = g_strdup(request->session_handle),
        .name = g_strdup(name),
        .master_task = g_strdup(request->master_task),
        .master_incarnation = request->master_incarnation,
        .cluster = g_steal_pointer(&cluster),
        .devices = task_devices(task, name),
        .containers =
            request->isolate_session_state ? containers_new(renamed ? def->job_name : task->job) : task->containers,
        .kernels = kernel_cache_new(),
        .graphs = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, object_unref),
        .runs = g_hash_table_new_full(NULL, NULL, object_unref, NULL),
    };
    return g_memdup2(&session, sizeof session);
}

/* Takes the caller's reference. */
static void session_close(WorkerSession *session, const Status *reason) {
    g_mutex_lock(&session->lock);
    session->closed = true;
    g_mutex_unlock(&session->lock);
    graph_runs_abort(session, NULL, reason);
    step_table_close_owned(session->task->steps, session, reason);
    object_unref(session);
}

WorkerSessions *worker_sessions_new(Task *task) {
    WorkerSessions *sessions = g_new0(WorkerSessions, 1);
    sessions->task = task;
    sessions->legacy = session_new(task, &(CreateWorkerSessionRequest)CREATE_WORKER_SESSION_REQUEST__INIT, NULL);
    sessions->by_handle = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, object_unref);
    sessions->incarnations = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    return sessions;
}

void worker_sessions_free(WorkerSessions *sessions) {
    g_hash_table_destroy(sessions->by_handle);
    g_hash_table_destroy(sessions->incarnations);
    object_unref(sessions->legacy);
    g_free(sessions);
}

int worker_sessions_count(WorkerSessions *sessions) {
    LOCKED(&sessions->lock);
    return (int)g_hash_table_size(sessions->by_handle);
}

GPtrArray *worker_sessions_list(WorkerSessions *sessions) {
    GPtrArray *list = g_ptr_array_new_with_free_func(object_unref);
    g_ptr_array_add(list, object_ref(sessions->legacy));
    LOCKED(&sessions->lock);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, sessions->by_handle);
    for (void *session; g_hash_table_iter_next(&iterator, NULL, &session);)
        g_ptr_array_add(list, object_ref(session));
    return list;
}

static bool has_dead_master(const WorkerSession *session, const WorkerSession *newer) {
    return *newer->master_task && g_str_equal(session->master_task, newer->master_task) &&
           session->master_incarnation != newer->master_incarnation;
}

/* Closes the sessions that `newer` shows to be orphans, or all of them if it is NULL. */
static void close_sessions(WorkerSessions *sessions, const WorkerSession *newer, const Status *reason) {
    g_autoptr(GPtrArray) taken = g_ptr_array_new();
    g_mutex_lock(&sessions->lock);
    sessions->closed |= !newer;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, sessions->by_handle);
    for (WorkerSession *session; g_hash_table_iter_next(&iterator, NULL, (void **)&session);)
        if (!newer || has_dead_master(session, newer)) {
            g_ptr_array_add(taken, session);
            g_hash_table_iter_steal(&iterator);
        }
    g_mutex_unlock(&sessions->lock);
    if (newer && taken->len > 0)
        log_info("%s has restarted; dropping its %u old sessions", newer->master_task, taken->len);
    for (size_t i = 0; i < taken->len; i++)
        session_close(taken->pdata[i], reason);
}

/* Spares most new sessions a search of all the others. */
static bool is_new_incarnation(WorkerSessions *sessions, const WorkerSession *session) {
    LOCKED(&sessions->lock);
    const int64_t *known = g_hash_table_lookup(sessions->incarnations, session->master_task);
    if (known && *known == session->master_incarnation)
        return false;
    if (g_hash_table_size(sessions->incarnations) > 2 * g_hash_table_size(sessions->by_handle))
        g_hash_table_remove_all(sessions->incarnations);
    g_hash_table_insert(sessions->incarnations, g_strdup(session->master_task),
                        g_memdup2(&session->master_incarnation, sizeof(int64_t)));
    return true;
}

int worker_sessions_create(WorkerSessions *sessions, const CreateWorkerSessionRequest *request, Status *status) {
    if (!*request->session_handle)
        return status_invalid(status, "A worker session needs a handle");
    _unref_ WorkerSession *session = session_new(sessions->task, request, status);
    if (!session)
        return -1;
    if (is_new_incarnation(sessions, session))
        close_sessions(sessions, session, &(Status){STATUS_ABORTED, "The session's master has restarted"});
    LOCKED(&sessions->lock);
    if (sessions->closed)
        return status_set(status, STATUS_UNAVAILABLE, "flowd is shutting down");
    if (g_hash_table_contains(sessions->by_handle, session->handle))
        return status_set(status, STATUS_ALREADY_EXISTS, "The worker session %s already exists", session->handle);
    TRY(memory_check(status));
    TRY(limit_check(LIMIT_SESSIONS, g_hash_table_size(sessions->by_handle) + 1, status));
    g_hash_table_insert(sessions->by_handle, session->handle, object_ref(session));
    return 0;
}

WorkerSession *worker_sessions_find(WorkerSessions *sessions, const char *handle, bool was_created, Status *status) {
    if (!was_created || !*handle)
        return object_ref(sessions->legacy);
    LOCKED(&sessions->lock);
    WorkerSession *session = g_hash_table_lookup(sessions->by_handle, handle);
    if (!session)
        status_set(status, STATUS_ABORTED, "Session handle is not found: %s. Either it was closed or %s has restarted.",
                   handle, sessions->task->name);
    return object_ref(session);
}

void worker_sessions_delete(WorkerSessions *sessions, const char *handle) {
    WorkerSession *session = NULL;
    g_mutex_lock(&sessions->lock);
    g_hash_table_steal_extended(sessions->by_handle, handle, NULL, (void **)&session);
    g_mutex_unlock(&sessions->lock);
    if (session)
        session_close(session, &(Status){STATUS_CANCELLED, "The worker session was deleted"});
}

void worker_sessions_abort_step(WorkerSessions *sessions, int64_t step_id, const Status *reason) {
    _unref_ Object *owner = step_table_owner(sessions->task->steps, step_id);
    if (owner && owner->destroy == session_destroy) /* Otherwise this task is the step's master. */
        graph_runs_abort((WorkerSession *)owner, &step_id, reason);
}

void worker_sessions_close_all(WorkerSessions *sessions, const Status *reason) {
    close_sessions(sessions, NULL, reason);
    session_close(object_ref(sessions->legacy), reason);
}

/* The master has pruned the graph, so all of it is needed. Only what has an effect or no consumer is made a root, which
 * leaves the optimiser free to remove the rest. */
static void mark_roots(Graph *graph) {
    GRAPH_FOREACH (node, graph)
        node->is_root = true;
    GRAPH_FOREACH (node, graph)
        for (int i = 0; i < node->n_edges; i++) {
            Node *input = node->edges[i].node;
            input->is_root = input->def.op && (input->def.op->flags & OP_STATEFUL);
        }
}

static Plan *plan_partition(WorkerSession *session, const GraphDef *def, void *owner, bool optimize, Status *status) {
    _unref_ Graph *graph = graph_new(NULL);
    if (arena_adopt(&graph->arena, g_ptr_array_ref(session->devices), (GDestroyNotify)g_ptr_array_unref, status) < 0 ||
        graph_import(graph, def, owner, status) < 0 || graph_place(graph, session->devices, true, status) < 0)
        return NULL;
    mark_roots(graph);
    if (graph_sort(graph, status) < 0 || graph_lower(graph, session->devices, true, status) < 0)
        return NULL;
    return plan_new(graph, session->kernels, optimize, status);
}

char *worker_session_register(WorkerSession *session, const GraphDef *def, void *owner, bool optimize, Status *status) {
    Plan *plan = plan_partition(session, def, owner, optimize, status);
    if (!plan)
        return NULL;
    LOCKED(&session->lock);
    char *handle = g_strdup_printf("%016" PRIx64, ++session->n_registered);
    g_hash_table_insert(session->graphs, g_strdup(handle), plan);
    return handle;
}

static int no_such_graph(const char *handle, Status *status) {
    return status_set(status, STATUS_ABORTED, "Graph handle is not found: %s", handle);
}

int worker_session_deregister(WorkerSession *session, const char *handle, Status *status) {
    LOCKED(&session->lock);
    return g_hash_table_remove(session->graphs, handle) ? 0 : no_such_graph(handle, status);
}

Plan *worker_session_plan(WorkerSession *session, const char *handle, Status *status) {
    LOCKED(&session->lock);
    Plan *plan = g_hash_table_lookup(session->graphs, handle);
    if (!plan)
        no_such_graph(handle, status);
    return object_ref(plan);
}
