/* A checkpoint in TensorFlow's tensor-bundle format: PREFIX.index, which maps keys to entries, and the data files that
 * the entries point into. All that is returned lives in the arena. */
#pragma once

#include "kernels/io/table.h"
#include "proto/bundle.pb-c.h"

#define BUNDLE_MAX_SHARDS 99999

typedef struct Bundle {
    const char *prefix, *index_path;
    int shards;
    Table entries; /* Without the header. */
} Bundle;

typedef struct KeyedEntry {
    Bytes key;
    BundleEntry *entry;
} KeyedEntry;

/* For a format's "%.*s". */
#define KEY_TEXT(key) (int)MIN((key).len, 500), (const char *)(key).data

char *bundle_data_path(const char *prefix, int shard, int shards, Arena *arena, Status *status);

int bundle_open(const char *prefix, Arena *arena, Bundle *ret, Status *status);
/* Decodes one of the bundle's rows, and checks its shape, shard and range. */
BundleEntry *bundle_decode_entry(const Bundle *bundle, const TableRow *row, Shape *ret_shape, Arena *arena,
                                 Status *status);

/* What a new checkpoint consists of. */
typedef struct BundleContents {
    KeyedEntry *entries; /* In any order. Only those that list slices may share a key, and are then joined. */
    size_t n_entries;
    char **data_files; /* Synced, one for each shard. */
    int shards;
} BundleContents;

/* Writes an index and renames the data files. Whenever this fails or is killed, `prefix` holds a whole checkpoint if it
 * did before. */
int bundle_publish(const char *prefix, BundleContents *contents, Arena *arena, Status *status);

/* The checksum of a string tensor covers each length as 4 bytes, or 8 if it needs them, and not as it is stored. */
uint32_t bundle_checksum_length(uint32_t checksum, uint64_t length);
