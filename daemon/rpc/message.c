/* protobuf-c needs its input in one piece, copies every bytes field, and recurses as deep as the sender likes. So a
 * first pass walks the received slices. It bounds the depth, copies each large tensor_content straight into a Tensor,
 * and writes the rest to a "skeleton" for protobuf-c, with the Tensor's address in place of the content. */
#include "daemon/rpc/message.h"

#include <grpc/slice.h>
#include <grpc/slice_buffer.h>

#include "common/limits.h"
#include "common/memory.h"
#include "common/varint.h"
#include "kernels/block.h"

#define LARGE_BYTES 8192
#define TENSOR_CONTENT_FIELD 4
#define LIFTED_CONTENT_FIELD 500000000
/* A nested message's length is known only afterwards, so it is written as a varint of this fixed size. */
#define LENGTH_BYTES 5

enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 };

typedef struct Decoder {
    const grpc_slice *next_slice;
    const uint8_t *in, *in_end;
    size_t position;
    uint8_t *skeleton;
    size_t size, capacity;
    bool lifted;
    Arena *arena;
    Status *status;
} Decoder;

static int malformed(Decoder *decoder) {
    return status_invalid(decoder->status, "The message is malformed at byte %zu", decoder->position);
}

/* The caller has checked that the bytes are there. */
static void read_bytes(Decoder *decoder, uint8_t *out, size_t count) {
    decoder->position += count;
    while (count > 0) {
        if (decoder->in == decoder->in_end) {
            decoder->in = GRPC_SLICE_START_PTR(*decoder->next_slice);
            decoder->in_end = GRPC_SLICE_END_PTR(*decoder->next_slice);
            decoder->next_slice++;
        }
        size_t piece = MIN(count, (size_t)(decoder->in_end - decoder->in));
        out = mempcpy(out, decoder->in, piece);
        decoder->in += piece;
        count -= piece;
    }
}

static int read_varint(Decoder *decoder, size_t end, uint64_t *ret) {
    uint8_t bytes[VARINT_MAX_BYTES];
    size_t count = 0;
    for (; count < sizeof bytes && decoder->position < end && (count == 0 || bytes[count - 1] >= 0x80); count++)
        if (decoder->in != decoder->in_end) {
            bytes[count] = *decoder->in++;
            decoder->position++;
        } else {
            read_bytes(decoder, &bytes[count], 1);
        }
    const uint8_t *in = bytes;
    return varint_read(&in, bytes + count, ret) ? 0 : malformed(decoder);
}

/* Makes room for a tag, a varint and `count` more bytes. */
static int reserve(Decoder *decoder, size_t count) {
    size_t needed = decoder->size + (size_t)2 * VARINT_MAX_BYTES + count;
    if (needed <= decoder->capacity)
        return 0;
    size_t capacity = MAX(MAX(needed, 2 * decoder->capacity), 1024);
    uint8_t *larger = memory_alloc(capacity, decoder->status);
    if (!larger)
        return -1;
    if (decoder->skeleton)
        memcpy(larger, decoder->skeleton, decoder->size);
    memory_free(decoder->skeleton, decoder->capacity);
    decoder->skeleton = larger;
    decoder->capacity = capacity;
    return 0;
}

static void write_varint(Decoder *decoder, uint64_t value) {
    decoder->size = varint_write(decoder->skeleton + decoder->size, value) - decoder->skeleton;
}

/* The arena holds the result. A link delivers content as a slice of its own, which needs no copy. */
static Tensor *read_content(Decoder *decoder, size_t length) {
    const grpc_slice *next = decoder->in == decoder->in_end ? decoder->next_slice : NULL;
    Block *block = next && GRPC_SLICE_LENGTH(*next) == length ? block_find(GRPC_SLICE_START_PTR(*next), length) : NULL;
    if (block) {
        decoder->next_slice++;
        decoder->position += length;
        return arena_adopt(decoder->arena, object_ref(block), object_unref, decoder->status) < 0 ? NULL : block->bytes;
    }
    Tensor *content = tensor_new(DT_UINT8, SHAPE((int64_t)length), decoder->status);
    if (!content || arena_adopt(decoder->arena, content, tensor_release, decoder->status) < 0)
        return NULL;
    read_bytes(decoder, content->data, length);
    return content;
}

