#include "daemon/link/packet.h"

#include <string.h>

#define BLOCK_MIN_BYTES (16 << 10)

G_STATIC_ASSERT(G_BYTE_ORDER == G_LITTLE_ENDIAN);

static const grpc_slice_buffer *payload_of(const Packet *packet) {
    static const grpc_slice_buffer empty;
    return packet->payload ? &packet->payload->data.raw.slice_buffer : &empty;
}

static bool is_block(grpc_slice slice) {
    return GRPC_SLICE_LENGTH(slice) >= BLOCK_MIN_BYTES;
}

bool packet_has_blocks(const Packet *packet) {
    const grpc_slice_buffer *payload = payload_of(packet);
    for (size_t i = 0; i < payload->count; i++)
        if (is_block(payload->slices[i]))
            return true;
    return false;
}

static void write_frame(PacketHeader header, const char *label, const grpc_slice *slices, size_t count,
                        grpc_slice_buffer *out) {
    header.label_size = strnlen(label, UINT16_MAX);
    for (size_t i = 0; i < count; i++)
        header.payload_size += GRPC_SLICE_LENGTH(slices[i]);
    grpc_slice head = grpc_slice_malloc(sizeof header + header.label_size);
    memcpy(mempcpy(GRPC_SLICE_START_PTR(head), &header, sizeof header), label, header.label_size);
    grpc_slice_buffer_add(out, head);
    for (size_t i = 0; i < count && !header.window_offset; i++)
        grpc_slice_buffer_add(out, grpc_slice_ref(slices[i]));
}

void packet_write(const Packet *packet, Window *window, grpc_slice_buffer *out) {
    const grpc_slice_buffer *payload = payload_of(packet);
    g_autofree uint32_t *offsets = window ? window_write(window, payload, BLOCK_MIN_BYTES) : NULL;
    size_t first = 0;
    for (size_t i = 0; i < payload->count; i++) {
        if (!is_block(payload->slices[i]))
            continue;
        if (first < i)
            write_frame((PacketHeader){PACKET_BYTES}, "", payload->slices + first, i - first, out);
        write_frame((PacketHeader){PACKET_BLOCK, .window_offset = offsets ? offsets[i] : 0}, "", payload->slices + i, 1,
                    out);
        first = i + 1;
    }
    write_frame((PacketHeader){packet->kind, packet->code, .call = packet->call}, packet->label ?: "",
                first < payload->count ? payload->slices + first : NULL, payload->count - first, out);
}

void packet_reader_init(PacketReader *reader) {
    *reader = (PacketReader){0};
    grpc_slice_buffer_init(&reader->incoming);
    grpc_slice_buffer_init(&reader->payload);
}

void packet_reader_clear(PacketReader *reader) {
    grpc_slice_buffer_destroy(&reader->incoming);
    grpc_slice_buffer_destroy(&reader->payload);
    object_unref(reader->block);
    window_reader_close(reader->window);
    status_clear(&reader->failure);
    g_free(reader->label);
}

/* False if it is malformed. */
static bool read_header(PacketReader *reader) {
    PacketHeader *header = &reader->header;
    grpc_slice_buffer_move_first_into_buffer(&reader->incoming, sizeof *header, header);
    reader->has_header = true;
    if (header->payload_size > INT32_MAX - reader->payload.length || header->code > STATUS_UNAUTHENTICATED)
        return false;
    if (header->kind != PACKET_BLOCK)
        return !header->window_offset;
    if (header->label_size > 0 || header->payload_size < BLOCK_MIN_BYTES)
        return false;
    if (header->window_offset && !(reader->window && window_holds(header->window_offset, header->payload_size)))
        return false;
    reader->block_filled = header->window_offset ? header->payload_size : 0;
    reader->block = header->window_offset ? window_reader_take(reader->window, header->window_offset,
                                                               header->payload_size, &reader->failure)
                                          : block_new(header->payload_size, &reader->failure);
    return true;
}

/* Takes the bytes as they come, so gRPC reuses a few buffers. Returns whether the block is whole. */
static bool read_block(PacketReader *reader) {
    size_t size = reader->header.payload_size, piece = MIN(size - reader->block_filled, reader->incoming.length);
    char *data = reader->block ? reader->block->bytes->data : NULL;
    if (data)
        grpc_slice_buffer_move_first_into_buffer(&reader->incoming, piece, data + reader->block_filled);
    else
        grpc_slice_buffer_move_first(&reader->incoming, piece, &reader->payload);
    if (reader->failure.code)
        grpc_slice_buffer_reset_and_unref(&reader->payload);
    if ((reader->block_filled += piece) < size)
        return false;
    if (data)
        grpc_slice_buffer_add(&reader->payload,
                              grpc_slice_new_with_user_data(data, size, object_unref, g_steal_pointer(&reader->block)));
    return true;
}

static bool read_bytes(PacketReader *reader) {
    const PacketHeader *header = &reader->header;
    if (reader->incoming.length < (size_t)header->label_size + header->payload_size)
        return false;
    g_free(reader->label);
    reader->label = g_malloc0(header->label_size + 1);
    grpc_slice_buffer_move_first_into_buffer(&reader->incoming, header->label_size, reader->label);
    grpc_slice_buffer_move_first(&reader->incoming, header->payload_size, &reader->payload);
    return true;
}

int packet_read(PacketReader *reader, Packet *ret) {
    const PacketHeader *header = &reader->header;
    do {
        if (!reader->has_header && reader->incoming.length < sizeof *header)
            return 0;
        if (!reader->has_header && !read_header(reader))
            return -1;
        if (!(header->kind == PACKET_BLOCK ? read_block(reader) : read_bytes(reader)))
            return 0;
        reader->has_header = false;
    } while (header->kind == PACKET_BYTES || header->kind == PACKET_BLOCK);

    *ret = (Packet){header->kind, header->call, header->code, reader->label, grpc_raw_byte_buffer_create(NULL, 0)};
    grpc_slice_buffer_move_into(&reader->payload, &ret->payload->data.raw.slice_buffer);
    if (reader->failure.code) {
        g_free(reader->label);
        ret->code = reader->failure.code;
        ret->label = reader->label = g_strdup(reader->failure.message);
        status_clear(&reader->failure);
    }
    return 1;
}
