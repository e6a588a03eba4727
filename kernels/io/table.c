#include "kernels/io/table.h"

#include <stdlib.h>
#include <string.h>

#include "common/varint.h"
#include "kernels/io/checksum.h"

G_STATIC_ASSERT(G_BYTE_ORDER == G_LITTLE_ENDIAN);

#define MAGIC "\x57\xfb\x80\x8b\x24\x75\x47\xdb"
#define MAGIC_BYTES 8
#define FOOTER_BYTES 48
#define TRAILER_BYTES 5

int table_compare_keys(Bytes a, Bytes b) {
    int order = a.len && b.len ? memcmp(a.data, b.data, MIN(a.len, b.len)) : 0;
    return order ?: (a.len > b.len) - (a.len < b.len);
}

static int compare_rows(const void *a, const void *b) {
    return table_compare_keys(((const TableRow *)a)->key, ((const TableRow *)b)->key);
}

const TableRow *table_find(const Table *table, Bytes key) {
    return table->count ? bsearch(&(TableRow){key}, table->rows, table->count, sizeof(TableRow), compare_rows) : NULL;
}

static int damaged(Status *status, const char *cause) {
    return status_set(status, STATUS_DATA_LOSS, "%s", cause);
}

static uint32_t load32(const uint8_t *bytes) {
    uint32_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

/* Finds the rows of the block that `handle` locates. It takes the block, and all before it, off `unread`, so that no
 * file can have a block decoded twice. */
static int take_block(Bytes file, size_t *unread, Bytes handle, Bytes *ret, Status *status) {
    const uint8_t *in = handle.data, *end = in + handle.len;
    uint64_t offset, size;
    if (!varint_read(&in, end, &offset) || !varint_read(&in, end, &size) || offset < *unread || offset > file.len ||
        size < 4 || size > file.len || size + TRAILER_BYTES > file.len - offset)
        return damaged(status, "A block is out of place");
    uint8_t *block = file.data + offset;
    if (checksum_mask(checksum_extend(0, block, size + 1)) != load32(block + size + 1))
        return damaged(status, "A block's checksum does not match");
    if (block[size] != 0)
        return status_set(status, STATUS_UNIMPLEMENTED, "It is compressed; restore and save it with TensorFlow once");
    uint64_t offsets_size = 4 * ((uint64_t)load32(block + size - 4) + 1);
    if (offsets_size > size)
        return damaged(status, "A block is malformed");
    *unread = offset + size;
    *ret = (Bytes){size - offsets_size, block};
    return 0;
}

/* Appends TableRows to `rows`. A key may start with some bytes of the one before it. */
static int decode_rows(Bytes block, Arena *arena, Buffer *rows) {
    Bytes previous = {0};
    for (const uint8_t *in = block.data, *end = in + block.len; in < end;) {
        uint64_t shared, own, value_size;
        if (!varint_read(&in, end, &shared) || !varint_read(&in, end, &own) || !varint_read(&in, end, &value_size) ||
            shared > previous.len || own > (size_t)(end - in) || value_size > (size_t)(end - in) - own)
            return damaged(rows->status, "A row is malformed");
        TableRow row = {{shared + own, (uint8_t *)in}, {value_size, (uint8_t *)in + own}};
        if (shared > 0) {
            if (!(row.key.data = arena_alloc(arena, row.key.len, 1, rows->status)))
                return -1;
            memcpy(mempcpy(row.key.data, previous.data, shared), in, own);
        }
        buffer_append(rows, &row, sizeof row);
        previous = row.key;
        in += own + value_size;
    }
    return rows->failed ? -1 : 0;
}

int table_decode(Bytes file, Arena *arena, Table *ret, Status *status) {
    if (file.len < FOOTER_BYTES || memcmp(file.data + file.len - MAGIC_BYTES, MAGIC, MAGIC_BYTES) != 0)
        return damaged(status, "It is cut short, or is not a checkpoint index");
    const uint8_t *in = file.data + file.len - FOOTER_BYTES, *end = file.data + file.len - MAGIC_BYTES;
    uint64_t meta_offset, meta_size;
    if (!varint_read(&in, end, &meta_offset) || !varint_read(&in, end, &meta_size))
        return damaged(status, "Its footer is malformed");
    Bytes block;
    BUFFER(handles, status);
    TRY(take_block(file, &(size_t){0}, (Bytes){end - in, (uint8_t *)in}, &block, status));
    TRY(decode_rows(block, arena, &handles));

    BUFFER(rows, status);
    for (size_t i = 0, unread = 0; i < handles.size / sizeof(TableRow); i++) {
        TRY(take_block(file, &unread, ((TableRow *)handles.data)[i].value, &block, status));
        TRY(decode_rows(block, arena, &rows));
    }
    Table table = {arena_alloc(arena, rows.size, 1, status), rows.size / sizeof(TableRow)};
    if (!table.rows)
        return -1;
    if (rows.data)
        memcpy(table.rows, rows.data, rows.size);
    for (size_t i = 1; i < table.count; i++)
        if (compare_rows(&table.rows[i - 1], &table.rows[i]) >= 0)
            return damaged(status, "Its keys are out of order");
    *ret = table;
    return 0;
}

/* Writes every key in full. Returns the end of the block's handle, which it writes to `handle`. */
static uint8_t *encode_block(const Table *table, Buffer *out, uint8_t *handle) {
    size_t start = out->size;
    BUFFER(offsets, out->status);
    buffer_append(&offsets, &(uint32_t){0}, 4);
    for (size_t i = 0; i < table->count; i++) {
        const TableRow *row = &table->rows[i];
        if (i > 0)
            buffer_append(&offsets, &(uint32_t){out->size - start}, 4);
        buffer_append_varint(out, 0);
        buffer_append_varint(out, row->key.len);
        buffer_append_varint(out, row->value.len);
        buffer_append(out, row->key.data, row->key.len);
        buffer_append(out, row->value.data, row->value.len);
    }
    out->failed |= offsets.failed;
    buffer_append(out, offsets.data, offsets.size);
    buffer_append(out, &(uint32_t){offsets.size / 4}, 4);
    size_t size = out->size - start;
    buffer_append(out, "", 1);
    if (!out->failed)
        buffer_append(out, &(uint32_t){checksum_mask(checksum_extend(0, out->data + start, size + 1))}, 4);
    return varint_write(varint_write(handle, start), size);
}

int table_encode(const Table *table, Buffer *out) {
    uint8_t handle[2 * VARINT_MAX_BYTES], footer[FOOTER_BYTES - MAGIC_BYTES] = {0};
    TableRow locator = {table->rows[table->count - 1].key, {encode_block(table, out, handle) - handle, handle}};
    encode_block(&(Table){&locator, 1}, out, encode_block(&(Table){0}, out, footer));
    buffer_append(out, footer, sizeof footer);
    buffer_append(out, MAGIC, MAGIC_BYTES);
    return out->failed ? -1 : 0;
}
