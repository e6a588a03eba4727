#include "kernels/nn/softmax.h"

#include "kernels/array/region.h"
#include "kernels/gpu/reduce.h"
#include "kernels/math/elements.h"
#include "kernels/nn/adapter.h"
#include "kernels/parallel.h"

static SoftmaxKind kind_of(const Op *op) {
    return *(const SoftmaxKind *)op->variant;
}

static int softmax_init(const OpNode *node, void *state, Status *status) {
    unsigned inputs = kind_of(node->op) == SOFTMAX_SPARSE_LOSS ? 1 : ADAPT_ALL;
    *(Adapter *)state = adapter_for(node, elements_working_type(node->input_types[0]), inputs, ADAPT_ALL);
    return 0;
}

/* `labels` and `losses` are NULL unless it is a loss. */
static int run(SoftmaxKind kind, const Tensor *logits, const Tensor *labels, Tensor *result, Tensor *losses) {
    if (!result)
        return -1;
    if (result->count == 0)
        return 0;
    if (result->gpu) {
        gpu_softmax(kind, logits, labels, result, losses);
        return 0;
    }
    Softmax softmax = {kind,
                       result->shape.dims[result->shape.rank - 1],
                       logits->data,
                       labels ? labels->data : NULL,
                       labels,
                       result->data,
                       losses ? losses->data : NULL};
    const SoftmaxLoops *loops = &ISA_PICK(softmax_loops);
    parallel_for(result->count / softmax.classes, 15 + (double)softmax.classes,
                 result->dtype == DT_FLOAT ? loops->for_float : loops->for_double, &softmax);
    return 0;
}

static int normalise(Call *call) {
    const Tensor *logits = call->in[0];
    if (logits->shape.rank == 0)
        return call_invalid(call, "logits must have >= 1 dimension, but is a scalar");
    SoftmaxKind kind = kind_of(call->kernel->op);
    return run(kind, logits, NULL, call_output_in_place(call, 0, &logits->shape, kind == SOFTMAX), NULL);
}

static int run_loss(Call *call, const Tensor *logits, const Tensor *labels) {
    const Shape *shape = &logits->shape;
    Tensor *losses = call_output(call, 0, SHAPE(shape->dims[0]));
    if (!losses)
        return -1;
    if (shape->dims[1] == 0)
        tensor_fill(losses, NULL);
    return run(kind_of(call->kernel->op), logits, labels, call_output(call, 1, shape), losses);
}

static int dense_loss(Call *call) {
    const Shape *logits = &call->in[0]->shape, *labels = &call->in[1]->shape;
    if (MAX(logits->rank, labels->rank) != 2)
        return call_invalid(call, "logits and labels must broadcast to a 2-dimensional shape, but are %s and %s",
                            SHAPE_TEXT(logits), SHAPE_TEXT(labels));
    Shape shape = logits->rank == 2 ? *logits : *labels;
    const Shape *other = logits->rank == 2 ? labels : logits;
    for (int i = 1; i <= other->rank; i++)
        if (shape.dims[2 - i] == 1)
            shape.dims[2 - i] = other->dims[other->rank - i];
    _cleanup_(tensor_unrefp) Tensor *all_logits = NULL, *all_labels = NULL;
    if (!(all_logits = tensor_broadcast(call->in[0], &shape, call->status)) ||
        !(all_labels = tensor_broadcast(call->in[1], &shape, call->status)))
        return status_prefix(call->status, "logits and labels must be broadcastable");
    return run_loss(call, all_logits, all_labels);
}

static int sparse_loss(Call *call) {
    const Tensor *logits = call->in[0], *labels = call->in[1];
    if (logits->shape.rank != 2)
        return call_invalid(call, "logits must be 2-D, but has shape %s", SHAPE_TEXT(&logits->shape));
    if (labels->shape.rank != 1)
        return call_invalid(call, "labels must be 1-D, but has shape %s", SHAPE_TEXT(&labels->shape));
    if (labels->count != logits->shape.dims[0])
        return call_invalid(call, "logits and labels must have the same first dimension, but are %s and %s",
                            SHAPE_TEXT(&logits->shape), SHAPE_TEXT(&labels->shape));
    int64_t classes = logits->shape.dims[1];
    if (classes == 0)
        return call_invalid(call, "Must have at least one class, but logits has shape %s", SHAPE_TEXT(&logits->shape));
    for (int64_t i = 0; i < labels->count; i++)
        if (tensor_index(labels, i) < 0 || tensor_index(labels, i) >= classes)
            return call_invalid(call, "Received a label value of %" PRId64 ", outside the valid range [0, %" PRId64 ")",
                                tensor_index(labels, i), classes);
    return run_loss(call, logits, labels);
}

static int softmax_cpu(Call *call) {
    SoftmaxKind kind = kind_of(call->kernel->op);
    return adapter_run(call->state, call,
                       kind == SOFTMAX_DENSE_LOSS    ? dense_loss
                       : kind == SOFTMAX_SPARSE_LOSS ? sparse_loss
                                                     : normalise);
}

#define KIND(kind) \
    .types = TYPES_FLOAT, .variant = &(const SoftmaxKind){kind}, OP_STATE(Adapter, softmax_init), .cpu = softmax_cpu, \
    .gpu = GPU_COMPUTES

OP_TABLE({"Softmax", "logits: T -> softmax: T", KIND(SOFTMAX)},
         {"LogSoftmax", "logits: T -> logsoftmax: T", KIND(SOFTMAX_LOG)},
         {"SoftmaxCrossEntropyWithLogits", "features: T, labels: T -> loss: T, backprop: T", KIND(SOFTMAX_DENSE_LOSS)},
         {"SparseSoftmaxCrossEntropyWithLogits", "features: T, labels: Tlabels -> loss: T, backprop: T",
          "Tlabels: index = int64", KIND(SOFTMAX_SPARSE_LOSS)});
