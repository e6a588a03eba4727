#include "ctl/json.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/macros.h"

json_t *json_from_bytes(ProtobufCBinaryData bytes) {
    g_autoptr(GString) text = g_string_sized_new(bytes.len);
    for (size_t done = 0; done < bytes.len;) {
        const char *start = (const char *)bytes.data + done, *end;
        bool all_valid = g_utf8_validate_len(start, bytes.len - done, &end);
        g_string_append_len(text, start, end - start);
        done += end - start + !all_valid;
        if (all_valid)
            break;
        if (*end)
            g_string_append_printf(text, "\\x%02x", (unsigned char)*end);
        else
            g_string_append_c(text, '\0');
    }
    return json_stringn(text->str, text->len);
}

json_t *json_from_text(const char *text) {
    return json_from_bytes((ProtobufCBinaryData){strlen(text), (uint8_t *)text});
}

json_t *json_from_double(double number) {
    if (isfinite(number))
        return json_real(number);
    return json_string(isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity");
}

json_t *json_from_unsigned(uint64_t number) {
    return number <= INT64_MAX ? json_integer((json_int_t)number) : json_sprintf("%" PRIu64, number);
}

/* Item `index` of the array of a field's values. */
static json_t *from_value(ProtobufCType type, const void *values, size_t index) {
    switch (type) {
    case PROTOBUF_C_TYPE_INT32:
    case PROTOBUF_C_TYPE_SINT32:
    case PROTOBUF_C_TYPE_SFIXED32:
    case PROTOBUF_C_TYPE_ENUM: return json_integer(((const int32_t *)values)[index]);
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_SFIXED64: return json_integer(((const int64_t *)values)[index]);
    case PROTOBUF_C_TYPE_UINT32:
    case PROTOBUF_C_TYPE_FIXED32: return json_integer(((const uint32_t *)values)[index]);
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64: return json_from_unsigned(((const uint64_t *)values)[index]);
    case PROTOBUF_C_TYPE_FLOAT: return json_from_double(((const float *)values)[index]);
    case PROTOBUF_C_TYPE_DOUBLE: return json_from_double(((const double *)values)[index]);
    case PROTOBUF_C_TYPE_BOOL: return json_boolean(((const protobuf_c_boolean *)values)[index]);
    case PROTOBUF_C_TYPE_STRING: return json_from_text(((const char *const *)values)[index]);
    case PROTOBUF_C_TYPE_BYTES: return json_from_bytes(((const ProtobufCBinaryData *)values)[index]);
    case PROTOBUF_C_TYPE_MESSAGE: return json_from_message(((const ProtobufCMessage *const *)values)[index]);
    }
    g_assert_not_reached();
}

/* NULL if the field is not set. */
static json_t *from_field(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field) {
    const void *member = (const char *)message + field->offset;
    const void *quantifier = (const char *)message + field->quantifier_offset;
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        json_t *list = json_array();
        for (size_t i = 0; i < *(const size_t *)quantifier; i++)
            json_array_append_new(list, from_value(field->type, *(const void *const *)member, i));
        return list;
    }
    if ((field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) && *(const uint32_t *)quantifier != field->id)
        return NULL;
    if (field->type == PROTOBUF_C_TYPE_MESSAGE && !*(const void *const *)member)
        return NULL;
    return from_value(field->type, member, 0);
}

json_t *json_from_message(const ProtobufCMessage *message) {
    json_t *object = json_object();
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        json_t *value = from_field(message, field);
        if (value)
            json_object_set_new(object, field->name, value);
    }
    return object;
}
