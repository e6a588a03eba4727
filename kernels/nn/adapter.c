#include "kernels/nn/adapter.h"

#include "kernels/array/region.h"
#include "kernels/math/elements.h"
#include "kernels/parallel.h"

static unsigned of_other_type(const DType *types, int count, unsigned chosen, DType dtype) {
    unsigned set = 0;
    for (int i = 0; i < MIN(count, ADAPTER_MAX_ARITY); i++)
        set |= (unsigned)(types[i] != dtype) << i;
    return set & chosen;
}

Adapter adapter_for(const OpNode *node, DType dtype, unsigned inputs, unsigned outputs) {
    g_assert(MAX(node->n_inputs, node->n_outputs) <= ADAPTER_MAX_ARITY);
    return (Adapter){dtype, of_other_type(node->input_types, node->n_inputs, inputs, dtype),
                     of_other_type(node->output_types, node->n_outputs, outputs, dtype)};
}

typedef struct Conversion {
    Tensor *to, *from;
} Conversion;

static void convert_range(void *context, int64_t begin, int64_t end) {
    const Conversion *c = context;
    elements_convert(c->to->dtype, element_at(c->to, begin), c->from->dtype, element_at(c->from, begin), end - begin);
}

/* This and the next replace the tensor that `slot` holds a reference to. */
static int convert(Tensor **slot, DType dtype, Status *status) {
    Conversion conversion = {tensor_new(dtype, &(*slot)->shape, status), *slot};
    if (!conversion.to)
        return -1;
    parallel_for(conversion.to->count, 0.3, convert_range, &conversion);
    tensor_unref(*slot);
    *slot = conversion.to;
    return 0;
}

static int move_channels(Tensor **slot, bool to_last, Status *status) {
    int rank = (*slot)->shape.rank, order[SHAPE_MAX_RANK] = {0};
    if (rank < 3)
        return 0;
    Shape shape = (*slot)->shape;
    for (int i = 1; i < rank; i++) {
        order[i] = to_last ? (i == rank - 1 ? 1 : i + 1) : (i == 1 ? rank - 1 : i - 1);
        shape.dims[i] = (*slot)->shape.dims[order[i]];
    }
    Tensor *moved = tensor_new_on((*slot)->gpu, (*slot)->dtype, &shape, status);
    if (!moved)
        return -1;
    Region region;
    region_init(&region, *slot);
    region_permute(&region, order);
    region_pack(moved, &region);
    tensor_unref(*slot);
    *slot = moved;
    return 0;
}

typedef struct Inputs {
    Tensor *list[ADAPTER_MAX_ARITY];
} Inputs;

static void inputs_clear(Inputs *inputs) {
    for (int i = 0; i < ADAPTER_MAX_ARITY; i++)
        tensor_unref(inputs->list[i]);
}

int adapter_run(const Adapter *adapter, Call *call, int (*kernel)(Call *call)) {
    Adapter only_moves = {.move_inputs = adapter->move_inputs, .move_outputs = adapter->move_outputs};
    if (call->gpu)
        adapter = &only_moves;
    if (!(adapter->convert_inputs | adapter->convert_outputs | adapter->move_inputs | adapter->move_outputs))
        return kernel(call);

    _cleanup_(inputs_clear) Inputs inputs = {0};
    for (int i = 0; i < call->n_in; i++) {
        inputs.list[i] = tensor_ref(call->in[i]);
        if (adapter->move_inputs >> i & 1)
            TRY(move_channels(&inputs.list[i], true, call->status));
        if (adapter->convert_inputs >> i & 1)
            TRY(convert(&inputs.list[i], adapter->dtype, call->status));
    }
    const DType *declared = call->kernel->output_types;
    DType computed[ADAPTER_MAX_ARITY];
    for (int i = 0; i < call->n_out; i++)
        computed[i] = adapter->convert_outputs >> i & 1 ? adapter->dtype : declared[i];

    Call inner = *call;
    inner.kernel = &(Kernel){.op = call->kernel->op, .output_types = computed};
    inner.in = inputs.list;
    int result = kernel(&inner);
    call->scratch = inner.scratch;
    TRY(result);

    for (int i = 0; i < call->n_out; i++) {
        if (adapter->convert_outputs >> i & 1)
            TRY(convert(&call->out[i], declared[i], call->status));
        if (adapter->move_outputs >> i & 1)
            TRY(move_channels(&call->out[i], false, call->status));
    }
    return 0;
}

Tensor *tensor_broadcast(Tensor *tensor, const Shape *shape, Status *status) {
    if (shape_equal(&tensor->shape, shape))
        return tensor_ref(tensor);
    Region region;
    region_init(&region, tensor);
    Tensor *result =
        region_broadcast(&region, shape, status) < 0 ? NULL : tensor_new_on(tensor->gpu, tensor->dtype, shape, status);
    if (result)
        region_pack(result, &region);
    return result;
}
