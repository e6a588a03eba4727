#include "common/proto.h"

void *proto_alloc(Arena *arena, const ProtobufCMessageDescriptor *type, Status *status) {
    void *message = arena_alloc(arena, 1, type->sizeof_message, status);
    if (message)
        protobuf_c_message_init(type, message);
    return message;
}

void *proto_alloc_list(Arena *arena, const ProtobufCMessageDescriptor *type, size_t count, Status *status) {
    void **list = arena_new(arena, void *, count, status);
    for (size_t i = 0; list && i < count; i++)
        if (!(list[i] = proto_alloc(arena, type, status)))
            return NULL;
    return list;
}

/* An empty nested message, of 2 bytes, takes a few hundred. Only a field that is sent again and again takes more,
 * because protobuf-c copies its lists each time. */
#define MAX_EXPANSION 256
#define EXPANSION_ALLOWANCE 65536

typedef struct Unpacking {
    Arena *arena;
    Status *status;
    size_t allowed;
    bool out_of_memory;
} Unpacking;

static void *allocate(void *context, size_t size) {
    Unpacking *unpacking = context;
    if (size > unpacking->allowed)
        return NULL;
    unpacking->allowed -= size;
    void *block = arena_alloc(unpacking->arena, 1, size, unpacking->status);
    unpacking->out_of_memory |= !block;
    return block;
}

static void keep(void *context, void *block) {
}

void *proto_unpack(Arena *arena, const ProtobufCMessageDescriptor *type, const void *data, size_t size,
                   Status *status) {
    Unpacking unpacking = {arena, status, size * MAX_EXPANSION + EXPANSION_ALLOWANCE};
    void *message = protobuf_c_message_unpack(type, &(ProtobufCAllocator){allocate, keep, &unpacking}, size, data);
    if (!message && !unpacking.out_of_memory)
        status_invalid(status, "The bytes are not a valid %s message", type->name);
    return message;
}
