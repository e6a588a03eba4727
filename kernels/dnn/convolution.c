/* The convolution ops: 2-D and 3-D, grouped and depthwise, their gradients and their fused forms. */
#include "kernels/dnn/convolution.h"

#include "kernels/array/pad.h"
#include "kernels/dnn/epilogue.h"
#include "kernels/dnn/gemm.h"
#include "kernels/dnn/primitive.h"
#include "kernels/gpu/dnn.h"
#include "kernels/image/images.h"
#include "kernels/nn/adapter.h"

/* The inputs of an op are in the order of ConvTensor. In a gradient, the result's place holds its sizes. */
typedef struct ConvKind {
    int rank; /* 0 if the strides tell. */
    ConvTensor result;
    bool depthwise;      /* The filter's last dimensions are [input channels, outputs for each]. */
    bool sized_by_value; /* The result's place holds a tensor of its shape. */
} ConvKind;

typedef struct ConvOp {
    ConvKind kind;
    WindowAttrs attrs;
    Adapter adapter;
    Epilogue epilogue;
    int64_t batch_dims; /* For Conv. */
    int unmirrored;     /* This and the next are for the ops that first pad, or resize and pad. */
    Alignment alignment;
} ConvOp;

static int conv_init(const OpNode *node, void *state, Status *status) {
    ConvOp *op = state;
    op->kind = *(const ConvKind *)node->op->variant;
    if (op->kind.rank == 0)
        op->kind.rank = attr_list(node, "strides")->n_i == 5 ? 5 : 4;
    WindowAttrs *attrs = &op->attrs;
    TRY(window_attrs_init(attrs, node, op->kind.rank, status));
    int last = attrs->rank - 1;
    if (attrs->strides[0] * attrs->strides[last] != 1 || attrs->dilations[0] * attrs->dilations[last] != 1)
        return status_set(status,
                          attr_declared(node, "use_cudnn_on_gpu") && op->kind.result == CONV_OUTPUT
                              ? STATUS_UNIMPLEMENTED
                              : STATUS_INVALID_ARGUMENT,
                          "A convolution cannot have dilations or strides in the batch and depth dimensions");
    if (attr_declared(node, "filter_format"))
        TRY(attr_choice(node, "filter_format", "HWIO", status));
    if (attr_declared(node, "padding_list") && attr_list(node, "padding_list")->n_i > 0)
        return status_set(status, STATUS_UNIMPLEMENTED, "A convolution cannot have a padding_list");

    ConvTensor result = op->kind.result;
    DType dtype = gemm_type(node->output_types[0]);
    TRY(epilogue_init(&op->epilogue, node, status));
    unsigned values = result == CONV_OUTPUT ? ADAPT_ALL : ADAPT_ALL & ~(1U << result);
    op->adapter = adapter_for(node, dtype, values, 1);
    if (attrs->channels_first) {
        unsigned images =
            result == CONV_OUTPUT ? 1U << CONV_INPUT | op->epilogue.image_inputs : 1U << CONV_INPUT | 1U << CONV_OUTPUT;
        adapter_move_channels(&op->adapter, values & images, result != CONV_FILTER);
    }
    return 0;
}

/* Conv2DBackpropInput may be given just a height and a width. */
static int complete_input_shape(Call *call, Shape *ret) {
    const Tensor *sizes = call->in[CONV_INPUT];
    const Shape *filter = &call->in[CONV_FILTER]->shape, *output = &call->in[CONV_OUTPUT]->shape;
    if (filter->rank != 4 || output->rank != 4)
        return call_invalid(call, "The filter and out_backprop must be 4-dimensional");
    *ret = *SHAPE(output->dims[0], tensor_index(sizes, 0), tensor_index(sizes, 1), filter->dims[2]);
    return 0;
}

