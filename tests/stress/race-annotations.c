/* Tells ThreadSanitizer what GLib, gRPC and OpenMP promise about order. They are not instrumented, and wait on futexes
 * of their own, so it would take all that they guard or hand over for a race. A program that links this file calls
 * these functions in place of the libraries'. It must not be instrumented itself.
 *
 * Only a documented promise is passed on. So the libraries' inner locks, which order threads by chance, hide nothing.
 */
#include <dlfcn.h>
#include <glib.h>
#include <grpc/grpc.h>
#include <sanitizer/tsan_interface.h>
#include <stdlib.h>

#define ORIGINAL(name) \
    ({ \
        static typeof(name) *_Atomic original; \
        typeof(name) *known = original; \
        if (!known) \
            original = known = (typeof(name) *)dlsym(RTLD_NEXT, #name); \
        known; \
    })

/* As mutexes, and not just as order, so that locks which are taken in both orders are reported too. */
#define LOCK(name, type, flags) \
    void name(type *lock) { \
        __tsan_mutex_pre_lock(lock, flags); \
        ORIGINAL(name)(lock); \
        __tsan_mutex_post_lock(lock, flags, 0); \
    }
#define UNLOCK(name, type, flags) \
    void name(type *lock) { \
        __tsan_mutex_pre_unlock(lock, flags); \
        ORIGINAL(name)(lock); \
        __tsan_mutex_post_unlock(lock, flags); \
    }

LOCK(g_mutex_lock, GMutex, 0)
UNLOCK(g_mutex_unlock, GMutex, 0)
LOCK(g_rw_lock_reader_lock, GRWLock, __tsan_mutex_read_lock)
UNLOCK(g_rw_lock_reader_unlock, GRWLock, __tsan_mutex_read_lock)
LOCK(g_rw_lock_writer_lock, GRWLock, 0)
UNLOCK(g_rw_lock_writer_unlock, GRWLock, 0)
LOCK(g_rec_mutex_lock, GRecMutex, __tsan_mutex_write_reentrant)
UNLOCK(g_rec_mutex_unlock, GRecMutex, 0)

gboolean g_cond_wait_until(GCond *cond, GMutex *mutex, gint64 end_time) {
    __tsan_mutex_pre_unlock(mutex, 0);
    __tsan_mutex_post_unlock(mutex, 0);
    gboolean signalled = ORIGINAL(g_cond_wait_until)(cond, mutex, end_time);
    __tsan_mutex_pre_lock(mutex, 0);
    __tsan_mutex_post_lock(mutex, 0, 0);
    return signalled;
}

void g_cond_wait(GCond *cond, GMutex *mutex) {
    g_cond_wait_until(cond, mutex, g_get_monotonic_time() + G_TIME_SPAN_DAY);
}

void(g_once_init_leave)(volatile void *location, gsize result) {
    __tsan_release((void *)location);
    ORIGINAL(g_once_init_leave)(location, result);
}

gboolean(g_once_init_enter)(volatile void *location) {
    gboolean is_first = ORIGINAL(g_once_init_enter)(location);
    __tsan_acquire((void *)location);
    return is_first;
}

/* So that freeing counts as a write by the caller, and not as GLib's own. */
void(g_free)(gpointer memory) {
    free(memory);
}

/* The insides of a table cannot be watched, so each use counts as an access to its first byte. */
void __tsan_read1(void *address);  // NOLINT(bugprone-reserved-identifier)
void __tsan_write1(void *address); // NOLINT(bugprone-reserved-identifier)

#define TABLE_USE(result, name, access, parameters, ...) \
    result name parameters { \
        access(table); \
        return ORIGINAL(name)(__VA_ARGS__); \
    }

TABLE_USE(gpointer, g_hash_table_lookup, __tsan_read1, (GHashTable * table, gconstpointer key), table, key)
TABLE_USE(gboolean, g_hash_table_contains, __tsan_read1, (GHashTable * table, gconstpointer key), table, key)
TABLE_USE(void, g_hash_table_iter_init, __tsan_read1, (GHashTableIter * iter, GHashTable *table), iter, table)
TABLE_USE(gboolean, g_hash_table_add, __tsan_write1, (GHashTable * table, gpointer key), table, key)
TABLE_USE(gboolean, g_hash_table_remove, __tsan_write1, (GHashTable * table, gconstpointer key), table, key)
TABLE_USE(gboolean, g_hash_table_insert, __tsan_write1, (GHashTable * table, gpointer key, gpointer value), table, key,
          value)

/* What a library calls back, later and on any thread. */
typedef struct Callback {
    void *function, *context;
    GDestroyNotify release;
} Callback;

static Callback *callback_new(void *function, void *context, GDestroyNotify release) {
    Callback *callback = g_new(Callback, 1);
    *callback = (Callback){function, context, release};
    __tsan_release(callback);
    return callback;
}

static void callback_free(void *pointer) {
    Callback *callback = pointer;
    __tsan_acquire(callback);
    if (callback->release)
        callback->release(callback->context);
    free(callback);
}

static gboolean fire(void *pointer) {
    Callback *callback = pointer;
    __tsan_acquire(callback);
    gboolean again = ((GSourceFunc)callback->function)(callback->context);
    __tsan_release(callback);
    return again;
}

void g_source_set_callback(GSource *source, GSourceFunc func, gpointer data, GDestroyNotify notify) {
    ORIGINAL(g_source_set_callback)(source, fire, callback_new(func, data, notify), callback_free);
}

grpc_slice grpc_slice_new_with_user_data(void *p, size_t len, void (*destroy)(void *), void *user_data) {
    return ORIGINAL(grpc_slice_new_with_user_data)(p, len, callback_free, callback_new(NULL, user_data, destroy));
}

typedef struct SizedMemory {
    void (*destroy)(void *, size_t);
    void *data;
    size_t size;
} SizedMemory;

static void destroy_sized(void *pointer) {
    g_autofree SizedMemory *memory = pointer;
    memory->destroy(memory->data, memory->size);
}

grpc_slice grpc_slice_new_with_len(void *p, size_t len, void (*destroy)(void *, size_t)) {
    SizedMemory memory = {destroy, p, len};
    return grpc_slice_new_with_user_data(p, len, destroy_sized, g_memdup2(&memory, sizeof memory));
}

static void run_pooled(void *item, void *pointer) {
    Callback *callback = pointer;
    __tsan_acquire(callback);
    __tsan_acquire(item);
    ((GFunc)callback->function)(item, callback->context);
    __tsan_release(&callback->release);
}

GThreadPool *g_thread_pool_new(GFunc func, gpointer user_data, gint max_threads, gboolean exclusive, GError **error) {
    return ORIGINAL(g_thread_pool_new)(run_pooled, callback_new(func, user_data, NULL), max_threads, exclusive, error);
}

gboolean g_thread_pool_push(GThreadPool *pool, gpointer data, GError **error) {
    __tsan_release(data);
    return ORIGINAL(g_thread_pool_push)(pool, data, error);
}

void g_thread_pool_free(GThreadPool *pool, gboolean immediate, gboolean wait_) {
    Callback *callback = pool->user_data;
    ORIGINAL(g_thread_pool_free)(pool, immediate, wait_);
    __tsan_acquire(&callback->release);
}

static void *received(void *item) {
    if (item)
        __tsan_acquire(item);
    return item;
}

void g_async_queue_push(GAsyncQueue *queue, gpointer data) {
    __tsan_release(data);
    ORIGINAL(g_async_queue_push)(queue, data);
}

void g_async_queue_push_unlocked(GAsyncQueue *queue, gpointer data) {
    __tsan_release(data);
    ORIGINAL(g_async_queue_push_unlocked)(queue, data);
}

gpointer g_async_queue_pop(GAsyncQueue *queue) {
    return received(ORIGINAL(g_async_queue_pop)(queue));
}

gpointer g_async_queue_try_pop(GAsyncQueue *queue) {
    return received(ORIGINAL(g_async_queue_try_pop)(queue));
}

gpointer g_async_queue_timeout_pop(GAsyncQueue *queue, guint64 timeout) {
    return received(ORIGINAL(g_async_queue_timeout_pop)(queue, timeout));
}

/* A tag comes out of the completion queue after the call that it was given to. */
grpc_call_error grpc_call_start_batch(grpc_call *call, const grpc_op *ops, size_t nops, void *tag, void *reserved) {
    __tsan_release(tag);
    return ORIGINAL(grpc_call_start_batch)(call, ops, nops, tag, reserved);
}

grpc_call_error grpc_server_request_call(grpc_server *server, grpc_call **call, grpc_call_details *details,
                                         grpc_metadata_array *request_metadata, grpc_completion_queue *cq_bound_to_call,
                                         grpc_completion_queue *cq_for_notification, void *tag_new) {
    __tsan_release(tag_new);
    return ORIGINAL(grpc_server_request_call)(server, call, details, request_metadata, cq_bound_to_call,
                                              cq_for_notification, tag_new);
}

grpc_call_error grpc_server_request_registered_call(grpc_server *server, void *registered_method, grpc_call **call,
                                                    gpr_timespec *deadline, grpc_metadata_array *request_metadata,
                                                    grpc_byte_buffer **optional_payload,
                                                    grpc_completion_queue *cq_bound_to_call,
                                                    grpc_completion_queue *cq_for_notification, void *tag_new) {
    __tsan_release(tag_new);
    return ORIGINAL(grpc_server_request_registered_call)(server, registered_method, call, deadline, request_metadata,
                                                         optional_payload, cq_bound_to_call, cq_for_notification,
                                                         tag_new);
}

void grpc_server_shutdown_and_notify(grpc_server *server, grpc_completion_queue *cq, void *tag) {
    __tsan_release(tag);
    ORIGINAL(grpc_server_shutdown_and_notify)(server, cq, tag);
}

grpc_event grpc_completion_queue_next(grpc_completion_queue *cq, gpr_timespec deadline, void *reserved) {
    grpc_event event = ORIGINAL(grpc_completion_queue_next)(cq, deadline, reserved);
    if (event.type == GRPC_OP_COMPLETE)
        __tsan_acquire(event.tag);
    return event;
}

/* What gcc makes of a parallel region, in flowd and in oneDNN. Its members start after the call and end before it
 * returns. */
void GOMP_parallel(void (*member)(void *), void *context, unsigned threads, unsigned flags);

static void run_member(void *pointer) {
    Callback *region = pointer;
    __tsan_acquire(region);
    ((void (*)(void *))region->function)(region->context);
    __tsan_release(&region->release);
}

void GOMP_parallel(void (*member)(void *), void *context, unsigned threads, unsigned flags) {
    Callback region = {member, context};
    __tsan_release(&region);
    ORIGINAL(GOMP_parallel)(run_member, &region, threads, flags);
    __tsan_acquire(&region.release);
}
