#include "daemon/task/step-table.h"

typedef struct Entry {
    int64_t id;
    Rendezvous *rendezvous;
    void *owner;
    int n_users;
} Entry;

struct StepTable {
    GMutex lock;
    GHashTable *entries;
};

static void entry_free(void *entry) {
    object_unref(((Entry *)entry)->rendezvous);
    object_unref(((Entry *)entry)->owner);
    g_free(entry);
}

StepTable *step_table_new(void) {
    StepTable *table = g_new0(StepTable, 1);
    table->entries = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, entry_free);
    return table;
}

void step_table_free(StepTable *table) {
    g_hash_table_destroy(table->entries);
    g_free(table);
}

Rendezvous *step_table_enter(StepTable *table, int64_t id, void *owner) {
    LOCKED(&table->lock);
    Entry *entry = g_hash_table_lookup(table->entries, &id);
    if (!entry) {
        entry = g_memdup2(&(Entry){id, rendezvous_new()}, sizeof *entry);
        g_hash_table_insert(table->entries, &entry->id, entry);
    }
    entry->owner = entry->owner ?: object_ref(owner);
    entry->n_users++;
    return object_ref(entry->rendezvous);
}

void *step_table_owner(StepTable *table, int64_t id) {
    LOCKED(&table->lock);
    const Entry *entry = g_hash_table_lookup(table->entries, &id);
    return entry ? object_ref(entry->owner) : NULL;
}

void step_table_leave(StepTable *table, int64_t id, const Rendezvous *rendezvous) {
    LOCKED(&table->lock);
    Entry *entry = g_hash_table_lookup(table->entries, &id);
    if (entry && entry->rendezvous == rendezvous && --entry->n_users == 0 && rendezvous_is_empty(entry->rendezvous))
        g_hash_table_remove(table->entries, &id);
}

/* Receivers run from here, and may come back to the table, so the lock is not held. */
static void abort_entry(Entry *entry, const Status *reason) {
    rendezvous_abort(entry->rendezvous, reason);
    entry_free(entry);
}

void step_table_close(StepTable *table, int64_t id, const Status *reason) {
    Entry *entry = NULL;
    g_mutex_lock(&table->lock);
    g_hash_table_steal_extended(table->entries, &id, NULL, (void **)&entry);
    g_mutex_unlock(&table->lock);
    if (entry)
        abort_entry(entry, reason);
}

void step_table_close_owned(StepTable *table, const void *owner, const Status *reason) {
    g_autoptr(GPtrArray) owned = g_ptr_array_new();
    g_mutex_lock(&table->lock);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, table->entries);
    for (Entry *entry; g_hash_table_iter_next(&iterator, NULL, (void **)&entry);)
        if (entry->owner == owner) {
            g_ptr_array_add(owned, entry);
            g_hash_table_iter_steal(&iterator);
        }
    g_mutex_unlock(&table->lock);
    for (size_t i = 0; i < owned->len; i++)
        abort_entry(owned->pdata[i], reason);
}