static int tensor_shape(Call *call, ConvTensor which, Shape *ret) {
    const ConvOp *op = call->state;
    const Tensor *given = call->in[which];
    if (which != op->kind.result || op->kind.sized_by_value) {
        *ret = given->shape;
        return 0;
    }
    if (which == CONV_FILTER)
        TRY(tensor_to_shape(given, ret, call->status));
    else if (op->kind.rank == 4 && shape_equal(&given->shape, SHAPE(2)))
        TRY(complete_input_shape(call, ret));
    else
        return window_image_shape(&op->attrs, given, ret, call->status);
    return shape_count(ret, call->status) < 0 ? -1 : 0;
}

static int work_out_shape(const ConvOp *op, const Shape *input, const Shape *filter, ConvShape *shape, Status *status) {
    int rank = op->kind.rank;
    if (filter->rank != rank)
        return status_invalid(status, "The filter must be %d-dimensional, but has shape %s", rank, SHAPE_TEXT(filter));
    if (shape_product(filter, 0, rank - 1) == 0)
        return status_invalid(status, "The filter must not have zero elements, but has shape %s", SHAPE_TEXT(filter));
    TRY(window_init(&shape->window, &op->attrs, input, filter->dims, status));
    int64_t channels = shape->window.channels, filter_in = filter->dims[rank - 2], filter_out = filter->dims[rank - 1];
    if (op->kind.depthwise && channels != filter_in)
        return status_invalid(status, "The input and filter must have the same depth, not %" PRId64 " and %" PRId64,
                              channels, filter_in);
    if (channels == 0 || channels % filter_in != 0)
        return status_invalid(status, "The input depth, %" PRId64 ", must be a multiple of the filter's, %" PRId64,
                              channels, filter_in);
    shape->groups = op->kind.depthwise ? channels : channels / filter_in;
    shape->out_channels = op->kind.depthwise ? filter_in * filter_out : filter_out;
    if (shape->out_channels % shape->groups != 0)
        return status_invalid(status, "The output depth, %" PRId64 ", must be a multiple of the %" PRId64 " groups",
                              shape->out_channels, shape->groups);
    return 0;
}

static int convolve_on_host(Call *call, const Convolution *convolution) {
    const ConvShape *shape = &convolution->shape;
    _cleanup_(epilogue_job_clear) EpilogueJob epilogue = {0};
    TRY(epilogue_job_init(&epilogue, &((const ConvOp *)call->state)->epilogue, call));
    int outcome = convolve_winograd(call, convolution, &epilogue);
    if (outcome != PRIMITIVE_UNAVAILABLE)
        return outcome;
    bool channelwise = convolution_is_channelwise(convolution);
    if (!channelwise || shape->out_channels == shape->groups)
        outcome = convolve_onednn(call, convolution);
    if (outcome == PRIMITIVE_UNAVAILABLE && !channelwise)
        return convolve_patches(call, convolution, &epilogue);
    TRY(outcome == PRIMITIVE_UNAVAILABLE ? convolve_channelwise(call, convolution) : outcome);
    epilogue_job_run_all(&epilogue);
    return 0;
}

static int convolve(Call *call) {
    const ConvOp *op = call->state;
    Convolution convolution = {.result = op->kind.result};
    ConvShape *shape = &convolution.shape;
    Shape shapes[CONV_TENSORS];
    TRY(tensor_shape(call, CONV_INPUT, &shapes[CONV_INPUT]));
    TRY(tensor_shape(call, CONV_FILTER, &shapes[CONV_FILTER]));
    TRY(work_out_shape(op, &shapes[CONV_INPUT], &shapes[CONV_FILTER], shape, call->status));
    shapes[CONV_OUTPUT] = window_output_shape(&shape->window, op->kind.rank, shape->out_channels);
    if (convolution.result != CONV_OUTPUT)
        TRY(check_shape(call->in[CONV_OUTPUT], &shapes[CONV_OUTPUT], "out_backprop", call->status));

    Tensor *result = call_output(call, 0, &shapes[convolution.result]);
    if (!result)
        return -1;
    convolution.dtype = result->dtype;
    Tensor *tensors[CONV_TENSORS];
    bool empty = false;
    for (ConvTensor i = 0; i < CONV_TENSORS; i++) {
        tensors[i] = i == convolution.result ? result : call->in[i];
        convolution.data[i] = tensors[i]->data;
        empty |= tensors[i]->count == 0;
    }
    if (empty)
        tensor_fill(result, NULL);
    else if (result->gpu)
        gpu_convolve(shape, convolution.result, tensors);
    else
        return convolve_on_host(call, &convolution);
    return epilogue_apply(&op->epilogue, call);
}

