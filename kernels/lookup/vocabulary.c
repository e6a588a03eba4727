/* Tables from text files, with an entry on each line. */
#include "kernels/array/access.h"
#include "kernels/io/file-op.h"
#include "kernels/io/file.h"
#include "kernels/lookup/table.h"
#include "kernels/strings/number.h"

/* In place of a column's number. */
enum { WHOLE_LINE = -2, LINE_NUMBER = -1 };
#define ALL_LINES (-1)

typedef struct Format {
    int64_t columns[2]; /* Of the key and of the value. */
    int64_t lines, offset;
    char delimiter;
} Format;

typedef struct Entries {
    Tensor *parts[2];
} Entries;

static void entries_clear(Entries *entries) {
    tensor_unref(entries->parts[0]);
    tensor_unref(entries->parts[1]);
}

/* Takes what comes before the next `separator` off the front of `rest`, whose data is NULL after the last piece. */
static Span take_piece(Span *rest, char separator) {
    const char *found = memchr(rest->data, separator, rest->size);
    Span piece = span_between(rest->data, found ?: span_end(*rest));
    *rest = found ? span_between(found + 1, span_end(*rest)) : (Span){0};
    return piece;
}

/* TensorFlow drops carriage returns wherever they are. A file that has no other line ends keeps them as those. */
static int clean_text(String *contents, Span *ret, Status *status) {
    Span text = span_of_string(contents);
    if (span_skip(&text, "\xff\xfe") || span_skip(&text, "\xfe\xff"))
        return status_invalid(status, "The file is UTF-16; save it as UTF-8");
    span_skip(&text, UTF8_BYTE_ORDER_MARK);
    bool has_line_feeds = memchr(text.data, '\n', text.size);
    char *out = contents->data;
    for (const char *in = text.data; in < span_end(text); in++)
        if (*in != '\r' || !has_line_feeds)
            *out++ = (char)(*in == '\r' ? '\n' : *in);
    while (out > contents->data && out[-1] == '\n')
        out--;
    *ret = out > contents->data ? span_between(contents->data, out) : (Span){0};
    return 0;
}

static int read_field(const Format *format, int64_t column, Span line, Tensor *out, int64_t row, Status *status) {
    if (column == LINE_NUMBER) {
        tensor_set_index(out, row, (int64_t)((uint64_t)row + format->offset));
        return 0;
    }
    Span field = line, rest = line;
    for (int64_t i = 0; i <= column; i++) {
        if (!rest.data)
            return status_invalid(status, "Invalid number of columns: '%.*s' has no column %" PRId64, SPAN_SHOWN(line),
                                  column);
        field = take_piece(&rest, format->delimiter);
    }
    if (out->dtype == DT_STRING)
        return tensor_set_span(out, row, field, status);
    if (!number_parse(field, out->dtype, element_at(out, row)))
        return status_invalid(status, "'%.*s' is not a valid %s", SPAN_SHOWN(field), dtype_name(out->dtype));
    /* TensorFlow adds the offset to int32 fields, and to no others. */
    if (out->dtype == DT_INT32)
        ((uint32_t *)out->data)[row] += (uint32_t)format->offset;
    return 0;
}

static int check_column(int64_t column, DType dtype, Status *status) {
    if (column == LINE_NUMBER && dtype != DT_INT64)
        return status_invalid(status, "A line number is an int64, but the table wants %s", dtype_name(dtype));
    if (column == WHOLE_LINE && !dtype_in(dtype, TYPES_INTEGER | TYPE(DT_STRING)))
        return status_invalid(status, "A whole line is a string or an integer, but the table wants %s",
                              dtype_name(dtype));
    return 0;
}

static int parse_entries(String *contents, const Format *format, const DType types[2], Entries *entries,
                         Status *status) {
    Span text;
    TRY(clean_text(contents, &text, status));
    int64_t lines = 0;
    for (Span rest = text; rest.data && lines != format->lines; lines++)
        take_piece(&rest, '\n');
    if (format->lines != ALL_LINES && lines != format->lines)
        return status_invalid(status, "Invalid vocab_size %" PRId64 ": there are only %" PRId64 " lines", format->lines,
                              lines);
    if (lines == 0)
        return status_set(status, STATUS_OUT_OF_RANGE, "There are no entries");
    for (int i = 0; i < 2; i++) {
        TRY(check_column(format->columns[i], types[i], status));
        if (!(entries->parts[i] = tensor_new(types[i], SHAPE(lines), status)))
            return -1;
    }
    for (int64_t row = 0; row < lines; row++) {
        Span line = take_piece(&text, '\n');
        if (line.size == 0)
            return status_invalid(status, "Invalid content: line %" PRId64 " is empty", row + 1);
        for (int i = 0; i < 2; i++)
            if (read_field(format, format->columns[i], line, entries->parts[i], row, status) < 0)
                return status_prefix(status, "Line %" PRId64, row + 1);
    }
    return 0;
}

