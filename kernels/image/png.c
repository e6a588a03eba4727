/* libpng reports errors by longjmp, so each job is a function that holds nothing itself, under one that cleans up. */
#include <png.h>
#include <string.h>
#include <zlib.h>

#include "kernels/image/codec.h"

static void on_read_error(png_structp png, const char *text) {
    status_invalid(png_get_error_ptr(png), "Invalid PNG data: %s", text);
    png_longjmp(png, 1);
}

static void on_write_error(png_structp png, const char *text) {
    status_set(png_get_error_ptr(png), STATUS_INTERNAL, "PNG encoding failed: %s", text);
    png_longjmp(png, 1);
}

/* Warnings are about chunks that do not affect the pixels. */
static void on_warning(png_structp png, const char *text) {
}

typedef struct Decoder {
    png_structp png;
    png_infop info;
    const char *next, *end;
    int channels;
    bool keep_16_bits;
    Tensor *image;
} Decoder;

static void read_bytes(png_structp png, png_bytep to, size_t size) {
    Decoder *decoder = png_get_io_ptr(png);
    if (size > (size_t)(decoder->end - decoder->next))
        png_error(png, "the file ends too soon");
    memcpy(to, decoder->next, size);
    decoder->next += size;
}

static void choose_conversions(const Decoder *decoder) {
    png_structp png = decoder->png;
    int type = png_get_color_type(png, decoder->info), bits = png_get_bit_depth(png, decoder->info);
    bool keyed = png_get_valid(png, decoder->info, PNG_INFO_tRNS), alpha = type & PNG_COLOR_MASK_ALPHA;
    bool color = type & PNG_COLOR_MASK_COLOR, palette = type == PNG_COLOR_TYPE_PALETTE;
    int channels = decoder->channels ?: palette ? 3 + keyed : png_get_channels(png, decoder->info);
    if (channels % 2 == 1)
        png_set_strip_alpha(png);
    else if (keyed && !alpha)
        png_set_tRNS_to_alpha(png);
    else if (!alpha) /* For fewer than 8 bits this is not opaque, but it is what TensorFlow gives. */
        png_set_add_alpha(png, (1U << bits) - 1, PNG_FILLER_AFTER);
    if (palette)
        png_set_palette_to_rgb(png);
    else if (bits < 8)
        png_set_expand_gray_1_2_4_to_8(png);
    if (bits == 16)
        (decoder->keep_16_bits ? png_set_swap : png_set_strip_16)(png);
    if (color && channels < 3)
        png_set_rgb_to_gray(png, PNG_ERROR_ACTION_NONE, 0.299, 0.587);
    if (!color && channels >= 3)
        png_set_gray_to_rgb(png);
}

static int read_image(Decoder *decoder, Status *status) {
    png_structp png = decoder->png;
    png_infop info = decoder->info;
    png_set_read_fn(png, decoder, read_bytes);
    /* Text may inflate to any size, and is not wanted. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, (png_const_bytep) "tEXt\0zTXt\0iTXt", 3);
    png_read_info(png, info);
    int64_t height = png_get_image_height(png, info), width = png_get_image_width(png, info);
    TRY(image_check_size("PNG", width, height, status));
    choose_conversions(decoder);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    DType dtype = png_get_bit_depth(png, info) == 16 ? DT_UINT16 : DT_UINT8;
    if (!(decoder->image = tensor_new(dtype, SHAPE(height, width, png_get_channels(png, info)), status)))
        return -1;
    for (int pass = 0; pass < passes; pass++)
        for (int64_t row = 0; row < height; row++)
            png_read_row(png, (png_bytep)decoder->image->data + row * png_get_rowbytes(png, info), NULL);
    png_read_end(png, NULL);
    return 0;
}

static int run_decoder(Decoder *decoder, Status *status) {
    if (!(decoder->info = png_create_info_struct(decoder->png)))
        return status_set(status, STATUS_RESOURCE_EXHAUSTED, "No memory for a PNG decoder");
    if (setjmp(png_jmpbuf(decoder->png)))
        return -1;
    return read_image(decoder, status);
}

Tensor *decode_png(const String *file, int channels, bool keep_16_bits, Status *status) {
    Decoder decoder = {png_create_read_struct(PNG_LIBPNG_VER_STRING, status, on_read_error, on_warning),
                       NULL,
                       string_data(file),
                       string_data(file) + string_size(file),
                       channels,
                       keep_16_bits};
    if (run_decoder(&decoder, status) < 0)
        g_clear_pointer(&decoder.image, tensor_unref);
    png_destroy_read_struct(&decoder.png, &decoder.info, NULL);
    return decoder.image;
}

static void write_bytes(png_structp png, png_bytep data, size_t size) {
    buffer_append(png_get_io_ptr(png), data, size);
}

static void flush_bytes(png_structp png) {
}

static void write_image(png_structp png, png_infop info, const uint8_t *pixels, DType dtype, const int64_t *dims) {
    static const int types[] = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GRAY_ALPHA, PNG_COLOR_TYPE_RGB,
                                PNG_COLOR_TYPE_RGB_ALPHA};
    png_set_compression_mem_level(png, MAX_MEM_LEVEL);
    png_set_IHDR(png, info, MIN(dims[1], INT32_MAX), MIN(dims[0], INT32_MAX), 8 * (int)dtype_size(dtype),
                 types[dims[2] - 1], PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_write_info(png, info);
    png_set_swap(png);
    for (int64_t row = 0; row < dims[0]; row++)
        png_write_row(png, pixels + row * dims[1] * dims[2] * dtype_size(dtype));
    png_write_end(png, NULL);
}

static int run_encoder(png_structp png, png_infop info, const void *pixels, DType dtype, const int64_t *dims) {
    if (setjmp(png_jmpbuf(png)))
        return -1;
    write_image(png, info, pixels, dtype, dims);
    return 0;
}

int encode_png(const void *pixels, DType dtype, const int64_t *dims, int compression, Buffer *file) {
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, file->status, on_write_error, on_warning);
    png_infop info = png_create_info_struct(png);
    png_set_write_fn(png, file, write_bytes, flush_bytes);
    png_set_compression_level(png, compression);
    int result = info ? run_encoder(png, info, pixels, dtype, dims)
                      : status_set(file->status, STATUS_RESOURCE_EXHAUSTED, "No memory for a PNG encoder");
    png_destroy_write_struct(&png, &info);
    return result;
}
