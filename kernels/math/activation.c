/* The elementwise tail of a layer: the bias, the activations and their gradients. */
#include "kernels/math/formula-op.h"

#define ACTIVATION "features: T -> activations: T"
#define FROM_FEATURES "gradients: T, features: T -> backprops: T"
#define FROM_OUTPUTS "gradients: T, outputs: T -> backprops: T"
#define LEAKY "alpha: float = 0.2; T: type = float"
#define GRADIENT_OP(...) FORMULA_OP(__VA_ARGS__, .same_shapes = true)

typedef struct BiasAdd {
    FormulaKernel kernel;
    bool channels_first;
} BiasAdd;

static int bias_add_init(const OpNode *node, void *state, Status *status) {
    BiasAdd *bias_add = state;
    int format = attr_choice(node, "data_format", "NHWC|NCHW", status);
    TRY(format);
    bias_add->channels_first = format == 1;
    return formula_init(node, &bias_add->kernel, status);
}

static int bias_add_cpu(Call *call) {
    BiasAdd *bias_add = call->state;
    const Shape *shape = &call->in[0]->shape;
    const Tensor *bias = call->in[1];
    if (shape->rank < 2)
        return call_invalid(call, "The input must be at least 2D, but has shape %s", SHAPE_TEXT(shape));
    TRY(tensor_check_rank(bias, 1, "bias", call->status));
    int channel_axis = bias_add->channels_first ? 1 : shape->rank - 1;
    if (bias->count != shape->dims[channel_axis])
        return call_invalid(call, "There must be as many biases as axis %d of %s has entries, but there are %" PRId64,
                            channel_axis, SHAPE_TEXT(shape), bias->count);

    Shape aligned = {shape->rank - channel_axis, {bias->count}};
    for (int i = 1; i < aligned.rank; i++)
        aligned.dims[i] = 1;
    Elementwise job = formula_job(&bias_add->kernel, call);
    job.operands[1].shape = &aligned;
    return elementwise_output(call, &job, shape);
}

/* clang-format off */
OP_TABLE(
    {"BiasAdd", "value: T, bias: T -> output: T", "data_format: string = 'NHWC'", .types = TYPES_NUMBER,
     FORMULA_RULE(ADD), OP_STATE(BiasAdd, bias_add_init), .cpu = bias_add_cpu, .gpu = GPU_ELEMENTWISE},
    {"BiasAddV1", "value: T, bias: T -> output: T", .types = TYPES_NUMBER, FORMULA_RULE(ADD),
     OP_STATE(BiasAdd, formula_init), .cpu = bias_add_cpu, .gpu = GPU_ELEMENTWISE},

    {"Relu", ACTIVATION, .types = TYPES_REAL, FORMULA_OP(RELU)},
    {"ReluGrad", FROM_FEATURES, .types = TYPES_REAL, GRADIENT_OP(RELU_GRAD)},
    {"Relu6", ACTIVATION, .types = TYPES_REAL, FORMULA_OP(RELU6)},
    {"Relu6Grad", FROM_FEATURES, .types = TYPES_REAL, GRADIENT_OP(RELU6_GRAD)},
    {"LeakyRelu", ACTIVATION, LEAKY, .types = TYPES_FLOAT, FORMULA_OP(LEAKY_RELU, "alpha")},
    {"LeakyReluGrad", FROM_FEATURES, LEAKY, .types = TYPES_FLOAT, GRADIENT_OP(LEAKY_RELU_GRAD, "alpha")},
    {"Elu", ACTIVATION, .types = TYPES_FLOAT, FORMULA_OP(ELU)},
    {"EluGrad", FROM_OUTPUTS, .types = TYPES_FLOAT, GRADIENT_OP(ELU_GRAD)},
    {"Selu", ACTIVATION, .types = TYPES_FLOAT, FORMULA_OP(SELU)},
    {"SeluGrad", FROM_OUTPUTS, .types = TYPES_FLOAT, GRADIENT_OP(SELU_GRAD)},
    {"Softplus", ACTIVATION, .types = TYPES_FLOAT, FORMULA_OP(SOFTPLUS)},
    {"SoftplusGrad", FROM_FEATURES, .types = TYPES_FLOAT, GRADIENT_OP(SOFTPLUS_GRAD)},
    {"Softsign", ACTIVATION, .types = TYPES_FLOAT, FORMULA_OP(SOFTSIGN)},
    {"SoftsignGrad", FROM_FEATURES, .types = TYPES_FLOAT, GRADIENT_OP(SOFTSIGN_GRAD)},
    {"_MklSwish", ACTIVATION, "T: type = float", .types = TYPES_FLOAT, FORMULA_OP(SWISH)},
    {"_MklFusedMish", ACTIVATION, .types = TYPES_FLOAT, FORMULA_OP(MISH)},
);
/* clang-format on */
