#include "kernels/io/records.h"

#include <inttypes.h>
#include <zlib.h>

#include "common/limits.h"
#include "kernels/io/checksum.h"

#define DEFLATE_MEMORY_LEVEL 9
#define DEFLATE_PIECE_BYTES (1 << 30)

typedef struct __attribute__((packed)) RecordHeader {
    uint64_t length;
    uint32_t checksum;
} RecordHeader;

static uint32_t checksum_of(const void *data, size_t size) {
    return checksum_mask(checksum_extend(0, data, size));
}

static int bad_record(const Reader *reader, const char *how, int64_t position, Status *status) {
    return status_set(status, STATUS_DATA_LOSS, "%s has a %s record at %" PRId64 "%s", reader->file.path, how, position,
                      position == 0 ? ". Is it a TFRecord file, and is compression_type right?" : "");
}

int reader_record(Reader *reader, String **ret, Status *status) {
    int64_t position = reader_position(reader);
    RecordHeader header;
    int64_t got = reader_read(reader, &header, sizeof header, status);
    if (got <= 0)
        return (int)got;
    if (got < (int64_t)sizeof header)
        return bad_record(reader, "truncated", position, status);
    if (header.checksum != checksum_of(&header, sizeof header.length) || header.length > INT64_MAX)
        return bad_record(reader, "corrupted", position, status);
    if (reader->inflater && limit_check(LIMIT_DECOMPRESSED_SIZE, header.length, status) < 0)
        return status_prefix(status, "%s has a record of %" PRIu64 " bytes at %" PRId64, reader->file.path,
                             header.length, position);
    _unref_ String *record = NULL;
    uint32_t checksum;
    TRY(reader_exactly(reader, (int64_t)header.length, &record, status));
    TRY(got = reader_read(reader, &checksum, sizeof checksum, status));
    if (!record || got < (int64_t)sizeof checksum)
        return bad_record(reader, "truncated", position, status);
    if (checksum != checksum_of(record->data, record->size))
        return bad_record(reader, "corrupted", position, status);
    *ret = g_steal_pointer(&record);
    return 1;
}

int record_writer_open(RecordWriter *writer, const char *path, Compression compression, Status *status) {
    writer->draft.pending.status = status;
    TRY(draft_open(&writer->draft, path));
    if (!compression)
        return 0;
    writer->deflater = g_new0(z_stream, 1);
    if (deflateInit2(writer->deflater, Z_DEFAULT_COMPRESSION, Z_DEFLATED, compression_window_bits(compression),
                     DEFLATE_MEMORY_LEVEL, Z_DEFAULT_STRATEGY) != Z_OK)
        return status_set(status, STATUS_RESOURCE_EXHAUSTED, "No memory to compress %s", path);
    return 0;
}

static int write_deflated(RecordWriter *writer, const void *data, size_t size, int flush) {
    uint8_t out[16 << 10];
    z_stream *stream = writer->deflater;
    stream->next_in = (uint8_t *)data;
    stream->avail_in = size;
    do {
        stream->next_out = out;
        stream->avail_out = sizeof out;
        deflate(stream, flush);
        TRY(draft_write(&writer->draft, out, sizeof out - stream->avail_out));
    } while (stream->avail_out == 0);
    return 0;
}

static int write_bytes(RecordWriter *writer, const void *data, size_t size) {
    if (!writer->deflater)
        return draft_write(&writer->draft, data, size);
    for (size_t done = 0; done < size; done += DEFLATE_PIECE_BYTES)
        TRY(write_deflated(writer, (const char *)data + done, MIN(size - done, DEFLATE_PIECE_BYTES), Z_NO_FLUSH));
    return 0;
}

int record_writer_add(RecordWriter *writer, const void *data, size_t size, Status *status) {
    writer->draft.pending.status = status;
    RecordHeader header = {size, checksum_of(&(uint64_t){size}, sizeof(uint64_t))};
    TRY(write_bytes(writer, &header, sizeof header));
    TRY(write_bytes(writer, data, size));
    return write_bytes(writer, &(uint32_t){checksum_of(data, size)}, sizeof(uint32_t));
}

int record_writer_commit(RecordWriter *writer, Status *status) {
    writer->draft.pending.status = status;
    if (writer->deflater)
        TRY(write_deflated(writer, NULL, 0, Z_FINISH));
    TRY(draft_sync(&writer->draft));
    return draft_commit(&writer->draft);
}

void record_writer_clear(RecordWriter *writer) {
    if (writer->deflater)
        deflateEnd(writer->deflater);
    g_free(writer->deflater);
    draft_clear(&writer->draft);
    *writer = (RecordWriter){0};
}
