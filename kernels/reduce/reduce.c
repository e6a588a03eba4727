/* The ops that fold whole axes. */
#include <math.h>

#include "kernels/gpu/reduce.h"
#include "kernels/reduce/fold-axes.h"

typedef enum Finish { FINISH_NONE, FINISH_MEAN, FINISH_ROOT, FINISH_HALVE } Finish;

typedef struct Reducer {
    Formula fold;
    Finish finish;
} Reducer;

#define REDUCTION(type) \
    "input: " type ", reduction_indices: Tidx -> output: " type, "keep_dims: bool = false; Tidx: index = int32"
#define REDUCER(...) \
    .variant = &(const Reducer) { \
        __VA_ARGS__ \
    }
#define REDUCE_OP(...) REDUCER(__VA_ARGS__), OP_STATE(bool, reduce_init), .cpu = reduce_cpu, .gpu = GPU_COMPUTES

static void take_roots(DType dtype, void *data, int64_t count) {
    if (!dtype_in(dtype, TYPES_INTEGER)) {
        elements_apply(FORMULA_SQRT, dtype, data, data, data, count);
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        double value;
        elements_convert(DT_DOUBLE, &value, dtype, elements_at(data, dtype, i), 1);
        value = sqrt(value);
        elements_convert(dtype, elements_at(data, dtype, i), DT_DOUBLE, &value, 1);
    }
}

static int reduce(Call *call, unsigned axes, bool keep_dims) {
    const Reducer *reducer = call->kernel->op->variant;
    Tensor *input = call->in[0];
    Shape shape = {0};
    int64_t terms = 1;
    for (int i = 0; i < input->shape.rank; i++) {
        bool folded = axes >> i & 1;
        if (!folded || keep_dims)
            shape.dims[shape.rank++] = folded ? 1 : input->shape.dims[i];
        terms *= folded ? input->shape.dims[i] : 1;
    }
    AxesFold how = {reducer->fold, reducer->finish == FINISH_ROOT || reducer->finish == FINISH_HALVE,
                    elements_working_type(input->dtype), axes};
    if (terms == 1 && !how.squares)
        return call_output_view(call, 0, input, &shape, 0);
    if (reducer->finish == FINISH_MEAN && how.working == DT_INT32)
        how.working = DT_INT64; /* The sum may overflow although the mean cannot. */

    Tensor *output = call->out[0] = tensor_new_on(input->count ? call->gpu : NULL, input->dtype, &shape, call->status);
    if (!output)
        return -1;
    double divisor = reducer->finish == FINISH_MEAN ? (double)terms : reducer->finish == FINISH_HALVE ? 2 : 1;
    if (output->gpu) {
        gpu_fold(&how, input, divisor, reducer->finish == FINISH_ROOT, output);
        return 0;
    }
    if (input->count == 0) {
        fold_fill_identity(how.fold, false, output->dtype, output->data, output->count);
        if (reducer->finish == FINISH_MEAN && dtype_in(output->dtype, TYPES_FLOAT)) /* 0 / 0 */
            elements_apply(FORMULA_DIV, output->dtype, output->data, output->data, output->data, output->count);
        return 0;
    }
    void *result = fold_buffer(call, output, how.working);
    if (!result)
        return -1;
    TRY(fold_axes(call, &how, input, result));
    if (reducer->finish == FINISH_ROOT)
        take_roots(how.working, result, output->count);
    else if (reducer->finish != FINISH_NONE)
        fold_divide(how.working, result, output->count, divisor);
    fold_store(output, how.working, result);
    return 0;
}

static int reduce_init(const OpNode *node, void *keep_dims, Status *status) {
    *(bool *)keep_dims = attr_bool(node, "keep_dims");
    return 0;
}

static int reduce_cpu(Call *call) {
    const Tensor *indices = call->in[1];
    int rank = call->in[0]->shape.rank;
    unsigned axes = 0;
    for (int64_t i = 0; i < indices->count; i++) {
        int axis = shape_axis(tensor_index(indices, i), rank, call->status);
        if (axis < 0)
            return status_prefix(call->status, "Invalid reduction dimension");
        if (axes >> axis & 1)
            return call_invalid(call, "Axes contains duplicate dimension: %d", axis);
        axes |= 1U << axis;
    }
    return reduce(call, axes, *(bool *)call->state);
}

static int l2_loss_cpu(Call *call) {
    return reduce(call, ~0U, false);
}

static int bias_add_grad_init(const OpNode *node, void *channels_first, Status *status) {
    int format = attr_choice(node, "data_format", "NHWC|NCHW", status);
    TRY(format);
    *(bool *)channels_first = format == 1;
    return 0;
}

static int bias_add_grad_cpu(Call *call) {
    const Shape *shape = &call->in[0]->shape;
    if (shape->rank < 2)
        return call_invalid(call, "The input must be at least 2D, but has shape %s", SHAPE_TEXT(shape));
    int channel_axis = *(bool *)call->state ? 1 : shape->rank - 1;
    return reduce(call, ~(1U << channel_axis), false);
}

/* clang-format off */
OP_TABLE(
    {"Sum", REDUCTION("T"), .types = TYPES_NUMBER, REDUCE_OP(FORMULA_ADD)},
    {"Mean", REDUCTION("T"), .types = TYPES_NUMBER, REDUCE_OP(FORMULA_ADD, FINISH_MEAN)},
    {"EuclideanNorm", REDUCTION("T"), .types = TYPES_NUMBER, REDUCE_OP(FORMULA_ADD, FINISH_ROOT)},
    {"Prod", REDUCTION("T"), .types = TYPES_NUMBER, REDUCE_OP(FORMULA_MUL)},
    {"Min", REDUCTION("T"), .types = TYPES_REAL, REDUCE_OP(FORMULA_MIN)},
    {"Max", REDUCTION("T"), .types = TYPES_REAL, REDUCE_OP(FORMULA_MAX)},
    {"All", REDUCTION("bool"), REDUCE_OP(FORMULA_MIN)},
    {"Any", REDUCTION("bool"), REDUCE_OP(FORMULA_MAX)},
    {"L2Loss", "t: T -> output: T", .types = TYPES_FLOAT, REDUCER(FORMULA_ADD, FINISH_HALVE), .cpu = l2_loss_cpu, .gpu = GPU_COMPUTES},
    {"BiasAddGrad", "out_backprop: T -> output: T", "data_format: string = 'NHWC'", .types = TYPES_NUMBER,
     REDUCER(FORMULA_ADD), OP_STATE(bool, bias_add_grad_init), .cpu = bias_add_grad_cpu, .gpu = GPU_COMPUTES},
);
/* clang-format on */
