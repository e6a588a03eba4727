#include "daemon/eager/contexts.h"

#include "common/limits.h"
#include "common/memory.h"
#include "daemon/exec/timer.h"
#include "daemon/exec/workers.h"
#include "daemon/log.h"

struct Contexts {
    Task *task;
    Job expiry;
    GMutex lock;
    GHashTable *by_id;
    GSource *timer; /* For the first context that could expire. */
    int64_t timer_due;
    bool expiring, stopped;
};

/* In monotonic microseconds. */
static int64_t expires_at(const Context *context) {
    return context->keep_alive_seconds ? context->used_at + context->keep_alive_seconds * G_USEC_PER_SEC : INT64_MAX;
}

/* Freeing a context takes too long for the timer thread. */
static gboolean on_timer(void *pointer) {
    Contexts *contexts = pointer;
    LOCKED(&contexts->lock);
    if (!contexts->stopped && !contexts->expiring) {
        contexts->expiring = true;
        workers_post(&contexts->expiry);
    }
    return G_SOURCE_REMOVE;
}

/* The lock is held, as for the next. */
static void set_timer_to(Contexts *contexts, int64_t due) {
    timer_cancel(g_steal_pointer(&contexts->timer));
    contexts->timer_due = due;
    if (due < INT64_MAX && !contexts->stopped)
        contexts->timer = timer_new((due - g_get_monotonic_time()) / 1000 + 1, on_timer, contexts, NULL);
}

static void set_timer(Contexts *contexts) {
    int64_t first = INT64_MAX;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, contexts->by_id);
    for (Context *context; g_hash_table_iter_next(&iterator, NULL, (void **)&context);)
        first = MIN(first, expires_at(context));
    set_timer_to(contexts, first);
}

static void close_expired(Job *job) {
    Contexts *contexts = container_of(job, Contexts, expiry);
    g_autoptr(GPtrArray) all = contexts_list(contexts);
    for (size_t i = 0; i < all->len; i++) {
        Context *context = all->pdata[i];
        if (expires_at(context) > g_get_monotonic_time())
            continue;
        log_info("Closing the context %s, whose client %s has been silent for %" PRId64 " s", context->handle,
                 context->client, context->keep_alive_seconds);
        contexts_close(contexts, context, &(Status){STATUS_ABORTED, "The context has expired"});
    }
    LOCKED(&contexts->lock);
    contexts->expiring = false;
    set_timer(contexts);
}

Contexts *contexts_new(Task *task) {
    Contexts *contexts = g_new0(Contexts, 1);
    contexts->task = task;
    contexts->timer_due = INT64_MAX;
    contexts->expiry.run = close_expired;
    contexts->by_id = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, object_unref);
    return contexts;
}

static void close_all(Contexts *contexts, const Status *reason) {
    g_autoptr(GPtrArray) all = contexts_list(contexts);
    for (size_t i = 0; i < all->len; i++)
        contexts_close(contexts, all->pdata[i], reason);
}

void contexts_stop(Contexts *contexts, const Status *reason) {
    g_mutex_lock(&contexts->lock);
    contexts->stopped = true;
    set_timer(contexts);
    g_mutex_unlock(&contexts->lock);
    close_all(contexts, reason);
}

void contexts_free(Contexts *contexts) {
    g_hash_table_destroy(contexts->by_id);
    g_free(contexts);
}

/* Leaves a reference to the one that it replaces in `old`. */
static Context *add(Contexts *contexts, const CreateContextRequest *request, const char *client, Context **old,
                    Status *status) {
    LOCKED(&contexts->lock);
    *old = object_ref(g_hash_table_lookup(contexts->by_id, &request->context_id));
    if (contexts->stopped)
        status_set(status, STATUS_UNAVAILABLE, "flowd is shutting down");
    else if (*old && request->context_view_id < context_view_id(*old))
        status_invalid(status, "Context %" PRIu64 " already exists, with a newer view", request->context_id);
    else if (!*old && memory_check(status) == 0)
        limit_check(LIMIT_SESSIONS, g_hash_table_size(contexts->by_id) + 1, status);
    Context *context =
        status->code ? NULL : context_new(contexts->task, request, client, *old ? (*old)->containers : NULL, status);
    if (!context)
        return NULL;
    g_hash_table_replace(contexts->by_id, &context->id, object_ref(context));
    if (expires_at(context) < contexts->timer_due)
        set_timer_to(contexts, expires_at(context));
    return context;
}

Context *contexts_create(Contexts *contexts, const CreateContextRequest *request, const char *client, Status *status) {
    static const Status replaced = {STATUS_ABORTED, "The context has been replaced"};
    if (request->clear_existing_contexts)
        close_all(contexts, &replaced);
    _unref_ Context *old = NULL;
    Context *context = add(contexts, request, client, &old, status);
    if (context && old)
        context_close(old, &replaced);
    return context;
}

Context *contexts_use(Contexts *contexts, uint64_t id, Status *status) {
    LOCKED(&contexts->lock);
    Context *context = g_hash_table_lookup(contexts->by_id, &id);
    if (context)
        context->used_at = g_get_monotonic_time();
    else if (contexts->stopped)
        status_set(status, STATUS_UNAVAILABLE, "flowd is shutting down");
    else
        status_set(status, STATUS_ABORTED,
                   "Unable to find a context_id matching the specified one (%" PRIu64
                   "): it was closed or has expired, or %s has restarted",
                   id, contexts->task->name);
    return object_ref(context);
}

GPtrArray *contexts_list(Contexts *contexts) {
    GPtrArray *list = g_ptr_array_new_with_free_func(object_unref);
    LOCKED(&contexts->lock);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, contexts->by_id);
    for (Context *context; g_hash_table_iter_next(&iterator, NULL, (void **)&context);)
        g_ptr_array_add(list, object_ref(context));
    return list;
}

int contexts_count(Contexts *contexts) {
    LOCKED(&contexts->lock);
    return (int)g_hash_table_size(contexts->by_id);
}

void contexts_close(Contexts *contexts, Context *context, const Status *reason) {
    g_mutex_lock(&contexts->lock);
    if (g_hash_table_lookup(contexts->by_id, &context->id) == context)
        g_hash_table_remove(contexts->by_id, &context->id);
    g_mutex_unlock(&contexts->lock);
    context_close(context, reason);
}
