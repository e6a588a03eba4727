#include "daemon/bus/arguments.h"

#include <errno.h>

#include "common/text.h"
#include "common/varint.h"
#include "proto/tensor.pb-c.h"

/* A bus takes 32 MiB by default. */
#define MESSAGE_BYTES_MAX (24 << 20)
/* The most that a value adds besides its bytes, in length and padding. */
#define VALUE_OVERHEAD 16

#define CHECK(expression) \
    do { \
        int checked = (expression); \
        if (checked < 0) \
            return checked; \
    } while (0)

typedef struct Writer {
    sd_bus_message *out;
    size_t bytes;
} Writer;

static char type_code(const ProtobufCFieldDescriptor *field) {
    const ProtobufCMessageDescriptor *nested = field->descriptor;
    switch (field->type) {
    case PROTOBUF_C_TYPE_INT32: return SD_BUS_TYPE_INT32;
    case PROTOBUF_C_TYPE_INT64: return SD_BUS_TYPE_INT64;
    case PROTOBUF_C_TYPE_DOUBLE: return SD_BUS_TYPE_DOUBLE;
    case PROTOBUF_C_TYPE_BOOL: return SD_BUS_TYPE_BOOLEAN;
    case PROTOBUF_C_TYPE_STRING: return SD_BUS_TYPE_STRING;
    case PROTOBUF_C_TYPE_BYTES: return SD_BUS_TYPE_ARRAY;
    case PROTOBUF_C_TYPE_MESSAGE:
        return g_str_equal(nested->package_name, "flowd") || nested == &named_tensor_proto__descriptor
                   ? SD_BUS_TYPE_STRUCT
                   : SD_BUS_TYPE_ARRAY;
    default: g_error("The field %s has a type that is not mapped to D-Bus", field->name);
    }
}

static Arguments members_of(const ProtobufCFieldDescriptor *field) {
    const ProtobufCMessageDescriptor *type = field->descriptor;
    return (Arguments){type, type->n_fields};
}

static void value_signature(const ProtobufCFieldDescriptor *field, GString *signature) {
    char code = type_code(field);
    if (code == SD_BUS_TYPE_STRUCT) {
        g_string_append_c(signature, '(');
        arguments_signature(members_of(field), signature);
        g_string_append_c(signature, ')');
    } else {
        g_string_append(signature, code == SD_BUS_TYPE_ARRAY ? "ay" : (char[]){code, 0});
    }
}

void field_signature(const ProtobufCFieldDescriptor *field, GString *signature) {
    if (field->label == PROTOBUF_C_LABEL_REPEATED)
        g_string_append_c(signature, SD_BUS_TYPE_ARRAY);
    value_signature(field, signature);
}

void arguments_signature(Arguments arguments, GString *signature) {
    for (unsigned i = 0; i < arguments.count; i++)
        field_signature(&arguments.type->fields[i], signature);
}

void arguments_names(Arguments arguments, GString *names) {
    for (unsigned i = 0; i < arguments.count; i++)
        g_string_append_c(g_string_append(names, arguments.type->fields[i].name), '\0');
}

static int make_room(Writer *writer, size_t bytes) {
    writer->bytes += bytes + VALUE_OVERHEAD;
    return writer->bytes > MESSAGE_BYTES_MAX ? -EMSGSIZE : 0;
}

/* sd-bus refuses more than invalid UTF-8, and one such name must not spoil a whole list. */
static int write_string(Writer *writer, const char *text) {
    g_autofree char *escaped = text_escape(text);
    CHECK(make_room(writer, strlen(escaped)));
    return sd_bus_message_append_basic(writer->out, SD_BUS_TYPE_STRING, escaped);
}

static int write_serialised(Writer *writer, const ProtobufCMessage *message) {
    size_t size = message ? protobuf_c_message_get_packed_size(message) : 0;
    void *space;
    CHECK(make_room(writer, size));
    CHECK(sd_bus_message_append_array_space(writer->out, SD_BUS_TYPE_BYTE, size, &space));
    if (size > 0)
        protobuf_c_message_pack(message, space);
    return 0;
}

static int write_bytes(Writer *writer, ProtobufCBinaryData bytes) {
    CHECK(make_room(writer, bytes.len));
    return sd_bus_message_append_array(writer->out, SD_BUS_TYPE_BYTE, bytes.data, bytes.len);
}

static int write_fields(Writer *writer, Arguments arguments, const ProtobufCMessage *message);

/* One that is not set shows its defaults. */
static int write_struct(Writer *writer, Arguments members, const ProtobufCMessage *message) {
    g_autofree ProtobufCMessage *blank = NULL;
    if (!message) {
        message = blank = g_malloc(members.type->sizeof_message);
        protobuf_c_message_init(members.type, blank);
    }
    g_autoptr(GString) contents = g_string_new(NULL);
    arguments_signature(members, contents);
    CHECK(sd_bus_message_open_container(writer->out, SD_BUS_TYPE_STRUCT, contents->str));
    CHECK(write_fields(writer, members, message));
    return sd_bus_message_close_container(writer->out);
}

