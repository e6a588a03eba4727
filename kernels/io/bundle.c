#include "kernels/io/bundle.h"

#include <stdlib.h>

#include "common/proto.h"
#include "kernels/io/checksum.h"
#include "kernels/io/file.h"

#define FORMAT_VERSION 1
#define SLOW_TO_FREE_BYTES (8 << 20)
#define MOST_HELD_FILES 32

static char *bundle_index_path(const char *prefix, Arena *arena, Status *status) {
    return arena_printf(arena, status, "%s.index", prefix);
}

char *bundle_data_path(const char *prefix, int shard, int shards, Arena *arena, Status *status) {
    return arena_printf(arena, status, "%s.data-%05d-of-%05d", prefix, shard, shards);
}

uint32_t bundle_checksum_length(uint32_t checksum, uint64_t length) {
    return checksum_extend(checksum, &length, length > UINT32_MAX ? 8 : 4);
}

static void *unpack(const ProtobufCMessageDescriptor *type, Bytes bytes, Arena *arena, Status *status) {
    void *message = proto_unpack(arena, type, bytes.data, bytes.len, status);
    if (!message && status->code != STATUS_RESOURCE_EXHAUSTED)
        status->code = STATUS_DATA_LOSS;
    return message;
}

static int decode_index(String *file, Arena *arena, Bundle *bundle, Status *status) {
    Table table;
    TRY(table_decode((Bytes){file->size, (uint8_t *)file->data}, arena, &table, status));
    if (table.count == 0 || table.rows[0].key.len > 0)
        return status_set(status, STATUS_DATA_LOSS, "It has no header");
    const BundleHeader *header = unpack(&bundle_header__descriptor, table.rows[0].value, arena, status);
    if (!header)
        return -1;
    if (header->version && header->version->min_consumer > FORMAT_VERSION)
        return status_invalid(status, "It needs a reader of format version %d", header->version->min_consumer);
    if (header->big_endian)
        return status_set(status, STATUS_UNIMPLEMENTED, "It was written on a big-endian machine");
    if (header->num_shards < 0 || header->num_shards > BUNDLE_MAX_SHARDS)
        return status_set(status, STATUS_DATA_LOSS, "It claims %d data files", header->num_shards);
    bundle->shards = header->num_shards;
    bundle->entries = (Table){table.rows + 1, table.count - 1};
    return 0;
}

int bundle_open(const char *prefix, Arena *arena, Bundle *ret, Status *status) {
    *ret = (Bundle){prefix, bundle_index_path(prefix, arena, status)};
    String *file = ret->index_path ? file_read_all(ret->index_path, status) : NULL;
    if (!file || arena_adopt(arena, file, object_unref, status) < 0)
        return -1;
    return decode_index(file, arena, ret, status) < 0 ? status_prefix(status, "Cannot read %s", ret->index_path) : 0;
}

BundleEntry *bundle_decode_entry(const Bundle *bundle, const TableRow *row, Shape *ret_shape, Arena *arena,
                                 Status *status) {
    BundleEntry *entry = unpack(&bundle_entry__descriptor, row->value, arena, status);
    if (!entry)
        return NULL;
    if (shape_from_proto(entry->shape, ret_shape, status) < 0 || ret_shape->rank == SHAPE_UNKNOWN ||
        shape_count(ret_shape, status) < 0 || entry->offset < 0 || entry->size < 0 || entry->shard_id < 0 ||
        (entry->n_slices == 0 && entry->shard_id >= bundle->shards)) {
        status_set(status, STATUS_DATA_LOSS, "An entry in %s has an impossible shape or place", bundle->index_path);
        return NULL;
    }
    return entry;
}

static int compare_entries(const void *a, const void *b) {
    return table_compare_keys(((const KeyedEntry *)a)->key, ((const KeyedEntry *)b)->key);
}

/* Gives the first of `count` entries with one key the slices of all. */
static int join_slices(KeyedEntry *same, size_t count, Arena *arena, Status *status) {
    Shape first, other;
    TRY(shape_from_proto(same->entry->shape, &first, status));
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        if (same[i].entry->n_slices == 0)
            return status_invalid(status, "Duplicate tensor or slice with the key '%.*s'", KEY_TEXT(same->key));
        TRY(shape_from_proto(same[i].entry->shape, &other, status));
        if (same[i].entry->dtype != same->entry->dtype || !shape_equal(&first, &other))
            return status_invalid(status, "The slices of '%.*s' differ in type or shape", KEY_TEXT(same->key));
        total += same[i].entry->n_slices;
    }
    BundleSlice **slices = arena_new(arena, BundleSlice *, total, status), **next = slices;
    if (!slices)
        return -1;
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < same[i].entry->n_slices; j++)
            *next++ = same[i].entry->slices[j];
    same->entry->slices = slices;
    same->entry->n_slices = total;
    return 0;
}

static int pack(const ProtobufCMessage *message, Arena *arena, Bytes *ret, Status *status) {
    if (!(ret->data = arena_alloc(arena, protobuf_c_message_get_packed_size(message), 1, status)))
        return -1;
    ret->len = protobuf_c_message_pack(message, ret->data);
    return 0;
}

