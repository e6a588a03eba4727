#include "kernels/kernel.h"

#include "common/memory.h"

struct Scratch {
    Scratch *next;
    size_t size;
};

static void kernel_destroy(Object *object) {
    Kernel *kernel = (Kernel *)object;
    if (kernel->op->destroy)
        kernel->op->destroy(kernel->state);
    g_free(kernel->state);
    g_free(kernel->name);
    g_free(kernel->device);
    g_free(kernel->input_types);
    g_free(kernel->output_types);
    g_free(kernel);
}

Kernel *kernel_new(const OpNode *node, Status *status) {
    if (op_node_check_kernel(node, status) < 0)
        return NULL;
    _unref_ Kernel *kernel = g_new(Kernel, 1);
    *kernel = (Kernel){
        .object = {1, kernel_destroy},
        .op = node->op,
        .name = g_strdup(node->name),
        .device = g_strdup(node->device),
        .n_inputs = node->n_inputs,
        .n_outputs = node->n_outputs,
        .input_types = g_memdup2(node->input_types, node->n_inputs * sizeof(DType)),
        .output_types = g_memdup2(node->output_types, node->n_outputs * sizeof(DType)),
        .state = g_malloc0(node->op->state_size),
        .share = node->share ? *node->share : (GpuShare){0},
    };
    if (node->op->init && node->op->init(node, kernel->state, status) < 0)
        return NULL;
    return g_steal_pointer(&kernel);
}

int status_blame_node(Status *status, const char *name) {
    if (strstr(status->message, "[[{{node "))
        return -1;
    return status_set(status, status->code, "%s\n\t [[{{node %s}}]]", status->message, name);
}

int call_park(Call *call, void *on, const char *waits_for, void (*cancel)(Call *call)) {
    call->parked_on = object_ref(on);
    call->waits_for = waits_for;
    call->cancel = cancel;
    return CALL_PARKED;
}

bool call_abandoned(const Call *call) {
    return call->step->cancelled || (call->step->deadline && g_get_monotonic_time() >= call->step->deadline);
}

Tensor *call_output_in_place(Call *call, int index, const Shape *shape, unsigned inputs) {
    DType dtype = call->kernel->output_types[index];
    for (int i = 0; inputs && i < call->n_in; i++, inputs >>= 1) {
        Tensor *input = call->in[i];
        if ((inputs & 1) && input->dtype == dtype && tensor_exclusive(input) && !dtype_in(dtype, TYPES_OBJECT) &&
            shape_equal(&input->shape, shape) && input->gpu == call->gpu)
            return call->out[index] = tensor_ref(input);
    }
    return call_output(call, index, shape);
}

int call_output_view(Call *call, int index, Tensor *source, const Shape *shape, int64_t offset) {
    if (offset == 0 && shape_equal(shape, &source->shape))
        return call_forward(call, index, source);
    call->out[index] = tensor_view(source, source->dtype, shape, offset * dtype_size(source->dtype), call->status);
    return call->out[index] ? 0 : -1;
}

void *call_scratch(Call *call, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || __builtin_add_overflow(bytes, MEMORY_ALIGNMENT, &bytes))
        bytes = SIZE_MAX;
    Scratch *scratch = memory_alloc(bytes, call->status);
    if (!scratch)
        return NULL;
    *scratch = (Scratch){call->scratch, bytes};
    call->scratch = scratch;
    return (char *)scratch + MEMORY_ALIGNMENT;
}

void call_release(Call *call) {
    for (Scratch *scratch; (scratch = call->scratch);) {
        call->scratch = scratch->next;
        memory_free(scratch, scratch->size);
    }
    object_unref(g_steal_pointer(&call->parked_on));
}
