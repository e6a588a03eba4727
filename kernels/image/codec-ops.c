/* The ops that decode and encode image files. As in TensorFlow, a decoder goes by the data and not by its own name. */
#include "common/limits.h"
#include "kernels/array/access.h"
#include "kernels/image/codec.h"
#include "kernels/io/file-op.h"
#include "kernels/math/elements.h"

typedef enum Format { JPEG = 1 << 0, PNG = 1 << 1, BMP = 1 << 2 } Format;

int image_check_size(const char *format, int64_t width, int64_t height, Status *status) {
    if (limit_check(LIMIT_IMAGE_PIXELS, (uint64_t)width * height, status) == 0)
        return 0;
    return status_prefix(status, "A %s image of %" PRId64 " by %" PRId64 " pixels is too large", format, width, height);
}

static int64_t little_endian(const String *file, size_t offset) {
    int32_t value;
    memcpy(&value, file->data + offset, sizeof value);
    return GINT32_FROM_LE(value);
}

/* Uncompressed files only. Like TensorFlow, it takes 8-bit pixels as grey whatever the palette says. */
static Tensor *decode_bmp(const String *file, int wanted_channels, Status *status) {
    enum { PIXELS_OFFSET = 10, WIDTH = 18, HEIGHT = 22, BITS = 28, HEADER_BYTES = 32 };
    if (file->size < HEADER_BYTES || wanted_channels == 1) {
        status_invalid(status, wanted_channels == 1 ? "`channels` must be 0, 3 or 4 for BMP" : "Incomplete BMP header");
        return NULL;
    }
    int64_t start = little_endian(file, PIXELS_OFFSET), width = little_endian(file, WIDTH),
            rows = little_endian(file, HEIGHT);
    if (width > 0 && image_check_size("BMP", width, ABS(rows), status) < 0)
        return NULL;
    int64_t stored = (uint16_t)little_endian(file, BITS) / 8, height = ABS(rows), line = (stored * width + 3) / 4 * 4;
    if (stored < 1 || stored == 2 || stored > 4 || MIN(width, height) < 1 ||

        start < 0 || start + line * height != (int64_t)file->size) {
        status_invalid(status, "Invalid BMP data: it must be uncompressed, with 8, 24 or 32 bits for each pixel, and "
                               "as long as its header says");
        return NULL;
    }
    int64_t channels = wanted_channels ?: stored;
    Tensor *image = tensor_new(DT_UINT8, SHAPE(height, width, channels), status);
    for (int64_t y = 0; image && y < height; y++) {
        const char *from = file->data + start + (rows < 0 ? y : height - 1 - y) * line;
        char *to = element_at(image, y * width * channels);
        for (int64_t x = 0; x < width; x++, from += stored, to += channels) {
            for (int c = 0; c < MIN(channels, 3); c++)
                to[c] = from[stored == 1 ? 0 : 2 - c];
            if (channels == 4)
                to[3] = (char)(stored == 4 ? from[3] : UINT8_MAX);
        }
    }
    return image;
}

static int decode_init(const OpNode *node, void *state, Status *status) {
    int64_t channels = attr_int(node, "channels"), ratio = attr_declared(node, "ratio") ? attr_int(node, "ratio") : 1;
    if (channels < 0 || channels == 2 || channels > 4)
        return status_invalid(status, "`channels` must be 0, 1, 3 or 4, not %" PRId64, channels);
    if (ratio != 1 && ratio != 2 && ratio != 4 && ratio != 8)
        return status_invalid(status, "ratio must be 1, 2, 4 or 8, not %" PRId64, ratio);
    JpegDecoding *options = state;
    *options = (JpegDecoding){(int)channels, (int)ratio, .fancy_upscaling = true, .acceptable_fraction = 1};
    if (!attr_declared(node, "ratio"))
        return 0;
    int method = attr_choice(node, "dct_method", "INTEGER_ACCURATE|INTEGER_FAST|", status);
    options->accurate = method == 0;
    options->fancy_upscaling = attr_bool(node, "fancy_upscaling");
    options->recover_truncated = attr_bool(node, "try_recover_truncated");
    options->acceptable_fraction = attr_float(node, "acceptable_fraction");
    return MIN(method, 0);
}

