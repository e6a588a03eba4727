/* cuDNN's batch normalisation. The persistent mode wants a workspace, and the other is slow. */
#include <math.h>
#include <string.h>

#include "tests/gpu/simulated/dnn.h"

#define WORKSPACE 512

typedef struct Normalisation {
    Work work;
    Array x, y, dy, dx, scale, offset, mean, inverse, dscale, doffset;
    double epsilon;
    void *workspace;
} Normalisation;

#define FOR_EACH_PIXEL(array, sample, pixel) \
    for (int64_t sample = 0; sample < (array)->batch; sample++) \
        for (int64_t pixel = 0; pixel < space_count((array)->space); pixel++)

static void run_forward(const Normalisation *b, int64_t c, double count) {
    double mean = 0, variance = 0;
    FOR_EACH_PIXEL (&b->x, n, p)
        mean += AT(&b->x, n, c, p) / count;
    FOR_EACH_PIXEL (&b->x, n, p)
        variance += pow(AT(&b->x, n, c, p) - mean, 2) / count;
    double inverse = 1 / sqrt(variance + b->epsilon);
    FOR_EACH_PIXEL (&b->x, n, p)
        PUT(&b->y, (AT(&b->x, n, c, p) - mean) * inverse * AT(&b->scale, 0, c, 0) + AT(&b->offset, 0, c, 0), n, c, p);
    PUT(&b->mean, mean, 0, c, 0);
    PUT(&b->inverse, inverse, 0, c, 0);
}

static void run_backward(const Normalisation *b, int64_t c, double count) {
    double mean = AT(&b->mean, 0, c, 0), inverse = AT(&b->inverse, 0, c, 0), dscale = 0, doffset = 0;
    FOR_EACH_PIXEL (&b->x, n, p) {
        doffset += AT(&b->dy, n, c, p);
        dscale += AT(&b->dy, n, c, p) * (AT(&b->x, n, c, p) - mean) * inverse;
    }
    FOR_EACH_PIXEL (&b->x, n, p) {
        double centred = AT(&b->dy, n, c, p) - (doffset + (AT(&b->x, n, c, p) - mean) * inverse * dscale) / count;
        PUT(&b->dx, centred * inverse * AT(&b->scale, 0, c, 0), n, c, p);
    }
    PUT(&b->dscale, dscale, 0, c, 0);
    PUT(&b->doffset, doffset, 0, c, 0);
}

static void run(const Work *work) {
    const Normalisation *b = container_of(work, Normalisation, work);
    if (b->workspace)
        memset(b->workspace, 0xff, WORKSPACE);
    for (int64_t c = 0; c < b->x.channels; c++)
        (b->dy.data ? run_backward : run_forward)(b, c, (double)(b->x.batch * space_count(b->x.space)));
}

static cudnnStatus_t workspace_size(cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t ops,
                                    size_t *ret) {
    ENTER();
    dnn_stream(handle);
    REQUIRE(ops == CUDNN_BATCHNORM_OPS_BN && mode != CUDNN_BATCHNORM_PER_ACTIVATION, "not simulated");
    *ret = mode == CUDNN_BATCHNORM_SPATIAL_PERSISTENT ? WORKSPACE : 0;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t bnOps, cudnnTensorDescriptor_t xDesc,
    cudnnTensorDescriptor_t zDesc, cudnnTensorDescriptor_t yDesc, cudnnTensorDescriptor_t bnScaleBiasMeanVarDesc,
    cudnnActivationDescriptor_t activationDesc, size_t *sizeInBytes) {
    return workspace_size(handle, mode, bnOps, sizeInBytes);
}

cudnnStatus_t cudnnGetBatchNormalizationBackwardExWorkspaceSize(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t bnOps, cudnnTensorDescriptor_t xDesc,
    cudnnTensorDescriptor_t yDesc, cudnnTensorDescriptor_t dyDesc, cudnnTensorDescriptor_t dzDesc,
    cudnnTensorDescriptor_t dxDesc, cudnnTensorDescriptor_t dBnScaleBiasDesc,
    cudnnActivationDescriptor_t activationDesc, size_t *sizeInBytes) {
    return workspace_size(handle, mode, bnOps, sizeInBytes);
}

/* Refusing the slow mode where the other serves spares tests the trials. */
cudnnStatus_t cudnnGetBatchNormalizationTrainingExReserveSpaceSize(cudnnHandle_t handle, cudnnBatchNormMode_t mode,
                                                                   cudnnBatchNormOps_t bnOps,
                                                                   cudnnActivationDescriptor_t activationDesc,
                                                                   cudnnTensorDescriptor_t xDesc, size_t *sizeInBytes) {
    ENTER();
    *sizeInBytes = 0;
    bool refused =
        mode == CUDNN_BATCHNORM_SPATIAL && array_of(xDesc).channels % 4 == 0 && !simulated_state()->candidates;
    return refused ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS;
}

