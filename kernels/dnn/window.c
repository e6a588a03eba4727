#include "kernels/dnn/window.h"

/* Sizes, strides, dilations and paddings stay within this, so that their sums and products fit in 64 bits. */
#define LARGEST INT32_MAX

/* Where the op's own lists have the entry for a channels-last dimension. */
static int source_dimension(const WindowAttrs *attrs, int dimension) {
    if (!attrs->channels_first || dimension == 0)
        return dimension;
    return dimension == attrs->rank - 1 ? 1 : dimension + 1;
}

static int set_list(const WindowAttrs *attrs, int64_t *list, const int64_t *values, int64_t count, const char *what,
                    Status *status) {
    if (count != attrs->rank)
        return status_invalid(status, "Sliding window %s must specify %d dimensions, not %" PRId64, what, attrs->rank,
                              count);
    for (int i = 0; i < attrs->rank; i++) {
        list[i] = values[source_dimension(attrs, i)];
        if (list[i] < 1 || list[i] > LARGEST)
            return status_invalid(status, "Sliding window %s must be positive and below 2^31, not %" PRId64, what,
                                  list[i]);
    }
    return 0;
}

int window_attrs_set(const WindowAttrs *attrs, int64_t *list, const Tensor *values, const char *what, Status *status) {
    int64_t numbers[WINDOW_MAX_RANK] = {0};
    for (int i = 0; i < MIN(values->count, WINDOW_MAX_RANK); i++)
        numbers[i] = tensor_index(values, i);
    return set_list(attrs, list, numbers, values->count, what, status);
}

static int read_list(const WindowAttrs *attrs, int64_t *list, const OpNode *node, const char *name, Status *status) {
    for (int i = 0; i < attrs->rank; i++)
        list[i] = 1;
    if (!attr_declared(node, name))
        return 0;
    const AttrList *values = attr_list(node, name);
    if (values->n_i == 0 && attr_declared(node, "batch_dims"))
        return 0;
    return set_list(attrs, list, values->i, (int64_t)values->n_i, name, status);
}

static int read_padding(WindowAttrs *attrs, const OpNode *node, Status *status) {
    const AttrList *amounts = attr_declared(node, "explicit_paddings") ? attr_list(node, "explicit_paddings") : NULL;
    int padding = attr_choice(node, "padding", amounts ? "VALID|SAME|EXPLICIT" : "VALID|SAME", status);
    TRY(padding);
    attrs->padding = padding;
    if (!amounts)
        return 0;
    size_t expected = padding == PADDING_EXPLICIT ? 2 * attrs->rank : 0;
    if (amounts->n_i != expected)
        return status_invalid(status, "With this padding, explicit_paddings must contain %zu values, not %zu", expected,
                              amounts->n_i);
    for (int i = 0; expected && i < attrs->rank; i++) {
        const int64_t *pair = amounts->i + (ptrdiff_t)2 * source_dimension(attrs, i);
        if (MIN(pair[0], pair[1]) < 0 || MAX(pair[0], pair[1]) > LARGEST)
            return status_invalid(status, "All of explicit_paddings must be nonnegative and below 2^31");
        if ((i == 0 || i == attrs->rank - 1) && (pair[0] || pair[1]))
            return status_invalid(status, "The batch and depth dimensions cannot be padded");
        attrs->before[i] = pair[0];
        attrs->after[i] = pair[1];
    }
    return 0;
}

int window_attrs_init(WindowAttrs *attrs, const OpNode *node, int rank, Status *status) {
    attrs->rank = rank;
    if (attr_declared(node, "data_format")) {
        int format = attr_choice(node, "data_format",
                                 attr_declared(node, "batch_dims") ? "CHANNELS_LAST|CHANNELS_FIRST"
                                 : rank == 4                       ? "NHWC|NCHW"
                                                                   : "NDHWC|NCDHW",
                                 status);
        TRY(format);
        attrs->channels_first = format;
    }
    TRY(read_list(attrs, attrs->sizes, node, attr_declared(node, "ksizes") ? "ksizes" : "ksize", status));
    TRY(read_list(attrs, attrs->strides, node, "strides", status));
    TRY(read_list(attrs, attrs->dilations, node, attr_declared(node, "rates") ? "rates" : "dilations", status));
    return read_padding(attrs, node, status);
}

int window_image_shape(const WindowAttrs *attrs, const Tensor *sizes, Shape *ret, Status *status) {
    Shape given, shape = {attrs->rank};
    TRY(tensor_to_shape(sizes, &given, status));
    if (given.rank != attrs->rank)
        return status_invalid(status, "The input's shape must have %d sizes, not %d", attrs->rank, given.rank);
    TRY(shape_count(&given, status));
    for (int i = 0; i < attrs->rank; i++)
        shape.dims[i] = given.dims[source_dimension(attrs, i)];
    *ret = shape;
    return 0;
}

static int axis_finish(WindowAxis *axis, Padding padding, Status *status) {
    if (MAX(axis->in, axis->size) > LARGEST)
        return status_invalid(status, "An image or a window must be smaller than 2^31 in each dimension");
    int64_t span = (axis->size - 1) * axis->dilation + 1;
    if (padding == PADDING_SAME) {
        axis->out = (axis->in + axis->stride - 1) / axis->stride;
        int64_t total = MAX(0, (axis->out - 1) * axis->stride + span - axis->in);
        axis->before = total / 2;
        axis->after = total - axis->before;
        return 0;
    }
    /* As in TensorFlow the division rounds towards zero, so a window that is a little too large gives no output. */
    axis->out = (axis->in + axis->before + axis->after - span + axis->stride) / axis->stride;
    if (axis->out < 0)
        return status_invalid(status,
                              "The output size would be negative: a window that spans %" PRId64
                              " does not fit an input of %" PRId64,
                              span, axis->in);
    return 0;
}

int window_init(Window *window, const WindowAttrs *attrs, const Shape *images, const int64_t *sizes, Status *status) {
    int rank = attrs->rank;
    if (images->rank != rank)
        return status_invalid(status, "The input must be %d-dimensional, but has shape %s", rank, SHAPE_TEXT(images));
    window->batch = images->dims[0];
    window->channels = images->dims[rank - 1];
    window->axes[0] = (WindowAxis){1, 1, 1, 1, 1};
    for (int i = 1; i < rank - 1; i++) {
        WindowAxis *axis = &window->axes[WINDOW_MAX_RANK - rank + i - 1];
        *axis = (WindowAxis){.in = images->dims[i],
                             .size = sizes[i - 1],
                             .stride = attrs->strides[i],
                             .dilation = attrs->dilations[i],
                             .before = attrs->before[i],
                             .after = attrs->after[i]};
        TRY(axis_finish(axis, attrs->padding, status));
    }
    return 0;
}

Shape window_output_shape(const Window *window, int rank, int64_t channels) {
    Shape shape = {rank, {window->batch}};
    for (int i = 1; i < rank - 1; i++)
        shape.dims[i] = window->axes[WINDOW_MAX_RANK - rank + i - 1].out;
    shape.dims[rank - 1] = channels;
    return shape;
}