static int identify(Call *call, const String *file) {
    const char *data = string_data(file);
    if (string_size(file) == 0)
        return call_invalid(call, "Input is empty.");
    if (g_str_has_prefix(data, "GIF8") ||
        (g_str_has_prefix(data, "RIFF") && file->size > 12 && g_str_has_prefix(data + 8, "WEBP")))
        return status_set(call->status, STATUS_UNIMPLEMENTED, "flowd cannot decode GIF or WebP images");
    Format format = g_str_has_prefix(data, "\xff\xd8\xff")        ? JPEG
                    : g_str_has_prefix(data, "\x89PNG\r\n\x1a\n") ? PNG
                    : g_str_has_prefix(data, "BM")                ? BMP
                                                                  : 0;
    if (!format)
        return call_invalid(call, "Unknown image file format: it is not JPEG, PNG or BMP");
    if (!(format & *(const Format *)call->kernel->op->variant))
        return call_invalid(call, "Trying to decode %s format using %s; tf.io.decode_image takes any",
                            format == JPEG  ? "JPEG"
                            : format == PNG ? "PNG"
                                            : "BMP",
                            call->kernel->op->name);
    return (int)format;
}

/* TensorFlow stretches the bytes of a PNG file over all 16 bits, and only shifts those of the others. */
static int output_widened(Call *call, const Tensor *image, Format format) {
    Tensor *out = call_output(call, 0, &image->shape);
    if (!out)
        return -1;
    elements_convert(out->dtype, out->data, image->dtype, image->data, out->count);
    uint16_t *words = out->data, stretch = format == PNG ? 257 : 256;
    float *floats = out->data, scale = image->dtype == DT_UINT8 ? 1.0F / UINT8_MAX : 1.0F / UINT16_MAX;
    int64_t count = out->count;
    if (out->dtype == DT_UINT16)
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            words[i] *= stretch;
    else
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            floats[i] *= scale;
    return 0;
}

static int decode_cpu(Call *call) {
    JpegDecoding options = *(JpegDecoding *)call->state;
    TRY(tensor_check_rank(call->in[0], 0, "contents", call->status));
    const String *file = tensor_object(call->in[0], 0);
    int format = identify(call, file);
    TRY(format);
    if (call->n_in > 1) {
        TRY(check_shape(call->in[1], SHAPE(4), "crop_window", call->status));
        options.crop = call->in[1]->data;
    }
    DType dtype = call->kernel->output_types[0];
    _cleanup_(tensor_unrefp) Tensor *image = format == JPEG ? decode_jpeg(call, file, &options)
                                             : format == PNG
                                                 ? decode_png(file, options.channels, dtype != DT_UINT8, call->status)
                                                 : decode_bmp(file, options.channels, call->status);
    if (!image)
        return -1;
    return image->dtype == dtype ? call_forward(call, 0, image) : output_widened(call, image, format);
}

static int jpeg_shape_cpu(Call *call) {
    Shape shape;
    TRY(tensor_check_rank(call->in[0], 0, "contents", call->status));
    TRY(read_jpeg_shape(tensor_object(call->in[0], 0), &shape, call->status));
    if (!call_output(call, 0, SHAPE(shape.rank)))
        return -1;
    for (int i = 0; i < shape.rank; i++)
        tensor_set_index(call->out[0], i, shape.dims[i]);
    return 0;
}

typedef struct JpegOp {
    JpegEncoding options;
    int64_t quality;
    int channels; /* 0 for either. */
} JpegOp;

static int encode_jpeg_init(const OpNode *node, void *state, Status *status) {
    static const char xmp_prefix[] = "http://ns.adobe.com/xap/1.0/";
    JpegOp *op = state;
    op->options = (JpegEncoding){.chroma_downsampling = true, .density_unit = 1, .x_density = 300, .y_density = 300};
    if (node->n_inputs > 1)
        return 0;
    int format = attr_choice(node, "format", "|grayscale|rgb", status);
    TRY(format);
    int unit = attr_choice(node, "density_unit", "in|cm", status);
    TRY(unit);
    *op = (JpegOp){{0, attr_bool(node, "progressive"), attr_bool(node, "optimize_size"),
                    attr_bool(node, "chroma_downsampling"), unit + 1, (int)attr_int(node, "x_density"),
                    (int)attr_int(node, "y_density")},
                   attr_int(node, "quality"),
                   format == 2 ? 3 : format};
    ProtobufCBinaryData xmp = attr_find(node, "xmp_metadata")->s;
    if (xmp.len == 0)
        return 0;
    if (!(op->options.xmp = string_new(NULL, sizeof xmp_prefix + xmp.len, status)))
        return -1;
    memcpy(mempcpy(op->options.xmp->data, xmp_prefix, sizeof xmp_prefix), xmp.data, xmp.len);
    return 0;
}

static void encode_jpeg_destroy(void *state) {
    object_unref(((JpegOp *)state)->options.xmp);
}

