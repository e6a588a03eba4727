#include <math.h>
#include <png.h>

#include "common/proto.h"
#include "kernels/array/access.h"
#include "kernels/math/elements.h"
#include "kernels/summary/summary.h"
#include "kernels/tensor-proto.h"

#define MAX_PIXELS (1 << 29)
/* An image with nothing larger is drawn as zero. */
#define NEGLIGIBLE 1e-6F

typedef struct ImageOptions {
    int64_t max_images;
    Tensor *bad_color;
} ImageOptions;

static int image_init(const OpNode *node, void *state, Status *status) {
    ImageOptions *options = state;
    if ((options->max_images = attr_int(node, "max_images")) < 1)
        return status_invalid(status, "max_images must be at least 1");
    if (!attr_declared(node, "bad_color"))
        return 0;
    return (options->bad_color = tensor_from_proto(attr_find(node, "bad_color")->tensor, status)) ? 0 : -1;
}

static void image_destroy(void *state) {
    tensor_unref(((ImageOptions *)state)->bad_color);
}

static bool is_finite_pixel(const float *pixel, int channels) {
    bool all = true;
    for (int i = 0; i < channels; i++)
        all &= isfinite(pixel[i]) != 0;
    return all;
}

/* Stretches the values over 0 to 255. If some are negative, 0 becomes 128. */
static void normalise(uint8_t *out, const float *in, int64_t count, int channels, const uint8_t *bad_color) {
    float least = 0, most = 0;
    for (int64_t i = 0; i < count; i += channels)
        if (is_finite_pixel(in + i, channels))
            for (int c = 0; c < channels; c++) {
                least = MIN(least, in[i + c]);
                most = MAX(most, fabsf(in[i + c]));
            }
    float scale = most < NEGLIGIBLE ? 0 : (least < 0 ? 127.0F : 255.0F) / most, offset = least < 0 ? 128 : 0;
    for (int64_t i = 0; i < count; i += channels) {
        bool good = is_finite_pixel(in + i, channels);
        for (int c = 0; c < channels; c++)
            out[i + c] = good ? (uint8_t)(in[i + c] * scale + offset) : bad_color[c];
    }
}

static int encode(SummaryValue *value, const uint8_t *pixels, const Shape *shape, Arena *arena, Status *status) {
    SummaryImage *image = value->image = proto_new(arena, summary_image, status);
    if (!image)
        return -1;
    value->value_case = SUMMARY_VALUE__VALUE_IMAGE;
    image->height = (int32_t)shape->dims[1];
    image->width = (int32_t)shape->dims[2];
    image->channels = (int32_t)shape->dims[3];
    png_image png = {.version = PNG_IMAGE_VERSION, .width = image->width, .height = image->height};
    png.format = image->channels == 1 ? PNG_FORMAT_GRAY : image->channels == 3 ? PNG_FORMAT_RGB : PNG_FORMAT_RGBA;
    image->png.len = PNG_IMAGE_PNG_SIZE_MAX(png);
    if (!(image->png.data = arena_alloc(arena, image->png.len, 1, status)))
        return -1;
    if (!png_image_write_to_memory(&png, image->png.data, &image->png.len, 0, pixels, 0, NULL))
        return status_invalid(status, "Cannot encode the image: %s", png.message);
    return 0;
}

static int image_summary_cpu(Call *call) {
    const ImageOptions *options = call->state;
    const Tensor *in = summary_inputs(call)[1], *bad_color = options->bad_color ?: summary_inputs(call)[2];
    if (bad_color->dtype != DT_UINT8)
        return call_invalid(call, "bad_color must be uint8, not %s", dtype_name(bad_color->dtype));
    TRY(tensor_check_rank(bad_color, 1, "bad_color", call->status));
    TRY(tensor_check_rank(in, 4, "tensor", call->status));
    int64_t area = shape_product(&in->shape, 1, 3), channels = in->shape.dims[3], size = area * channels;
    if ((channels != 1 && channels != 3 && channels != 4) || area == 0 || area >= MAX_PIXELS)
        return call_invalid(call, "Images need 1, 3 or 4 channels and from 1 to %d pixels, but the shape is %s",
                            MAX_PIXELS - 1, SHAPE_TEXT(&in->shape));
    ARENA(arena);
    int64_t count = MIN(in->shape.dims[0], options->max_images);
    SummaryValue **values = proto_new_list(&arena, summary_value, count, call->status);
    uint8_t *scaled = NULL;
    float *floats = NULL;
    if (in->dtype != DT_UINT8 && bad_color->count < channels)
        return call_invalid(call, "bad_color needs a value for each of the %" PRId64 " channels", channels);
    if (!values || (in->dtype != DT_UINT8 &&
                    (!(scaled = call_scratch(call, size, 1)) || !(floats = call_scratch(call, size, sizeof(float))))))
        return -1;
    TRY(summary_name_items(call, values, count, "image", options->max_images > 1, &arena));
    for (int64_t i = 0; i < count; i++) {
        const uint8_t *pixels = (uint8_t *)element_at(in, i * size);
        if (scaled)
            normalise(scaled, elements_as(DT_FLOAT, floats, in->dtype, pixels, size), size, (int)channels,
                      bad_color->data);
        TRY(encode(values[i], scaled ?: pixels, &in->shape, &arena, call->status));
    }
    return call_output_summary(call, values, count);
}

#define DRAWS \
    .types = TYPE(DT_UINT8) | TYPE(DT_HALF) | TYPE(DT_FLOAT) | TYPE(DT_DOUBLE), OP_STATE(ImageOptions, image_init), \
    .destroy = image_destroy

OP_TABLE({"ImageSummary", "tag: string, tensor: T -> summary: string",
          "max_images: int = 3; T: type = float; bad_color: tensor = [255, 0, 0, 255]", DRAWS, .flags = OP_SLOW,
          .cpu = image_summary_cpu},
         {"WriteImageSummary", WRITER_INPUTS "tag: string, tensor: T, bad_color: uint8 ->",
          "max_images: int = 3; T: type = float", DRAWS, FILE_OP(image_summary_cpu)}, );
