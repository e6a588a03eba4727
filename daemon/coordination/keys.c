/* The key-value store. Keys are paths, kept without leading, trailing or repeated slashes. */
#include <inttypes.h>

#include "daemon/coordination/group-internal.h"
#include "kernels/object.h"

typedef struct PendingGets {
    Waiters waiters;
    char key[];
} PendingGets;

static char *normalize(const char *key) {
    char *result = g_malloc(strlen(key) + 1), *end = result;
    for (; *key; key++)
        if (*key != '/' || (end > result && key[1] && key[1] != '/'))
            *end++ = *key;
    *end = '\0';
    return result;
}

static int compare(const void *a, const void *b, void *unused) {
    return strcmp(a, b);
}

static void entry_free(void *entry) {
    g_bytes_unref(((KeyEntry *)entry)->value);
    g_free(entry);
}

void keys_init(Group *group) {
    group->keys = g_tree_new_full(compare, NULL, NULL, entry_free);
    group->gets = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
}

static size_t entry_bytes(const KeyEntry *entry) {
    return entry ? strlen(entry->key) + g_bytes_get_size(entry->value) : 0;
}

static gboolean uncount(void *key, void *entry, void *group) {
    ((Group *)group)->bytes -= entry_bytes(entry);
    return FALSE;
}

void keys_drop(Group *group) {
    record_erase(group, RECORD_KEY, "");
    g_tree_foreach(group->keys, uncount, group);
    g_tree_remove_all(group->keys);
}

static int check_key(const Group *group, const char *key, Status *status) {
    if (strlen(key) > group->policy.limits.key_bytes)
        return status_set(status, STATUS_RESOURCE_EXHAUSTED, "The key '%.60s...' is longer than the limit of %zu bytes",
                          key, group->policy.limits.key_bytes);
    return 0;
}

/* `entry` is the key's present one, if it has one. The copy counts against the memory limit. */
static KeyEntry *store(Group *group, KeyEntry *entry, const char *key, const void *data, size_t size, Status *status) {
    String *copy = string_new(data, size, status);
    if (!copy)
        return NULL;
    group->bytes -= entry_bytes(entry);
    if (!entry) {
        entry = g_malloc0(sizeof(KeyEntry) + strlen(key) + 1);
        g_stpcpy(entry->key, key);
        g_tree_insert(group->keys, entry->key, entry);
    }
    g_bytes_unref(entry->value);
    entry->value = g_bytes_new_with_free_func(copy->data, size, object_unref, copy);
    group->bytes += entry_bytes(entry);
    return entry;
}

int keys_restore(Group *group, const char *key, GBytes *value, Status *status) {
    return store(group, NULL, key, g_bytes_get_data(value, NULL), g_bytes_get_size(value), status) ? 0 : -1;
}

static int check_limits(const Group *group, const KeyEntry *entry, const char *key, size_t size, Status *status) {
    const GroupLimits *limits = &group->policy.limits;
    TRY(check_key(group, key, status));
    if (size > limits->value_bytes)
        return status_set(status, STATUS_RESOURCE_EXHAUSTED, "The value of '%s' has %zu bytes, and the limit is %zu",
                          key, size, limits->value_bytes);
    if (!entry && (size_t)g_tree_nnodes(group->keys) >= limits->keys)
        return status_set(status, STATUS_RESOURCE_EXHAUSTED, "The job has %zu keys, which is the limit", limits->keys);
    size_t before = entry_bytes(entry), after = strlen(key) + size;
    return after > before ? group_check_room(group, after - before, status) : 0;
}

static GBytes *put(Group *group, KeyEntry *entry, const char *key, const void *data, size_t size, Status *status) {
    if (check_limits(group, entry, key, size, status) < 0 || !(entry = store(group, entry, key, data, size, status)))
        return NULL;
    record_save(group, RECORD_KEY, key, entry->value);
    PendingGets *gets = g_hash_table_lookup(group->gets, key);
    if (gets) {
        group_answer_all(group, &gets->waiters, &(Reply){.value = entry->value});
        g_hash_table_remove(group->gets, key);
    }
    return entry->value;
}

