#include "daemon/exec/rendezvous.h"

#include <inttypes.h>

/* Protobuf stops at 2 GiB. A batch is much smaller, so that gRPC's copy of it costs little memory. */
#define BATCH_BYTES ((size_t)128 << 20)

/* Has a receiver, or else a tensor. */
typedef struct Entry {
    Receiver *receiver;
    Tensor *tensor;
    size_t collected_bytes;
    bool announced;
    char key[];
} Entry;

struct Rendezvous {
    Object object;
    GMutex lock;
    GHashTable *entries; /* NULL once aborted. */
    Status error;
    GSList *collectors;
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

/* The third part of a key is the receiving device. */
static bool is_for(const Entry *entry, const char *task) {
    const char *incarnation = strchr(entry->key, ';'), *device = incarnation ? strchr(incarnation + 1, ';') : NULL;
    return !entry->receiver && !entry->announced && device && g_str_has_prefix(device + 1, task) &&
           device[1 + strlen(task)] == '/';
}

static void parcel_clear(void *parcel) {
    g_free(((Parcel *)parcel)->key);
    tensor_unref(((Parcel *)parcel)->tensor);
}

/* Adds as much of the entry's tensor as one batch can hold. Returns whether that was the last of it. */
static bool pack(Entry *entry, GArray *parcels) {
    Parcel parcel = {g_strdup(entry->key), entry->tensor ? tensor_ref(entry->tensor) : NULL, entry->collected_bytes};
    size_t bytes = entry->tensor && !dtype_in(entry->tensor->dtype, TYPES_OBJECT) ? tensor_bytes(entry->tensor) : 0;
    if (bytes > BATCH_BYTES)
        entry->collected_bytes += parcel.piece_size = MIN(BATCH_BYTES, bytes - entry->collected_bytes);
    g_array_append_val(parcels, parcel);
    entry->announced = entry->tensor && entry->tensor->dtype == DT_REF;
    return !entry->announced && (parcel.piece_size == 0 || entry->collected_bytes == bytes);
}

static size_t wire_bytes(const Tensor *tensor) {
    size_t bytes = tensor ? tensor_bytes(tensor) : 0;
    for (int64_t i = 0; tensor && tensor->dtype == DT_STRING && i < tensor->count; i++)
        bytes += string_size(tensor_object(tensor, i));
    return bytes;
}

/* NULL if there is nothing for the task. A tensor that travels in pieces has its batches to itself. The lock is held.
 */
static GArray *take_batch(Rendezvous *rendezvous, const char *task) {
    g_autoptr(GPtrArray) chosen = g_ptr_array_new();
    size_t total = 0;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, rendezvous->entries);
    for (Entry *entry; g_hash_table_iter_next(&iterator, NULL, (void **)&entry);) {
        if (!is_for(entry, task))
            continue;
        size_t bytes = wire_bytes(entry->tensor);
        if (entry->collected_bytes > 0)
            g_ptr_array_set_size(chosen, 0);
        if (chosen->len == 0 || total + bytes <= BATCH_BYTES) {
            g_ptr_array_add(chosen, entry);
            total += bytes;
        }
    }
    if (chosen->len == 0)
        return NULL;
    GArray *parcels = g_array_sized_new(FALSE, FALSE, sizeof(Parcel), chosen->len);
    g_array_set_clear_func(parcels, parcel_clear);
    for (size_t i = 0; i < chosen->len; i++)
        if (pack(chosen->pdata[i], parcels))
            g_hash_table_remove(rendezvous->entries, ((Entry *)chosen->pdata[i])->key);
    return parcels;
}

/* Returns whether a collector was served. */
static bool serve_a_collector(Rendezvous *rendezvous) {
    g_autoptr(GArray) parcels = NULL;
    Collector *collector = NULL;
    g_mutex_lock(&rendezvous->lock);
    for (GSList *link = rendezvous->collectors; link && !parcels; link = link->next) {
        collector = link->data;
        parcels = take_batch(rendezvous, collector->task);
    }
    if (parcels)
        rendezvous->collectors = g_slist_remove(rendezvous->collectors, collector);
    g_mutex_unlock(&rendezvous->lock);
    if (parcels)
        collector->deliver(collector, (Parcel *)parcels->data, parcels->len, NULL);
    return parcels != NULL;
}

void rendezvous_flush(Rendezvous *rendezvous) {
    while (serve_a_collector(rendezvous))
        ;
}

void rendezvous_collect(Rendezvous *rendezvous, Collector *collector) {
    g_mutex_lock(&rendezvous->lock);
    bool aborted = !rendezvous->entries;
    g_autoptr(GArray) parcels = aborted ? NULL : take_batch(rendezvous, collector->task);
    if (!aborted && !parcels)
        rendezvous->collectors = g_slist_prepend(rendezvous->collectors, collector);
    g_mutex_unlock(&rendezvous->lock);
    if (aborted)
        collector->deliver(collector, NULL, 0, &rendezvous->error);
    else if (parcels)
        collector->deliver(collector, (Parcel *)parcels->data, parcels->len, NULL);
}

bool rendezvous_withdraw_collector(Rendezvous *rendezvous, Collector *collector) {
    LOCKED(&rendezvous->lock);
    GSList *link = g_slist_find(rendezvous->collectors, collector);
    rendezvous->collectors = g_slist_delete_link(rendezvous->collectors, link);
    return link != NULL;
}

void rendezvous_abort(Rendezvous *rendezvous, const Status *error) {
    g_autoptr(GHashTable) entries = NULL;
    g_autoptr(GSList) collectors = NULL;
    {
        LOCKED(&rendezvous->lock);
        if (!(entries = g_steal_pointer(&rendezvous->entries)))
            return;
        status_copy(&rendezvous->error, error);
        collectors = g_steal_pointer(&rendezvous->collectors);
    }
    for (GSList *link = collectors; link; link = link->next)
        ((Collector *)link->data)->deliver(link->data, NULL, 0, error);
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
    if (tensor && tensor->dtype != DT_REF)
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

uint64_t rendezvous_key_incarnation(const char *key) {
    const char *separator = strchr(key, ';');
    return separator ? g_ascii_strtoull(separator + 1, NULL, 16) : 0;
}
