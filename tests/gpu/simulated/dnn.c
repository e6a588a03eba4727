#include "tests/gpu/simulated/dnn.h"

#include <string.h>

#define HANDLE "cuDNN handle"
#define TENSOR "tensor descriptor"

struct cudnnContext {
    cudaStream_t stream;
};

const char *cudnnGetErrorString(cudnnStatus_t status) {
    return status == CUDNN_STATUS_NOT_SUPPORTED ? "CUDNN_STATUS_NOT_SUPPORTED" : "CUDNN_STATUS_EXECUTION_FAILED";
}

void cudnnGetLastErrorString(char *message, size_t max_size) {
    g_strlcpy(message, "", max_size);
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    ENTER();
    require_no_capture(__func__);
    FAIL_IF_RUINED(CUDNN_STATUS_NOT_INITIALIZED);
    *handle = handle_new(HANDLE, sizeof **handle, true);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    ENTER();
    handle_free(handle, HANDLE);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
    ENTER();
    handle_check(handle, HANDLE);
    handle->stream = streamId;
    return CUDNN_STATUS_SUCCESS;
}

cudaStream_t dnn_stream(cudnnHandle_t handle) {
    handle_check(handle, HANDLE);
    return handle->stream;
}

void require_overwriting(DType dtype, const void *alpha, const void *beta) {
    REQUIRE(number_factor(dtype, alpha) == 1 && number_factor(dtype, beta) == 0, "blending is not simulated");
}

int64_t space_count(const int64_t *space) {
    return space[0] * space[1] * space[2];
}

Array array_make(cudnnDataType_t type, int rank, const int64_t *sizes, const int64_t *strides) {
    REQUIRE(rank == 4 || rank == 5, "a tensor of rank %d", rank);
    DType dtype = type == CUDNN_DATA_DOUBLE     ? DT_DOUBLE
                  : type == CUDNN_DATA_HALF     ? DT_HALF
                  : type == CUDNN_DATA_BFLOAT16 ? DT_BFLOAT16
                                                : DT_FLOAT;
    Array array = {dtype, rank, sizes[0], sizes[1], {1}, strides[0], strides[1]};
    for (int i = 0; i < rank; i++) {
        REQUIRE(sizes[i] > 0 && strides[i] > 0, "sizes and strides must be positive");
        if (i >= 2) {
            array.space[SPACE - rank + i] = sizes[i];
            array.space_strides[SPACE - rank + i] = strides[i];
        }
    }
    REQUIRE(array.batch * array.channels * space_count(array.space) <= INT32_MAX, "too many elements");
    return array;
}

int64_t array_index(const Array *array, int64_t sample, int64_t channel, int64_t pixel) {
    int64_t index = sample * array->batch_stride + channel * array->channel_stride;
    for (int i = SPACE - 1; pixel > 0; pixel /= array->space[i--])
        index += pixel % array->space[i] * array->space_strides[i];
    return index;
}

Array array_use(Work *work, Array array, const void *data, size_t alignment) {
    int64_t last = array_index(&array, array.batch - 1, array.channels - 1, space_count(array.space) - 1);
    work_use(work, data, (last + 1) * dtype_size(array.dtype), alignment);
    array.data = (void *)data;
    return array;
}

Array array_of(cudnnTensorDescriptor_t descriptor) {
    handle_check(descriptor, TENSOR);
    REQUIRE(descriptor->rank > 0, "the descriptor has not been set");
    return *descriptor;
}

bool array_same_shape(const Array *a, const Array *b) {
    return a->dtype == b->dtype && a->batch == b->batch && a->channels == b->channels &&
           memcmp(a->space, b->space, sizeof a->space) == 0;
}

int64_t window_pixel(const Window *window, const Array *in, const Array *out, int64_t pixel, int64_t tap) {
    int64_t result = 0, stride = 1;
    for (int i = SPACE - 1; i >= 0; pixel /= out->space[i], tap /= window->sizes[i], stride *= in->space[i], i--) {
        int64_t at = pixel % out->space[i] * window->strides[i] + tap % window->sizes[i] * window->dilations[i] -
                     window->paddings[i];
        if (at < 0 || at >= in->space[i])
            return -1;
        result += at * stride;
    }
    return result;
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t *tensorDesc) {
    ENTER();
    *tensorDesc = handle_new(TENSOR, sizeof(Array), false);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensorDesc) {
    ENTER();
    handle_free(tensorDesc, TENSOR);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensorDesc, cudnnDataType_t dataType, int nbDims,
                                         const int dimA[], const int strideA[]) {
    ENTER();
    int64_t sizes[CUDNN_DIM_MAX] = {0}, strides[CUDNN_DIM_MAX] = {0};
    for (int i = 0; i < MIN(nbDims, CUDNN_DIM_MAX); i++) {
        sizes[i] = dimA[i];
        strides[i] = strideA[i];
    }
    *(Array *)handle_check(tensorDesc, TENSOR) = array_make(dataType, nbDims, sizes, strides);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDeriveBNTensorDescriptor(cudnnTensorDescriptor_t derivedBnDesc, cudnnTensorDescriptor_t xDesc,
                                            cudnnBatchNormMode_t mode) {
    ENTER();
    Array x = array_of(xDesc);
    REQUIRE(mode != CUDNN_BATCHNORM_PER_ACTIVATION, "not simulated");
    *(Array *)handle_check(derivedBnDesc, TENSOR) =
        array_make(x.dtype == DT_DOUBLE ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT, x.rank,
                   (int64_t[]){1, x.channels, 1, 1, 1}, (int64_t[]){x.channels, 1, 1, 1, 1});
    return CUDNN_STATUS_SUCCESS;
}
