/* Batch normalisation and its gradient, by oneDNN. The reserve spaces carry the batch's mean and biased variance from
 * one to the other, as in TensorFlow's CPU kernels, so that the two may run on different kinds of server. */
#include <math.h>
#include <string.h>

#include "kernels/array/region.h"
#include "kernels/dnn/epilogue.h"
#include "kernels/dnn/primitive.h"
#include "kernels/gpu/dnn.h"
#include "kernels/gpu/map.h"
#include "kernels/nn/adapter.h"

/* With the channels last, oneDNN's AVX-512 kernel steps from image to image by a signed 32-bit number of bytes. */
#define MAX_IMAGE_ELEMENTS (INT32_MAX / (int)sizeof(float))

enum { IN_X, IN_SCALE, IN_OFFSET, IN_MEAN, IN_VARIANCE, IN_SIDE };
enum { OUT_Y, OUT_RUNNING_MEAN, OUT_RUNNING_VARIANCE, OUT_MEAN, OUT_VARIANCE, OUT_UNUSED };
enum { GRAD_DY, GRAD_X, GRAD_SCALE, GRAD_MEAN, GRAD_VARIANCE };
enum { GRAD_OUT_X, GRAD_OUT_SCALE, GRAD_OUT_OFFSET, GRAD_OUT_UNUSED };

typedef struct Key {
    int64_t batch, channels, pixels;
    float epsilon;
    uint8_t channels_first, training;
    uint16_t gradient;
} Key;

typedef struct BatchNorm {
    Key key; /* Without the sizes. */
    float average_factor;
    Adapter adapter, on_gpu;
    Epilogue epilogue;
} BatchNorm;

static int batch_norm_init(const OpNode *node, void *state, Status *status) {
    BatchNorm *op = state;
    int format = attr_choice(node, "data_format", "NHWC|NCHW|NDHWC|NCDHW", status);
    TRY(format);
    op->key = (Key){.epsilon = attr_float(node, "epsilon"),
                    .channels_first = format % 2,
                    .training = attr_bool(node, "is_training"),
                    .gradient = !attr_declared(node, "exponential_avg_factor")};
    if (!op->key.gradient)
        op->average_factor = attr_float(node, "exponential_avg_factor");
    if (node->output_types[1] != DT_FLOAT)
        return status_invalid(status, "The scale and the statistics must be float, not %s",
                              dtype_name(node->output_types[1]));
    if (attr_declared(node, "activation_mode")) {
        int relu = attr_choice(node, "activation_mode", "Identity|Relu", status);
        TRY(relu);
        if (node->n_inputs > IN_SIDE + 1)
            return status_invalid(status, "There may be at most one side input");
        if (node->n_inputs > IN_SIDE)
            epilogue_add(&op->epilogue, (EpilogueStep){FORMULA_ADD, OPERAND_BROADCAST, IN_SIDE});
        if (relu)
            epilogue_add(&op->epilogue, (EpilogueStep){FORMULA_RELU});
    }
    op->adapter = adapter_for(node, DT_FLOAT, ADAPT_ALL, 1);
    if (op->key.channels_first)
        adapter_move_channels(
            &op->on_gpu, op->key.gradient ? 1U << GRAD_DY | 1U << GRAD_X : 1U << IN_X | op->epilogue.image_inputs, 1);
    return 0;
}

