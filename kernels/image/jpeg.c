/* libjpeg reports errors by longjmp, so each job is a function that holds nothing itself, under one that cleans up. */
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

#include "kernels/image/codec.h"

/* Each scan of a progressive file is a pass over the whole image, and costs the file only a few bytes. */
#define MAX_SCANS 500
#define CHUNK_BYTES 65536

typedef struct Trap {
    struct jpeg_error_mgr manager;
    jmp_buf exit;
    bool tolerates_end;
    Status *status;
} Trap;

static void on_error(j_common_ptr codec) {
    Trap *trap = (Trap *)codec->err;
    char text[JMSG_LENGTH_MAX];
    trap->manager.format_message(codec, text);
    status_format(trap->status, codec->is_decompressor ? STATUS_INVALID_ARGUMENT : STATUS_INTERNAL, "%s: %s",
                  codec->is_decompressor ? "Invalid JPEG data" : "JPEG encoding failed", text);
    longjmp(trap->exit, 1);
}

/* The library only warns when the data ends early, and carries on with grey. */
static void on_message(j_common_ptr codec, int level) {
    if (codec->err->msg_code == JWRN_JPEG_EOF && !((Trap *)codec->err)->tolerates_end)
        on_error(codec);
}

static struct jpeg_error_mgr *trap_init(Trap *trap, Status *status) {
    trap->status = status;
    jpeg_std_error(&trap->manager);
    trap->manager.error_exit = on_error;
    trap->manager.emit_message = on_message;
    return &trap->manager;
}

typedef struct Decoder {
    struct jpeg_decompress_struct codec;
    struct jpeg_progress_mgr progress;
    Trap trap;
    Call *call; /* NULL to read only the header. */
    const JpegDecoding *options;
    Tensor *image;
    int64_t rows_done;
} Decoder;

static void on_progress(j_common_ptr codec) {
    Decoder *decoder = (Decoder *)codec;
    if (decoder->codec.input_scan_number <= MAX_SCANS)
        return;
    status_invalid(decoder->trap.status, "A JPEG image may have at most %d scans", MAX_SCANS);
    longjmp(decoder->trap.exit, 1);
}

/* Adobe's programs store the inks inverted. */
static void inks_to_rgb(uint8_t *rgb, const uint8_t *cmyk, int64_t pixels, bool inverted) {
    int flip = inverted ? 0 : 255;
    for (int64_t i = 0; i < pixels; i++)
        for (int c = 0; c < 3; c++)
            rgb[3 * i + c] = (uint8_t)((cmyk[4 * i + c] ^ flip) * (cmyk[4 * i + 3] ^ flip) / 255);
}

static int configure(Decoder *decoder, int channels) {
    struct jpeg_decompress_struct *codec = &decoder->codec;
    const JpegDecoding *options = decoder->options;
    if (channels != 1 && channels != 3)
        return call_invalid(decoder->call, "JPEG does not support %d channels", channels);
    codec->out_color_space = channels == 1 ? JCS_GRAYSCALE : codec->num_components == 4 ? JCS_CMYK : JCS_RGB;
    codec->do_fancy_upsampling = options->fancy_upscaling;
    codec->scale_num = 1;
    codec->scale_denom = options->ratio;
    codec->dct_method = options->accurate ? JDCT_ISLOW : JDCT_IFAST;
    codec->progress = &decoder->progress;
    jpeg_calc_output_dimensions(codec);
    TRY(image_check_size("JPEG", codec->output_width, codec->output_height, decoder->call->status));
    /* With several scans the library keeps every coefficient. This block, never touched, charges them to our limit. */
    size_t coefficients = (size_t)codec->image_width * codec->image_height * codec->num_components;
    return jpeg_has_multiple_scans(codec) && !call_scratch(decoder->call, coefficients, sizeof(JCOEF)) ? -1 : 0;
}

static int read_pixels(Decoder *decoder) {
    struct jpeg_decompress_struct *codec = &decoder->codec;
    Call *call = decoder->call;
    int channels = decoder->options->channels ?: MIN(codec->num_components, 3);
    TRY(configure(decoder, channels));
    const int32_t *crop = decoder->options->crop;
    int64_t top = crop ? crop[0] : 0, left = crop ? crop[1] : 0;
    int64_t height = crop ? crop[2] : (int64_t)codec->output_height,
            width = crop ? crop[3] : (int64_t)codec->output_width;
    if (MIN(top, left) < 0 || MIN(height, width) < 1 || top + height > codec->output_height ||
        left + width > codec->output_width)
        return call_invalid(call, "Invalid JPEG data or crop window: the window is not within the %u by %u pixels",
                            codec->output_width, codec->output_height);
    uint8_t *line = call_scratch(call, codec->output_width, codec->output_components);
    if (!line || !(decoder->image = tensor_new(DT_UINT8, SHAPE(height, width, channels), call->status)))
        return -1;
    jpeg_start_decompress(codec);
    JDIMENSION first_column = left, columns = width;
    if (crop) {
        jpeg_crop_scanline(codec, &first_column, &columns);
        jpeg_skip_scanlines(codec, top);
    }
    const uint8_t *wanted = line + (left - first_column) * codec->output_components;
    bool inks = codec->out_color_space == JCS_CMYK, direct = !inks && columns == width;
    for (uint8_t *row = decoder->image->data; decoder->rows_done < height;
         decoder->rows_done++, row += width * channels) {
        jpeg_read_scanlines(codec, direct ? &row : &line, 1);
        if (inks)
            inks_to_rgb(row, wanted, width, codec->saw_Adobe_marker);
        else if (!direct)
            memcpy(row, wanted, width * channels);
    }
    return 0;
}

