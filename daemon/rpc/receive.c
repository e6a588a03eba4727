/* What happens to a message between gRPC and its decoding. */
#include <grpc/slice_buffer.h>
#include <zlib.h>

#include "common/limits.h"
#include "common/memory.h"
#include "daemon/counters.h"
#include "daemon/rpc/message.h"

/* A heartbeat, or a request to release something. It is read even if memory is full. */
#define SMALL_MESSAGE_BYTES 4096
#define PIECE_BYTES (256 << 10)
#define ZLIB_OR_GZIP 32

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(z_stream, inflateEnd)
DEFINE_CLEANUP(grpc_byte_buffer, grpc_byte_buffer_destroy)

static bool is_compressed(const grpc_byte_buffer *buffer) {
    return buffer->data.raw.compression != GRPC_COMPRESS_NONE;
}

bool message_may_exceed(grpc_byte_buffer *buffer, size_t bytes) {
    return buffer && (is_compressed(buffer) || grpc_byte_buffer_length(buffer) > bytes);
}

static int check_size(size_t size, Status *status) {
    return limit_check(LIMIT_MESSAGE_SIZE, size > MESSAGE_MAX_BYTES ? UINT64_MAX : size, status);
}

static int inflate_slices(grpc_slice_buffer *in, grpc_slice_buffer *out, Status *status) {
    g_auto(z_stream) stream = {0};
    if (inflateInit2(&stream, MAX_WBITS + ZLIB_OR_GZIP) != Z_OK)
        return status_set(status, STATUS_RESOURCE_EXHAUSTED, "No memory to decompress a message");
    int result = Z_OK;
    for (size_t next = 0; result == Z_OK;) {
        for (; stream.avail_in == 0 && next < in->count; next++) {
            stream.next_in = GRPC_SLICE_START_PTR(in->slices[next]);
            stream.avail_in = GRPC_SLICE_LENGTH(in->slices[next]);
        }
        if (stream.avail_out == 0) {
            if (!(stream.next_out = memory_alloc(stream.avail_out = PIECE_BYTES, status)))
                return -1;
            grpc_slice_buffer_add(out, grpc_slice_new_with_len(stream.next_out, PIECE_BYTES, memory_free));
        }
        result = inflate(&stream, Z_NO_FLUSH);
        TRY(check_size(stream.total_out, status));
    }
    if (result != Z_STREAM_END || stream.total_in != in->length)
        return status_invalid(status, "Cannot decompress the message: %s", stream.msg ?: "its length is wrong");
    grpc_slice_buffer_trim_end(out, stream.avail_out, NULL);
    return 0;
}

void *message_receive(grpc_byte_buffer *buffer, const ProtobufCMessageDescriptor *type, Arena *arena, Status *status) {
    _cleanup_(grpc_byte_buffer_destroyp) grpc_byte_buffer *received = buffer, *inflated = NULL;
    counters.received_bytes += (long)grpc_byte_buffer_length(received);
    if (check_size(grpc_byte_buffer_length(received), status) < 0)
        return NULL;
    if (is_compressed(received) && grpc_byte_buffer_length(received) > 0) {
        inflated = grpc_raw_byte_buffer_create(NULL, 0);
        if (inflate_slices(&received->data.raw.slice_buffer, &inflated->data.raw.slice_buffer, status) < 0)
            return NULL;
    }
    bool had_reserve = memory_allow_reserve(!message_may_exceed(received, SMALL_MESSAGE_BYTES));
    void *message = message_decode(inflated ?: received, type, arena, status);
    memory_allow_reserve(had_reserve);
    return message;
}