static int conv_cpu(Call *call) {
    return adapter_run(&((const ConvOp *)call->state)->adapter, call, convolve);
}

static void conv_destroy(void *state) {
    epilogue_clear(&((ConvOp *)state)->epilogue);
}

static int convolve_images(Call *call, Tensor *images) {
    Call inner = *call;
    inner.in = (Tensor *[]){images, call->in[call->n_in - 1]};
    inner.n_in = 2;
    int result = conv_cpu(&inner);
    call->scratch = inner.scratch;
    return result;
}

static int batched_init(const OpNode *node, void *state, Status *status) {
    ((ConvOp *)state)->batch_dims = attr_int(node, "batch_dims");
    if (attr_int(node, "groups") != 1)
        return status_set(status, STATUS_UNIMPLEMENTED, "Conv cannot have groups, though Conv2D and Conv3D can");
    return conv_init(node, state, status);
}

static int batched_cpu(Call *call) {
    const ConvOp *op = call->state;
    Shape given = call->in[0]->shape, flat = {1};
    int leading = given.rank - op->kind.rank + 1;
    if (leading < 0 || leading != op->batch_dims)
        return call_invalid(call, "An input of shape %s does not have %" PRId64 " batch and %d spatial dimensions",
                            SHAPE_TEXT(&given), op->batch_dims, op->kind.rank - 2);
    flat.dims[0] = shape_product(&given, 0, leading);
    TRY(shape_extend(&flat, &given, leading, given.rank, call->status));
    _cleanup_(tensor_unrefp) Tensor *images = tensor_view(call->in[0], call->in[0]->dtype, &flat, 0, call->status);
    if (!images)
        return -1;
    TRY(convolve_images(call, images));
    Shape *shape = &call->out[0]->shape;
    memcpy(given.dims + leading, shape->dims + 1, (shape->rank - 1) * sizeof *shape->dims);
    *shape = given;
    return 0;
}

static int padded_init(const OpNode *node, void *state, Status *status) {
    ConvOp *op = state;
    TRY(conv_init(node, state, status));
    op->adapter.convert_inputs = op->adapter.convert_outputs ? 1U << CONV_INPUT | 1U << CONV_FILTER : 0;
    op->alignment = node->n_inputs > 3 && attr_bool(node, "resize_align_corners") ? ALIGN_CORNERS : ALIGN_ORIGINS;
    return mirror_init(node, &op->unmirrored, status);
}

static int padded_cpu(Call *call) {
    const ConvOp *op = call->state;
    _cleanup_(tensor_unrefp) Tensor *resized = NULL;
    _cleanup_(tensor_unrefp) Tensor *padded = NULL;
    if (call->n_in > 3)
        TRY(resize_bilinear(call->in[0], call->in[1], op->alignment, &resized, call->status));
    TRY(tensor_mirror_pad(resized ?: call->in[0], call->in[call->n_in - 2], op->unmirrored, &padded, call->status));
    return convolve_images(call, padded);
}

