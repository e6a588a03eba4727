/* TensorFlow 1's readers. Each takes units of work, mostly file names, from a queue, and gives keyed records. */
#pragma once

#include "kernels/io/reader.h"
#include "kernels/resource.h"
#include "kernels/strand.h"

typedef struct QueueReader QueueReader;

typedef struct ReaderFormat {
    const char *name;
    /* Both NULL if a unit is one record. `begin` runs on a newly opened file. `read` returns 1, a new reference and the
     * number for the record's key, or 0 at the end. */
    int (*begin)(QueueReader *reader, Status *status);
    int (*read)(QueueReader *reader, String **ret, int64_t *ret_number, Status *status);
    bool reads_file; /* Of those, whether the record is the file that the unit names, or the unit itself. */
} ReaderFormat;

typedef struct ReaderSpec {
    const ReaderFormat *format;
    Compression compression;
    int64_t header; /* In lines or bytes. */
    int64_t record_bytes, footer_bytes, hop_bytes;
} ReaderSpec;

struct QueueReader {
    Resource resource;
    ReaderSpec spec;
    _Atomic int64_t units_completed, records_produced;

    Turn turn; /* For the rest. */
    String *unit;
    Reader file;
    int64_t count;  /* Of the file's lines or records. */
    Buffer overlap; /* The bytes from the next fixed-length record on that have been read. */
};

extern const ResourceKind queue_reader_kind;

/* Forgets the current unit. */
void queue_reader_close(QueueReader *reader);
