/* Pooling by a ratio that is not whole, over windows of two sizes in a random order (Graham, 2014). */
#include "kernels/dnn/pool.h"
#include "kernels/image/images.h"
#include "kernels/nn/adapter.h"
#include "kernels/random/sampler.h"

typedef struct FractionalOp {
    Generator generator;
    PoolPass pass;
    float ratios[4];
    bool overlapping, pseudo_random, deterministic;
    Adapter adapter;
} FractionalOp;

static int fractional_init(const OpNode *node, void *state, Status *status) {
    FractionalOp *op = state;
    op->pass = *(const PoolPass *)node->op->variant;
    op->overlapping = attr_bool(node, "overlapping");
    DType dtype = node->output_types[0];
    op->adapter = op->pass == POOL_AVERAGE_GRAD
                      ? adapter_for(node, dtype == DT_FLOAT ? DT_FLOAT : DT_DOUBLE, 1U << 1, 1)
                      : adapter_for(node, pool_type(dtype), 0x7, 1);
    if (pool_scatters(op->pass))
        return 0;
    const AttrList *ratios = attr_list(node, "pooling_ratio");
    if (ratios->n_f != 4)
        return status_invalid(status, "pooling_ratio must have 4 values, not %zu", ratios->n_f);
    for (size_t i = 0; i < 4; i++)
        if (!((op->ratios[i] = ratios->f[i]) >= 1))
            return status_invalid(status, "A pooling_ratio cannot be smaller than 1, got: %g", ratios->f[i]);
    if (op->ratios[BATCH] != 1 || op->ratios[CHANNELS] != 1)
        return status_set(status, STATUS_UNIMPLEMENTED, "Fractional pooling is only across space");
    op->pseudo_random = attr_bool(node, "pseudo_random");
    op->deterministic = attr_bool(node, "deterministic");
    if (!op->deterministic && (attr_int(node, "seed") || attr_int(node, "seed2")))
        return status_invalid(status, "Seeds need deterministic to be true");
    return generator_init(node, state, status);
}

/* These two use the stream as TensorFlow does, and move it on. */
static void spread_edges(Stream *stream, int64_t *edges, int64_t in, int64_t out) {
    int64_t shorter = in / out;
    double ratio = (double)in / (double)out;
    double most = MIN((double)(shorter + 2) / ratio - 1, (double)(in + 1 - shorter) / ratio - (double)(out - 1));
    double shift = uniform_double(stream_next_block(stream).v) * most;
    for (int64_t i = 1; i < out; i++)
        edges[i] = CLAMP((int64_t)ceil(ratio * ((double)i + shift)) - 1, edges[i - 1] + 1, in - out + i);
    edges[out] = in;
}

static void shuffle_edges(Stream *stream, int64_t *edges, int64_t in, int64_t out) {
    Sampler sampler = {*stream};
    *stream = stream_skip(*stream, (out + 3) / 4);
    int64_t *sizes = edges + 1;
    for (int64_t i = 0; i < out; i++)
        sizes[i] = in / out + (i < in % out);
    for (int64_t i = 0; i < out; i++) {
        int64_t *other = sizes + i + sampler_word(&sampler) % (out - i), size = *other;
        *other = sizes[i];
        edges[i + 1] = edges[i] + size;
    }
}

static int choose_edges(Call *call, const Shape *images, Shape *pooled) {
    const FractionalOp *op = call->state;
    Stream stream = op->generator.start;
    if (!op->deterministic)
        TRY(call_stream(call, SOURCE_ENTROPY, 0, 0, &stream));
    *pooled = *images;
    for (int axis = 0; axis < 4; axis++)
        if ((float)images->dims[axis] < op->ratios[axis])
            return call_invalid(call, "Pooling ratio is higher than input dimension size for dimension %d of %s", axis,
                                SHAPE_TEXT(images));
    for (int axis = HEIGHT; axis <= WIDTH; axis++) {
        int64_t in = images->dims[axis], out = pooled->dims[axis] = MIN((int64_t)((float)in / op->ratios[axis]), in);
        if (!call_output(call, axis, SHAPE(out + 1)))
            return -1;
        tensor_set_index(call->out[axis], 0, 0);
        (op->pseudo_random ? spread_edges : shuffle_edges)(&stream, call->out[axis]->data, in, out);
    }
    return 0;
}

