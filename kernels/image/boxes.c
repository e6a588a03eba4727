/* Bounding boxes: choosing a random crop that covers enough of one, and drawing them. */
#include "kernels/image/images.h"
#include "kernels/io/file-op.h"
#include "kernels/random/sampler.h"
#include "kernels/reduce/fold.h"

/* In pixels, with the vertical axis first. */
typedef struct Box {
    int64_t low[2], high[2];
} Box;

static Box box_in_pixels(const float *corners, int64_t height, int64_t width) {
    Box box;
    for (int i = 0; i < 4; i++)
        (i < 2 ? box.low : box.high)[i % 2] =
            (int64_t)fminf(fmaxf(corners[i] * (float)(i % 2 ? width : height), -0x1p40F), 0x1p40F);
    return box;
}

typedef struct CropRules {
    Generator generator;
    float aspects[2], areas[2], min_covered;
    int64_t attempts;
    bool image_as_box;
} CropRules;

static int read_range(const OpNode *node, const char *name, float most, float *range, Status *status) {
    const AttrList *list = attr_list(node, name);
    for (size_t i = 0; i < 2; i++)
        if (list->n_f != 2 || !((range[i] = list->f[i]) > 0 && range[i] <= most))
            return status_invalid(status, "%s must be two numbers in (0, %g]", name, most);
    return 0;
}

static int sample_init(const OpNode *node, void *state, Status *status) {
    CropRules *rules = state;
    TRY(read_range(node, "aspect_ratio_range", INT32_MAX, rules->aspects, status));
    TRY(read_range(node, "area_range", 1, rules->areas, status));
    if ((rules->attempts = attr_int(node, "max_attempts")) < 1)
        return status_invalid(status, "max_attempts must be positive");
    rules->image_as_box = attr_bool(node, "use_image_if_no_bounding_boxes");
    rules->min_covered = attr_declared(node, "min_object_covered") ? attr_float(node, "min_object_covered") : 0;
    return attr_declared(node, "seed") ? generator_init(node, state, status) : 0;
}

static int64_t nearest_size(float size) {
    return lrintf(fminf(size, 0x1p31F));
}

/* It rounds and draws as TensorFlow does, so a seed gives the same crop. */
static bool propose_crop(const CropRules *rules, const int64_t *size, Sampler *sampler, Box *ret) {
    float aspect = sampler_float(sampler) * (rules->aspects[1] - rules->aspects[0]) + rules->aspects[0];
    float least = rules->areas[0] * (float)size[1] * (float)size[0],
          most = rules->areas[1] * (float)size[1] * (float)size[0];
    if (!(aspect > 0) || most <= 0 || least > most)
        return false;
    int64_t tallest = nearest_size(sqrtf(most / aspect));
    if (nearest_size((float)tallest * aspect) > size[1]) {
        tallest = (int64_t)(((double)size[1] + 0.5 - 1e-7F) / aspect);
        tallest -= nearest_size((float)tallest * aspect) > size[1];
    }
    tallest = MIN(tallest, size[0]);
    int64_t height = MIN(nearest_size(sqrtf(least / aspect)), tallest);
    if (height < tallest)
        height += (int64_t)sampler_below(sampler, tallest - height + 1, false);
    height += (float)(height * nearest_size((float)height * aspect)) < least;
    height -= (float)(height * nearest_size((float)height * aspect)) > most;
    int64_t sides[] = {height, nearest_size((float)height * aspect)};
    float area = (float)(sides[0] * sides[1]);
    if (area < least || area > most || MIN(sides[0], sides[1]) < 1 || sides[0] > size[0] || sides[1] > size[1])
        return false;
    for (int i = 0; i < 2; i++) {
        ret->low[i] = sides[i] < size[i] ? (int64_t)sampler_below(sampler, size[i] - sides[i], false) : 0;
        ret->high[i] = ret->low[i] + sides[i];
    }
    return true;
}

static bool covers(const Box *crop, Box object, float fraction) {
    int64_t area = 1, shared = 1;
    for (int i = 0; i < 2; i++) {
        area *= object.high[i] - object.low[i];
        shared *= MAX(MIN(crop->high[i], object.high[i]) - MAX(crop->low[i], object.low[i]), 0);
    }
    return area >= 1 && (float)shared / (float)area >= fraction;
}

static int check_boxes(const Tensor *boxes, Status *status) {
    TRY(tensor_check_rank(boxes, 3, "boxes", status));
    return check_shape(boxes, SHAPE(boxes->shape.dims[0], boxes->shape.dims[1], 4), "boxes", status);
}

/* The whole image, if no attempt succeeds. */
static int choose_crop(Call *call, const int64_t *size, Box *ret) {
    const CropRules *rules = call->state;
    const Tensor *boxes = call->in[1];
    const float *corners = boxes->data;
    float min_covered = rules->min_covered;
    TRY(check_boxes(boxes, call->status));
    if (call->n_in > 2)
        TRY(call_float(call, 2, "min_object_covered", &min_covered));
    if (!(min_covered >= 0))
        return call_invalid(call, "min_object_covered must be non-negative");
    for (int64_t i = 0; i < boxes->count; i++)
        if (!(corners[i] >= 0 && corners[i] <= 1))
            return call_invalid(call, "All bounding box coordinates must be in [0, 1], but one is %g", corners[i]);
    if (boxes->count == 0 && !rules->image_as_box)
        return call_invalid(call, "No bounding boxes were given, and use_image_if_no_bounding_boxes is not set");
    Sampler sampler = {0};
    TRY(call_stream(call, call->n_in > 3 ? SOURCE_SEED : SOURCE_ATTRIBUTES, 3, rules->attempts, &sampler.stream));
    Box whole = {{0, 0}, {size[0], size[1]}};
    for (int64_t attempt = 0; attempt < rules->attempts; attempt++) {
        TRY(call_check_wanted(call));
        if (!propose_crop(rules, size, &sampler, ret))
            continue;
        for (int64_t i = 0; i < MAX(boxes->count, 1); i += 4)
            if (covers(ret, boxes->count ? box_in_pixels(corners + i, size[0], size[1]) : whole, min_covered))
                return 0;
    }
    *ret = whole;
    return 0;
}

