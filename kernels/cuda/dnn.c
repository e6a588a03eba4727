#include "kernels/cuda/dnn.h"

int dnn_check(cudnnStatus_t result, const char *call, Status *status) {
    if (result == CUDNN_STATUS_SUCCESS)
        return 0;
    char detail[512] = "";
    cudnnGetLastErrorString(detail, sizeof detail);
    bool full = result == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ||
                result == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
    return status_set(status, full ? STATUS_RESOURCE_EXHAUSTED : STATUS_UNIMPLEMENTED, "%s: %s%s%s", call,
                      cudnnGetErrorString(result), *detail ? ": " : "", detail);
}

int dnn_open(GpuContext *context, Status *status) {
    if (context->dnn)
        return 0;
    cudnnHandle_t handle;
    cudnnStatus_t result = cudnnCreate(&handle);
    if (dnn_check(result, "cudnnCreate", status) < 0) {
        /* That is how this call reports a full card, which unlike a refusal may pass. */
        if (CUDNN_STATUS_CATEGORY(result) == CUDNN_STATUS_INTERNAL_ERROR)
            status->code = STATUS_RESOURCE_EXHAUSTED;
        return -1;
    }
    if (DNN(cudnnSetStream, handle, context->stream) < 0) {
        cudnnDestroy(handle);
        return -1;
    }
    context->dnn = handle;
    return 0;
}

cudnnDataType_t dnn_type(DType dtype) {
    switch (dtype) {
    case DT_DOUBLE: return CUDNN_DATA_DOUBLE;
    case DT_HALF: return CUDNN_DATA_HALF;
    case DT_BFLOAT16: return CUDNN_DATA_BFLOAT16;
    default: return CUDNN_DATA_FLOAT;
    }
}

int dnn_first_axis(const GpuWindowAxis *axes) {
    return axes->in == 1 && axes->out == 1 && axes->size == 1 && axes->padding == 0;
}

DnnShape dnn_shape(int64_t batch, int64_t channels, const GpuWindowAxis *axes, DnnExtent extent) {
    int first = dnn_first_axis(axes);
    DnnShape shape = {DNN_RANK_MAX - first, {batch, channels}, {0, 1}};
    int64_t stride = channels;
    for (int i = GPU_SPATIAL_AXES - 1; i >= first; i--) {
        int64_t size = extent == DNN_IN ? axes[i].in : extent == DNN_OUT ? axes[i].out : axes[i].size;
        shape.sizes[2 + i - first] = size;
        shape.strides[2 + i - first] = stride;
        stride *= size;
    }
    shape.strides[0] = stride;
    shape.elements = stride * batch;
    return shape;
}

int dnn_tensor_new(DType dtype, const DnnShape *shape, cudnnTensorDescriptor_t *ret, Status *status) {
    int sizes[DNN_RANK_MAX], strides[DNN_RANK_MAX];
    for (int i = 0; i < shape->rank; i++) {
        sizes[i] = (int)shape->sizes[i];
        strides[i] = (int)shape->strides[i];
    }
    TRY(DNN(cudnnCreateTensorDescriptor, ret));
    return DNN(cudnnSetTensorNdDescriptor, *ret, dnn_type(dtype), shape->rank, sizes, strides);
}

void dnn_tensor_free(cudnnTensorDescriptor_t tensor) {
    if (tensor)
        cudnnDestroyTensorDescriptor(tensor);
}
