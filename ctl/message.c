#include "ctl/message.h"

typedef struct Unpacking {
    Arena *arena;
    Status *status;
    bool out_of_memory;
} Unpacking;

static void *allocate(void *context, size_t size) {
    Unpacking *unpacking = context;
    void *block = arena_alloc(unpacking->arena, 1, size, unpacking->status);
    unpacking->out_of_memory |= !block;
    return block;
}

static void leave_to_arena(void *context, void *block) {
}

void *message_unpack(const ProtobufCMessageDescriptor *type, ProtobufCBinaryData bytes, Arena *arena, Status *status) {
    Unpacking unpacking = {arena, status};
    ProtobufCAllocator allocator = {allocate, leave_to_arena, &unpacking};
    ProtobufCMessage *message = protobuf_c_message_unpack(type, &allocator, bytes.len, bytes.data);
    if (!message && !unpacking.out_of_memory)
        status_set(status, STATUS_DATA_LOSS, "Cannot decode a %s", type->name);
    return message;
}
