#include "kernels/parse/csv.h"

#include "kernels/array/access.h"
#include "kernels/strings/attribute.h"
#include "kernels/strings/buffer.h"
#include "kernels/strings/number.h"

int csv_check_format(const CsvFormat *format, Status *status) {
    for (int i = 0; i < format->count; i++) {
        const Tensor *fallback = format->defaults[i];
        if (!dtype_in(fallback->dtype, TYPES_PARSED_NUMBER | TYPE(DT_STRING)))
            return status_invalid(status, "Field %d cannot be read as %s", i, dtype_name(fallback->dtype));
        if (fallback->shape.rank > 1 || fallback->count > 1)
            return status_invalid(status,
                                  "Each record default should be at most rank 1 and one value, but field %d has %s", i,
                                  SHAPE_TEXT(&fallback->shape));
        if (format->selected && format->selected[i] <= (i ? format->selected[i - 1] : -1))
            return status_invalid(status, "select_cols should be strictly increasing indices from 0 up");
    }
    return 0;
}

static inline bool is_line_end(const CsvFormat *format, char byte) {
    return (byte == '\n' || byte == '\r') && byte != format->delimiter;
}

/* `at` is past the opening quote. Returns where the field ends. If it has doubled quotes, it is copied to `spare`. */
static const char *take_quoted(const CsvFormat *format, const char *at, const char *end, Buffer *spare, Span *ret) {
    spare->size = 0;
    const char *quote;
    for (; (quote = memchr(at, '"', end - at)) && quote + 1 < end && quote[1] == '"'; at = quote + 2)
        buffer_append(spare, at, quote + 1 - at);
    if (!quote) {
        status_invalid(spare->status, "Quoted field has to end with quote followed by the delimiter");
        return NULL;
    }
    if (quote + 1 < end && quote[1] != format->delimiter) {
        status_invalid(spare->status, "Quote inside a string has to be escaped by doubling it");
        return NULL;
    }
    *ret = span_between(at, quote);
    if (spare->size > 0) {
        buffer_append(spare, ret->data, ret->size);
        *ret = (Span){spare->data, spare->size};
    }
    return spare->failed ? NULL : quote + 1;
}

static const char *take_field(const CsvFormat *format, const char *at, const char *end, Buffer *spare, Span *ret) {
    while (at < end && is_line_end(format, *at))
        at++;
    if (format->quotes && at < end && *at == '"')
        return take_quoted(format, at + 1, end, spare, ret);
    const char *start = at;
    for (; at < end && *at != format->delimiter; at++)
        if (G_UNLIKELY((uint8_t)*at <= '"') && (is_line_end(format, *at) || (format->quotes && *at == '"'))) {
            status_invalid(spare->status, "Unquoted fields cannot have quotes/CRLFs inside");
            return NULL;
        }
    *ret = span_between(start, at);
    return at;
}

static int store_field(const CsvFormat *format, int field, Span text, int64_t number, Tensor *out, int64_t index,
                       Status *status) {
    const Tensor *fallback = format->defaults[field];
    if (text.size > 0 && !span_equal(text, format->missing)) {
        if (out->dtype == DT_STRING)
            return tensor_set_span(out, index, text, status);
        if (number_parse(text, out->dtype, element_at(out, index)))
            return 0;
        return status_invalid(status, "Field %d in record %" PRId64 " is not a valid %s: %.*s", field, number,
                              dtype_name(out->dtype), SPAN_SHOWN(text));
    }
    if (fallback->count == 0)
        return status_invalid(status, "Field %d is required but missing in record %" PRId64 "!", field, number);
    if (out->dtype == DT_STRING)
        tensor_set_object(out, index, object_ref(tensor_object(fallback, 0)));
    else
        copy_item(element_at(out, index), fallback->data, dtype_size(out->dtype));
    return 0;
}

static int wrong_count(int wanted, int64_t found, int64_t number, Status *status) {
    return status_invalid(status, "Expect %d fields but have %" PRId64 " in record %" PRId64, wanted, found, number);
}

int csv_parse_record(const CsvFormat *format, Span record, int64_t number, Tensor *const *out, int64_t index,
                     Status *status) {
    span_skip(&record, UTF8_BYTE_ORDER_MARK);
    const char *at = record.data, *end = span_end(record);
    while (end > at && is_line_end(format, end[-1]))
        end--;
    BUFFER(spare, status);
    /* A wrong delimiter spoils the first value too, but the count of fields is the better clue, so it comes first. */
    STATUS(bad_value);
    int64_t found = 0;
    for (int64_t column = 0; at <= end && !(format->selected && found == format->count); column++, at++) {
        Span text;
        if (!(at = take_field(format, at, end, &spare, &text)))
            return status_prefix(status, "Column %" PRId64 " of record %" PRId64, column, number);
        if (format->selected && format->selected[found] != column)
            continue;
        if (found < format->count && bad_value.code == STATUS_OK)
            store_field(format, (int)found, text, number, out[found], index, &bad_value);
        found++;
    }
    if (found != format->count)
        return wrong_count(format->count, found, number, status);
    return bad_value.code == STATUS_OK ? 0 : status_copy(status, &bad_value);
}

typedef struct DecodeCsv {
    CsvFormat format;
    Arena arena;
} DecodeCsv;

static int decode_csv_init(const OpNode *node, void *state, Status *status) {
    DecodeCsv *csv = state;
    Span delimiter = span_of_bytes(attr_find(node, "field_delim")->s);
    const AttrList *selected = attr_list(node, "select_cols");
    if (delimiter.size != 1)
        return status_invalid(status, "field_delim must be one byte");
    if (selected->n_i > 0 && selected->n_i != (size_t)node->n_outputs)
        return status_invalid(status, "select_cols has %zu columns for %d outputs", selected->n_i, node->n_outputs);
    int64_t *columns = arena_new(&csv->arena, int64_t, selected->n_i, status);
    csv->format = (CsvFormat){*delimiter.data, attr_bool(node, "use_quote_delim"), .count = node->n_outputs};
    if (columns && selected->n_i > 0)
        csv->format.selected = memcpy(columns, selected->i, selected->n_i * sizeof *columns);
    return columns ? attr_span(node, "na_value", &csv->arena, &csv->format.missing, status) : -1;
}

static void decode_csv_destroy(void *state) {
    arena_clear(&((DecodeCsv *)state)->arena);
}

static int decode_csv_cpu(Call *call) {
    const Tensor *records = call->in[0];
    CsvFormat format = ((const DecodeCsv *)call->state)->format;
    format.defaults = call->in + 1;
    TRY(csv_check_format(&format, call->status));
    for (int i = 0; i < call->n_out; i++)
        if (!call_output(call, i, &records->shape))
            return -1;
    for (int64_t i = 0; i < records->count; i++) {
        if (tensor_span(records, i).size == 0)
            return wrong_count(format.count, 0, i, call->status);
        TRY(csv_parse_record(&format, tensor_span(records, i), i, call->out, i, call->status));
    }
    return 0;
}

OP_TABLE({"DecodeCSV", "records: string, record_defaults: OUT_TYPE[] -> output: OUT_TYPE[]",
          "field_delim: string = ','; use_quote_delim: bool = true; na_value: string = ''; select_cols: list(int) = []",
          OP_STATE(DecodeCsv, decode_csv_init), .destroy = decode_csv_destroy, .cpu = decode_csv_cpu}, );
