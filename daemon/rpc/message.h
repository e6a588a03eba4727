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

/* For every gRPC channel and server whose messages are read. gRPC would inflate without bound, and applies its own
 * limit only to a message that it holds in full, so message_receive() does both. */
#define RPC_RECEIVE_ARGS \
    RPC_INTEGER_ARG(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, -1), \
        RPC_INTEGER_ARG(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0)

/* Takes what came from another process, and decodes it within --max-message-size. */
void *message_receive(grpc_byte_buffer *buffer, const ProtobufCMessageDescriptor *type, Arena *arena, Status *status);
/* Whether it may have more than `bytes` once it is inflated. `buffer` may be NULL. */
bool message_may_exceed(grpc_byte_buffer *buffer, size_t bytes);

void *message_decode(grpc_byte_buffer *buffer, const ProtobufCMessageDescriptor *type, Arena *arena, Status *status);
/* Large fields are not copied, so `memory` must keep them alive. The buffer holds references to it. With
 * `memory` NULL everything is copied. */
grpc_byte_buffer *message_encode(const ProtobufCMessage *message, MessageMemory *memory, Status *status);
