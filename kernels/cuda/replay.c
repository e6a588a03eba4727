#include "kernels/cuda/replay.h"

static int issue(GpuContext *context, const GpuCommand *const *commands, size_t count, Status *status) {
    for (size_t i = 0; i < count; i++)
        TRY(commands[i]->routine->launch(context, commands[i], status));
    return 0;
}

static int capture(GpuContext *context, const GpuCommand *const *commands, size_t count, cudaGraphExec_t *ret,
                   Status *status) {
    /* The global mode would make allocations fail in the threads that drive other cards. */
    TRY(CUDA(cudaStreamBeginCapture, context->stream, cudaStreamCaptureModeThreadLocal));
    int result = issue(context, commands, count, status);
    cudaGraph_t graph = NULL;
    cudaError_t ended = cudaStreamEndCapture(context->stream, &graph);
    if (result == 0)
        result = cuda_check(ended, "cudaStreamEndCapture", status);
    if (result == 0)
        result = CUDA(cudaGraphInstantiate, ret, graph, 0);
    if (graph)
        cudaGraphDestroy(graph);
    return result;
}

GpuReplay *replay_record(GpuContext *context, const GpuCommand *const *commands, size_t count, Status *status) {
    if (context_enter(context, status) < 0)
        return NULL;
    cudaGraphExec_t graph = NULL;
    /* The first launch would otherwise do the upload, which needs memory on the card. */
    if (capture(context, commands, count, &graph, status) < 0 || CUDA(cudaGraphUpload, graph, context->stream) < 0) {
        status->code = STATUS_UNIMPLEMENTED;
        context_judge(context, status);
        replay_free(context, (GpuReplay *)graph);
        return NULL;
    }
    return (GpuReplay *)graph;
}

int replay_launch(GpuContext *context, GpuReplay *replay, Status *status) {
    TRY(context_enter(context, status));
    return CUDA(cudaGraphLaunch, (cudaGraphExec_t)replay, context->stream) < 0 ? context_lose(status) : 0;
}

void replay_free(GpuContext *context, GpuReplay *replay) {
    if (!replay)
        return;
    cudaSetDevice(context->card);
    cudaGraphExecDestroy((cudaGraphExec_t)replay);
}