#define FORWARD_AS(rank, name) \
    .variant = &(const ConvKind){rank, CONV_OUTPUT}, OP_STATE(ConvOp, name##_init), .destroy = conv_destroy, \
    .cpu = name##_cpu
#define CONV(...) \
    .variant = &(const ConvKind){__VA_ARGS__}, OP_STATE(ConvOp, conv_init), .destroy = conv_destroy, .cpu = conv_cpu, \
    .gpu = GPU_COMPUTES

#define FORWARD "input: T, filter: T -> output: T"
#define FUSED "input: T, filter: T, args: num_args * T -> output: T"
#define TO_INPUT "input_sizes: int32, filter: T, out_backprop: T -> output: T"
#define TO_FILTER "input: T, filter_sizes: int32, out_backprop: T -> output: T"
#define BY_VALUE "input: T, filter: T, out_backprop: T -> output: T"

#define SLIDING "strides: list(int); padding: string; "
#define PLANAR SLIDING "data_format: string = 'NHWC'; dilations: list(int) = [1, 1, 1, 1]; "
#define PADDED PLANAR "explicit_paddings: list(int) = []; "
#define CONV_2D PADDED "use_cudnn_on_gpu: bool = true; "
#define SOLID SLIDING "dilations: list(int) = [1, 1, 1, 1, 1]; "
#define CONV_3D SOLID "data_format: string = 'NDHWC'; "

OP_TABLE({"Conv2D", FORWARD, CONV_2D, TYPES_FLOAT | TYPE(DT_INT32), CONV(4, CONV_OUTPUT)},
         {"Conv2DBackpropInput", TO_INPUT, CONV_2D, TYPES_FLOAT | TYPE(DT_INT32), CONV(4, CONV_INPUT)},
         {"Conv2DBackpropFilter", TO_FILTER, CONV_2D, TYPES_FLOAT, CONV(4, CONV_FILTER)},
         {"_FusedConv2D", "input: T, filter: T, args: TArgs[], host_args: num_host_args * float -> output: T",
          CONV_2D "num_args: int; num_host_args: int = 0; filter_format: string = 'HWIO'; " EPILOGUE_ATTRS, TYPES_FLOAT,
          CONV(4, CONV_OUTPUT)},
         {"FusedPadConv2D", "input: T, paddings: int32, filter: T -> output: T", SLIDING "mode: string", TYPES_FLOAT,
          FORWARD_AS(4, padded)},
         {"FusedResizeAndPadConv2D", "input: T, size: int32, paddings: int32, filter: T -> output: T",
          SLIDING "mode: string; resize_align_corners: bool = false", TYPES_FLOAT, FORWARD_AS(4, padded)},
         {"Conv", FORWARD,
          SLIDING "explicit_paddings: list(int) = []; data_format: string = 'CHANNELS_LAST'; "
                  "dilations: list(int) = []; batch_dims: int = 1; groups: int = 1",
          TYPES_FLOAT | TYPE(DT_INT32), FORWARD_AS(0, batched), .gpu = GPU_COMPUTES},

         {"DepthwiseConv2dNative", FORWARD, PADDED, TYPES_FLOAT, CONV(4, CONV_OUTPUT, .depthwise = true)},
         {"DepthwiseConv2dNativeBackpropInput", TO_INPUT, PADDED, TYPES_FLOAT, CONV(4, CONV_INPUT, .depthwise = true)},
         {"DepthwiseConv2dNativeBackpropFilter", TO_FILTER, PADDED, TYPES_FLOAT,
          CONV(4, CONV_FILTER, .depthwise = true)},
         {"_FusedDepthwiseConv2dNative", FUSED, PLANAR EPILOGUE_ATTRS, TYPES_FLOAT,
          CONV(4, CONV_OUTPUT, .depthwise = true)},

         {"Conv3D", FORWARD, CONV_3D, TYPES_FLOAT, CONV(5, CONV_OUTPUT)},
         {"Conv3DBackpropInput", BY_VALUE, SOLID, TYPES_FLOAT, CONV(5, CONV_INPUT, .sized_by_value = true)},
         {"Conv3DBackpropFilter", BY_VALUE, SOLID, TYPES_FLOAT, CONV(5, CONV_FILTER, .sized_by_value = true)},
         {"Conv3DBackpropInputV2", "input_sizes: Tshape, filter: T, out_backprop: T -> output: T",
          CONV_3D "Tshape: index = int32", TYPES_FLOAT, CONV(5, CONV_INPUT)},
         {"Conv3DBackpropFilterV2", TO_FILTER, CONV_3D, TYPES_FLOAT, CONV(5, CONV_FILTER)},
         {"_FusedConv3D", FUSED, CONV_3D "padding_list: list(int) = []; " EPILOGUE_ATTRS, TYPES_FLOAT,
          CONV(5, CONV_OUTPUT)});