static int lift_content(Decoder *decoder, size_t length) {
    const Tensor *content = read_content(decoder, length);
    if (!content)
        return -1;
    uint64_t address = (uintptr_t)content;
    write_varint(decoder, (uint64_t)LIFTED_CONTENT_FIELD << 3 | WIRE_FIXED64);
    memcpy(decoder->skeleton + decoder->size, &address, sizeof address);
    decoder->size += sizeof address;
    decoder->lifted = true;
    return 0;
}

static int copy_message(Decoder *decoder, const ProtobufCMessageDescriptor *type, size_t end, int depth);

static int copy_nested(Decoder *decoder, const ProtobufCMessageDescriptor *type, size_t length, int depth) {
    size_t start = decoder->size += LENGTH_BYTES;
    TRY(copy_message(decoder, type, decoder->position + length, depth + 1));
    for (int i = 0; i < LENGTH_BYTES; i++)
        decoder->skeleton[start - LENGTH_BYTES + i] =
            ((decoder->size - start) >> 7 * i & 0x7f) | (i + 1 < LENGTH_BYTES ? 0x80 : 0);
    return 0;
}

static int copy_field(Decoder *decoder, const ProtobufCMessageDescriptor *type, size_t end, int depth) {
    uint64_t tag, value = 0;
    TRY(read_varint(decoder, end, &tag));
    int wire = tag & 7;
    if (wire == WIRE_VARINT || wire == WIRE_BYTES)
        TRY(read_varint(decoder, end, &value));
    else if (wire != WIRE_FIXED64 && wire != WIRE_FIXED32)
        return malformed(decoder);
    uint64_t length = wire == WIRE_BYTES ? value : wire == WIRE_FIXED64 ? 8 : wire == WIRE_FIXED32 ? 4 : 0;
    if (tag > UINT32_MAX || length > end - decoder->position)
        return malformed(decoder);

    TRY(reserve(decoder, 0));
    bool is_tensor = type == &tensor_proto__descriptor;
    if (is_tensor && tag == (TENSOR_CONTENT_FIELD << 3 | WIRE_BYTES) && length >= LARGE_BYTES)
        return lift_content(decoder, length);
    const ProtobufCFieldDescriptor *field =
        wire == WIRE_BYTES ? protobuf_c_message_descriptor_get_field(type, tag >> 3) : NULL;
    size_t start = decoder->size;
    write_varint(decoder, tag);
    if (field && field->type == PROTOBUF_C_TYPE_MESSAGE)
        return copy_nested(decoder, field->descriptor, length, depth);

    if (wire == WIRE_VARINT || wire == WIRE_BYTES)
        write_varint(decoder, value);
    TRY(reserve(decoder, length));
    read_bytes(decoder, decoder->skeleton + decoder->size, length);
    decoder->size = is_tensor && tag >> 3 == LIFTED_CONTENT_FIELD ? start : decoder->size + length;
    return 0;
}

static int copy_message(Decoder *decoder, const ProtobufCMessageDescriptor *type, size_t end, int depth) {
    TRY(limit_check(LIMIT_MESSAGE_DEPTH, depth, decoder->status));
    while (decoder->position < end)
        TRY(copy_field(decoder, type, end, depth));
    return 0;
}