static dnnl_status_t describe(const void *pointer, PrimitiveSpec *spec) {
    const Key *key = pointer;
    dnnl_dims_t sizes = {key->batch, key->channels, key->pixels, 1};
    if (!key->channels_first && key->pixels * key->channels > MAX_IMAGE_ELEMENTS) {
        sizes[0] *= key->pixels; /* Each pixel as an image of its own has the same statistics. */
        sizes[2] = 1;
    }
    dnnl_memory_desc_t data, vector;
    if (key->channels > MAX_IMAGE_ELEMENTS ||
        dnnl_memory_desc_init_by_tag(&data, 4, sizes, dnnl_f32, key->channels_first ? dnnl_nchw : dnnl_nhwc) ||
        dnnl_memory_desc_init_by_tag(&vector, 1, (dnnl_dims_t){key->channels}, dnnl_f32, dnnl_x))
        return dnnl_invalid_arguments;

    bool writes_statistics = key->training && !key->gradient;
    primitive_add_operand(spec, DNNL_ARG_SRC, false, &data);
    primitive_add_operand(spec, DNNL_ARG_SCALE, false, &vector);
    primitive_add_operand(spec, DNNL_ARG_SHIFT, false, &vector);
    primitive_add_operand(spec, DNNL_ARG_MEAN, writes_statistics, &vector);
    primitive_add_operand(spec, DNNL_ARG_VARIANCE, writes_statistics, &vector);
    if (key->gradient) {
        primitive_add_operand(spec, DNNL_ARG_DIFF_DST, false, &data);
        primitive_add_operand(spec, DNNL_ARG_DIFF_SRC, true, &data);
        primitive_add_operand(spec, DNNL_ARG_DIFF_SCALE, true, &vector);
        primitive_add_operand(spec, DNNL_ARG_DIFF_SHIFT, true, &vector);
    } else {
        primitive_add_operand(spec, DNNL_ARG_DST, true, &data);
    }

    unsigned flags = dnnl_use_scale | dnnl_use_shift | (key->training ? 0 : dnnl_use_global_stats);
    dnnl_status_t result = dnnl_batch_normalization_forward_desc_init(&spec->forward.batch_norm, dnnl_forward_training,
                                                                      &data, key->epsilon, flags);
    if (result != dnnl_success || !key->gradient)
        return result;
    spec->is_backward = true;
    return dnnl_batch_normalization_backward_desc_init(&spec->backward.batch_norm, dnnl_backward, &data, &data,
                                                       key->epsilon, flags);
}

static int run(Call *call, const Key *key, void *const *buffers) {
    double nanoseconds = 0.4 * (double)(key->batch * key->channels * key->pixels);
    int outcome = primitive_run(call, describe, key, sizeof *key, nanoseconds, buffers);
    if (outcome == PRIMITIVE_UNAVAILABLE)
        return status_set(call->status, STATUS_UNIMPLEMENTED, "oneDNN cannot normalise a tensor of this shape");
    return outcome;
}

static int make_key(Call *call, const Tensor *x, Key *ret) {
    const Shape *shape = &x->shape;
    if (shape->rank != 4 && shape->rank != 5)
        return call_invalid(call, "The input must be 4 or 5-dimensional, but has shape %s", SHAPE_TEXT(shape));
    if (x->count > INT32_MAX)
        return call_invalid(call, "The input must have fewer than 2^31 elements");
    Key key = ((const BatchNorm *)call->state)->key;
    key.channels_first &= !call->gpu;
    key.batch = shape->dims[0];
    key.channels = shape->dims[key.channels_first ? 1 : shape->rank - 1];
    key.pixels = shape_product(shape, 1 + key.channels_first, shape->rank - 1 + key.channels_first);
    *ret = key;
    return 0;
}

static int check_per_channel(Call *call, int input, const char *what, int64_t channels) {
    if (shape_equal(&call->in[input]->shape, SHAPE(channels)))
        return 0;
    return call_invalid(call, "%s must have the same number of elements as x has channels, %" PRId64 ", not shape %s",
                        what, channels, SHAPE_TEXT(&call->in[input]->shape));
}

/* On the host, since it serves only for outputs that mean nothing. */
static int output_filled(Call *call, int index, const Shape *shape, float value) {
    if (!(call->out[index] = tensor_new(DT_FLOAT, shape, call->status)))
        return -1;
    tensor_fill(call->out[index], &value);
    return 0;
}

