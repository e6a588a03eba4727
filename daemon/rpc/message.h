/* Protobuf messages to and from gRPC's buffers, with one copy for a large tensor on its way in and none on its way out.
 */
#pragma once

#include <grpc/byte_buffer.h>

#include "common/proto.h"
#include "kernels/object.h"

/* Protobuf's own limit. */
#define MESSAGE_MAX_BYTES INT32_MAX

/* An arena that can be shared: it holds a decoded message, or what an outgoing one points to. */
typedef struct MessageMemory {
    Object object;
    Arena arena;
    max_align_t first_block[16]; /* Enough for a small call, of which thousands may be waiting. */
} MessageMemory;

MessageMemory *message_memory_new(void);

void *message_decode(grpc_byte_buffer *buffer, const ProtobufCMessageDescriptor *type, Arena *arena, Status *status);
/* Large fields are not copied, so `memory` must keep them alive. The buffer holds references to it. With
 * `memory` NULL everything is copied. */
grpc_byte_buffer *message_encode(const ProtobufCMessage *message, MessageMemory *memory, Status *status);
