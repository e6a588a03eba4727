/* Batch normalisation by cuDNN. The samples are the pixels of one tall image, since it limits the size of a batch. */
#include "kernels/cuda/dnn.h"

enum { X, SCALE, OFFSET, Y, MEAN, INVERSE, FORWARD_ARRAYS };
enum { SAVED_MEAN = SCALE + 1, SAVED_INVERSE, DY, DX, DSCALE, DOFFSET, GRADIENT_ARRAYS };

typedef struct Normalisation {
    LibraryRoutine head;
    cudnnTensorDescriptor_t data, vector;
    cudnnBatchNormMode_t modes[LIBRARY_CANDIDATES];
} Normalisation;

static int add_candidate(GpuContext *context, Normalisation *n, cudnnBatchNormMode_t mode, Status *status) {
    size_t reserve, workspace;
    TRY(DNN(cudnnGetBatchNormalizationTrainingExReserveSpaceSize, context->dnn, mode, CUDNN_BATCHNORM_OPS_BN, NULL,
            n->data, &reserve));
    if (reserve > 0)
        return status_set(status, STATUS_UNIMPLEMENTED,
                          "cuDNN wants to keep more than the statistics for the gradient");
    if (n->head.call.normalisation.gradient)
        TRY(DNN(cudnnGetBatchNormalizationBackwardExWorkspaceSize, context->dnn, mode, CUDNN_BATCHNORM_OPS_BN, n->data,
                n->data, n->data, NULL, n->data, n->vector, NULL, &workspace));
    else
        TRY(DNN(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize, context->dnn, mode, CUDNN_BATCHNORM_OPS_BN,
                n->data, n->data, n->data, n->vector, NULL, &workspace));
    n->modes[n->head.n_candidates] = mode;
    n->head.workspaces[n->head.n_candidates++] = workspace;
    return 0;
}

static int normalisation_set_up(GpuContext *context, LibraryRoutine *routine, Status *status) {
    Normalisation *n = container_of(routine, Normalisation, head);
    const GpuNormalisation *g = &routine->call.normalisation;
    const GpuWindowAxis point = {.in = 1, .out = 1, .size = 1};
    const GpuWindowAxis axes[GPU_SPATIAL_AXES] = {point, {.in = g->samples, .out = 1}, point};
    DnnShape data = dnn_shape(1, g->channels, axes, DNN_IN);

    routine->n_arrays = g->gradient ? GRADIENT_ARRAYS : FORWARD_ARRAYS;
    for (size_t i = 0; i < routine->n_arrays; i++) {
        bool is_data = i == X || (g->gradient ? i == DY || i == DX : i == Y);
        routine->array_sizes[i] =
            is_data ? data.elements * dtype_size(routine->call.dtype) : g->channels * sizeof(float);
    }

    TRY(dnn_tensor_new(routine->call.dtype, &data, &n->data, status));
    TRY(DNN(cudnnCreateTensorDescriptor, &n->vector));
    TRY(DNN(cudnnDeriveBNTensorDescriptor, n->vector, n->data, CUDNN_BATCHNORM_SPATIAL));
    TRY(dnn_open(context, status));

    /* The persistent mode has the fast kernels for channels that come last, in multiples of 4. Its other kernels sum
     * in scaled integers, which can overflow. */
    STATUS(refusal);
    if (g->channels % 4 == 0)
        add_candidate(context, n, CUDNN_BATCHNORM_SPATIAL_PERSISTENT, &refusal);
    add_candidate(context, n, CUDNN_BATCHNORM_SPATIAL, &refusal);
    return routine->n_candidates > 0 ? 0 : status_copy(status, &refusal);
}

static int normalisation_call(GpuContext *context, LibraryRoutine *routine, void *const *arrays, void *workspace,
                              Status *status) {
    Normalisation *n = container_of(routine, Normalisation, head);
    const void *one = library_factor(DT_FLOAT, true), *zero = library_factor(DT_FLOAT, false);
    cudnnBatchNormMode_t mode = n->modes[routine->chosen];
    size_t size = routine->workspaces[routine->chosen];
    double epsilon = routine->call.normalisation.epsilon;
    if (!routine->call.normalisation.gradient)
        return DNN(cudnnBatchNormalizationForwardTrainingEx, context->dnn, mode, CUDNN_BATCHNORM_OPS_BN, one, zero,
                   n->data, arrays[X], NULL, NULL, n->data, arrays[Y], n->vector, arrays[SCALE], arrays[OFFSET], 1,
                   NULL, NULL, epsilon, arrays[MEAN], arrays[INVERSE], NULL, workspace, size, NULL, 0);
    return DNN(cudnnBatchNormalizationBackwardEx, context->dnn, mode, CUDNN_BATCHNORM_OPS_BN, one, zero, one, zero,
               n->data, arrays[X], NULL, NULL, n->data, arrays[DY], NULL, NULL, n->data, arrays[DX], n->vector,
               arrays[SCALE], NULL, arrays[DSCALE], arrays[DOFFSET], epsilon, arrays[SAVED_MEAN], arrays[SAVED_INVERSE],
               NULL, workspace, size, NULL, 0);
}

static void normalisation_clear(LibraryRoutine *routine) {
    Normalisation *n = container_of(routine, Normalisation, head);
    dnn_tensor_free(n->data);
    dnn_tensor_free(n->vector);
}

const LibraryKind normalisation_kind = {sizeof(Normalisation), normalisation_set_up, normalisation_call,
                                        normalisation_clear};
