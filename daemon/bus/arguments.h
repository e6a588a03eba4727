/* Protobuf messages as D-Bus arguments. Each field is one argument, a repeated field an array, and a nested message a
 * struct. TensorFlow's own messages can be recursive, which a signature cannot, so they stay serialised, as bytes.
 *
 * Functions that return an int return a negative errno on failure. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "common/bus.h"

/* The first `count` fields of a message. */
typedef struct Arguments {
    const ProtobufCMessageDescriptor *type;
    unsigned count;
} Arguments;

void field_signature(const ProtobufCFieldDescriptor *field, GString *signature);
void arguments_signature(Arguments arguments, GString *signature);
/* Each is followed by a NUL. */
void arguments_names(Arguments arguments, GString *names);

int field_append(sd_bus_message *out, const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field);
/* -EMSGSIZE if the bus might not take the result. */
int arguments_append(sd_bus_message *out, Arguments arguments, const ProtobufCMessage *message);
/* Translates to protobuf's wire format, so that a request meets the same decoder and limits as on gRPC. */
int arguments_read(sd_bus_message *in, Arguments arguments, GByteArray *wire);