static void update_average(const Tensor *old, const Tensor *batch, float weight, float correction, Tensor *result) {
    if (result->gpu) {
        float kept = 1 - weight, added = weight * correction;
        MAP(result->gpu, weight == 1 ? "v0 = v3 * v4;" : "v0 = v1 * v2 + v3 * v4;", {result, MAP_WRITE},
            MAP_SCALAR(DT_FLOAT, kept), {weight == 1 ? batch : old, MAP_READ}, MAP_SCALAR(DT_FLOAT, added),
            {batch, MAP_READ});
        return;
    }
    const float *olds = old->data, *news = batch->data;
    for (int64_t c = 0; c < result->count; c++)
        ((float *)result->data)[c] = (weight == 1 ? 0 : (1 - weight) * olds[c]) + weight * correction * news[c];
}

static int normalise(Call *call) {
    const BatchNorm *op = call->state;
    Tensor **in = call->in, **out = call->out;
    Key key;
    TRY(make_key(call, in[IN_X], &key));
    TRY(check_per_channel(call, IN_SCALE, "scale", key.channels));
    TRY(check_per_channel(call, IN_OFFSET, "offset", key.channels));
    if (!key.training || op->average_factor != 1) {
        TRY(check_per_channel(call, IN_MEAN, "mean", key.channels));
        TRY(check_per_channel(call, IN_VARIANCE, "variance", key.channels));
    }

    if (!call_output_in_place(call, OUT_Y, &in[IN_X]->shape, call->n_in > IN_SIDE || call->gpu ? 0 : 1U << IN_X))
        return -1;
    bool empty = in[IN_X]->count == 0;
    for (int i = OUT_RUNNING_MEAN; i < OUT_UNUSED; i++)
        if (empty)
            TRY(output_filled(call, i, SHAPE(key.channels), NAN));
        else if (!key.training)
            call_forward(call, i, in[i == OUT_RUNNING_MEAN || i == OUT_MEAN ? IN_MEAN : IN_VARIANCE]);
        else if (!call_output(call, i, SHAPE(key.channels)))
            return -1;
    if (call->n_out > OUT_UNUSED)
        TRY(output_filled(call, OUT_UNUSED, SHAPE(), 0));
    if (empty)
        return 0;

    if (call->gpu)
        gpu_normalise(
            &(Normalising){in[IN_X], in[IN_SCALE], out[OUT_MEAN], out[OUT_VARIANCE], key.epsilon, key.training},
            in[IN_OFFSET], out[OUT_Y]);
    else
        TRY(run(call, &key,
                (void *[]){in[IN_X]->data, in[IN_SCALE]->data, in[IN_OFFSET]->data, out[OUT_MEAN]->data,
                           out[OUT_VARIANCE]->data, out[OUT_Y]->data}));
    if (key.training) {
        int64_t samples = key.batch * key.pixels;
        float unbiased = (float)samples / (float)MAX(samples - 1, 1);
        update_average(in[IN_MEAN], out[OUT_MEAN], op->average_factor, 1, out[OUT_RUNNING_MEAN]);
        update_average(in[IN_VARIANCE], out[OUT_VARIANCE], op->average_factor, unbiased, out[OUT_RUNNING_VARIANCE]);
    }
    return epilogue_apply(&op->epilogue, call);
}

