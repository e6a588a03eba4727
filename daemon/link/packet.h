/* What a link carries, and its form as a run of bytes. That run is cut into messages anywhere, so no payload is too
 * large for one.
 *
 * Each large slice of a payload travels as a block. It arrives as a slice again, in aligned memory of its own or in a
 * window, where the decoder leaves it (see kernels/block.h). */
#pragma once

#include <grpc/byte_buffer.h>

#include "daemon/link/window-reader.h"
#include "daemon/link/window.h"

typedef enum PacketKind {
    PACKET_WELCOME, /* The server's first. */
    PACKET_REQUEST, /* The label is the method's path. */
    PACKET_CANCEL,
    PACKET_PART, /* A response ahead of the answer. */
    PACKET_ANSWER,
    /* The conduit's own. */
    PACKET_WINDOW_OFFER,
    PACKET_WINDOW_VERDICT,
    /* These only add to the front of the next packet's payload. */
    PACKET_BYTES,
    PACKET_BLOCK,
} PacketKind;

typedef struct Packet {
    PacketKind kind;
    uint32_t call;
    StatusCode code;           /* With one, the label is the error's message. */
    const char *label;         /* May be NULL in one that is sent. */
    grpc_byte_buffer *payload; /* Likewise. Whoever is given the packet takes it. */
} Packet;

bool packet_has_blocks(const Packet *packet);
/* Borrows the payload. `window` may be NULL. */
void packet_write(const Packet *packet, Window *window, grpc_slice_buffer *out);

typedef struct PacketHeader {
    uint8_t kind, code;
    uint16_t label_size;
    uint32_t call, payload_size;
    uint32_t window_offset; /* Of a block, or 0 if its bytes follow. */
} PacketHeader;

typedef struct PacketReader {
    grpc_slice_buffer incoming; /* The owner adds to this, and sets the next. */
    WindowReader *window;

    PacketHeader header;
    bool has_header;
    grpc_slice_buffer payload;
    Block *block;
    size_t block_filled;
    Status failure;
    char *label;
} PacketReader;

void packet_reader_init(PacketReader *reader);
void packet_reader_clear(PacketReader *reader);
/* Returns 1 with a packet, whose label lasts until the next call, 0 if more must come, and -1 if it is malformed. A
 * packet for whose payload there was no memory has that error. */
int packet_read(PacketReader *reader, Packet *ret);
