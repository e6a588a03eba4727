#include "daemon/rpc/request-ids.h"

#define REMEMBERED 65536

struct RequestIds {
    GMutex lock;
    GHashTable *recent; /* Points into `ring`. */
    size_t next;
    int64_t ring[REMEMBERED];
};

RequestIds *request_ids_new(void) {
    RequestIds *ids = g_new0(RequestIds, 1);
    ids->recent = g_hash_table_new(g_int64_hash, g_int64_equal);
    return ids;
}

void request_ids_free(RequestIds *ids) {
    g_hash_table_destroy(ids->recent);
    g_free(ids);
}

int request_ids_add(RequestIds *ids, int64_t id, const char *method, Status *status) {
    if (id == 0)
        return 0;
    LOCKED(&ids->lock);
    if (g_hash_table_contains(ids->recent, &id))
        return status_set(status, STATUS_ABORTED, "The same %s request was received twice.", method);
    int64_t *oldest = &ids->ring[ids->next++ % REMEMBERED];
    g_hash_table_remove(ids->recent, oldest);
    *oldest = id;
    g_hash_table_add(ids->recent, oldest);
    return 0;
}
