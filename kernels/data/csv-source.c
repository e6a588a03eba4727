/* CSV files. This finds where each record ends, which quotes can hide, and leaves the fields to kernels/parse. */
#include "common/limits.h"
#include "common/memory.h"
#include "kernels/data/file-source.h"
#include "kernels/parse/csv.h"

/* A dataset's `shared`. */
typedef struct Columns {
    Object object;
    CsvFormat format;
    int64_t selected[];
} Columns;

static size_t columns_size(int64_t count) {
    return sizeof(Columns) + count * sizeof(int64_t);
}

static void columns_destroy(Object *object) {
    memory_free(object, columns_size(((Columns *)object)->format.count));
}

static int select_columns(Columns *columns, const Tensor *wanted, const Tensor *excluded, Status *status) {
    int64_t n_excluded = excluded ? excluded->count : 0, count = columns->format.count;
    if (wanted->count > 0 && n_excluded > 0)
        return status_invalid(status, "Either select_cols or exclude_cols should be empty");
    if (wanted->count > 0 && wanted->count != count)
        return status_invalid(status, "select_cols has %" PRId64 " columns for %" PRId64 " defaults", wanted->count,
                              count);
    for (int64_t i = 0; i < n_excluded; i++)
        if (tensor_index(excluded, i) <= (i ? tensor_index(excluded, i - 1) : -1))
            return status_invalid(status, "exclude_cols should be strictly increasing indices from 0 up");
    for (int64_t i = 0, skipped = 0; i < count; i++) {
        while (skipped < n_excluded && tensor_index(excluded, skipped) == i + skipped)
            skipped++;
        columns->selected[i] = wanted->count ? tensor_index(wanted, i) : i + skipped;
    }
    columns->format.selected = wanted->count + n_excluded > 0 ? columns->selected : NULL;
    return 0;
}

static int csv_prepare(Dataset *dataset, Status *status) {
    Items defaults = dataset_list(dataset, "record_defaults");
    Span delimiter = tensor_span(dataset_tensor(dataset, "field_delim"), 0);
    if (delimiter.size != 1)
        return status_invalid(status, "field_delim must be one byte");
    if (dataset_int(dataset, "buffer_size", 0) <= 0)
        return status_invalid(status, "buffer_size should be positive");
    Columns *columns = dataset->shared = memory_alloc(columns_size(defaults.count), status);
    if (!columns)
        return -1;
    *columns = (Columns){{1, columns_destroy},
                         {*delimiter.data, dataset_int(dataset, "use_quote_delim", false),
                          tensor_span(dataset_tensor(dataset, "na_value"), 0), (int)defaults.count, defaults.at}};
    TRY(select_columns(columns, dataset_tensor(dataset, "select_cols"), dataset_tensor(dataset, "exclude_cols"),
                       status));
    TRY(csv_check_format(&columns->format, status));
    return file_source_prepare(dataset, status);
}

typedef enum Place { AT_FIELD, IN_PLAIN, IN_QUOTES, AFTER_QUOTE } Place;

/* Returns the line end that ends the record, or `end`. */
static const char *scan(const CsvFormat *format, const char *at, const char *end, Place *place) {
    for (; at < end; at++)
        if (*place == IN_QUOTES)
            *place = *at == '"' ? AFTER_QUOTE : IN_QUOTES;
        else if (*at == format->delimiter)
            *place = AT_FIELD;
        else if (*at == '\n' || *at == '\r')
            break;
        else
            *place = *at == '"' && format->quotes && *place != IN_PLAIN ? IN_QUOTES : IN_PLAIN;
    return at;
}

static const CsvFormat *format_of(const FileSource *source) {
    return &((const Columns *)source->base.dataset->shared)->format;
}

/* Returns 1, or 0 at the end of the file. A line ends with a line feed, a carriage return or both. */
static int read_text(FileSource *source, Buffer *text) {
    Reader *reader = &source->reader;
    Place place = AT_FIELD;
    for (int more; (more = reader_fill(reader, text->status));) {
        TRY(more);
        const char *end = scan(format_of(source), reader->next, reader->end, &place);
        buffer_append(text, reader->next, end - reader->next);
        reader->next = end;
        if (text->failed)
            return -1;
        if (reader->inflater && limit_check(LIMIT_DECOMPRESSED_SIZE, text->size, text->status) < 0)
            return status_prefix(text->status, "%s has too long a record", reader->file.path);
        if (end == reader->end)
            continue;
        if (*reader->next++ == '\r') {
            TRY(more = reader_fill(reader, text->status));
            reader->next += more && *reader->next == '\n';
        }
        return 1;
    }
    return text->size > 0;
}

/* `limit` counts the file's records. */
static int csv_begin(FileSource *source, Status *status) {
    Reader *reader = &source->reader;
    TRY(reader_fill(reader, status));
    Span start = span_between(reader->next, reader->end);
    span_skip(&start, UTF8_BYTE_ORDER_MARK);
    reader->next = start.data;
    source->limit = 0;
    if (!dataset_int(source->base.dataset, "header", false))
        return 0;
    BUFFER(header, status);
    return read_text(source, &header) ?: status_invalid(status, "%s has no header", reader->file.path);
}

static int csv_read(FileSource *source, Tensor **out, Status *status) {
    BUFFER(text, status);
    TRY_NEXT(read_text(source, &text));
    for (int i = 0; i < source->base.width; i++)
        if (!(out[i] = tensor_new(source->base.dataset->structure->types[i], SHAPE(), status)))
            return -1;
    if (csv_parse_record(format_of(source), (Span){text.data ?: "", text.size}, source->limit++, out, 0, status) < 0)
        return status_prefix(status, "In %s", source->reader.file.path);
    for (int i = 0; i < source->base.width; i++)
        tensor_own_elements(out[i]);
    return 1;
}

static const FileFormat csv = {{"CSV", .prepare = csv_prepare, FILE_SOURCE(FileSource)}, csv_begin, csv_read};

#define CSV \
    "filenames: string, compression_type: string, buffer_size: int64, header: bool, field_delim: string," \
    "use_quote_delim: bool, na_value: string, select_cols: int64, record_defaults: output_types[]"

OP_TABLE(DATASET("CSVDataset", CSV, "output_shapes: list(shape)", csv),
         DATASET("CSVDatasetV2", CSV ", exclude_cols: int64", "output_shapes: list(shape)", csv));
