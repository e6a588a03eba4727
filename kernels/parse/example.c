/* A first pass finds and counts each example's values, which gives the results' sizes and each example's place in
 * them. A second copies the values. Both spread the examples over threads; only strings are made on one.
 *
 * A feature list has any number of steps, and a plain feature is treated as having one. */
#include "kernels/parse/example.h"

#include "common/memory.h"
#include "kernels/array/access.h"
#include "kernels/parallel.h"
#include "kernels/parse/value-list.h"
#include "kernels/parse/wire.h"
#include "kernels/strings/hash.h"

/* Example has only the first. */
enum { FIELD_FEATURES = 1, FIELD_FEATURE_LISTS = 2 };

/* One feature of one example. */
typedef struct Cell {
    ValueList found; /* A Feature or FeatureList message, or no data. Once counted, a plain feature's list. */
    uint32_t count, steps, widest;
    int64_t first, first_step;
} Cell;

/* One feature of all examples. */
typedef struct Column {
    int64_t stride; /* If dense: the values in a step, or in a row of a feature of variable length. */
    int64_t count, steps, widest, longest;
    int64_t room; /* If dense: the values that each example has in the result. */
} Column;

typedef struct Parser {
    const Tensor *serialized, *names;
    const Feature *features;
    int count;
    bool batched, has_lists, has_strings;
    ParsedFeature *results;
    _Atomic int64_t first_bad;

    void *block;
    size_t block_size;
    Column *columns;
    Cell *cells;
    int *slots; /* A hash table of features' numbers plus one. */
    size_t mask;
} Parser;

static void parser_clear(Parser *parser) {
    memory_free(parser->block, parser->block_size);
}

void parsed_features_clear(ParsedFeature *parsed, int count) {
    for (int i = 0; i < count; i++)
        for (int part = 0; part < FEATURE_PARTS; part++)
            tensor_unref(g_steal_pointer(&parsed[i].parts[part]));
}

static bool has_variable_length(const Feature *feature) {
    return !feature->is_list && feature->shape->rank > 0 && feature->shape->dims[0] == SHAPE_UNKNOWN;
}

static int check_feature(const Feature *feature, Column *column, Status *status) {
    if (!dtype_in(feature->dtype, TYPE(DT_FLOAT) | TYPE(DT_INT64) | TYPE(DT_STRING)))
        return status_invalid(status, "Examples hold no %s values", dtype_name(feature->dtype));
    if (feature->form == FEATURE_RAGGED && !dtype_in(feature->split_type, TYPES_INDEX))
        return status_invalid(status, "Row splits cannot be %s", dtype_name(feature->split_type));
    if (feature->form != FEATURE_DENSE)
        return 0;
    Shape row = *feature->shape;
    if (row.rank == SHAPE_UNKNOWN)
        return status_invalid(status, "Its shape has unknown rank");
    if (has_variable_length(feature))
        row.dims[0] = 1;
    TRY(column->stride = shape_count(&row, status));
    if (feature->is_list)
        return 0;
    const Tensor *fallback = feature->fallback;
    if (fallback->dtype != feature->dtype)
        return status_invalid(status, "Its default is %s, not %s", dtype_name(fallback->dtype),
                              dtype_name(feature->dtype));
    if (!has_variable_length(feature))
        return fallback->count == 0 ? 0 : check_shape(fallback, feature->shape, "Its default", status);
    if (fallback->count != 1)
        return status_invalid(status, "Its length varies, so its default must contain a single element to pad with");
    return 0;
}

