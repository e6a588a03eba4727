#include "daemon/exec/rendezvous.h"

#include <inttypes.h>

/* Has a receiver, or else a tensor. */
typedef struct Entry {
    Receiver *receiver;
    Tensor *tensor;
    char key[];
} Entry;

struct Rendezvous {
    Object object;
    GMutex lock;
    GHashTable *entries; /* NULL once aborted. */
    Status error;
};

static void entry_free(void *entry) {
    tensor_unref(((Entry *)entry)->tensor);
    g_free(entry);
}

static void add_entry(Rendezvous *rendezvous, const char *key, Receiver *receiver, Tensor *tensor) {
    size_t size = strlen(key) + 1;
    Entry *entry = g_malloc(sizeof(Entry) + size);
    *entry = (Entry){receiver, tensor ? tensor_ref(tensor) : NULL};
    g_hash_table_insert(rendezvous->entries, memcpy(entry->key, key, size), entry);
}

static void rendezvous_destroy(Object *object) {
    Rendezvous *rendezvous = (Rendezvous *)object;
    rendezvous_abort(rendezvous, &(Status){STATUS_ABORTED, "The step has ended"});
    status_clear(&rendezvous->error);
    g_free(rendezvous);
}

Rendezvous *rendezvous_new(void) {
    Rendezvous *rendezvous = g_new0(Rendezvous, 1);
    rendezvous->object = (Object){1, rendezvous_destroy};
    rendezvous->entries = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, entry_free);
    return rendezvous;
}

int rendezvous_send(Rendezvous *rendezvous, const char *key, Tensor *tensor, Status *status) {
    Receiver *receiver;
    {
        LOCKED(&rendezvous->lock);
        if (!rendezvous->entries)
            return status_copy(status, &rendezvous->error);
        const Entry *entry = g_hash_table_lookup(rendezvous->entries, key);
        if (!entry) {
            add_entry(rendezvous, key, NULL, tensor);
            return 0;
        }
        if (!(receiver = entry->receiver))
            return status_set(status, STATUS_ABORTED, "The tensor %s was sent twice", key);
        g_hash_table_remove(rendezvous->entries, key);
    }
    receiver->deliver(receiver, tensor, NULL);
    return 0;
}

void rendezvous_receive(Rendezvous *rendezvous, const char *key, Receiver *receiver) {
    _cleanup_(tensor_unrefp) Tensor *tensor = NULL;
    STATUS(error);
    {
        LOCKED(&rendezvous->lock);
        Entry *entry = rendezvous->entries ? g_hash_table_lookup(rendezvous->entries, key) : NULL;
        if (!rendezvous->entries) {
            status_copy(&error, &rendezvous->error);
        } else if (!entry) {
            add_entry(rendezvous, key, receiver, NULL);
            return;
        } else if (entry->receiver) {
            status_set(&error, STATUS_ABORTED, "The tensor %s was asked for twice", key);
        } else {
            tensor = g_steal_pointer(&entry->tensor);
            g_hash_table_remove(rendezvous->entries, key);
        }
    }
    receiver->deliver(receiver, tensor, error.code ? &error : NULL);
}

bool rendezvous_withdraw(Rendezvous *rendezvous, const char *key, Receiver *receiver) {
    LOCKED(&rendezvous->lock);
    const Entry *entry = rendezvous->entries ? g_hash_table_lookup(rendezvous->entries, key) : NULL;
    return entry && entry->receiver == receiver && g_hash_table_remove(rendezvous->entries, key);
}

void rendezvous_abort(Rendezvous *rendezvous, const Status *error) {
    g_autoptr(GHashTable) entries = NULL;
    {
        LOCKED(&rendezvous->lock);
        if (!(entries = g_steal_pointer(&rendezvous->entries)))
            return;
        status_copy(&rendezvous->error, error);
    }
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, entries);
    for (Entry *entry; g_hash_table_iter_next(&iterator, NULL, (void **)&entry);)
        if (entry->receiver)
            entry->receiver->deliver(entry->receiver, NULL, error);
}

bool rendezvous_is_empty(Rendezvous *rendezvous) {
    LOCKED(&rendezvous->lock);
    return !rendezvous->entries || g_hash_table_size(rendezvous->entries) == 0;
}

typedef struct Gather Gather;

typedef struct GatherItem {
    Receiver receiver;
    Gather *gather;
} GatherItem;

/* Each outstanding item holds a reference, so the last to arrive completes it. */
struct Gather {
    Object object;
    GatherDone done;
    void *owner;
    size_t count;
    Tensor **tensors;
    atomic_bool failed;
    GatherItem items[];
};

static void gather_complete(Object *object) {
    Gather *gather = (Gather *)object;
    if (!gather->failed)
        gather->done(gather->owner, gather->tensors, NULL);
    for (size_t i = 0; i < gather->count; i++)
        tensor_unref(gather->tensors[i]);
    object_unref(gather->owner);
    g_free(gather->tensors);
    g_free(gather);
}

static void gather_deliver(Receiver *receiver, Tensor *tensor, const Status *error) {
    static const Status dead = {STATUS_INVALID_ARGUMENT,
                                "A fetched tensor does not have value: its branch was not taken"};
    _unref_ Gather *gather = ((GatherItem *)receiver)->gather;
    if (tensor)
        gather->tensors[(GatherItem *)receiver - gather->items] = tensor_ref(tensor);
    else if (!atomic_exchange(&gather->failed, true))
        gather->done(gather->owner, NULL, error ?: &dead);
}

void rendezvous_gather(Rendezvous *rendezvous, const char *const *keys, size_t count, GatherDone done, void *owner) {
    _unref_ Gather *gather = g_malloc(sizeof(Gather) + count * sizeof(GatherItem));
    *gather = (Gather){{1, gather_complete}, done, object_ref(owner), count, g_new0(Tensor *, count)};
    for (size_t i = 0; i < count; i++) {
        gather->items[i] = (GatherItem){{gather_deliver}, object_ref(gather)};
        rendezvous_receive(rendezvous, keys[i], &gather->items[i].receiver);
    }
}

char *rendezvous_key_prefix(const char *send_device, uint64_t incarnation, const char *receive_device,
                            const char *name) {
    return g_strdup_printf("%s;%016" PRIx64 ";%s;%s;", send_device, incarnation, receive_device, name);
}