static int check_gradient(Call *call, const Shape *images, Pool *pool, Shape *pooled) {
    const Tensor *gradient = call->in[call->n_in - 3];
    TRY(check_images(&gradient->shape, call->status));
    *pooled =
        *SHAPE(images->dims[BATCH], gradient->shape.dims[HEIGHT], gradient->shape.dims[WIDTH], images->dims[CHANNELS]);
    TRY(check_shape(gradient, pooled, "out_backprop", call->status));
    if (pool->pass == POOL_MAX_GRAD)
        TRY(check_shape(call->in[1], pooled, "orig_output", call->status));
    pool->gradient = gradient->data;
    for (int axis = HEIGHT; axis <= WIDTH; axis++) {
        const Tensor *sequence = call->in[call->n_in - 3 + axis];
        const int64_t *edges = sequence->data;
        TRY(tensor_check_rank(sequence, 1, "A pooling sequence", call->status));
        bool valid = sequence->count > pooled->dims[axis];
        for (int64_t i = 0; valid && i < pooled->dims[axis]; i++)
            valid = edges[i] >= 0 && edges[i] < images->dims[axis] && edges[i + 1] <= INT32_MAX &&
                    edges[i] < edges[i + 1] + pool->overlap;
        if (!valid)
            return call_invalid(call,
                                "%s sequence tensor values must not be negative, and must rise within the input, with "
                                "an edge for each output and one more",
                                axis == HEIGHT ? "Row" : "Column");
    }
    return 0;
}

static int fractional_pool(Call *call) {
    const FractionalOp *op = call->state;
    Pool pool = {.pass = op->pass, .images = call->in[0]->data, .overlap = op->overlapping};
    Shape images = call->in[0]->shape, pooled;
    bool backward = pool_scatters(op->pass);
    if (op->pass == POOL_AVERAGE_GRAD)
        TRY(tensor_to_shape(call->in[0], &images, call->status));
    TRY(check_images(&images, call->status));
    if (images.dims[HEIGHT] * images.dims[WIDTH] > INT32_MAX)
        return call_invalid(call, "An image must have fewer than 2^31 pixels");
    TRY(backward ? check_gradient(call, &images, &pool, &pooled) : choose_edges(call, &images, &pooled));
    pool.window = (Window){images.dims[BATCH], images.dims[CHANNELS], {{1, 1, 1, 1, 1}}};
    for (int axis = HEIGHT; axis <= WIDTH; axis++) {
        pool.window.axes[axis] =
            (WindowAxis){images.dims[axis], pooled.dims[axis], images.dims[axis] / pooled.dims[axis] + 1};
        pool.edges[axis] = (backward ? call->in[call->n_in - 3 + axis] : call->out[axis])->data;
    }
    if (!call_output(call, 0, backward ? &images : &pooled))
        return -1;
    pool_run(&pool, call->out[0]);
    return 0;
}

static int fractional_cpu(Call *call) {
    return adapter_run(&((const FractionalOp *)call->state)->adapter, call, fractional_pool);
}

/* clang-format off */
#define EDGES "row_pooling_sequence: int64, col_pooling_sequence: int64"
#define FRACTIONAL(pass) "overlapping: bool = false", TYPES_INDEX | TYPE(DT_FLOAT) | TYPE(DT_DOUBLE), \
    .variant = &(const PoolPass){pass}, OP_STATE(FractionalOp, fractional_init), .cpu = fractional_cpu
#define FORWARD(pass) "value: T -> output: T, " EDGES, \
    "pooling_ratio: list(float); pseudo_random: bool = false; deterministic: bool = false; " SEEDS "; " FRACTIONAL(pass)

OP_TABLE(
    {"FractionalMaxPool", FORWARD(POOL_MAX)},
    {"FractionalAvgPool", FORWARD(POOL_AVERAGE)},
    {"FractionalMaxPoolGrad", "orig_input: T, orig_output: T, out_backprop: T, " EDGES " -> output: T",
     FRACTIONAL(POOL_MAX_GRAD)},
    {"FractionalAvgPoolGrad", "orig_input_tensor_shape: int64, out_backprop: T, " EDGES " -> output: T",
     FRACTIONAL(POOL_AVERAGE_GRAD)},
);
/* clang-format on */
