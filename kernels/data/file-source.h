/* The skeleton of the datasets that read files, one after another. */
#pragma once

#include "kernels/data/iterator.h"
#include "kernels/io/reader.h"

typedef struct FileSource {
    Iterator base; /* Its position counts the files that have been opened. */
    Reader reader;
    int64_t limit; /* For the format's use. It is saved with the iterator. */
} FileSource;

typedef struct FileFormat {
    DatasetKind kind; /* Made with FILE_SOURCE. */
    /* Optional. It reads whatever precedes the first record. */
    int (*begin)(FileSource *source, Status *status);
    /* As `next`, for the open file. After a failure the rest of that is skipped, unless it is INVALID_ARGUMENT. */
    int (*read)(FileSource *source, Tensor **out, Status *status);
} FileFormat;

int file_source_prepare(Dataset *dataset, Status *status);
int file_source_next(Iterator *iterator, Tensor **out, Status *status);
void file_source_close(Iterator *iterator);
int file_source_archive(Iterator *iterator, Archive *archive);

#define FILE_SOURCE(type) \
    ITERATOR(type), .next = file_source_next, .close = file_source_close, .archive = file_source_archive
