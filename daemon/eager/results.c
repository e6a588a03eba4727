#include "daemon/eager/results.h"

#include "kernels/tensor-proto.h"

#define RETURNS_TENSORS_ID (-1)

static bool returns_tensors(const Execution *execution) {
    return execution->order.operation->id == RETURNS_TENSORS_ID;
}

static int describe_local(const Execution *execution, int index, Arena *arena, Status *status) {
    OperationResult *result = execution->order.result;
    Tensor *output = execution->results[index];
    if (returns_tensors(execution))
        return (result->tensor[index] = tensor_to_proto(output, arena, status)) ? 0 : -1;
    return (result->shape[index] = shape_to_proto(&output->shape, arena, status)) ? 0 : -1;
}

static int describe_remote(const Execution *execution, int position, Status *status) {
    const Component *component = &execution->routine->components[position];
    const OperationResult *theirs = fanout_response(execution->parts.remote, position);
    OperationResult *result = execution->order.result;
    if ((returns_tensors(execution) ? theirs->n_tensor : theirs->n_shape) != component->n_outputs)
        return status_set(status, STATUS_INTERNAL, "%s gave the wrong number of outputs", peer_task(component->peer));
    for (size_t i = 0; i < component->n_outputs; i++)
        if (returns_tensors(execution))
            result->tensor[component->outputs[i]] = theirs->tensor[i];
        else
            result->shape[component->outputs[i]] = theirs->shape[i];
    return 0;
}

/* The client indexes these lists without looking at their length. */
static int describe(const Execution *execution, Status *status) {
    Routine *routine = execution->routine;
    OperationResult *result = execution->order.result;
    Arena *arena = rpc_arena(execution->order.call);
    size_t count = routine->n_outputs;
    if (returns_tensors(execution) ? !(result->tensor = arena_new(arena, TensorProto *, count, status))
                                   : !(result->shape = arena_new(arena, TensorShapeProto *, count, status)))
        return -1;
    *(returns_tensors(execution) ? &result->n_tensor : &result->n_shape) = count;
    for (int i = 0; i < routine->n_outputs; i++)
        if (routine->output_devices[i]->task == 0)
            TRY(describe_local(execution, i, arena, status));
    if (execution->parts.remote)
        TRY(arena_adopt(arena, object_ref(execution->parts.remote), object_unref, status));
    for (int i = 0; i < routine->n_components; i++)
        TRY(describe_remote(execution, i, status));

    if (!routine->is_function || execution->order.component || returns_tensors(execution))
        return 0;
    if (!(result->device = arena_new(arena, const char *, count, status)))
        return -1;
    for (; result->n_device < count; result->n_device++)
        if (!(result->device[result->n_device] =
                  arena_printf(arena, status, "%s", routine->output_devices[result->n_device]->name)))
            return -1;
    return 0;
}

int results_deliver(const Execution *execution, Status *status) {
    const RunComponentRequest *component = execution->order.component;
    size_t n_renumbered = component ? component->n_output_num : 0;
    if (n_renumbered > 0 && n_renumbered != (size_t)execution->routine->n_outputs)
        return status_invalid(status, "The component has %d outputs, but output_num has %zu",
                              execution->routine->n_outputs, n_renumbered);
    TRY(describe(execution, status));
    execution->order.result->cleans_up_unasked = component && component->clean_up_unasked;
    for (int i = 0; !returns_tensors(execution) && i < execution->routine->n_outputs; i++) {
        TensorId id = {execution->order.operation->id, n_renumbered ? component->output_num[i] : i};
        if (execution->results[i])
            TRY(tensor_store_put(execution->context->tensors, id, execution->results[i], status));
    }
    return 0;
}
