/* Reads a file from start to end, through a buffer and, if need be, zlib. */
#pragma once

#include "kernels/io/file.h"

typedef enum Compression { COMPRESSION_NONE, COMPRESSION_ZLIB, COMPRESSION_GZIP } Compression;

/* "", "ZLIB" or "GZIP". */
int compression_parse(const char *name, Status *status);
/* As zlib wants it. */
int compression_window_bits(Compression compression);

/* Starts as {0}. */
typedef struct Reader {
    File file; /* Its path is NULL unless the reader is open. */
    struct Inflater *inflater;
    char *buffer;
    size_t capacity;
    const char *next, *end; /* What has been read and not yet used. */
    int64_t file_offset;
    int64_t end_position; /* Of `end`, in the uncompressed contents. */
} Reader;

int reader_open(Reader *reader, const char *path, Compression compression, Status *status);
void reader_close(Reader *reader);

static inline int64_t reader_position(const Reader *reader) {
    return reader->end_position - (reader->end - reader->next);
}

/* Sees to it that some bytes are waiting, and returns 1, or 0 at the end of the file. */
int reader_fill(Reader *reader, Status *status);
/* Returns how many bytes there were. With `data` NULL it skips them. */
int64_t reader_read(Reader *reader, void *data, int64_t size, Status *status);
/* DATA_LOSS if the file is shorter. */
int reader_seek(Reader *reader, int64_t position, Status *status);

/* These return 1 and a new reference, or 0 at the end of the file. A line has no line feed or carriage return. */
int reader_line(Reader *reader, String **ret, Status *status);
/* Fewer bytes than `size` are DATA_LOSS. */
int reader_exactly(Reader *reader, int64_t size, String **ret, Status *status);
