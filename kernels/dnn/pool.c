/* The pooling ops and their gradients. */
#include "kernels/dnn/pool.h"

#include "kernels/array/access.h"
#include "kernels/array/region.h"
#include "kernels/dnn/loops.h"
#include "kernels/gpu/dnn.h"
#include "kernels/math/elements.h"
#include "kernels/nn/adapter.h"
#include "kernels/parallel.h"

typedef struct PoolKind {
    int rank;
    PoolPass pass;
    bool window_from_inputs; /* The last two inputs are ksize and strides. */
} PoolKind;

typedef struct PoolOp {
    PoolKind kind;
    WindowAttrs attrs;
    bool argmax_counts_batch, rectifies;
    Adapter adapter;
} PoolOp;

DType pool_type(DType dtype) {
    if (dtype_in(dtype, TYPES_FLOAT))
        return dtype == DT_DOUBLE ? DT_DOUBLE : DT_FLOAT;
    return dtype == DT_UINT64 ? DT_UINT64 : DT_INT64;
}

static int pool_init(const OpNode *node, void *state, Status *status) {
    PoolOp *op = state;
    op->kind = *(const PoolKind *)node->op->variant;
    TRY(window_attrs_init(&op->attrs, node, op->kind.rank, status));
    if (attr_declared(node, "TInput") && attr_type(node, "TInput") != attr_type(node, "T"))
        return status_invalid(status, "The input and its gradient must be of one type");

    unsigned values = (1U << (node->n_inputs - (op->kind.window_from_inputs ? 2 : 0))) - 1;
    if (op->kind.pass == POOL_AVERAGE_GRAD)
        values &= ~1U;
    if (attr_declared(node, "Targmax")) {
        op->argmax_counts_batch = attr_bool(node, "include_batch_in_index");
        values &= 3;
    }
    op->rectifies =
        attr_find(node, POOL_RECTIFIES_ATTR) && op->kind.pass == POOL_MAX_GRAD && node->output_types[0] == DT_FLOAT;
    op->adapter = adapter_for(node, pool_type(node->output_types[0]), values, 1);
    if (op->attrs.channels_first)
        adapter_move_channels(&op->adapter, values, 1);
    return 0;
}

/* Pooling over the channels is pooling along one axis of images that have a single channel. */
static int pool_across_channels(const WindowAttrs *attrs, Window *window, Shape *pooled, Status *status) {
    int last = attrs->rank - 1;
    int64_t size = attrs->sizes[last], channels = window->channels;
    bool also_spatial = attrs->padding == PADDING_EXPLICIT;
    for (int i = 1; i < last; i++)
        also_spatial |= attrs->sizes[i] != 1 || attrs->strides[i] != 1;
    if (also_spatial)
        return status_set(status, STATUS_UNIMPLEMENTED,
                          "A window does exactly one of pooling across depth and pooling across space");
    if (channels % size != 0 || attrs->strides[last] != size)
        return status_set(status, STATUS_UNIMPLEMENTED,
                          "Pooling needs the depth window to equal the depth stride, and to evenly divide the depth");
    WindowAxis unit = {1, 1, 1, 1, 1}, across = {channels, channels / size, size, size, 1};
    *window = (Window){window->batch * window_in_pixels(window), 1, {unit, unit, across}};
    pooled->dims[last] = across.out;
    return 0;
}

static int work_out_window(Call *call, const Shape *images, Window *window, Shape *pooled) {
    const PoolOp *op = call->state;
    Status *status = call->status;
    WindowAttrs attrs = op->attrs;
    if (op->kind.window_from_inputs) {
        TRY(window_attrs_set(&attrs, attrs.sizes, call->in[call->n_in - 2], "ksize", status));
        TRY(window_attrs_set(&attrs, attrs.strides, call->in[call->n_in - 1], "strides", status));
    }
    if (attrs.sizes[0] != 1 || attrs.strides[0] != 1)
        return status_set(status, STATUS_UNIMPLEMENTED, "Pooling is not yet supported on the batch axis");
    for (int i = 0; i < attrs.rank; i++)
        if (MAX(attrs.before[i], attrs.after[i]) >= attrs.sizes[i])
            return status_invalid(status, "%s padding %" PRId64 " needs to be smaller than the window size %" PRId64,
                                  attrs.after[i] >= attrs.sizes[i] ? "Right" : "Left",
                                  attrs.after[i] >= attrs.sizes[i] ? attrs.after[i] : attrs.before[i], attrs.sizes[i]);
    TRY(window_init(window, &attrs, images, attrs.sizes + 1, status));
    *pooled = window_output_shape(window, attrs.rank, window->channels);
    if (attrs.sizes[attrs.rank - 1] != 1) {
        if (op->kind.pass != POOL_MAX)
            return status_set(status, STATUS_UNIMPLEMENTED, "Only MaxPool can pool on the depth dimension");
        TRY(pool_across_channels(&attrs, window, pooled, status));
    }
    if (window_in_pixels(window) > INT32_MAX)
        return status_invalid(status, "An image must have fewer than 2^31 pixels");
    return 0;
}