static int parser_prepare(Parser *parser, Status *status) {
    size_t slots = (size_t)4 << g_bit_storage(parser->count), cell_bytes;
    size_t fixed_bytes = parser->count * sizeof(Column) + slots * sizeof(int);
    if (__builtin_mul_overflow(parser->serialized->count, parser->count * sizeof(Cell), &cell_bytes))
        cell_bytes = SIZE_MAX;
    parser->block_size = fixed_bytes + MIN(cell_bytes, SIZE_MAX / 2);
    if (!(parser->block = memory_alloc(parser->block_size, status)))
        return -1;
    memset(parser->block, 0, fixed_bytes);
    parser->columns = parser->block;
    parser->slots = (int *)(parser->columns + parser->count);
    parser->cells = (Cell *)(parser->slots + slots);
    parser->mask = slots - 1;
    for (int i = 0; i < parser->count; i++) {
        const Feature *feature = &parser->features[i];
        if (check_feature(feature, &parser->columns[i], status) < 0)
            return status_prefix(status, "Feature '%.*s'", SPAN_SHOWN(feature->key));
        parser->has_lists |= feature->is_list;
        parser->has_strings |= feature->dtype == DT_STRING;
        size_t at = hash_murmur(feature->key.data, feature->key.size);
        while (parser->slots[at & parser->mask])
            at++;
        parser->slots[at & parser->mask] = i + 1;
    }
    return 0;
}

/* Of entries with one key the last counts, as in any protobuf map; but for a dense feature, not an empty one. */
static bool locate_in_map(const Parser *parser, Span map, bool of_lists, Cell *cells) {
    for (WireField entry; wire_next(&map, &entry);) {
        Span key = SPAN(""), value = key;
        if (entry.tag != WIRE_TAG(1, WIRE_BYTES))
            return false;
        for (WireField field; wire_next(&entry.bytes, &field);)
            if (field.tag == WIRE_TAG(1, WIRE_BYTES))
                key = field.bytes;
            else if (field.tag == WIRE_TAG(2, WIRE_BYTES))
                value = field.bytes;
            else
                return false;
        if (entry.bytes.size > 0)
            return false;
        for (size_t at = hash_murmur(key.data, key.size); parser->slots[at & parser->mask]; at++) {
            int i = parser->slots[at & parser->mask] - 1;
            const Feature *feature = &parser->features[i];
            if (feature->is_list == of_lists && span_equal(feature->key, key) &&
                (value.size > 0 || of_lists || feature->form != FEATURE_DENSE))
                cells[i].found = (ValueList){value.data, (uint32_t)value.size};
        }
    }
    return map.size == 0;
}

static bool locate(const Parser *parser, Span message, Cell *cells) {
    if (message.size > INT32_MAX)
        return false;
    for (WireField field; wire_next(&message, &field);) {
        bool of_lists = parser->has_lists && field.tag == WIRE_TAG(FIELD_FEATURE_LISTS, WIRE_BYTES);
        if ((of_lists || field.tag == WIRE_TAG(FIELD_FEATURES, WIRE_BYTES)) &&
            !locate_in_map(parser, field.bytes, of_lists, cells))
            return false;
    }
    return message.size == 0;
}

