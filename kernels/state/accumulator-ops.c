#include "kernels/collections/join.h"
#include "kernels/state/accumulator.h"
#include "kernels/state/handle-ref.h"

typedef struct AccumulatorNode {
    Tensor *handle;
    AccumulatorSpec spec;
} AccumulatorNode;

static int create_init(const OpNode *node, void *state, Status *status) {
    AccumulatorNode *accumulator = state;
    int reduction = attr_choice(node, "reduction_type", "SUM|MEAN", status);
    TRY(reduction);
    accumulator->spec = (AccumulatorSpec){attr_type(node, "dtype"), node->op->variant != NULL, reduction == 1};
    TRY(attr_shape(node, "shape", &accumulator->spec.shape, status));
    return (accumulator->handle = handle_tensor_for_node(node, true, status)) ? 0 : -1;
}

static void create_destroy(void *state) {
    tensor_unref(((AccumulatorNode *)state)->handle);
}

static int setup(Resource *resource, Call *call) {
    accumulator_setup((Accumulator *)resource, &((AccumulatorNode *)call->state)->spec);
    return 0;
}

static int create_cpu(Call *call) {
    const AccumulatorNode *node = call->state;
    _unref_ Accumulator *accumulator = handle_resolve(tensor_object(node->handle, 0), &accumulator_kind, setup, call);
    return accumulator ? call_output_handle(call, node->handle) : -1;
}

static int check_gradient(Call *call, const Accumulator *accumulator, DType dtype) {
    bool sparse = call->kernel->op->variant != NULL;
    if (dtype == accumulator->spec.dtype && sparse == accumulator->spec.sparse)
        return 0;
    return call_invalid(call, "Accumulator '%s' holds %s %s gradients, not %s %s ones",
                        accumulator->waitable.resource.id.name, accumulator->spec.sparse ? "sparse" : "dense",
                        dtype_name(accumulator->spec.dtype), sparse ? "sparse" : "dense", dtype_name(dtype));
}

static int apply_sparse_init(const OpNode *node, void *state, Status *status) {
    *(bool *)state = attr_bool(node, "has_known_shape");
    return 0;
}

static int apply_cpu(Call *call) {
    _unref_ Accumulator *accumulator = call_handled_resource(call, &accumulator_kind);
    if (!accumulator)
        return -1;
    TRY(check_gradient(call, accumulator, call->in[call->kernel->op->variant ? 3 : 2]->dtype));
    TRY(tensor_check_rank(call->in[1], 0, "local_step", call->status));
    return accumulator_apply(accumulator, call);
}

static int take_cpu(Call *call) {
    _unref_ Accumulator *accumulator = call_handled_resource(call, &accumulator_kind);
    int64_t required;
    if (!accumulator)
        return -1;
    TRY(check_gradient(call, accumulator, call->kernel->output_types[call->kernel->op->variant ? 1 : 0]));
    TRY(call_input_index(call, 1, "num_required", &required));
    if (required <= 0)
        return call_invalid(call, "Argument num_required must be positive, but was %" PRId64, required);
    return accumulator_take(accumulator, call);
}

static int count_cpu(Call *call) {
    _unref_ Accumulator *accumulator = call_handled_resource(call, &accumulator_kind);
    if (!accumulator)
        return -1;
    RESOURCE_LOCKED(&accumulator->waitable.resource);
    return call_output_count(call, accumulator->count);
}

static int set_step_cpu(Call *call) {
    _unref_ Accumulator *accumulator = call_handled_resource(call, &accumulator_kind);
    if (!accumulator)
        return -1;
    RESOURCE_LOCKED(&accumulator->waitable.resource);
    return call_input_index(call, 1, "new_global_step", &accumulator->global_step);
}

static const bool sparse = true;

#define CREATE \
    "dtype: type; shape: shape; container: string = ''; shared_name: string = ''; reduction_type: string = 'MEAN'", \
        TYPES_FLOAT, OP_STATEFUL, OP_STATE(AccumulatorNode, create_init), .destroy = create_destroy, .cpu = create_cpu
#define APPLY .flags = OP_STATEFUL, .cpu = apply_cpu
#define TAKE .flags = OP_STATEFUL | OP_BLOCKS, .cpu = take_cpu
#define COUNT " -> num_accumulated: int32", .flags = OP_STATEFUL, .cpu = count_cpu
#define SET_STEP ", new_global_step: int64 ->", .flags = OP_STATEFUL, .cpu = set_step_cpu

OP_TABLE({"ConditionalAccumulator", "-> handle: ref string", CREATE},
         {"ResourceConditionalAccumulator", "-> handle: resource", CREATE},
         {"SparseConditionalAccumulator", "-> handle: ref string", CREATE, .variant = &sparse},
         {"AccumulatorApplyGradient", "handle: ref string, local_step: int64, gradient: dtype ->", APPLY},
         {"ResourceAccumulatorApplyGradient", "handle: resource, local_step: int64, gradient: dtype ->", APPLY},
         {"SparseAccumulatorApplyGradient",
          "handle: ref string, local_step: int64, gradient_indices: int64, gradient_values: dtype,"
          "gradient_shape: int64 ->",
          "has_known_shape: bool", APPLY, OP_STATE(bool, apply_sparse_init), .variant = &sparse},
         {"AccumulatorTakeGradient", "handle: ref string, num_required: int32 -> average: dtype", TAKE},
         {"ResourceAccumulatorTakeGradient", "handle: resource, num_required: int32 -> average: dtype", TAKE},
         {"SparseAccumulatorTakeGradient",
          "handle: ref string, num_required: int32 -> indices: int64, values: dtype, shape: int64", TAKE,
          .variant = &sparse},
         {"AccumulatorNumAccumulated", "handle: ref string" COUNT},
         {"ResourceAccumulatorNumAccumulated", "handle: resource" COUNT},
         {"AccumulatorSetGlobalStep", "handle: ref string" SET_STEP},
         {"ResourceAccumulatorSetGlobalStep", "handle: resource" SET_STEP});
