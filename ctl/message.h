#pragma once

#include <protobuf-c/protobuf-c.h>

#include "common/arena.h"

/* Protocol buffers cannot be longer. */
#define MESSAGE_BYTES_MAX ((size_t)INT32_MAX)

/* Release the bytes with memory_free(). */
uint8_t *message_pack(const ProtobufCMessage *message, size_t *ret_size, Status *status);
/* The message lives in `arena`. NULL with DATA_LOSS if the bytes are not one. */
void *message_unpack(const ProtobufCMessageDescriptor *type, ProtobufCBinaryData bytes, Arena *arena, Status *status);
