#include "kernels/cuda/context.h"

#include "kernels/cuda/transfer.h"

int cuda_check(cudaError_t error, const char *call, Status *status) {
    if (error == cudaSuccess)
        return 0;
    return status_set(status, error == cudaErrorMemoryAllocation ? STATUS_RESOURCE_EXHAUSTED : STATUS_UNIMPLEMENTED,
                      "%s: %s (%s)", call, cudaGetErrorString(error), cudaGetErrorName(error));
}

int context_lose(Status *status) {
    status->code = STATUS_INTERNAL;
    return -1;
}

int context_judge(GpuContext *context, Status *status) {
    /* An error that ruins the context is returned by every later call. */
    if (status->code != STATUS_INTERNAL)
        context_wait(context, status);
    return -1;
}

static int set_up(GpuContext *context, Status *status) {
    TRY(CUDA(cudaSetDevice, context->card));
    TRY(CUDA(cudaDeviceGetAttribute, &context->major, cudaDevAttrComputeCapabilityMajor, context->card));
    TRY(CUDA(cudaDeviceGetAttribute, &context->minor, cudaDevAttrComputeCapabilityMinor, context->card));
    TRY(CUDA(cudaStreamCreateWithFlags, &context->stream, cudaStreamNonBlocking));
    context->ring = ring_new(status);
    return context->ring ? 0 : -1;
}

GpuContext *context_open(int card, Status *status) {
    GpuContext *context = g_new0(GpuContext, 1);
    context->card = card;
    if (set_up(context, status) < 0) {
        if (status->code != STATUS_RESOURCE_EXHAUSTED)
            status->code = STATUS_UNAVAILABLE;
        context_close(context);
        return NULL;
    }
    return context;
}

void context_close(GpuContext *context) {
    if (!context)
        return;
    /* Otherwise the reset would hit whichever card is current. */
    int current = -1;
    cudaSetDevice(context->card);
    cudaGetDevice(&current);

    if (context->stream)
        cudaStreamSynchronize(context->stream);
    if (context->dnn)
        cudnnDestroy(context->dnn);
    if (context->blas)
        cublasLtDestroy(context->blas);
    ring_free(context->ring);
    if (context->stream)
        cudaStreamDestroy(context->stream);
    /* The driver's own context holds hundreds of MB of the card. */
    if (current == context->card)
        cudaDeviceReset();
    g_free(context);
}

int context_enter(GpuContext *context, Status *status) {
    return CUDA(cudaSetDevice, context->card) < 0 ? context_lose(status) : 0;
}

int context_wait(GpuContext *context, Status *status) {
    TRY(context_enter(context, status));
    return CUDA(cudaStreamSynchronize, context->stream) < 0 ? context_lose(status) : 0;
}

void *context_allocate(GpuContext *context, size_t size, Status *status) {
    void *block = NULL;
    if (context_enter(context, status) < 0)
        return NULL;
    if (CUDA(cudaMalloc, &block, MAX(size, 1)) < 0) {
        if (status->code != STATUS_RESOURCE_EXHAUSTED)
            context_lose(status);
        return NULL;
    }
    return block;
}

void context_release(GpuContext *context, void *block) {
    cudaSetDevice(context->card);
    cudaFree(block);
}

int context_run(GpuContext *context, const GpuCommand *command, Status *status) {
    TRY(context_enter(context, status));
    return command->routine->launch(context, command, status) < 0 ? context_lose(status) : 0;
}

void context_free_routine(GpuContext *context, GpuRoutine *routine) {
    if (!routine)
        return;
    cudaSetDevice(context->card);
    routine->free(routine);
}
