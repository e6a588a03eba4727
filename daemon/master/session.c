#include "daemon/master/session.h"

#include "common/memory.h"
#include "daemon/master/run.h"

#define MAX_CACHED_PROGRAMS 256

static void session_destroy(Object *object) {
    Session *session = (Session *)object;
    g_hash_table_destroy(session->programs);
    for (int kind = 0; kind < HELD_KINDS; kind++)
        g_hash_table_destroy(session->held[kind]);
    object_unref(session->kernels);
    object_unref(session->graph);
    object_unref(session->containers);
    object_unref(session->roster);
    status_clear(&session->closed);
    g_free(session->handle);
    g_free(session->client);
    g_free(session);
}

static GHashTable *new_program_table(void) {
    return g_hash_table_new_full(g_str_hash, g_str_equal, NULL, object_unref);
}

static GHashTable *new_held_table(void) {
    return g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, object_unref);
}

Session *session_new(Task *task, Roster *roster, SessionOptions options, const char *client) {
    const Device *own = roster->devices->pdata[0];
    Session *session = g_new(Session, 1);
    *session = (Session){
        .object = {1, session_destroy},
        .task = task,
        .handle = g_strdup_printf("%016" PRIx64, random_id()),
        .client = g_strdup(client),
        .created_at = g_get_monotonic_time(),
        .used_at = g_get_monotonic_time(),
        .options = options,
        .roster = object_ref(roster),
        .containers = options.isolate ? containers_new(own->parts.job) : object_ref(task->containers),
        .kernels = kernel_cache_new(),
        .graph = graph_new(NULL),
        .version = -1,
        .programs = new_program_table(),
        .held = {new_held_table(), new_held_table()},
    };
    /* Its nodes point to the roster's devices. */
    arena_adopt(&session->graph->arena, object_ref(roster), object_unref, &session->graph->failure);
    return session;
}

int64_t session_extend(Session *session, int64_t version, const GraphDef *def, void *owner, Status *status) {
    LOCKED(&session->graph_lock);
    if (version != session->version)
        return status_set(status, STATUS_ABORTED, "Current version is %ld but caller expected %" PRId64 ".",
                          (long)session->version, version);
    Graph *graph = session->graph;
    if (graph_import(graph, def, owner, status) < 0 ||
        graph_place(graph, session->roster->devices, session->options.soft_placement, status) < 0) {
        graph_undo_import(graph, def, session->n_nodes);
        return -1;
    }
    session->n_nodes = graph->nodes->len;
    return ++session->version;
}

void session_close(Session *session, const Status *reason) {
    g_autoptr(GPtrArray) runs = g_ptr_array_new_with_free_func(object_unref);
    /* Partial runs refer back to the session. All this is released after the lock is. */
    g_autoptr(GPtrArray) tables = g_ptr_array_new_with_free_func((GDestroyNotify)g_hash_table_destroy);
    g_mutex_lock(&session->lock);
    status_copy(&session->closed, reason);
    Run *run;
    LIST_FOREACH (run, &session->runs, link)
        g_ptr_array_add(runs, object_ref(run));
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, session->programs);
    for (Program *program; g_hash_table_iter_next(&iterator, NULL, (void **)&program);)
        program->outlived_session = true;
    g_ptr_array_add(tables, session->programs);
    session->programs = new_program_table();
    for (int kind = 0; kind < HELD_KINDS; kind++) {
        g_ptr_array_add(tables, session->held[kind]);
        session->held[kind] = new_held_table();
    }
    g_mutex_unlock(&session->lock);
    /* A step that is answered lets its client go on, so first none of the others may be able to take an element. */
    for (size_t i = 0; i < runs->len; i++)
        run_halt(runs->pdata[i]);
    for (size_t i = 0; i < runs->len; i++)
        run_abort(runs->pdata[i], reason);
}

void session_rest(Session *session, int64_t time) {
    g_autoptr(GHashTable) released_after_the_lock = NULL;
    LOCKED(&session->lock);
    if (session->used_at > time || !LIST_EMPTY(&session->runs) || g_hash_table_size(session->programs) == 0)
        return;
    released_after_the_lock = session->programs;
    session->programs = new_program_table();
}

Program *session_find_program(Session *session, const StepSpec *spec) {
    g_autofree char *key = program_key(spec);
    LOCKED(&session->lock);
    Program *program = g_hash_table_lookup(session->programs, key);
    if (program)
        program->last_used = session->n_steps;
    return object_ref(program);
}

static void drop_least_recently_used(Session *session) {
    Program *oldest = NULL;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, session->programs);
    for (Program *program; g_hash_table_iter_next(&iterator, NULL, (void **)&program);)
        if (!oldest || program->last_used < oldest->last_used)
            oldest = program;
    if (oldest)
        g_hash_table_remove(session->programs, oldest->key);
}

Program *session_get_program(Session *session, const StepSpec *spec, Status *status) {
    LOCKED(&session->graph_lock);
    Program *program = session_find_program(session, spec);
    if (program || !(program = program_new(session, spec, status)))
        return program;
    LOCKED(&session->lock);
    if (g_hash_table_size(session->programs) == MAX_CACHED_PROGRAMS)
        drop_least_recently_used(session);
    program->last_used = session->n_steps;
    g_hash_table_insert(session->programs, program->key, object_ref(program));
    return program;
}

int64_t session_hold(Session *session, HeldKind kind, void *object, Status *status) {
    LOCKED(&session->lock);
    if (session->closed.code)
        return status_copy(status, &session->closed);
    TRY(memory_check(status));
    int64_t number = session->next_number[kind]++;
    g_hash_table_insert(session->held[kind], g_memdup2(&number, sizeof number), object_ref(object));
    return number;
}

void *session_held(Session *session, HeldKind kind, int64_t number) {
    LOCKED(&session->lock);
    return object_ref(g_hash_table_lookup(session->held[kind], &number));
}

void session_release(Session *session, HeldKind kind, int64_t number) {
    _unref_ void *released_after_the_lock = session_held(session, kind, number);
    LOCKED(&session->lock);
    g_hash_table_remove(session->held[kind], &number);
}
