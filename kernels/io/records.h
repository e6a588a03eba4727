/* TFRecord files. A record is a length of 8 bytes and the data, each followed by its masked checksum. */
#pragma once

#include "kernels/io/reader.h"

/* Returns 1 and a new reference, or 0 at the end of the file. */
int reader_record(Reader *reader, String **ret, Status *status);

/* Starts as {0}. The file gets its name only when it is complete. */
typedef struct RecordWriter {
    Draft draft;
    struct z_stream_s *deflater;
} RecordWriter;

int record_writer_open(RecordWriter *writer, const char *path, Compression compression, Status *status);
int record_writer_add(RecordWriter *writer, const void *data, size_t size, Status *status);
int record_writer_commit(RecordWriter *writer, Status *status);
void record_writer_clear(RecordWriter *writer);
