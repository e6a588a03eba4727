/* The sorted table, in LevelDB's format, that a checkpoint's index is stored as.
 *
 * A file is data blocks, an empty meta block, a block that locates the data blocks, and a footer that locates those
 * two. A block is rows, the offsets of the rows whose keys are written in full, their count, and then a compression
 * byte and a checksum. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "common/arena.h"
#include "kernels/strings/buffer.h"

typedef ProtobufCBinaryData Bytes;

typedef struct TableRow {
    Bytes key, value;
} TableRow;

/* In ascending order of key. */
typedef struct Table {
    TableRow *rows;
    size_t count;
} Table;

int table_compare_keys(Bytes a, Bytes b);
/* The rows point into `file` and the arena. */
int table_decode(Bytes file, Arena *arena, Table *ret, Status *status);
/* `out` must be empty, and the table must not be. */
int table_encode(const Table *table, Buffer *out);
/* NULL if there is none. */
const TableRow *table_find(const Table *table, Bytes key);