static Normalisation *normalisation_new(cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t ops,
                                        cudnnTensorDescriptor_t xDesc, const void *x, double epsilon, void *workspace,
                                        size_t given) {
    Normalisation *b = work_new(sizeof(Normalisation), "batch normalisation", run);
    b->x = array_use(&b->work, array_of(xDesc), x, 16);
    b->epsilon = epsilon;
    REQUIRE(epsilon >= CUDNN_BN_MIN_EPSILON, "epsilon is too small");
    size_t needed;
    workspace_size(handle, mode, ops, &needed);
    REQUIRE(given >= needed, "the workspace is too small");
    if (needed > 0)
        work_use(&b->work, b->workspace = workspace, needed, 16);
    b->work.duration += needed == 0;
    return b;
}

static Array use_data(Normalisation *b, cudnnTensorDescriptor_t descriptor, const void *data) {
    Array array = array_use(&b->work, array_of(descriptor), data, 16);
    REQUIRE(array_same_shape(&array, &b->x), "the descriptors disagree");
    return array;
}

static Array use_vector(Normalisation *b, cudnnTensorDescriptor_t descriptor, const void *data) {
    Array array = array_use(&b->work, array_of(descriptor), data, 16);
    REQUIRE(array.dtype == (b->x.dtype == DT_DOUBLE ? DT_DOUBLE : DT_FLOAT) && array.channels == b->x.channels &&
                array.batch * space_count(array.space) == 1,
            "the vectors' descriptor does not suit the data");
    return array;
}

cudnnStatus_t cudnnBatchNormalizationForwardTrainingEx(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t bnOps, const void *alpha, const void *beta,
    cudnnTensorDescriptor_t xDesc, const void *xData, cudnnTensorDescriptor_t zDesc, const void *zData,
    cudnnTensorDescriptor_t yDesc, void *yData, cudnnTensorDescriptor_t bnScaleBiasMeanVarDesc, const void *bnScale,
    const void *bnBias, double exponentialAverageFactor, void *resultRunningMean, void *resultRunningVariance,
    double epsilon, void *resultSaveMean, void *resultSaveInvVariance, cudnnActivationDescriptor_t activationDesc,
    void *workspace, size_t workSpaceSizeInBytes, void *reserveSpace, size_t reserveSpaceSizeInBytes) {
    ENTER();
    FAIL_IF_RUINED(CUDNN_STATUS_EXECUTION_FAILED);
    REQUIRE(!resultRunningMean && !resultRunningVariance, "not simulated");
    Normalisation *b = normalisation_new(handle, mode, bnOps, xDesc, xData, epsilon, workspace, workSpaceSizeInBytes);
    require_overwriting(b->x.dtype, alpha, beta);
    b->y = use_data(b, yDesc, yData);
    b->scale = use_vector(b, bnScaleBiasMeanVarDesc, bnScale);
    b->offset = use_vector(b, bnScaleBiasMeanVarDesc, bnBias);
    b->mean = use_vector(b, bnScaleBiasMeanVarDesc, resultSaveMean);
    b->inverse = use_vector(b, bnScaleBiasMeanVarDesc, resultSaveInvVariance);
    stream_add(dnn_stream(handle), &b->work, &simulated_state()->library_calls);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBatchNormalizationBackwardEx(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t bnOps, const void *alphaDataDiff,
    const void *betaDataDiff, const void *alphaParamDiff, const void *betaParamDiff, cudnnTensorDescriptor_t xDesc,
    const void *xData, cudnnTensorDescriptor_t yDesc, const void *yData, cudnnTensorDescriptor_t dyDesc,
    const void *dyData, cudnnTensorDescriptor_t dzDesc, void *dzData, cudnnTensorDescriptor_t dxDesc, void *dxData,
    cudnnTensorDescriptor_t dBnScaleBiasDesc, const void *bnScaleData, const void *bnBiasData, void *dBnScaleData,
    void *dBnBiasData, double epsilon, const void *savedMean, const void *savedInvVariance,
    cudnnActivationDescriptor_t activationDesc, void *workSpace, size_t workSpaceSizeInBytes, void *reserveSpace,
    size_t reserveSpaceSizeInBytes) {
    ENTER();
    FAIL_IF_RUINED(CUDNN_STATUS_EXECUTION_FAILED);
    Normalisation *b = normalisation_new(handle, mode, bnOps, xDesc, xData, epsilon, workSpace, workSpaceSizeInBytes);
    require_overwriting(b->x.dtype, alphaDataDiff, betaDataDiff);
    require_overwriting(b->x.dtype, alphaParamDiff, betaParamDiff);
    b->dy = use_data(b, dyDesc, dyData);
    b->dx = use_data(b, dxDesc, dxData);
    b->scale = use_vector(b, dBnScaleBiasDesc, bnScaleData);
    b->mean = use_vector(b, dBnScaleBiasDesc, savedMean);
    b->inverse = use_vector(b, dBnScaleBiasDesc, savedInvVariance);
    b->dscale = use_vector(b, dBnScaleBiasDesc, dBnScaleData);
    b->doffset = use_vector(b, dBnScaleBiasDesc, dBnBiasData);
    stream_add(dnn_stream(handle), &b->work, &simulated_state()->library_calls);
    return CUDNN_STATUS_SUCCESS;
}
