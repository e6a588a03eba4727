#include "kernels/gpu/call.h"

#include "kernels/gpu/launch.h"
#include "kernels/gpu/pool.h"

#define TYPES_IN_GPU_CALLS (TYPES_REAL | TYPE(DT_BOOL) | TYPE(DT_RESOURCE) | TYPE(DT_VARIANT))

static DTypeSet types_among(const DType *types, int count) {
    DTypeSet set = 0;
    for (int i = 0; i < count; i++)
        set |= TYPE(MIN((unsigned)dtype_without_ref(types[i]), DT_REF));
    return set;
}

#define TYPES_OF(node) \
    (types_among((node)->input_types, (node)->n_inputs) | types_among((node)->output_types, (node)->n_outputs))

DTypeSet op_node_types(const OpNode *node) {
    return TYPES_OF(node);
}

bool op_node_suits_gpu(const OpNode *node) {
    return node->op->gpu != GPU_NEVER && !(TYPES_OF(node) & ~TYPES_IN_GPU_CALLS);
}

static Gpu *choose_place(const Call *call) {
    const Kernel *kernel = call->kernel;
    GpuUse use = kernel->op->gpu;
    if (!kernel->share.gpu || use == GPU_NEVER || use == GPU_PASSES)
        return NULL;
    DTypeSet types = TYPES_OF(kernel);
    bool any_there = false, only_scalars = true;
    for (int i = 0; i < call->n_in; i++) {
        any_there |= call->in[i]->gpu != NULL;
        only_scalars &= call->in[i]->shape.rank == 0 && call->in[i]->dtype != DT_VARIANT;
    }
    /* Logic about shapes and loop counters is bool too, and waiting for the card would hold up the whole step. */
    bool worthwhile = (types & (TYPES_FLOAT | TYPE(DT_VARIANT))) && !(use == GPU_ELEMENTWISE && only_scalars);
    return !(types & ~TYPES_IN_GPU_CALLS) && (any_there || worthwhile) ? kernel->share.gpu : NULL;
}

static bool is_constant(const Constants *constants, int index) {
    return constants && constants->by_input[index];
}

static int upload_input(Call *call, int index, const Constants *constants) {
    Tensor *input = call->in[index];
    /* The first value of a variable is not worth keeping. */
    Uploads *uploads = !is_constant(constants, index)          ? call->step->uploads
                       : (call->kernel->op->flags & OP_WRITES) ? NULL
                                                               : constants->uploads;
    bool remembered = uploads && !input->gpu && input->refs > 1;
    Tensor *copy = remembered ? uploads_get(uploads, call->gpu, input, call->status)
                              : tensor_copy_to(call->gpu, input, call->status);
    if (!copy)
        return -1;
    if (!is_constant(constants, index))
        tensor_unref(input);
    call->in[index] = copy;
    return 0;
}

static int fetch_inputs(Call *call, const Constants *constants) {
    GpuUse use = call->kernel->op->gpu;
    for (int i = 0; use != GPU_PASSES && i < call->n_in; i++) {
        const Tensor *input = call->in[i];
        if (!input) /* A dead one, for _Send. */
            continue;
        if (!call->gpu || use == GPU_CREATES) {
            if (!is_constant(constants, i))
                TRY(tensor_move(NULL, &call->in[i], call->status));
        } else if (input->gpu != call->gpu && dtype_in(input->dtype, TYPES_ON_GPU) &&
                   (input->gpu || input->shape.rank > 0 || use != GPU_ELEMENTWISE)) {
            TRY(upload_input(call, i, constants));
        }
    }
    return 0;
}

static void restore_constants(Call *call, const Constants *constants) {
    for (int i = 0; i < call->n_in; i++)
        if (is_constant(constants, i) && call->in[i] != constants->by_input[i]) {
            tensor_unref(call->in[i]);
            call->in[i] = constants->by_input[i];
        }
}

static int run_at(Gpu *gpu, Call *call, const Constants *constants) {
    call->gpu = gpu;
    if (gpu)
        call->step->gpus_used |= (uint64_t)1 << gpu_index(gpu);
    int result = fetch_inputs(call, constants) < 0 ? -1 : call->kernel->op->cpu(call);
    if (gpu)
        restore_constants(call, constants);
    return result;
}

int gpu_run_call(Call *call, const Constants *constants) {
    size_t outer_cap = gpu_cap_thread(call->kernel->share.limit);
    int result = run_at(choose_place(call), call, constants);
    Status *failure = launch_failure();
    if (G_UNLIKELY(failure->code == STATUS_UNIMPLEMENTED) && !(call->kernel->op->flags & OP_STATEFUL)) {
        status_clear(failure);
        status_clear(call->status);
        for (int i = 0; i < call->n_out; i++)
            tensor_unref(g_steal_pointer(&call->out[i]));
        result = run_at(NULL, call, constants);
    }
    if (G_UNLIKELY(failure->code)) {
        result = status_copy(call->status, failure);
        status_clear(failure);
    }
    gpu_cap_thread(outer_cap);
    return result;
}

int gpu_end_step(StepContext *step, bool wait, Status *status) {
    for (; step->gpus_used; step->gpus_used &= step->gpus_used - 1)
        TRY(gpu_submit(gpu_at(__builtin_ctzll(step->gpus_used)), wait, status));
    return 0;
}