static void pool_pixels(void *context, int64_t begin, int64_t end) {
    const Pool *pool = context;
    ISA_PICK(dnn_loops).pool[pool->dtype](pool, begin, end);
}

/* Windows overlap, so one thread takes a whole image, and clears it just before use. */
static void scatter_images(void *context, int64_t begin, int64_t end) {
    const Pool *pool = context;
    int64_t pixels = window_out_pixels(&pool->window);
    size_t image_bytes = window_in_pixels(&pool->window) * pool->window.channels * dtype_size(pool->dtype);
    for (int64_t image = begin; image < end; image++) {
        char *result = (char *)pool->result + image * image_bytes;
        memset(result, 0, image_bytes);
        pool_pixels(context, image * pixels, (image + 1) * pixels);
        if (pool->rectifies)
            elements_apply(FORMULA_RELU_GRAD, DT_FLOAT, result, result,
                           (const char *)pool->images + image * image_bytes, (int64_t)(image_bytes / sizeof(float)));
    }
}

void pool_run(Pool *pool, Tensor *result) {
    pool->dtype = result->dtype;
    pool->result = result->data;
    const Window *window = &pool->window;
    if (result->count == 0 || window_in_pixels(window) == 0 || window_out_pixels(window) == 0) {
        memset(result->data, 0, tensor_bytes(result));
        return;
    }

    double taps = 1;
    for (int i = 0; i < WINDOW_AXES; i++)
        taps *= (double)MIN(window->axes[i].size, window->axes[i].in);
    double each_pixel = taps * (2 + 0.1 * (double)window->channels);
    if (pool_scatters(pool->pass))
        parallel_for(window->batch, 3 * each_pixel * (double)window_out_pixels(window), scatter_images, pool);
    else
        parallel_for(window->batch * window_out_pixels(window), each_pixel, pool_pixels, pool);
}

static int expect_shape(const Tensor *tensor, const Shape *shape, const char *what, Status *status) {
    if (!shape_equal(&tensor->shape, shape))
        return status_invalid(status, "Expected %s shape to be %s, but got %s", what, SHAPE_TEXT(shape),
                              SHAPE_TEXT(&tensor->shape));
    return 0;
}

static int read_operands(Call *call, const Shape *images, const Shape *pooled, Pool *pool) {
    Tensor **in = call->in;
    switch (pool->pass) {
    case POOL_AVERAGE_GRAD: pool->gradient = in[1]->data; return expect_shape(in[1], pooled, "grad", call->status);
    case POOL_MAX_GRAD:
    case POOL_MAX_GRAD_TO_TIES:
    case POOL_MAX_GRAD_GRAD:
        pool->maxima = in[1]->data;
        pool->gradient = in[2]->data;
        TRY(expect_shape(in[1], pooled, "orig_output", call->status));
        return expect_shape(in[2], pool_scatters(pool->pass) ? pooled : images, "grad", call->status);
    default: return 0;
    }
}

static int pool_kernel(Call *call) {
    const PoolOp *op = call->state;
    Pool pool = {.pass = op->kind.pass,
                 .images = call->in[0]->data,
                 .argmax_counts_batch = op->argmax_counts_batch,
                 .rectifies = op->rectifies};
    Shape images = call->in[0]->shape, pooled;
    if (pool.pass == POOL_AVERAGE_GRAD)
        TRY(window_image_shape(&op->attrs, call->in[0], &images, call->status));
    TRY(work_out_window(call, &images, &pool.window, &pooled));
    TRY(read_operands(call, &images, &pooled, &pool));

    Tensor *result = call_output(call, 0, pool_scatters(pool.pass) ? &images : &pooled);
    if (!result || (pool.pass == POOL_MAX_WITH_ARGMAX && !(pool.argmax = call_output(call, 1, &pooled))))
        return -1;
    if (!result->gpu)
        pool_run(&pool, result);
    else if (shape_product(&images, 0, images.rank) == 0 || shape_product(&pooled, 0, pooled.rank) == 0)
        tensor_fill(result, NULL);
    else
        gpu_pool(&pool.window, pool.pass, call->in, result);
    return 0;
}

static int pool_cpu(Call *call) {
    return adapter_run(&((const PoolOp *)call->state)->adapter, call, pool_kernel);
}