int group_insert(Group *group, const char *key, const void *value, size_t size, bool overwrite, Status *status) {
    g_autofree char *path = normalize(key);
    KeyEntry *entry = g_tree_lookup(group->keys, path);
    if (entry && !overwrite)
        return status_set(status, STATUS_ALREADY_EXISTS, "The key '%s' already exists", path);
    return put(group, entry, path, value, size, status) ? 0 : -1;
}

GBytes *group_increment(Group *group, const char *key, int64_t increment, Status *status) {
    g_autofree char *path = normalize(key);
    KeyEntry *entry = g_tree_lookup(group->keys, path);
    int64_t number = 0;
    const char *text = entry ? g_bytes_get_data(entry->value, NULL) : NULL; /* A String, so it ends with a NUL. */
    if (text && (strlen(text) != g_bytes_get_size(entry->value) ||
                 !g_ascii_string_to_signed(text, 10, INT64_MIN, INT64_MAX, &number, NULL))) {
        status_set(status, STATUS_FAILED_PRECONDITION, "The value of '%s' is not a decimal integer", path);
        return NULL;
    }
    if (__builtin_add_overflow(number, increment, &number)) {
        status_set(status, STATUS_OUT_OF_RANGE, "The value of '%s' would not fit in 64 bits", path);
        return NULL;
    }
    char sum[24];
    return put(group, entry, path, sum, g_snprintf(sum, sizeof sum, "%" PRId64, number), status);
}

GBytes *group_try_get(Group *group, const char *key, Status *status) {
    g_autofree char *path = normalize(key);
    const KeyEntry *entry = g_tree_lookup(group->keys, path);
    if (!entry)
        status_set(status, STATUS_NOT_FOUND, "The key '%s' was not found", path);
    return entry ? entry->value : NULL;
}

static void on_get_withdrawn(Group *group, void *place) {
    PendingGets *gets = place;
    if (LIST_EMPTY(&gets->waiters))
        g_hash_table_remove(group->gets, gets->key);
}

int group_get(Group *group, const char *key, Waiter *waiter, Status *status) {
    g_autofree char *path = normalize(key);
    const KeyEntry *entry = g_tree_lookup(group->keys, path);
    if (entry) {
        group_answer(group, waiter, &(Reply){.value = entry->value});
        return 0;
    }
    TRY(check_key(group, path, status));
    TRY(group_check_room_to_wait(group, status));
    PendingGets *gets = g_hash_table_lookup(group->gets, path);
    if (!gets) {
        gets = g_malloc0(sizeof(PendingGets) + strlen(path) + 1);
        g_stpcpy(gets->key, path);
        g_hash_table_insert(group->gets, gets->key, gets);
    }
    waiter->withdrawn = on_get_withdrawn;
    waiter->place = gets;
    group_hold(group, waiter, &gets->waiters);
    return 0;
}

static GPtrArray *entries_with_prefix(Group *group, const char *prefix) {
    GPtrArray *entries = g_ptr_array_new();
    for (GTreeNode *node = g_tree_lower_bound(group->keys, prefix);
         node && g_str_has_prefix(g_tree_node_key(node), prefix); node = g_tree_node_next(node))
        g_ptr_array_add(entries, g_tree_node_value(node));
    return entries;
}

GPtrArray *group_list(Group *group, const char *directory) {
    g_autofree char *path = normalize(directory), *prefix = g_strconcat(path, "/", NULL);
    return entries_with_prefix(group, prefix);
}

GPtrArray *group_list_all(Group *group) {
    return entries_with_prefix(group, "");
}

void group_delete(Group *group, const char *key) {
    g_autofree char *path = normalize(key);
    g_autoptr(GPtrArray) entries = group_list(group, path);
    KeyEntry *own = g_tree_lookup(group->keys, path);
    if (own)
        g_ptr_array_add(entries, own);
    for (size_t i = 0; i < entries->len; i++) {
        const KeyEntry *entry = entries->pdata[i];
        record_save(group, RECORD_KEY, entry->key, NULL);
        group->bytes -= entry_bytes(entry);
        g_tree_remove(group->keys, entry->key);
    }
}