static int sample_cpu(Call *call) {
    TRY(check_shape(call->in[0], SHAPE(3), "image_size", call->status));
    int64_t size[] = {element_integer(call->in[0], 0), element_integer(call->in[0], 1)};
    if (MIN(size[0], size[1]) < 0 || MAX(size[0], size[1]) >= INT32_MAX)
        return call_invalid(call, "The height and width must be in [0, 2^31 - 1)");
    Box crop;
    TRY(choose_crop(call, size, &crop));
    if (!call_output(call, 0, SHAPE(3)) || !call_output(call, 1, SHAPE(3)) || !call_output(call, 2, SHAPE(1, 1, 4)))
        return -1;
    fold_store(call->out[0], DT_INT64, (int64_t[]){crop.low[0], crop.low[1], 0});
    fold_store(call->out[1], DT_INT64, (int64_t[]){crop.high[0] - crop.low[0], crop.high[1] - crop.low[1], -1});
    for (int i = 0; i < 4; i++)
        ((float *)call->out[2]->data)[i] = (float)(i < 2 ? crop.low : crop.high)[i % 2] / (float)size[i % 2];
    return 0;
}

static void draw_box(Tensor *images, int64_t image, Box box, const void *color) {
    const int64_t *dims = images->shape.dims;
    size_t bytes = dims[CHANNELS] * dtype_size(images->dtype);
    for (int64_t y = MAX(box.low[0], 0); y <= MIN(box.high[0], dims[HEIGHT] - 1); y++)
        for (int64_t x = MAX(box.low[1], 0); x <= MIN(box.high[1], dims[WIDTH] - 1); x++)
            if (y == box.low[0] || y == box.high[0] || x == box.low[1] || x == box.high[1])
                memcpy((char *)line_of(images, image, y) + x * bytes, color, bytes);
            else
                x = box.high[1] - 1;
}

static int draw_cpu(Call *call) {
    static const float usual[][4] = {{1, 1, 0, 1},       {0, 0, 1, 1},       {1, 0, 0, 1},    {0, 1, 0, 1},
                                     {0.5F, 0, 0.5F, 1}, {0.5F, 0.5F, 0, 1}, {0.5F, 0, 0, 1}, {0, 0, 0.5F, 1},
                                     {0, 1, 1, 1},       {1, 0, 1, 1}};
    const Tensor *boxes = call->in[1], *colors = call->n_in > 2 ? call->in[2] : NULL;
    const int64_t *dims = call->in[0]->shape.dims;
    TRY(tensor_check_rank(call->in[0], 4, "images", call->status));
    TRY(check_boxes(boxes, call->status));
    int64_t channels = dims[CHANNELS], per_image = boxes->shape.dims[1];
    if (boxes->shape.dims[0] != dims[BATCH] || (channels != 1 && channels != 3 && channels != 4))
        return call_invalid(call, "Each image needs a list of boxes, and 1, 3 or 4 channels");
    if (colors && (colors->shape.rank != 2 || colors->shape.dims[1] < channels))
        return call_invalid(call, "colors must be a matrix with a column for each channel");
    Tensor *out = call->out[0] = tensor_copy(call->in[0], call->status);
    for (int64_t i = 0; out && out->count > 0 && i < boxes->count / 4; i++) {
        const float *color = colors && colors->count
                                 ? (float *)colors->data + i % per_image % colors->shape.dims[0] * colors->shape.dims[1]
                                 : usual[channels == 1 ? 0 : i % per_image % G_N_ELEMENTS(usual)];
        float converted[4];
        draw_box(out, i / per_image, box_in_pixels((float *)boxes->data + 4 * i, dims[HEIGHT] - 1, dims[WIDTH] - 1),
                 elements_as(out->dtype, converted, DT_FLOAT, color, channels));
    }
    return out ? 0 : -1;
}

/* clang-format off */
#define SAMPLE(inputs, attrs) "image_size: T, bounding_boxes: float" inputs " -> begin: T, size: T, bboxes: float", \
    "aspect_ratio_range: list(float) = [0.75, 1.33]; area_range: list(float) = [0.05, 1]; max_attempts: int = 100; " \
    "use_image_if_no_bounding_boxes: bool = false; " attrs, TYPES_INTEGER, OP_STATE(CropRules, sample_init), \
    .cpu = sample_cpu
#define DRAW(inputs) "images: T, boxes: float" inputs " -> output: T", "T: type = float", \
    TYPE(DT_FLOAT) | TYPE(DT_HALF), .cpu = draw_cpu

OP_TABLE(
    {"SampleDistortedBoundingBox", SAMPLE("", "min_object_covered: float = 0.1; " SEEDS),
     .flags = OP_STATEFUL | OP_SLOW},
    {"SampleDistortedBoundingBoxV2", SAMPLE(", min_object_covered: float", SEEDS), .flags = OP_STATEFUL | OP_SLOW},
    {"StatelessSampleDistortedBoundingBox", SAMPLE(", min_object_covered: float, seed: Tseed", "Tseed: index"),
     .flags = OP_SLOW},
    {"DrawBoundingBoxes", DRAW("")},
    {"DrawBoundingBoxesV2", DRAW(", colors: float")},
);
/* clang-format on */
