#include "kernels/io/reader.h"

#include <inttypes.h>
#include <zlib.h>

#include "common/limits.h"
#include "common/memory.h"

#define BUFFER_BYTES (128 << 10)
#define COMPRESSED_BYTES (32 << 10)
#define GZIP_WRAPPER 16

typedef struct Inflater {
    z_stream stream;
    bool between_members;
    uint8_t compressed[COMPRESSED_BYTES];
} Inflater;

int compression_parse(const char *name, Status *status) {
    static const char *const names[] = {[COMPRESSION_NONE] = "", "ZLIB", "GZIP"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        if (g_str_equal(name, names[i]))
            return (int)i;
    return status_invalid(status, "Unsupported compression_type '%.100s': it must be '', 'ZLIB' or 'GZIP'", name);
}

int compression_window_bits(Compression compression) {
    return MAX_WBITS + (compression == COMPRESSION_GZIP ? GZIP_WRAPPER : 0);
}

static int start(Reader *reader, const char *path, Compression compression, Status *status) {
    TRY(file_open(&reader->file, path, status));
    reader->capacity = compression ? BUFFER_BYTES : MIN(reader->file.size + 1, BUFFER_BYTES);
    if (!(reader->next = reader->end = reader->buffer = memory_alloc(reader->capacity, status)))
        return -1;
    if (!compression)
        return 0;
    if (!(reader->inflater = memory_alloc(sizeof(Inflater), status)))
        return -1;
    reader->inflater->stream = (z_stream){0};
    reader->inflater->between_members = true;
    if (inflateInit2(&reader->inflater->stream, compression_window_bits(compression)) != Z_OK)
        return status_set(status, STATUS_RESOURCE_EXHAUSTED, "No memory to decompress %s", path);
    return 0;
}

int reader_open(Reader *reader, const char *path, Compression compression, Status *status) {
    reader_close(reader);
    if (start(reader, path, compression, status) == 0)
        return 0;
    reader_close(reader);
    return -1;
}

void reader_close(Reader *reader) {
    if (reader->inflater)
        inflateEnd(&reader->inflater->stream);
    memory_free(reader->inflater, sizeof(Inflater));
    memory_free(reader->buffer, reader->capacity);
    file_close(&reader->file);
    *reader = (Reader){0};
}

static int64_t read_stored(Reader *reader, void *data, int64_t size, Status *status) {
    size = MIN(size, reader->file.size - reader->file_offset);
    if (data)
        TRY(file_read(&reader->file, data, size, reader->file_offset, status));
    reader->file_offset += size;
    return size;
}

/* Returns 0 only at the end. A gzip file may have several members. */
static int64_t read_inflated(Reader *reader, Status *status) {
    Inflater *inflater = reader->inflater;
    z_stream *stream = &inflater->stream;
    stream->next_out = (uint8_t *)reader->buffer;
    stream->avail_out = reader->capacity;
    while (stream->avail_out == reader->capacity) {
        if (stream->avail_in == 0) {
            int64_t got = read_stored(reader, inflater->compressed, COMPRESSED_BYTES, status);
            if (got < 0 || (got == 0 && inflater->between_members))
                return got;
            stream->next_in = inflater->compressed;
            stream->avail_in = got;
        }
        if (inflater->between_members)
            inflateReset(stream);
        int result = inflate(stream, Z_NO_FLUSH);
        inflater->between_members = result == Z_STREAM_END;
        if (result != Z_OK && result != Z_STREAM_END && stream->avail_out == reader->capacity)
            return status_set(status, STATUS_DATA_LOSS, "Cannot decompress %s: %s", reader->file.path,
                              stream->msg ?: "it is cut short");
    }
    return (int64_t)(reader->capacity - stream->avail_out);
}

int reader_fill(Reader *reader, Status *status) {
    if (reader->next < reader->end)
        return 1;
    int64_t got = reader->inflater ? read_inflated(reader, status)
                                   : read_stored(reader, reader->buffer, (int64_t)reader->capacity, status);
    TRY(got);
    reader->next = reader->buffer;
    reader->end = reader->buffer + got;
    reader->end_position += got;
    return got > 0;
}

int64_t reader_read(Reader *reader, void *data, int64_t size, Status *status) {
    int64_t done = 0;
    for (int64_t piece; done < size; done += piece) {
        char *to = data ? (char *)data + done : NULL;
        if (reader->next == reader->end && !reader->inflater && size - done >= BUFFER_BYTES / 2) {
            TRY(piece = read_stored(reader, to, size - done, status));
            reader->end_position += piece;
        } else {
            TRY(reader_fill(reader, status));
            piece = MIN(size - done, reader->end - reader->next);
            if (to)
                memcpy(to, reader->next, piece);
            reader->next += piece;
        }
        if (piece == 0)
            break;
    }
    return done;
}

int reader_seek(Reader *reader, int64_t position, Status *status) {
    int64_t behind = reader_position(reader) - position;
    if (behind > 0) {
        reader->next = reader->end;
        reader->file_offset = reader->end_position = 0;
    }
    if (behind > 0 && reader->inflater) {
        reader->inflater->stream.avail_in = 0;
        reader->inflater->between_members = true;
    }
    TRY(reader_read(reader, NULL, position - reader_position(reader), status));
    if (reader_position(reader) == position)
        return 0;
    return status_set(status, STATUS_DATA_LOSS, "%s ends before byte %" PRId64, reader->file.path, position);
}

static int line_without_returns(const char *text, size_t size, String **ret, Status *status) {
    size_t returns = 0;
    for (const char *at = text; (at = memchr(at, '\r', text + size - at)); at++)
        returns++;
    if (!(*ret = string_new(returns ? NULL : text, size - returns, status)))
        return -1;
    for (size_t from = 0, to = 0; returns && from < size; from++)
        if (text[from] != '\r')
            (*ret)->data[to++] = text[from];
    return 1;
}

int reader_line(Reader *reader, String **ret, Status *status) {
    BUFFER(line, status);
    for (int more; (more = reader_fill(reader, status));) {
        TRY(more);
        const char *start = reader->next, *feed = memchr(start, '\n', reader->end - start);
        reader->next = feed ? feed + 1 : reader->end;
        size_t size = (feed ?: reader->end) - start;
        if (reader->inflater && limit_check(LIMIT_DECOMPRESSED_SIZE, line.size + size, status) < 0)
            return status_prefix(status, "%s has too long a line", reader->file.path);
        if (feed && line.size == 0)
            return line_without_returns(start, size, ret, status);
        buffer_append(&line, start, size);
        if (line.failed)
            return -1;
        if (feed)
            break;
    }
    return line.size > 0 ? line_without_returns(line.data, line.size, ret, status) : 0;
}

int reader_exactly(Reader *reader, int64_t size, String **ret, Status *status) {
    int64_t position = reader_position(reader), got = 0;
    int more = size > 0 ? reader_fill(reader, status) : 1;
    if (more <= 0)
        return more;
    if (reader->inflater && limit_check(LIMIT_DECOMPRESSED_SIZE, size, status) < 0)
        return status_prefix(status, "%s has a record of %" PRId64 " bytes", reader->file.path, size);
    _unref_ String *string = NULL;
    if (reader->inflater || size <= reader->file.size - position) {
        if (!(string = string_new(NULL, size, status)))
            return -1;
        TRY(got = reader_read(reader, string->data, size, status));
    }
    if (got < size)
        return status_set(status, STATUS_DATA_LOSS, "%s has a truncated record at byte %" PRId64, reader->file.path,
                          position);
    *ret = g_steal_pointer(&string);
    return 1;
}