static int scatter_by_argmax(Call *call) {
    const PoolOp *op = call->state;
    const Tensor *input = call->in[0], *gradient = call->in[1], *argmax = call->in[2];
    Window window;
    Shape pooled;
    TRY(work_out_window(call, &input->shape, &window, &pooled));
    TRY(expect_shape(gradient, &pooled, "grad", call->status));
    TRY(expect_shape(argmax, &pooled, "argmax", call->status));
    Tensor *result = call_output(call, 0, &input->shape);
    if (!result)
        return -1;
    memset(result->data, 0, tensor_bytes(result));

    int64_t image_size = shape_product(&input->shape, 1, 4), pooled_size = shape_product(&pooled, 1, 4);
    for (int64_t i = 0; i < argmax->count; i++) {
        int64_t origin = i / pooled_size * image_size;
        int64_t index = tensor_index(argmax, i) + (op->argmax_counts_batch ? 0 : origin);
        if (index < origin || index >= origin + image_size)
            return call_invalid(call, "argmax holds %" PRId64 ", which is outside its image", tensor_index(argmax, i));
        if (result->dtype == DT_FLOAT)
            ((float *)result->data)[index] += ((const float *)gradient->data)[i];
        else if (result->dtype == DT_DOUBLE)
            ((double *)result->data)[index] += ((const double *)gradient->data)[i];
        else
            ((uint64_t *)result->data)[index] += ((const uint64_t *)gradient->data)[i];
    }
    return 0;
}

static int scatter_by_argmax_cpu(Call *call) {
    return adapter_run(&((const PoolOp *)call->state)->adapter, call, scatter_by_argmax);
}

#define POOL_STATE(...) .variant = &(const PoolKind){__VA_ARGS__}, OP_STATE(PoolOp, pool_init)
#define POOL(...) POOL_STATE(__VA_ARGS__), .cpu = pool_cpu

#define GRAD "orig_input: T, orig_output: T, grad: T -> output: T"
#define GRAD_V2 "orig_input: T, orig_output: T, grad: T, ksize: int32, strides: int32 -> output: T"
#define AVERAGE_GRAD "orig_input_shape: int32, grad: T -> output: T"

#define SLIDING "ksize: list(int); strides: list(int); padding: string; "
#define POOL_2D SLIDING "data_format: string = 'NHWC'; "
#define POOL_3D SLIDING "data_format: string = 'NDHWC'; "
#define POOL_V2 "padding: string; data_format: string = 'NHWC'; "
#define PADDED POOL_2D "explicit_paddings: list(int) = []; T: type = float"
#define ARGMAX SLIDING "include_batch_in_index: bool = false; "

OP_TABLE({"AvgPool", "value: T -> output: T", POOL_2D, TYPES_FLOAT, POOL(4, POOL_AVERAGE), .gpu = GPU_COMPUTES},
         {"AvgPoolGrad", AVERAGE_GRAD, POOL_2D, TYPES_FLOAT, POOL(4, POOL_AVERAGE_GRAD), .gpu = GPU_COMPUTES},
         {"AvgPool3D", "input: T -> output: T", POOL_3D, TYPES_FLOAT, POOL(5, POOL_AVERAGE), .gpu = GPU_COMPUTES},
         {"AvgPool3DGrad", AVERAGE_GRAD, POOL_3D, TYPES_FLOAT, POOL(5, POOL_AVERAGE_GRAD), .gpu = GPU_COMPUTES},

         {"MaxPool", "input: T -> output: T", PADDED, TYPES_REAL, POOL(4, POOL_MAX), .gpu = GPU_COMPUTES},
         {"MaxPoolGrad", GRAD, PADDED, TYPES_REAL, POOL(4, POOL_MAX_GRAD), .gpu = GPU_COMPUTES},
         {"MaxPoolGradGrad", GRAD, POOL_2D, TYPES_REAL, POOL(4, POOL_MAX_GRAD_GRAD)},
         {"MaxPoolV2", "input: T, ksize: int32, strides: int32 -> output: T", POOL_V2 "T: type = float", TYPES_REAL,
          POOL(4, POOL_MAX, .window_from_inputs = true), .gpu = GPU_COMPUTES},
         {"MaxPoolGradV2", GRAD_V2, POOL_V2 "T: type = float", TYPES_REAL,
          POOL(4, POOL_MAX_GRAD, .window_from_inputs = true), .gpu = GPU_COMPUTES},
         {"MaxPoolGradGradV2", GRAD_V2, POOL_V2, TYPES_REAL, POOL(4, POOL_MAX_GRAD_GRAD, .window_from_inputs = true)},
         {"MaxPoolWithArgmax", "input: T -> output: T, argmax: Targmax", ARGMAX "Targmax: index = int64", TYPES_REAL,
          POOL(4, POOL_MAX_WITH_ARGMAX)},
         {"MaxPoolGradWithArgmax", "input: T, grad: T, argmax: Targmax -> output: T", ARGMAX "Targmax: index",
          TYPES_REAL, POOL_STATE(4, POOL_MAX_GRAD), .cpu = scatter_by_argmax_cpu},

         {"MaxPool3D", "input: T -> output: T", POOL_3D, TYPES_FLOAT, POOL(5, POOL_MAX), .gpu = GPU_COMPUTES},
         {"MaxPool3DGrad", "orig_input: TInput, orig_output: TInput, grad: T -> output: T",
          POOL_3D "T: type = float; TInput: type = float", TYPES_FLOAT, POOL(5, POOL_MAX_GRAD_TO_TIES)},
         {"MaxPool3DGradGrad", GRAD, POOL_3D, TYPES_FLOAT, POOL(5, POOL_MAX_GRAD_GRAD)});