/* Points each tensor_content that was lifted at its Tensor's data. */
static void restore_content(ProtobufCMessage *message) {
    TensorProto *proto = message->descriptor == &tensor_proto__descriptor ? (TensorProto *)message : NULL;
    if (proto && proto->lifted_content) {
        const Tensor *content = (Tensor *)(uintptr_t)proto->lifted_content; // NOLINT(performance-no-int-to-ptr)
        proto->tensor_content = (ProtobufCBinaryData){content->count, content->data};
        proto->lifted_content = true;
    }
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        void *member = (char *)message + field->offset, *quantifier = (char *)message + field->quantifier_offset;
        if (field->type != PROTOBUF_C_TYPE_MESSAGE ||
            ((field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) && *(uint32_t *)quantifier != field->id))
            continue;
        bool repeated = field->label == PROTOBUF_C_LABEL_REPEATED;
        ProtobufCMessage **children = repeated ? *(ProtobufCMessage ***)member : member;
        for (size_t j = 0; j < (repeated ? *(size_t *)quantifier : 1); j++)
            if (children[j])
                restore_content(children[j]);
    }
}

void *message_decode(grpc_byte_buffer *buffer, const ProtobufCMessageDescriptor *type, Arena *arena, Status *status) {
    const grpc_slice_buffer *slices = &buffer->data.raw.slice_buffer;
    Decoder decoder = {slices->slices, .arena = arena, .status = status};
    ProtobufCMessage *message = NULL;
    if (copy_message(&decoder, type, slices->length, 0) == 0)
        message = proto_unpack(arena, type, decoder.skeleton, decoder.size, status);
    memory_free(decoder.skeleton, decoder.capacity);
    if (message && decoder.lifted)
        restore_content(message);
    return message;
}

typedef struct Encoder {
    ProtobufCBuffer buffer;
    MessageMemory *memory;
    grpc_slice_buffer *slices;
    size_t n_pending;
    uint8_t pending[2 * LARGE_BYTES];
} Encoder;

static void flush(Encoder *encoder) {
    if (encoder->n_pending > 0)
        grpc_slice_buffer_add(encoder->slices,
                              grpc_slice_from_copied_buffer((char *)encoder->pending, encoder->n_pending));
    encoder->n_pending = 0;
}

/* protobuf-c hands over a long field as a pointer into the message itself. */
static void append(ProtobufCBuffer *buffer, size_t length, const uint8_t *data) {
    Encoder *encoder = (Encoder *)buffer;
    if (length >= LARGE_BYTES || encoder->n_pending + length > sizeof encoder->pending)
        flush(encoder);
    if (length >= LARGE_BYTES) {
        grpc_slice_buffer_add(encoder->slices, encoder->memory
                                                   ? grpc_slice_new_with_user_data((void *)data, length, object_unref,
                                                                                   object_ref(encoder->memory))
                                                   : grpc_slice_from_copied_buffer((const char *)data, length));
    } else if (length > 0) {
        memcpy(encoder->pending + encoder->n_pending, data, length);
        encoder->n_pending += length;
    }
}

grpc_byte_buffer *message_encode(const ProtobufCMessage *message, MessageMemory *memory, Status *status) {
    size_t size = protobuf_c_message_get_packed_size(message);
    if (size > MESSAGE_MAX_BYTES) {
        status_set(status, STATUS_RESOURCE_EXHAUSTED, "A %s of %zu bytes is over protobuf's limit of 2 GiB",
                   message->descriptor->name, size);
        return NULL;
    }
    grpc_byte_buffer *buffer = grpc_raw_byte_buffer_create(NULL, 0);
    Encoder encoder;
    encoder.buffer.append = append;
    encoder.memory = memory;
    encoder.slices = &buffer->data.raw.slice_buffer;
    encoder.n_pending = 0;
    protobuf_c_message_pack_to_buffer(message, &encoder.buffer);
    flush(&encoder);
    return buffer;
}

static void message_memory_destroy(Object *object) {
    arena_clear(&((MessageMemory *)object)->arena);
    g_free(object);
}

MessageMemory *message_memory_new(void) {
    MessageMemory *memory = g_new(MessageMemory, 1);
    memory->object = (Object){1, message_memory_destroy};
    memory->arena =
        (Arena){.next = (char *)memory->first_block, (char *)memory->first_block + sizeof memory->first_block};
    return memory;
}
