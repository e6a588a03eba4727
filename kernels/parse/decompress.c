/* The result grows piece by piece, so a small input that expands without end stops at a limit. */
#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include "common/limits.h"
#include "kernels/io/file-op.h"
#include "kernels/io/reader.h"
#include "kernels/strings/rewrite.h"

#define PIECE_BYTES (128 << 10)

typedef enum Codec { CODEC_NONE, CODEC_ZLIB, CODEC_GZIP, CODEC_ZSTD } Codec;

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(z_stream, inflateEnd)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ZSTD_DCtx, ZSTD_freeDCtx)

static int codec_init(const OpNode *node, void *state, Status *status) {
    return *(int *)state = attr_choice(node, "compression_type", "|ZLIB|GZIP|ZSTD", status);
}

static int no_memory(Call *call) {
    return status_set(call->status, STATUS_RESOURCE_EXHAUSTED, "No memory to decompress");
}

/* A Buffer ends at 2 GiB, and there the limit must speak first. */
static size_t next_piece(const Buffer *out) {
    return MIN(PIECE_BYTES, BUFFER_MAX_BYTES - out->size);
}

static int check_size(Call *call, const Buffer *out) {
    return limit_check(LIMIT_DECOMPRESSED_SIZE, out->size == BUFFER_MAX_BYTES ? UINT64_MAX : out->size, call->status);
}

static int inflate_all(Call *call, Span packed, bool gzip, Buffer *out) {
    if (packed.size > BUFFER_MAX_BYTES)
        return call_invalid(call, "The compressed data is larger than 2 GiB");
    g_auto(z_stream) stream = {(const Bytef *)packed.data, (uInt)packed.size};
    if (inflateInit2(&stream, compression_window_bits(gzip ? COMPRESSION_GZIP : COMPRESSION_ZLIB)) != Z_OK)
        return no_memory(call);
    for (;;) {
        TRY(call_check_wanted(call));
        stream.avail_out = next_piece(out);
        if (!(stream.next_out = (Bytef *)buffer_extend(out, stream.avail_out)))
            return -1;
        int result = inflate(&stream, Z_NO_FLUSH);
        out->size -= stream.avail_out;
        TRY(check_size(call, out));
        if (result == Z_STREAM_END && (!gzip || stream.avail_in == 0))
            return 0;
        if (result == Z_STREAM_END) /* A gzip file may have several members. */
            inflateReset(&stream);
        else if (result != Z_OK)
            return status_set(call->status, STATUS_DATA_LOSS, "Cannot decompress: %s",
                              stream.msg ?: "the data ends too soon");
    }
}

static int unzstd_all(Call *call, Span packed, Buffer *out) {
    g_autoptr(ZSTD_DCtx) context = ZSTD_createDCtx();
    if (!context)
        return no_memory(call);
    for (ZSTD_inBuffer in = {packed.data, packed.size};;) {
        TRY(call_check_wanted(call));
        size_t room = next_piece(out);
        ZSTD_outBuffer piece = {buffer_extend(out, room), room};
        if (!piece.dst)
            return -1;
        size_t result = ZSTD_decompressStream(context, &piece, &in);
        out->size -= piece.size - piece.pos;
        TRY(check_size(call, out));
        if (ZSTD_isError(result))
            return call_invalid(call, "Cannot decompress: %s", ZSTD_getErrorName(result));
        if (in.pos == in.size && (result == 0 || piece.pos < piece.size))
            return result == 0 ? 0 : call_invalid(call, "Cannot decompress: the data ends too soon");
    }
}

static int decompress(Call *call, Span packed, Buffer *out) {
    Codec codec = *(int *)call->state;
    if (codec == CODEC_ZSTD)
        return unzstd_all(call, packed, out);
    if (codec != CODEC_NONE && packed.size > 0)
        return inflate_all(call, packed, codec == CODEC_GZIP, out);
    buffer_append(out, packed.data, packed.size);
    return 0;
}

OP_TABLE({"DecodeCompressed", "bytes: string -> output: string", "compression_type: string = ''", .flags = OP_SLOW,
          OP_STATE(int, codec_init), REWRITES_EACH(decompress)}, );