/* From the file that input `index` names. */
static int read_entries(Call *call, int index, const Format *format, const DType types[2], Entries *entries) {
    TRY(tensor_check_rank(call->in[index], 0, "The file name", call->status));
    if (tensor_span(call->in[index], 0).size == 0)
        return call_invalid(call, "The filename cannot be empty");
    const char *path = call_path(call, index);
    _unref_ String *contents = path ? file_read_all(path, call->status) : NULL;
    if (!contents)
        return -1;
    if (parse_entries(contents, format, types, entries, call->status) < 0)
        return status_prefix(call->status, "Vocabulary %s", path);
    return 0;
}

static int format_init(const OpNode *node, void *state, Status *status) {
    Span delimiter = span_of_bytes(attr_find(node, "delimiter")->s);
    Format *format = state;
    *format = (Format){{attr_int(node, "key_index"), attr_int(node, "value_index")},
                       attr_int(node, "vocab_size"),
                       attr_int(node, "offset"),
                       *delimiter.data};
    if (MIN(format->columns[0], format->columns[1]) < WHOLE_LINE || format->lines < ALL_LINES)
        return status_invalid(status, "key_index and value_index must be at least -2, and vocab_size at least -1");
    return delimiter.size == 1 ? 0 : status_invalid(status, "The delimiter must be one byte");
}

static int initialize_from_file(Call *call) {
    _unref_ Table *table = call_table(call);
    if (!table)
        return -1;
    TRY(table_check_static(table, call->status));
    _cleanup_(entries_clear) Entries entries = {0};
    DType types[] = {table->buckets.layout.key_type, table->buckets.layout.value_type};
    TRY(read_entries(call, 1, call->state, types, &entries));
    /* Clients name a table after its file, and every worker that shares it runs the initialiser. */
    if (table_initialize(table, entries.parts[0], entries.parts[1], call->status) == 0)
        return 0;
    RESOURCE_LOCKED(&table->ref.resource);
    if (table->buckets.count == 0)
        return status_prefix(call->status, "Vocabulary %s", tensor_span(call->in[1], 0).data);
    status_clear(call->status);
    return 0;
}

typedef struct Remapping {
    int64_t first, count, old_lines;
} Remapping;

static int remapping_init(const OpNode *node, void *state, Status *status) {
    Remapping *remapping = state;
    *remapping = (Remapping){attr_int(node, "new_vocab_offset"), attr_int(node, "num_new_vocab"),
                             attr_int(node, "old_vocab_size")};
    if (remapping->first < 0 || remapping->count < 0 || remapping->old_lines < ALL_LINES)
        return status_invalid(status, "The offset and the sizes of the vocabularies cannot be negative");
    return 0;
}

static int generate_remapping(Call *call) {
    static const DType types[] = {DT_STRING, DT_INT64};
    const Remapping *remapping = call->state;
    _cleanup_(entries_clear) Entries new = {0}, old = {0};
    TRY(read_entries(call, 0, &(Format){{WHOLE_LINE, LINE_NUMBER}, ALL_LINES}, types, &new));
    if (remapping->count > new.parts[0]->count - remapping->first)
        return call_invalid(call, "The new vocabulary has only %" PRId64 " entries", new.parts[0]->count);
    TRY(read_entries(call, 1, &(Format){{WHOLE_LINE, LINE_NUMBER}, remapping->old_lines}, types, &old));
    _cleanup_(buckets_clear) Buckets ids = {0};
    TRY(buckets_fill_once(&ids, old.parts[0], old.parts[1], call->status));
    if (!call_output(call, 0, SHAPE(remapping->count)) || !call_output(call, 1, SHAPE()))
        return -1;
    int64_t present = 0;
    for (int64_t i = 0; i < remapping->count; i++) {
        int64_t at = buckets_locate(&ids, new.parts[0], remapping->first + i);
        tensor_set_index(call->out[0], i, at == BUCKET_NONE ? -1 : tensor_index(ids.values, at));
        present += at != BUCKET_NONE;
    }
    tensor_set_index(call->out[1], 0, present);
    return 0;
}

#define FROM_FILE \
    "key_index: int; value_index: int; vocab_size: int = -1; delimiter: string = '\t'; offset: int = 0", \
        OP_STATE(Format, format_init), FILE_OP(initialize_from_file)

OP_TABLE({"InitializeTableFromTextFile", "table_handle: ref string, filename: string ->", FROM_FILE},
         {"InitializeTableFromTextFileV2", "table_handle: resource, filename: string ->", FROM_FILE},
         {"GenerateVocabRemapping",
          "new_vocab_file: string, old_vocab_file: string -> remapping: int64, num_present: int32",
          "new_vocab_offset: int; num_new_vocab: int; old_vocab_size: int = -1", OP_STATE(Remapping, remapping_init),
          FILE_OP(generate_remapping)}, );