static int differentiate(Call *call) {
    Tensor **in = call->in, **out = call->out;
    const Shape *shape = &in[GRAD_X]->shape;
    Key key;
    TRY(make_key(call, in[GRAD_X], &key));
    if (!shape_equal(shape, &in[GRAD_DY]->shape))
        return call_invalid(call, "x and y_backprop must have same shape, not %s and %s", SHAPE_TEXT(shape),
                            SHAPE_TEXT(&in[GRAD_DY]->shape));
    TRY(check_per_channel(call, GRAD_SCALE, "scale", key.channels));
    TRY(check_per_channel(call, GRAD_MEAN, "reserve_space_1", key.channels));
    TRY(check_per_channel(call, GRAD_VARIANCE, "reserve_space_2", key.channels));

    if (!call_output_in_place(call, GRAD_OUT_X, shape, call->gpu ? 0 : 1U << GRAD_DY))
        return -1;
    for (int i = GRAD_OUT_SCALE; i < call->n_out; i++)
        if (i >= GRAD_OUT_UNUSED || in[GRAD_X]->count == 0)
            TRY(output_filled(call, i, SHAPE(i < GRAD_OUT_UNUSED ? key.channels : 0), 0));
        else if (!call_output(call, i, SHAPE(key.channels)))
            return -1;
    if (in[GRAD_X]->count == 0)
        return 0;
    if (call->gpu) {
        gpu_normalise_gradient(
            &(Normalising){in[GRAD_X], in[GRAD_SCALE], in[GRAD_MEAN], in[GRAD_VARIANCE], key.epsilon, key.training},
            in[GRAD_DY], out[GRAD_OUT_X], out[GRAD_OUT_SCALE], out[GRAD_OUT_OFFSET]);
        return 0;
    }
    void *offset = in[GRAD_SCALE]->data; /* oneDNN insists on one, though the gradient does not depend on it. */
    return run(call, &key,
               (void *[]){in[GRAD_X]->data, in[GRAD_SCALE]->data, offset, in[GRAD_MEAN]->data, in[GRAD_VARIANCE]->data,
                          in[GRAD_DY]->data, out[GRAD_OUT_X]->data, out[GRAD_OUT_SCALE]->data,
                          out[GRAD_OUT_OFFSET]->data});
}

static int batch_norm_cpu(Call *call) {
    const BatchNorm *op = call->state;
    return adapter_run(call->gpu ? &op->on_gpu : &op->adapter, call, op->key.gradient ? differentiate : normalise);
}

#define BATCH_NORM \
    TYPES_FLOAT & ~TYPE(DT_DOUBLE), OP_STATE(BatchNorm, batch_norm_init), .cpu = batch_norm_cpu, .gpu = GPU_COMPUTES
#define INPUTS(U) "x: T, scale: " U ", offset: " U ", mean: " U ", variance: " U
#define OUTPUTS(U) " -> y: T, batch_mean: " U ", batch_variance: " U ", reserve_space_1: " U ", reserve_space_2: " U
#define GRAD_INPUTS(S, U) "y_backprop: T, x: T, scale: " S ", reserve_space_1: " U ", reserve_space_2: " U
#define GRAD_OUTPUTS(U) " -> x_backprop: T, scale_backprop: " U ", offset_backprop: " U
#define GRAD_ATTRS "epsilon: float = 0.0001; data_format: string = 'NHWC'; is_training: bool = true; "
#define ATTRS GRAD_ATTRS "exponential_avg_factor: float = 1; "

OP_TABLE({"FusedBatchNorm", INPUTS("T") OUTPUTS("T"), ATTRS, BATCH_NORM},
         {"FusedBatchNormV2", INPUTS("U") OUTPUTS("U"), ATTRS, BATCH_NORM},
         {"FusedBatchNormV3", INPUTS("U") OUTPUTS("U") ", reserve_space_3: U", ATTRS, BATCH_NORM},
         {"_FusedBatchNormEx", INPUTS("U") ", side_input: num_side_inputs * T" OUTPUTS("U") ", reserve_space_3: U",
          ATTRS "num_side_inputs: int = 0; activation_mode: string = 'Identity'", BATCH_NORM},
         {"FusedBatchNormGrad", GRAD_INPUTS("T", "T") GRAD_OUTPUTS("T") ", reserve_space_3: T, reserve_space_4: T",
          GRAD_ATTRS, BATCH_NORM},
         {"FusedBatchNormGradV2",
          GRAD_INPUTS("float", "U") GRAD_OUTPUTS("U") ", reserve_space_3: U, reserve_space_4: U", GRAD_ATTRS,
          BATCH_NORM},
         {"FusedBatchNormGradV3",
          GRAD_INPUTS("float", "U") ", reserve_space_3: U" GRAD_OUTPUTS("U") ", reserve_space_4: U, reserve_space_5: U",
          GRAD_ATTRS, BATCH_NORM});