static int write_value(Writer *writer, const ProtobufCFieldDescriptor *field, const void *values, size_t index) {
    char code = type_code(field);
    CHECK(make_room(writer, 0));
    if (field->type == PROTOBUF_C_TYPE_BYTES)
        return write_bytes(writer, ((const ProtobufCBinaryData *)values)[index]);
    switch (code) {
    case SD_BUS_TYPE_STRING: return write_string(writer, ((const char *const *)values)[index]);
    case SD_BUS_TYPE_ARRAY: return write_serialised(writer, ((const void *const *)values)[index]);
    case SD_BUS_TYPE_STRUCT: return write_struct(writer, members_of(field), ((const void *const *)values)[index]);
    case SD_BUS_TYPE_INT64:
    case SD_BUS_TYPE_DOUBLE: return sd_bus_message_append_basic(writer->out, code, (const int64_t *)values + index);
    default: return sd_bus_message_append_basic(writer->out, code, (const int32_t *)values + index);
    }
}

static int write_field(Writer *writer, const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field) {
    const void *member = (const char *)message + field->offset;
    if (field->label != PROTOBUF_C_LABEL_REPEATED)
        return write_value(writer, field, member, 0);
    g_autoptr(GString) element = g_string_new(NULL);
    value_signature(field, element);
    CHECK(make_room(writer, 0));
    CHECK(sd_bus_message_open_container(writer->out, SD_BUS_TYPE_ARRAY, element->str));
    for (size_t i = 0; i < G_STRUCT_MEMBER(size_t, message, field->quantifier_offset); i++)
        CHECK(write_value(writer, field, *(const void *const *)member, i));
    return sd_bus_message_close_container(writer->out);
}

static int write_fields(Writer *writer, Arguments arguments, const ProtobufCMessage *message) {
    for (unsigned i = 0; i < arguments.count; i++)
        CHECK(write_field(writer, message, &arguments.type->fields[i]));
    return 0;
}

int field_append(sd_bus_message *out, const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field) {
    return write_field(&(Writer){out}, message, field);
}

int arguments_append(sd_bus_message *out, Arguments arguments, const ProtobufCMessage *message) {
    return write_fields(&(Writer){out}, arguments, message);
}

static void put_varint(GByteArray *wire, uint64_t value) {
    uint8_t bytes[VARINT_MAX_BYTES];
    g_byte_array_append(wire, bytes, varint_write(bytes, value) - bytes);
}

static int put_field(GByteArray *wire, const ProtobufCFieldDescriptor *field, ProtobufCWireType type, const void *data,
                     uint64_t size_or_value) {
    put_varint(wire, field->id << 3 | type);
    if (type != PROTOBUF_C_WIRE_TYPE_64BIT)
        put_varint(wire, size_or_value);
    if (type != PROTOBUF_C_WIRE_TYPE_VARINT)
        g_byte_array_append(wire, data, size_or_value);
    return 0;
}

static int read_struct(sd_bus_message *in, const ProtobufCFieldDescriptor *field, GByteArray *wire) {
    g_autoptr(GByteArray) nested = g_byte_array_new();
    CHECK(sd_bus_message_enter_container(in, SD_BUS_TYPE_STRUCT, NULL));
    CHECK(arguments_read(in, members_of(field), nested));
    CHECK(sd_bus_message_exit_container(in));
    return put_field(wire, field, PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED, nested->data, nested->len);
}

static int read_value(sd_bus_message *in, const ProtobufCFieldDescriptor *field, GByteArray *wire) {
    char code = type_code(field);
    if (code == SD_BUS_TYPE_STRUCT)
        return read_struct(in, field, wire);
    union {
        const void *data;
        int32_t narrow;
        int64_t wide;
    } value;
    size_t size = 0;
    CHECK(code == SD_BUS_TYPE_ARRAY ? sd_bus_message_read_array(in, SD_BUS_TYPE_BYTE, &value.data, &size)
                                    : sd_bus_message_read_basic(in, code, &value));
    switch (code) {
    case SD_BUS_TYPE_ARRAY: return put_field(wire, field, PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED, value.data, size);
    case SD_BUS_TYPE_STRING:
        return put_field(wire, field, PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED, value.data, strlen(value.data));
    case SD_BUS_TYPE_DOUBLE: return put_field(wire, field, PROTOBUF_C_WIRE_TYPE_64BIT, &value, sizeof(double));
    case SD_BUS_TYPE_INT64: return put_field(wire, field, PROTOBUF_C_WIRE_TYPE_VARINT, NULL, value.wide);
    default: return put_field(wire, field, PROTOBUF_C_WIRE_TYPE_VARINT, NULL, (int64_t)value.narrow);
    }
}

static int read_array(sd_bus_message *in, const ProtobufCFieldDescriptor *field, GByteArray *wire) {
    CHECK(sd_bus_message_enter_container(in, SD_BUS_TYPE_ARRAY, NULL));
    while (sd_bus_message_at_end(in, false) == 0)
        CHECK(read_value(in, field, wire));
    return sd_bus_message_exit_container(in);
}

int arguments_read(sd_bus_message *in, Arguments arguments, GByteArray *wire) {
    for (const ProtobufCFieldDescriptor *field = arguments.type->fields;
         field < arguments.type->fields + arguments.count; field++)
        CHECK(field->label == PROTOBUF_C_LABEL_REPEATED ? read_array(in, field, wire) : read_value(in, field, wire));
    return 0;
}