static int run_decoder(Decoder *decoder, const String *file) {
    if (setjmp(decoder->trap.exit))
        return -1;
    jpeg_create_decompress(&decoder->codec);
    jpeg_mem_src(&decoder->codec, (const uint8_t *)string_data(file), string_size(file));
    jpeg_read_header(&decoder->codec, TRUE);
    return decoder->call ? read_pixels(decoder) : 0;
}

/* Rows that a short file lacks are black, if enough of the others are there. */
static bool accept_partial(Decoder *decoder) {
    Tensor *image = decoder->image;
    if (!image || decoder->trap.manager.msg_code != JWRN_JPEG_EOF ||
        (float)decoder->rows_done / (float)image->shape.dims[0] < MIN(decoder->options->acceptable_fraction, 1))
        return false;
    int64_t done = decoder->rows_done * shape_product(&image->shape, 1, 3);
    memset((uint8_t *)image->data + done, 0, image->count - done);
    status_clear(decoder->trap.status);
    return true;
}

Tensor *decode_jpeg(Call *call, const String *file, const JpegDecoding *options) {
    Decoder decoder = {
        .progress = {on_progress}, .trap.tolerates_end = options->recover_truncated, .call = call, .options = options};
    decoder.codec.err = trap_init(&decoder.trap, call->status);
    if (run_decoder(&decoder, file) < 0 && !accept_partial(&decoder))
        g_clear_pointer(&decoder.image, tensor_unref);
    jpeg_destroy_decompress(&decoder.codec);
    return decoder.image;
}

int read_jpeg_shape(const String *file, Shape *ret, Status *status) {
    Decoder decoder = {0};
    decoder.codec.err = trap_init(&decoder.trap, status);
    int result = run_decoder(&decoder, file);
    *ret = *SHAPE(decoder.codec.image_height, decoder.codec.image_width, decoder.codec.num_components);
    jpeg_destroy_decompress(&decoder.codec);
    return result;
}

typedef struct Encoder {
    struct jpeg_compress_struct codec;
    struct jpeg_destination_mgr destination;
    Trap trap;
    Buffer *file;
} Encoder;

static boolean next_chunk(j_compress_ptr codec) {
    Encoder *encoder = (Encoder *)codec;
    if (!(encoder->destination.next_output_byte = (JOCTET *)buffer_extend(encoder->file, CHUNK_BYTES)))
        longjmp(encoder->trap.exit, 1);
    encoder->destination.free_in_buffer = CHUNK_BYTES;
    return TRUE;
}

static void first_chunk(j_compress_ptr codec) {
    next_chunk(codec);
}

static void trim_chunk(j_compress_ptr codec) {
    ((Encoder *)codec)->file->size -= codec->dest->free_in_buffer;
}

static void write_pixels(struct jpeg_compress_struct *codec, const Tensor *image, const JpegEncoding *options) {
    codec->image_height = MIN(image->shape.dims[0], INT32_MAX);
    codec->image_width = MIN(image->shape.dims[1], INT32_MAX);
    codec->input_components = (int)image->shape.dims[2];
    codec->in_color_space = codec->input_components == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(codec);
    codec->optimize_coding = options->optimize;
    codec->density_unit = options->density_unit;
    codec->X_density = options->x_density;
    codec->Y_density = options->y_density;
    jpeg_set_quality(codec, options->quality, TRUE);
    if (options->progressive)
        jpeg_simple_progression(codec);
    if (!options->chroma_downsampling)
        codec->comp_info[0].h_samp_factor = codec->comp_info[0].v_samp_factor = 1;
    jpeg_start_compress(codec, TRUE);
    if (options->xmp)
        jpeg_write_marker(codec, JPEG_APP0 + 1, (const JOCTET *)options->xmp->data, options->xmp->size);
    for (uint8_t *row = image->data; codec->next_scanline < codec->image_height;
         row += shape_product(&image->shape, 1, 3))
        jpeg_write_scanlines(codec, &row, 1);
    jpeg_finish_compress(codec);
}

static int run_encoder(Encoder *encoder, const Tensor *image, const JpegEncoding *options) {
    if (setjmp(encoder->trap.exit))
        return -1;
    jpeg_create_compress(&encoder->codec);
    encoder->codec.dest = &encoder->destination;
    write_pixels(&encoder->codec, image, options);
    return 0;
}

int encode_jpeg(const Tensor *image, const JpegEncoding *options, Buffer *file) {
    Encoder encoder = {.destination = {NULL, 0, first_chunk, next_chunk, trim_chunk}, .file = file};
    encoder.codec.err = trap_init(&encoder.trap, file->status);
    int result = run_encoder(&encoder, image, options);
    jpeg_destroy_compress(&encoder.codec);
    return result;
}
