#include "ctl/message.h"

static void message_free(void *message) {
    protobuf_c_message_free_unpacked(message, NULL);
}

void *message_unpack(const ProtobufCMessageDescriptor *type, ProtobufCBinaryData bytes, Arena *arena, Status *status) {
    ProtobufCMessage *message = protobuf_c_message_unpack(type, NULL, bytes.len, bytes.data);
    if (!message) {
        status_set(status, STATUS_DATA_LOSS, "Cannot decode a %s", type->name);
        return NULL;
    }
    return arena_adopt(arena, message, message_free, status) < 0 ? NULL : message;
}
