#include "kernels/cuda/library.h"

#include "kernels/cuda/trial.h"

/* A workspace may take an eighth of the free memory, within these bounds. cuBLASLt wants the first on Hopper. */
#define WORKSPACE_LIMIT_MIN ((size_t)32 << 20)
#define WORKSPACE_LIMIT_MAX ((size_t)2 << 30)

static const LibraryKind *const kinds[] = {
    [GPU_PRODUCT] = &product_kind,
    [GPU_CONVOLUTION] = &convolution_kind,
    [GPU_POOLING] = &pooling_kind,
    [GPU_NORMALISATION] = &normalisation_kind,
};

const void *library_factor(DType dtype, bool one) {
    static const float floats[] = {0, 1};
    static const double doubles[] = {0, 1};
    return dtype == DT_DOUBLE ? (const void *)&doubles[one] : &floats[one];
}

static int library_launch(GpuContext *context, const GpuCommand *command, Status *status) {
    LibraryRoutine *routine = container_of(command->routine, LibraryRoutine, routine);
    void *arrays[LIBRARY_ARRAYS];
    for (size_t i = 0; i < routine->n_arrays; i++)
        arrays[i] = command->words[i].pointer;
    char *workspace = NULL;
    if (routine->workspaces[routine->chosen] > 0) {
        workspace = command->words[routine->n_arrays].pointer;
        workspace += -(uintptr_t)workspace % WORKSPACE_ALIGNMENT;
    }
    return routine->kind->call(context, routine, arrays, workspace, status);
}

static void library_free(GpuRoutine *head) {
    LibraryRoutine *routine = container_of(head, LibraryRoutine, routine);
    routine->kind->clear(routine);
    g_free(routine);
}

static int set_up(GpuContext *context, LibraryRoutine *routine, Status *status) {
    if (routine->call.dtype == DT_BFLOAT16 && context->major < 8)
        return status_set(status, STATUS_UNIMPLEMENTED, "bfloat16 needs a card of compute capability 8.0");

    size_t free_bytes, total_bytes;
    TRY(CUDA(cudaMemGetInfo, &free_bytes, &total_bytes));
    routine->workspace_limit = CLAMP(free_bytes / 8, WORKSPACE_LIMIT_MIN, WORKSPACE_LIMIT_MAX);
    TRY(routine->kind->set_up(context, routine, status));
    if (routine->n_candidates == 0)
        return status_set(status, STATUS_UNIMPLEMENTED, "The CUDA libraries have no algorithm for these sizes in %s",
                          dtype_name(routine->call.dtype));
    return trial_choose(context, routine, free_bytes / 2, status);
}

GpuRoutine *library_prepare(GpuContext *context, const GpuLibraryCall *call, size_t *ret_workspace, Status *status) {
    if (context_enter(context, status) < 0)
        return NULL;
    const LibraryKind *kind = kinds[call->kind];
    LibraryRoutine *routine = g_malloc0(kind->size);
    *routine = (LibraryRoutine){{library_launch, library_free}, kind, *call};
    if (set_up(context, routine, status) < 0) {
        context_judge(context, status);
        library_free(&routine->routine);
        return NULL;
    }
    size_t workspace = routine->workspaces[routine->chosen];
    *ret_workspace = workspace > 0 ? workspace + WORKSPACE_ALIGNMENT - GPU_LIBRARY_ALIGNMENT : 0;
    return &routine->routine;
}
