/* Example messages from protobuf's JSON form to its binary one. */
#include <jansson.h>

#include "common/memory.h"
#include "kernels/parse/base64.h"
#include "kernels/parse/value-list.h"
#include "kernels/parse/wire.h"
#include "kernels/strings/number.h"
#include "kernels/strings/rewrite.h"

/* jansson allocates for itself, so this many times the text's size is set aside while it works. */
#define TREE_EXPANSION 32

static Span span_of_json(const json_t *string) {
    return (Span){json_string_value(string), json_string_length(string)};
}

/* Of a message with a single field. `ret` is NULL if the message or the field is absent. */
static int only_member(const json_t *message, const char *name, json_type type, json_t **ret, Status *status) {
    json_t *member = json_object_get(message, name);
    if (message && !json_is_null(message) && (!json_is_object(message) || json_object_size(message) > !!member))
        return status_invalid(status, "Expected an object with no member but '%s'", name);
    if (member && !json_is_null(member) && json_typeof(member) != type)
        return status_invalid(status, "'%s' must be an %s", name, type == JSON_ARRAY ? "array" : "object");
    *ret = member;
    return 0;
}

static int append_number(const json_t *value, int kind, Buffer *out) {
    if (kind == FEATURE_FLOAT_LIST) {
        float number = (float)json_number_value(value);
        if (!json_is_number(value) && !(json_is_string(value) && number_parse(span_of_json(value), DT_FLOAT, &number)))
            return status_invalid(out->status, "A value is not a float");
        buffer_append(out, &number, sizeof number);
        return 0;
    }
    double real = json_real_value(value);
    bool is_whole = json_is_real(value) && ABS(real) <= 0x1p53 && real == (double)(int64_t)real;
    int64_t number = is_whole ? (int64_t)real : json_integer_value(value);
    if (!is_whole && !json_is_integer(value) &&
        !(json_is_string(value) && number_parse(span_of_json(value), DT_INT64, &number)))
        return status_invalid(out->status, "A value is not an int64");
    buffer_append_varint(out, number);
    return 0;
}

static int append_list(const json_t *message, int kind, Buffer *feature) {
    json_t *values;
    TRY(only_member(message, "value", JSON_ARRAY, &values, feature->status));
    BUFFER(list, feature->status);
    BUFFER(item, feature->status);
    for (size_t i = 0; i < json_array_size(values); i++) {
        const json_t *value = json_array_get(values, i);
        if (kind != FEATURE_BYTES_LIST) {
            TRY(append_number(value, kind, &item));
            continue;
        }
        if (!json_is_string(value))
            return status_invalid(feature->status, "A value is not a string");
        TRY(base64_decode(span_of_json(value), false, &item));
        wire_move(&list, 1, &item);
    }
    if (item.size > 0 || item.failed)
        wire_move(&list, 1, &item);
    wire_move(feature, kind, &list);
    return 0;
}

static int append_feature(json_t *message, Buffer *feature) {
    static const char *const names[] = {"bytesList",  "bytes_list", "floatList",
                                        "float_list", "int64List",  "int64_list"};
    if (json_is_object(message) && json_object_size(message) == 0)
        return 0;
    for (int i = 0; json_object_size(message) == 1 && i < (int)G_N_ELEMENTS(names); i++)
        if (json_object_get(message, names[i]))
            return append_list(json_object_get(message, names[i]), FEATURE_BYTES_LIST + i / 2, feature);
    return status_invalid(feature->status, "Expected one of bytesList, floatList and int64List");
}

static int append_example(Span text, Buffer *out) {
    json_error_t error;
    json_auto_t *example = json_loadb(text.data, text.size, 0, &error);
    if (!example)
        return status_invalid(out->status, "%s, at byte %d", error.text, error.position);
    json_t *features, *map, *value;
    TRY(only_member(example, "features", JSON_OBJECT, &features, out->status));
    TRY(only_member(features, "feature", JSON_OBJECT, &map, out->status));
    BUFFER(entries, out->status);
    BUFFER(entry, out->status);
    BUFFER(feature, out->status);
    const char *key;
    json_object_foreach (map, key, value) {
        if (append_feature(value, &feature) < 0)
            return status_prefix(out->status, "Feature '%.200s'", key);
        wire_append(&entry, 1, (Span){key, strlen(key)});
        wire_move(&entry, 2, &feature);
        wire_move(&entries, 1, &entry);
    }
    if (json_is_object(features))
        wire_move(out, 1, &entries);
    return 0;
}

static int decode_json(Call *call, Span text, Buffer *out) {
    span_skip(&text, UTF8_BYTE_ORDER_MARK);
    void *set_aside = memory_alloc(text.size * TREE_EXPANSION, call->status);
    int result = set_aside ? append_example(text, out) : -1;
    memory_free(set_aside, text.size * TREE_EXPANSION);
    return result < 0 ? status_prefix(call->status, "Error while parsing JSON") : 0;
}

OP_TABLE({"DecodeJSONExample", "json_examples: string -> binary_examples: string", REWRITES_EACH(decode_json)}, );
