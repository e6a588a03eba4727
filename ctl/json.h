/* Everything that flowctl prints is JSON first, so tables and --json cannot drift apart. */
#pragma once

#include <jansson.h>
#include <protobuf-c/protobuf-c.h>

/* Keys are the field names. A message field or a member of a oneof appears only if it is set; all others always do. */
json_t *json_from_message(const ProtobufCMessage *message);

/* A string. Bytes that are not UTF-8, which JSON cannot hold, become \xNN. */
json_t *json_from_bytes(ProtobufCBinaryData bytes);
json_t *json_from_text(const char *text);
/* A number, or one of the strings "NaN", "Infinity" and "-Infinity". */
json_t *json_from_double(double number);
/* A number, or a string of digits from 2^63 on, where Jansson's integers end. */
json_t *json_from_unsigned(uint64_t number);