/* Clients match on the start of these messages, down to the double spaces. */
#define refuse(feature, label, index, status, format, ...) \
    status_invalid(status, label ": %.*s, Index: %" PRId64 ".  " format, SPAN_SHOWN((feature)->key), (int64_t)(index), \
                   ##__VA_ARGS__)

static int refuse_count(const Feature *feature, int64_t count, int64_t index, Status *status) {
    const char *kind = feature->dtype == DT_STRING ? "bytes" : dtype_name(feature->dtype);
    if (has_variable_length(feature))
        return refuse(feature, "Key", index, status,
                      "Number of %s values is not a multiple of stride length. For key %.*s: %" PRId64
                      " values do not fill shape %s",
                      kind, SPAN_SHOWN(feature->key), count, SHAPE_TEXT(feature->shape));
    return refuse(feature, "Key", index, status,
                  "Number of %s values != expected.  values size: %" PRId64
                  " but output shape: %s. Can't parse serialized Example",
                  kind, count, SHAPE_TEXT(feature->shape));
}

/* `index` is the step's in a list, and otherwise the example's. */
static inline int count_step(const Feature *feature, int64_t stride, Span message, int64_t index, Cell *cell,
                             ValueList *list, Status *status) {
    int64_t count = value_list_open(message, list) ? value_list_count(*list) : -1;
    if (count < 0)
        return refuse(feature, "Key", index, status, "Can't parse serialized Example: the feature is damaged");
    if (list->dtype != DT_INVALID && list->dtype != feature->dtype)
        return status_invalid(status,
                              "%s: %.*s, Index: %" PRId64 ".  Data types don't match. Expected type: %s, not %s",
                              feature->is_list ? "Feature list" : "Key", SPAN_SHOWN(feature->key), index,
                              dtype_name(feature->dtype), dtype_name(list->dtype));
    if (feature->form == FEATURE_DENSE && count != stride &&
        !(has_variable_length(feature) && stride > 0 && count % stride == 0))
        return refuse_count(feature, count, index, status);
    cell->count += count;
    cell->widest = MAX(cell->widest, count);
    cell->steps++;
    return 0;
}

static int check_absence(const Feature *feature, Status *status) {
    if (feature->form != FEATURE_DENSE || (feature->is_list ? feature->may_be_absent : feature->fallback->count > 0))
        return 0;
    if (feature->is_list)
        return status_invalid(
            status, "Feature list '%.*s' is required but could not be found. Set allow_missing to read it as empty",
            SPAN_SHOWN(feature->key));
    return status_invalid(status, "Feature: %.*s (data type: %s) is required but could not be found",
                          SPAN_SHOWN(feature->key), dtype_name(feature->dtype));
}

static int count_example(const Parser *parser, int64_t example, Status *status) {
    Cell *cells = parser->cells + example * parser->count;
    memset(cells, 0, parser->count * sizeof *cells);
    if (!locate(parser, tensor_span(parser->serialized, example), cells))
        return status_invalid(status, "Could not parse example input: its %zu bytes are not a valid message",
                              tensor_span(parser->serialized, example).size);
    for (int i = 0; i < parser->count; i++) {
        const Feature *feature = &parser->features[i];
        int64_t stride = parser->columns[i].stride;
        Cell *cell = &cells[i];
        Span message = {cell->found.data, cell->found.size};
        if (!message.data) {
            TRY(check_absence(feature, status));
        } else if (!feature->is_list) {
            TRY(count_step(feature, stride, message, example, cell, &cell->found, status));
        } else {
            for (WireField step; wire_next(&message, &step);)
                TRY(count_step(feature, stride, step.bytes, cell->steps, cell, &(ValueList){0}, status));
            if (message.size > 0)
                return refuse(feature, "Feature list", cell->steps, status, "The list is damaged");
        }
    }
    return 0;
}

static void count_range(void *context, int64_t begin, int64_t end) {
    Parser *parser = context;
    STATUS(own);
    while (begin < end && count_example(parser, begin, &own) == 0)
        begin++;
    for (int64_t known = parser->first_bad; begin < end && begin < known;)
        atomic_compare_exchange_weak(&parser->first_bad, &known, begin);
}

static int report_first_bad(const Parser *parser, Status *status) {
    STATUS(cause);
    count_example(parser, parser->first_bad, &cause);
    if (parser->names && parser->names->count > 0)
        return status_invalid(status, "Name: %.*s, %s", SPAN_SHOWN(tensor_span(parser->names, parser->first_bad)),
                              cause.message);
    if (parser->batched)
        return status_invalid(status, "Example %" PRId64 " of the batch: %s", parser->first_bad, cause.message);
    return status_copy(status, &cause);
}

static void place_cells(const Parser *parser) {
    Cell *cell = parser->cells;
    for (int64_t example = 0; example < parser->serialized->count; example++)
        for (Column *column = parser->columns; column < parser->columns + parser->count; column++, cell++) {
            cell->first = column->count;
            cell->first_step = column->steps;
            column->count += cell->count;
            column->steps += cell->steps;
            column->widest = MAX(column->widest, cell->widest);
            column->longest = MAX(column->longest, cell->steps);
        }
}

static int make_part(ParsedFeature *result, FeaturePart part, DType dtype, const Shape *shape, Status *status) {
    return (result->parts[part] = tensor_new(dtype, shape, status)) ? 0 : -1;
}

static int make_dense(const Parser *parser, const Feature *feature, Column *column, ParsedFeature *result,
                      Status *status) {
    Shape shape = parser->serialized->shape;
    if (feature->is_list) {
        TRY(make_part(result, PART_LENGTHS, DT_INT64, &shape, status));
        TRY(shape_append(&shape, column->longest, status));
    }
    TRY(shape_extend(&shape, feature->shape, 0, feature->shape->rank, status));
    if (has_variable_length(feature))
        shape.dims[parser->batched] = column->stride ? column->widest / column->stride : 0;
    TRY(make_part(result, PART_VALUES, feature->dtype, &shape, status));
    column->room = shape_product(&shape, parser->batched, shape.rank);
    return 0;
}

static int make_sparse(const Parser *parser, const Feature *feature, const Column *column, ParsedFeature *result,
                       Status *status) {
    Shape shape = parser->serialized->shape;
    if (feature->is_list)
        shape.dims[shape.rank++] = column->longest;
    shape.dims[shape.rank++] = column->widest;
    TRY(make_part(result, PART_INDICES, DT_INT64, SHAPE(column->count, shape.rank), status));
    TRY(make_part(result, PART_SHAPE, DT_INT64, SHAPE(shape.rank), status));
    memcpy(result->parts[PART_SHAPE]->data, shape.dims, shape.rank * sizeof *shape.dims);
    return 0;
}

static int make_ragged(const Parser *parser, const Feature *feature, const Column *column, ParsedFeature *result,
                       Status *status) {
    if (feature->split_type == DT_INT32 && MAX(column->count, column->steps) > INT32_MAX)
        return status_invalid(status, "Feature '%.*s' has too many values for int32 row splits",
                              SPAN_SHOWN(feature->key));
    int64_t examples = parser->serialized->count;
    TRY(make_part(result, PART_SPLITS, feature->split_type, SHAPE(parser->batched ? examples + 1 : 0), status));
    if (parser->batched)
        tensor_set_index(result->parts[PART_SPLITS], examples, feature->is_list ? column->steps : column->count);
    if (!feature->is_list)
        return 0;
    TRY(make_part(result, PART_STEP_SPLITS, feature->split_type, SHAPE(column->steps + 1), status));
    tensor_set_index(result->parts[PART_STEP_SPLITS], column->steps, column->count);
    return 0;
}

static int make_results(const Parser *parser, Status *status) {
    for (int i = 0; i < parser->count; i++) {
        const Feature *feature = &parser->features[i];
        Column *column = &parser->columns[i];
        ParsedFeature *result = &parser->results[i];
        if (feature->form == FEATURE_DENSE) {
            TRY(make_dense(parser, feature, column, result, status));
        } else {
            TRY((feature->form == FEATURE_SPARSE ? make_sparse : make_ragged)(parser, feature, column, result, status));
            TRY(make_part(result, PART_VALUES, feature->dtype, SHAPE(column->count), status));
        }
        result->parts[PART_VALUES]->borrows_elements = false; /* It has none yet. */
    }
    return 0;
}

static void pad(const Feature *feature, Tensor *values, int64_t at, int64_t end) {
    const Tensor *fallback = feature->fallback;
    if (feature->is_list) {
        memset(element_at(values, at), 0, (end - at) * dtype_size(values->dtype));
        return;
    }
    for (int64_t from = 0, stride = fallback->count > 1; at < end; at++, from += stride) {
        copy_item(element_at(values, at), element_at(fallback, from), dtype_size(values->dtype));
        if (values->dtype == DT_STRING)
            object_ref(tensor_object(values, at));
    }
}

static void write_indices(Tensor *indices, int64_t at, int64_t count, const int64_t *prefix) {
    int64_t depth = indices->shape.dims[1] - 1, *out = (int64_t *)indices->data + at * (depth + 1);
    for (int64_t i = 0; i < count; i++) {
        if (depth > 0)
            *out++ = prefix[0];
        if (depth > 1)
            *out++ = prefix[1];
        *out++ = i;
    }
}

static int copy_cell(const Parser *parser, int64_t example, int i, Buffer *unfilled) {
    const Feature *feature = &parser->features[i];
    const Cell *cell = &parser->cells[example * parser->count + i];
    Tensor *const *parts = parser->results[i].parts;
    int64_t room = parser->columns[i].room, at = feature->form == FEATURE_DENSE ? example * room : cell->first;
    if (parts[PART_LENGTHS])
        tensor_set_index(parts[PART_LENGTHS], example, cell->steps);
    if (parts[PART_SPLITS] && parser->batched)
        tensor_set_index(parts[PART_SPLITS], example, feature->is_list ? cell->first_step : at);

    ValueList list = cell->found;
    Span steps = {list.data, list.size};
    for (int64_t step = 0; step < cell->steps; step++) {
        WireField field;
        if (feature->is_list && wire_next(&steps, &field))
            value_list_open(field.bytes, &list);
        int64_t count = value_list_read(list, parts[PART_VALUES], at, unfilled);
        TRY(count);
        if (parts[PART_INDICES])
            write_indices(parts[PART_INDICES], at, count, (int64_t[]){parser->batched ? example : step, step});
        if (parts[PART_STEP_SPLITS])
            tensor_set_index(parts[PART_STEP_SPLITS], cell->first_step + step, at);
        at += count;
    }
    if (feature->form == FEATURE_DENSE && cell->count < room)
        pad(feature, parts[PART_VALUES], at, (example + 1) * room);
    return 0;
}

/* The strings, or with `unfilled` NULL the numbers. */
static int copy_cells(const Parser *parser, int64_t begin, int64_t end, Buffer *unfilled) {
    for (int64_t example = begin; example < end; example++)
        for (int i = 0; i < parser->count; i++)
            if ((parser->features[i].dtype == DT_STRING) == (unfilled != NULL))
                TRY(copy_cell(parser, example, i, unfilled));
    return 0;
}

static void copy_numbers(void *parser, int64_t begin, int64_t end) {
    copy_cells(parser, begin, end, NULL);
}

static int parse(Parser *parser, Status *status) {
    int64_t examples = parser->serialized->count;
    parser->first_bad = examples;
    TRY(parser_prepare(parser, status));
    double nanoseconds_each =
        20.0 * parser->count + (examples ? (double)tensor_span(parser->serialized, 0).size / 4 : 0);
    parallel_for(examples, nanoseconds_each, count_range, parser);
    if (parser->first_bad < examples)
        return report_first_bad(parser, status);
    place_cells(parser);
    TRY(make_results(parser, status));
    parallel_for(examples, nanoseconds_each, copy_numbers, parser);
    BUFFER(unfilled, status);
    if (parser->has_strings)
        TRY(copy_cells(parser, 0, examples, &unfilled));
    value_lists_finish(&unfilled);
    return 0;
}

int examples_parse(const Tensor *serialized, const Tensor *names, const Feature *features, int count,
                   ParsedFeature *ret, Status *status) {
    if (serialized->dtype != DT_STRING || serialized->shape.rank > 1)
        return status_invalid(status, "Expected serialized to be a scalar or vector of strings, not %s %s",
                              dtype_name(serialized->dtype), SHAPE_TEXT(&serialized->shape));
    if (names && names->count > 0)
        TRY(check_shape(names, &serialized->shape, "The examples' names", status));
    for (int i = 0; i < count; i++)
        ret[i] = (ParsedFeature){0};
    _cleanup_(parser_clear)
        Parser parser = {serialized, names, features, count, serialized->shape.rank, .results = ret};
    if (parse(&parser, status) == 0)
        return 0;
    parsed_features_clear(ret, count);
    return -1;
}
