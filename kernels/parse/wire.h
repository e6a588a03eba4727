/* Protobuf's encoding, for messages that are too many to unpack into structs. */
#pragma once

#include "common/varint.h"
#include "kernels/strings/buffer.h"
#include "kernels/strings/span.h"

typedef enum WireType { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 } WireType;
#define WIRE_TAG(number, type) ((uint64_t)(number) << 3 | (type))

typedef struct WireField {
    uint64_t tag;
    Span bytes; /* Of the value, without a length. */
} WireField;

static inline bool wire_varint(const uint8_t **at, const uint8_t *end, uint64_t *ret) {
    if (G_UNLIKELY(*at == end || **at >= 0x80))
        return varint_read(at, end, ret);
    *ret = *(*at)++;
    return true;
}

/* Takes the first field off `message`. False at the end, or before a damaged field, which it leaves there. */
static inline bool wire_next(Span *message, WireField *field) {
    const uint8_t *at = (const uint8_t *)message->data, *end = at + message->size;
    uint64_t size;
    if (at == end || !wire_varint(&at, end, &field->tag))
        return false;
    WireType type = field->tag & 7;
    if (G_LIKELY(type == WIRE_BYTES)) {
        if (!wire_varint(&at, end, &size))
            return false;
    } else if (type == WIRE_VARINT) {
        const uint8_t *after = at;
        if (!wire_varint(&after, end, &size))
            return false;
        size = after - at;
    } else {
        size = type == WIRE_FIXED32 ? 4 : type == WIRE_FIXED64 ? 8 : UINT64_MAX;
    }
    if (size > (size_t)(end - at))
        return false;
    field->bytes = (Span){(const char *)at, size};
    *message = span_between((const char *)at + size, (const char *)end);
    return true;
}

static inline void wire_append(Buffer *message, int number, Span bytes) {
    buffer_append_varint(message, WIRE_TAG(number, WIRE_BYTES));
    buffer_append_varint(message, bytes.size);
    buffer_append(message, bytes.data, bytes.size);
}

/* Appends what `part` holds as a field, and empties it. */
static inline void wire_move(Buffer *message, int number, Buffer *part) {
    message->failed |= part->failed;
    wire_append(message, number, (Span){part->data ?: "", part->size});
    part->size = 0;
}