static int encode_jpeg_cpu(Call *call) {
    JpegOp op = *(JpegOp *)call->state;
    const Tensor *image = call->in[0];
    TRY(tensor_check_rank(image, 3, "image", call->status));
    int64_t channels = image->shape.dims[2];
    if (op.channels ? channels != op.channels : channels != 1 && channels != 3)
        return call_invalid(call, "The image must have 1 or 3 channels, as the format says, but has %" PRId64,
                            channels);
    if (call->n_in > 1) {
        TRY(tensor_check_rank(call->in[1], 0, "quality", call->status));
        op.quality = tensor_index(call->in[1], 0);
    }
    if (op.quality < 0 || op.quality > 100)
        return call_invalid(call, "quality must be in [0,100], not %" PRId64, op.quality);
    op.options.quality = (int)op.quality;
    /* With several passes the library keeps every coefficient. This block, never touched, charges them to our limit. */
    if ((op.options.progressive || op.options.optimize) && !call_scratch(call, image->count, sizeof(int16_t)))
        return -1;
    BUFFER(file, call->status);
    TRY(encode_jpeg(image, &op.options, &file));
    return call_output(call, 0, SHAPE()) ? buffer_move_to(&file, call->out[0], 0) : -1;
}

static int encode_png_init(const OpNode *node, void *state, Status *status) {
    int64_t level = *(int64_t *)state = attr_int(node, "compression");
    return level >= -1 && level <= 9 ? 0 : status_invalid(status, "compression must be in [-1,9], not %" PRId64, level);
}

static int encode_png_cpu(Call *call) {
    const Tensor *images = call->in[0];
    TRY(check_min_rank(images, 3, "image", call->status));
    Shape batch = images->shape;
    const int64_t *dims = batch.dims + (batch.rank -= 3);
    if (dims[2] < 1 || dims[2] > 4)
        return call_invalid(call, "The image must have 1, 2, 3 or 4 channels, but has %" PRId64, dims[2]);
    Tensor *out = call_output(call, 0, &batch);
    BUFFER(file, call->status);
    for (int64_t i = 0; out && i < out->count; i++) {
        TRY(call_check_wanted(call));
        TRY(encode_png(element_at(images, i * (images->count / out->count)), images->dtype, dims,
                       (int)*(int64_t *)call->state, &file));
        TRY(buffer_move_to(&file, out, i));
    }
    return out ? 0 : -1;
}

/* clang-format off */
#define DECODES(formats) .flags = OP_SLOW, .variant = &(const Format){formats}, OP_STATE(JpegDecoding, decode_init), \
    .cpu = decode_cpu
#define JPEG_ATTRS "channels: int = 0; ratio: int = 1; fancy_upscaling: bool = true; " \
    "try_recover_truncated: bool = false; acceptable_fraction: float = 1; dct_method: string = ''"
#define ENCODES_JPEG OP_STATE(JpegOp, encode_jpeg_init), .destroy = encode_jpeg_destroy, .cpu = encode_jpeg_cpu
#define PNG_TYPES (TYPE(DT_UINT8) | TYPE(DT_UINT16))

OP_TABLE(
    {"DecodeJpeg", "contents: string -> image: uint8", JPEG_ATTRS, DECODES(JPEG | PNG)},
    {"DecodeAndCropJpeg", "contents: string, crop_window: int32 -> image: uint8", JPEG_ATTRS, DECODES(JPEG)},
    {"DecodePng", "contents: string -> image: dtype", "channels: int = 0; dtype: type = uint8", PNG_TYPES,
     DECODES(JPEG | PNG)},
    {"DecodeBmp", "contents: string -> image: uint8", "channels: int = 0", DECODES(BMP)},
    {"DecodeImage", "contents: string -> image: dtype",
     "channels: int = 0; dtype: type = uint8; expand_animations: bool = true", PNG_TYPES | TYPE(DT_FLOAT),
     DECODES(JPEG | PNG | BMP)},
    {"ExtractJpegShape", "contents: string -> image_shape: output_type", "output_type: index = int32",
     .cpu = jpeg_shape_cpu},

    {"EncodeJpeg", "image: uint8 -> contents: string", "format: string = ''; quality: int = 95; "
     "progressive: bool = false; optimize_size: bool = false; chroma_downsampling: bool = true; "
     "density_unit: string = 'in'; x_density: int = 300; y_density: int = 300; xmp_metadata: string = ''",
     ENCODES_JPEG},
    {"EncodeJpegVariableQuality", "images: uint8, quality: int32 -> contents: string", ENCODES_JPEG},
    {"EncodePng", "image: T -> contents: string", "compression: int = -1; T: type = uint8", PNG_TYPES, OP_SLOW,
     OP_STATE(int64_t, encode_png_init), .cpu = encode_png_cpu},
);
/* clang-format on */
