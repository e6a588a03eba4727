#include "ctl/message.h"

#include "common/memory.h"
#include "common/proto.h"

uint8_t *message_pack(const ProtobufCMessage *message, size_t *ret_size, Status *status) {
    size_t size = protobuf_c_message_get_packed_size(message);
    if (size > MESSAGE_BYTES_MAX) {
        status_invalid(status, "The request has %zu bytes, and the protocol's limit is 2 GiB", size);
        return NULL;
    }
    uint8_t *bytes = memory_alloc(size, status);
    if (bytes)
        *ret_size = protobuf_c_message_pack(message, bytes);
    return bytes;
}

void *message_unpack(const ProtobufCMessageDescriptor *type, ProtobufCBinaryData bytes, Arena *arena, Status *status) {
    void *message = proto_unpack(arena, type, bytes.data, bytes.len, status);
    if (!message && status->code == STATUS_INVALID_ARGUMENT)
        status->code = STATUS_DATA_LOSS;
    return message;
}
