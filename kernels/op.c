#include "kernels/op.h"

#include <string.h>

#include "kernels/signature.h"

typedef struct Entry {
    const Op *op;
    OpDef *signature;
} Entry;

/* Filled by constructors before main() and constant afterwards. */
static GHashTable *entries;

void op_register(const Op *rows, size_t count) {
    if (!entries)
        entries = g_hash_table_new(g_str_hash, g_str_equal);
    Entry *added = g_new0(Entry, count);
    for (size_t i = 0; i < count; i++) {
        added[i].op = &rows[i];
        if (!g_hash_table_insert(entries, (char *)rows[i].name, &added[i]))
            g_error("Op %s has two rows", rows[i].name);
    }
}

const Op *op_find(const char *name) {
    const Entry *entry = g_hash_table_lookup(entries, name);
    return entry ? entry->op : NULL;
}

const OpDef *op_signature(const Op *op) {
    Entry *entry = g_hash_table_lookup(entries, op->name);
    if (g_once_init_enter(&entry->signature))
        g_once_init_leave(&entry->signature, signature_parse(op));
    return entry->signature;
}

static int compare_names(const void *a, const void *b) {
    return strcmp((*(const Op *const *)a)->name, (*(const Op *const *)b)->name);
}

GPtrArray *op_list(void) {
    GPtrArray *ops = g_ptr_array_new();
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, entries);
    for (void *entry; g_hash_table_iter_next(&iterator, NULL, &entry);)
        g_ptr_array_add(ops, (void *)((Entry *)entry)->op);
    g_ptr_array_sort(ops, compare_names);
    return ops;
}
