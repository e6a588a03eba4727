#include "kernels/cuda/clique.h"

#include <nccl.h>
#include <string.h>

G_STATIC_ASSERT(sizeof(GpuCliqueId) == sizeof(ncclUniqueId));

typedef struct Rank {
    const GpuContext *context;
    ncclComm_t communicator;
    cudaStream_t stream;
    cudaEvent_t inputs_ready;
} Rank;

struct GpuClique {
    int count;
    Rank ranks[];
};

#define FOR_EACH_RANK(rank, clique) for (Rank *rank = (clique)->ranks; rank < (clique)->ranks + (clique)->count; rank++)

static int nccl_check(ncclResult_t result, const char *call, Status *status) {
    if (result == ncclSuccess || result == ncclInProgress)
        return 0;
    const char *detail = ncclGetLastError(NULL);
    return status_set(status, STATUS_UNAVAILABLE, "%s: %s%s%s", call, ncclGetErrorString(result), *detail ? ": " : "",
                      detail);
}
#define NCCL(function, ...) nccl_check(function(__VA_ARGS__), #function, status)

/* The group belongs to the thread, so it must be ended whatever has failed within it. */
static int end_group(int result, Status *status) {
    ncclResult_t ended = ncclGroupEnd();
    return result < 0 ? -1 : nccl_check(ended, "ncclGroupEnd", status);
}

int clique_name(GpuCliqueId *ret, Status *status) {
    ncclUniqueId id;
    TRY(NCCL(ncclGetUniqueId, &id));
    memcpy(ret, &id, sizeof id);
    return 0;
}

static int join_all(GpuClique *clique, ncclUniqueId id, int size, int first_rank, Status *status) {
    FOR_EACH_RANK(rank, clique) {
        ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
        config.blocking = 0;
        TRY(CUDA(cudaSetDevice, rank->context->card));
        TRY(CUDA(cudaStreamCreateWithFlags, &rank->stream, cudaStreamNonBlocking));
        TRY(CUDA(cudaEventCreateWithFlags, &rank->inputs_ready, cudaEventDisableTiming));
        TRY(NCCL(ncclCommInitRankConfig, &rank->communicator, size, id, first_rank++, &config));
    }
    return 0;
}

GpuClique *clique_open(const GpuCliqueId *id, int size, int first_rank, GpuContext *const *contexts, int count,
                       Status *status) {
    GpuClique *clique = g_malloc0(sizeof *clique + count * sizeof(Rank));
    clique->count = count;
    for (int i = 0; i < count; i++)
        clique->ranks[i].context = contexts[i];
    ncclUniqueId unique;
    memcpy(&unique, id, sizeof unique);
    if (NCCL(ncclGroupStart) < 0 || end_group(join_all(clique, unique, size, first_rank, status), status) < 0)
        g_clear_pointer(&clique, clique_close);
    return clique;
}

static ncclDataType_t element_type(DType dtype) {
    switch (dtype) {
    case DT_HALF: return ncclFloat16;
    case DT_BFLOAT16: return ncclBfloat16;
    case DT_FLOAT: return ncclFloat32;
    case DT_DOUBLE: return ncclFloat64;
    default: return ncclUint8;
    }
}

static int issue(const Rank *rank, const GpuCollective *collective, GpuBuffers buffers, Status *status) {
    static const ncclRedOp_t merges[] = {[GPU_SUM] = ncclSum, [GPU_MULTIPLY] = ncclProd, [GPU_MEAN] = ncclAvg};
    ncclDataType_t type = element_type(collective->dtype);
    ncclRedOp_t merge = merges[collective->merge];
    size_t count = collective->count;
    switch (collective->kind) {
    case GPU_ALL_REDUCE:
        return NCCL(ncclAllReduce, buffers.input, buffers.output, count, type, merge, rank->communicator, rank->stream);
    case GPU_REDUCE_SCATTER:
        return NCCL(ncclReduceScatter, buffers.input, buffers.output, count, type, merge, rank->communicator,
                    rank->stream);
    case GPU_ALL_GATHER:
        return NCCL(ncclAllGather, buffers.input, buffers.output, count, type, rank->communicator, rank->stream);
    default:
        return NCCL(ncclBroadcast, buffers.input, buffers.output, count, type, collective->source, rank->communicator,
                    rank->stream);
    }
}

static int issue_all(GpuClique *clique, const GpuCollective *collective, const GpuBuffers *buffers, Status *status) {
    FOR_EACH_RANK(rank, clique) {
        TRY(CUDA(cudaSetDevice, rank->context->card));
        TRY(CUDA(cudaEventRecord, rank->inputs_ready, rank->context->stream));
        TRY(CUDA(cudaStreamWaitEvent, rank->stream, rank->inputs_ready, cudaEventWaitDefault));
        TRY(issue(rank, collective, *buffers++, status));
    }
    return 0;
}

int clique_start(GpuClique *clique, const GpuCollective *collective, const GpuBuffers *buffers, Status *status) {
    TRY(NCCL(ncclGroupStart));
    return end_group(issue_all(clique, collective, buffers, status), status);
}

int clique_poll(GpuClique *clique, Status *status) {
    GpuCliqueState state = GPU_CLIQUE_IDLE;
    FOR_EACH_RANK(rank, clique) {
        ncclResult_t progress;
        TRY(CUDA(cudaSetDevice, rank->context->card));
        TRY(NCCL(ncclCommGetAsyncError, rank->communicator, &progress));
        TRY(nccl_check(progress, "NCCL", status));
        /* Until then, NCCL's own thread may not have put its kernel in the stream. */
        if (progress == ncclInProgress) {
            state = GPU_CLIQUE_STARTING;
            continue;
        }
        cudaError_t outcome = cudaStreamQuery(rank->stream);
        if (outcome == cudaErrorNotReady)
            state = MIN(state, GPU_CLIQUE_RUNNING);
        else
            TRY(cuda_check(outcome, "cudaStreamQuery", status));
    }
    return (int)state;
}

void clique_close(GpuClique *clique) {
    /* A kernel is sure to end only when all of the process's ranks have been aborted. */
    FOR_EACH_RANK(rank, clique) {
        cudaSetDevice(rank->context->card);
        if (rank->communicator)
            ncclCommAbort(rank->communicator);
    }
    FOR_EACH_RANK(rank, clique) {
        cudaSetDevice(rank->context->card);
        if (rank->stream) {
            cudaStreamSynchronize(rank->stream);
            cudaStreamDestroy(rank->stream);
        }
        if (rank->inputs_ready)
            cudaEventDestroy(rank->inputs_ready);
    }
    g_free(clique);
}