/* Leaves the first row for the header. */
static int make_table(BundleContents *contents, Arena *arena, Table *table, Status *status) {
    KeyedEntry *entries = contents->entries;
    *table = (Table){arena_new(arena, TableRow, contents->n_entries + 1, status), 1};
    if (!table->rows)
        return -1;
    if (contents->n_entries > 0)
        qsort(entries, contents->n_entries, sizeof *entries, compare_entries);
    for (size_t i = 0, end; i < contents->n_entries; i = end) {
        for (end = i + 1; end < contents->n_entries && compare_entries(&entries[i], &entries[end]) == 0;)
            end++;
        if (end - i > 1)
            TRY(join_slices(&entries[i], end - i, arena, status));
        TableRow *row = &table->rows[table->count++];
        row->key = entries[i].key;
        TRY(pack(&entries[i].entry->base, arena, &row->value, status));
    }
    return 0;
}

static int draft_index(Draft *draft, const char *path, Table *table, int shards, Arena *arena, Status *status) {
    BundleVersion version = BUNDLE_VERSION__INIT;
    version.producer = FORMAT_VERSION;
    BundleHeader header = BUNDLE_HEADER__INIT;
    header.num_shards = shards;
    header.version = &version;
    TRY(pack(&header.base, arena, &table->rows[0].value, status));
    BUFFER(file, status);
    TRY(table_encode(table, &file));
    TRY(draft_open(draft, path));
    TRY(draft_write(draft, file.data, file.size));
    return draft_sync(draft);
}

/* Replacing an index and its data files takes several renames, between which the two would not match. The number of
 * shards is part of a data file's name, so a bridge gets round that: second names for the new files, under an unused
 * number, and an index that gives this number. One rename switches to the bridge, and a later one away from it. */
typedef struct Bridge {
    GPtrArray *links;
    bool in_use;
} Bridge;

static void bridge_clear(Bridge *bridge) {
    for (size_t i = 0; i < bridge->links->len && !bridge->in_use; i++)
        file_remove(bridge->links->pdata[i]);
    g_ptr_array_unref(bridge->links);
}

static int bridge_enter(Bridge *bridge, const char *prefix, const char *index_path, const BundleContents *contents,
                        Table *table, Arena *arena, Status *status) {
    int number = BUNDLE_MAX_SHARDS;
    for (const char *first; number > contents->shards; number--) {
        if (!(first = bundle_data_path(prefix, 0, number, arena, status)))
            return -1;
        if (!file_exists(first))
            break;
    }
    for (int i = 0; i < contents->shards; i++) {
        char *link = bundle_data_path(prefix, i, number, arena, status);
        if (!link)
            return -1;
        STATUS(failure);
        if (file_link(contents->data_files[i], link, &failure) < 0)
            return failure.code == STATUS_UNIMPLEMENTED ? 0 : status_copy(status, &failure);
        g_ptr_array_add(bridge->links, link);
    }
    DRAFT(index, status);
    TRY(draft_index(&index, index_path, table, number, arena, status));
    TRY(directory_sync_parent(index_path, status));
    int result = draft_commit(&index);
    bridge->in_use = !index.temporary;
    return result;
}

/* Freeing a large file can take half as long as writing it, and holds up the syncs that follow. So one that is replaced
 * is held open until the end, and closed on a thread that nobody waits for. */
typedef struct Replaced {
    File files[MOST_HELD_FILES];
    int count;
} Replaced;

static void replaced_hold(Replaced *replaced, const char *path) {
    STATUS(ignored);
    File *file = &replaced->files[replaced->count];
    if (replaced->count == MOST_HELD_FILES)
        return;
    if (file_open(file, path, &ignored) == 0 && file->size >= SLOW_TO_FREE_BYTES)
        replaced->count++;
    else
        file_close(file);
}

static void *close_replaced(void *pointer) {
    g_autofree Replaced *replaced = pointer;
    for (int i = 0; i < replaced->count; i++)
        file_close(&replaced->files[i]);
    return NULL;
}

static void replaced_clear(Replaced *replaced) {
    if (replaced->count == 0)
        return;
    Replaced *copy = g_memdup2(replaced, sizeof *replaced);
    g_autoptr(GThread) thread = g_thread_try_new("flowd-unlink", close_replaced, copy, NULL);
    if (!thread)
        close_replaced(copy);
}

int bundle_publish(const char *prefix, BundleContents *contents, Arena *arena, Status *status) {
    _cleanup_(replaced_clear) Replaced replaced = {0};
    Table table;
    DRAFT(index, status);
    const char *index_path = bundle_index_path(prefix, arena, status);
    char **targets = arena_new(arena, char *, contents->shards, status);
    if (!index_path || !targets)
        return -1;
    TRY(make_table(contents, arena, &table, status));
    TRY(draft_index(&index, index_path, &table, contents->shards, arena, status));

    /* Two saves to one prefix must not mix their files. */
    static GMutex renaming;
    LOCKED(&renaming);
    for (int i = 0; i < contents->shards; i++)
        if (!(targets[i] = bundle_data_path(prefix, i, contents->shards, arena, status)) ||
            file_check_replaceable(targets[i], status) < 0)
            return -1;
    _cleanup_(bridge_clear) Bridge bridge = {g_ptr_array_new()};
    if (file_exists(index_path))
        TRY(bridge_enter(&bridge, prefix, index_path, contents, &table, arena, status));
    for (int i = 0; i < contents->shards; i++) {
        replaced_hold(&replaced, targets[i]);
        TRY(file_rename(contents->data_files[i], targets[i], status));
    }
    TRY(directory_sync_parent(index_path, status));
    TRY(draft_commit(&index));
    bridge.in_use = false;
    return 0;
}
