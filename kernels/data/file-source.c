#include "kernels/data/file-source.h"

#include "kernels/io/data-dirs.h"
#include "kernels/io/file-op.h"
#include "kernels/io/records.h"

static const Tensor *file_names(const Iterator *iterator) {
    return iterator->dataset->inputs.at[0];
}

int file_source_prepare(Dataset *dataset, Status *status) {
    if (dataset_int(dataset, "buffer_size", 0) < AUTOTUNE)
        return status_invalid(status, "buffer_size must be >= 0, or -1 for the default");
    return compression_parse(dataset_text(dataset, "compression_type"), status) < 0 ? -1 : 0;
}

static int open_latest(FileSource *source, Status *status) {
    const Iterator *iterator = &source->base;
    const char *path = data_path_from_string(tensor_object(file_names(iterator), iterator->position - 1), status);
    int compression = compression_parse(dataset_text(iterator->dataset, "compression_type"), status);
    return path ? reader_open(&source->reader, path, compression, status) : -1;
}

int file_source_next(Iterator *iterator, Tensor **out, Status *status) {
    FileSource *source = (FileSource *)iterator;
    const FileFormat *format = (const FileFormat *)iterator->kind;
    for (;;) {
        int result = source->reader.file.path ? format->read(source, out, status) : 0;
        if (G_LIKELY(result > 0))
            return 1;
        if (result == 0 || status->code != STATUS_INVALID_ARGUMENT)
            reader_close(&source->reader);
        if (result < 0)
            return file_op_failed(iterator->dataset->kernel, status);
        if (iterator->position >= file_names(iterator)->count)
            return 0;
        iterator->position++;
        if (open_latest(source, status) < 0 || (format->begin && format->begin(source, status) < 0)) {
            reader_close(&source->reader);
            return file_op_failed(iterator->dataset->kernel, status);
        }
    }
}

void file_source_close(Iterator *iterator) {
    reader_close(&((FileSource *)iterator)->reader);
}

int file_source_archive(Iterator *iterator, Archive *archive) {
    FileSource *source = (FileSource *)iterator;
    bool open = source->reader.file.path;
    int64_t offset = reader_position(&source->reader);
    TRY(archive_flag(archive, &open));
    TRY(archive_count(archive, &offset, INT64_MAX));
    TRY(archive_count(archive, &source->limit, INT64_MAX));
    if (!archive->restoring || !open)
        return 0;
    if (iterator->position == 0 || iterator->position > file_names(iterator)->count)
        return archive_damaged(archive);
    if (open_latest(source, archive->status) < 0 || reader_seek(&source->reader, offset, archive->status) < 0)
        return file_op_failed(iterator->dataset->kernel, archive->status);
    return 0;
}

static int give_string(int result, String *string, Tensor **out, Status *status) {
    return result <= 0 ? result : (*out = scalar_of_object(DT_STRING, string, status)) ? 1 : -1;
}

static int read_line(FileSource *source, Tensor **out, Status *status) {
    String *line = NULL;
    int result = reader_line(&source->reader, &line, status);
    return give_string(result, line, out, status);
}

static int records_prepare(Dataset *dataset, Status *status) {
    const Tensor *offsets = dataset_tensor(dataset, "byte_offsets");
    if (offsets && offsets->count > 0 && offsets->count != dataset->inputs.at[0]->count)
        return status_invalid(status, "byte_offsets must have one entry for each file");
    return file_source_prepare(dataset, status);
}

static int begin_records(FileSource *source, Status *status) {
    const Tensor *offsets = dataset_tensor(source->base.dataset, "byte_offsets");
    if (!offsets || offsets->count == 0)
        return 0;
    return reader_seek(&source->reader, tensor_index(offsets, source->base.position - 1), status);
}

static int read_record(FileSource *source, Tensor **out, Status *status) {
    String *record = NULL;
    int result = reader_record(&source->reader, &record, status);
    return give_string(result, record, out, status);
}

enum { FIXED_HEADER_BYTES = 1, FIXED_RECORD_BYTES, FIXED_FOOTER_BYTES };

static int64_t fixed_size(const FileSource *source, int input) {
    return tensor_index(source->base.dataset->inputs.at[input], 0);
}

/* `limit` is where the footer starts, or 0 if that need not be known. A compressed file is read twice to find it. */
static int begin_fixed(FileSource *source, Status *status) {
    Reader *reader = &source->reader;
    int64_t header = fixed_size(source, FIXED_HEADER_BYTES), footer = fixed_size(source, FIXED_FOOTER_BYTES);
    int64_t record = fixed_size(source, FIXED_RECORD_BYTES), size = reader->file.size;
    source->limit = 0;
    if (reader->inflater && footer == 0)
        return reader_seek(reader, header, status);
    if (reader->inflater)
        TRY(size = reader_read(reader, NULL, INT64_MAX, status));
    if (header > size || footer > size - header || (size - header - footer) % record != 0)
        return status_invalid(status,
                              "Excluding the header (%" PRId64 " bytes) and footer (%" PRId64
                              " bytes), input file \"%s\" has body length %" PRId64
                              " bytes, which is not an exact multiple of the record length (%" PRId64 " bytes).",
                              header, footer, reader->file.path, size - header - footer, record);
    source->limit = size - footer;
    return reader_seek(reader, header, status);
}

static int read_fixed(FileSource *source, Tensor **out, Status *status) {
    if (fixed_size(source, FIXED_FOOTER_BYTES) > 0 && reader_position(&source->reader) >= source->limit)
        return 0;
    String *record = NULL;
    int result = reader_exactly(&source->reader, fixed_size(source, FIXED_RECORD_BYTES), &record, status);
    return give_string(result, record, out, status);
}

static const FileFormat
    lines = {{"TextLines", .prepare = file_source_prepare, FILE_SOURCE(FileSource)}, NULL, read_line},
    records = {{"TFRecords", .prepare = records_prepare, FILE_SOURCE(FileSource)}, begin_records, read_record},
    fixed = {{"FixedLengthRecords", .prepare = file_source_prepare, FILE_SOURCE(FileSource)}, begin_fixed, read_fixed};

#define FILES "filenames: string, compression_type: string, buffer_size: int64"
#define FIXED "filenames: string, header_bytes: int64, record_bytes: int64, footer_bytes: int64, buffer_size: int64"

OP_TABLE(DATASET("TextLineDataset", FILES, METADATA, lines), DATASET("TFRecordDataset", FILES, METADATA, records),
         DATASET("TFRecordDatasetV2", FILES ", byte_offsets: int64", METADATA, records),
         DATASET("FixedLengthRecordDataset", FIXED, METADATA, fixed),
         DATASET("FixedLengthRecordDatasetV2", FIXED ", compression_type: string", METADATA, fixed));
