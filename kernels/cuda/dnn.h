/* What convolution, pooling and normalisation share in calling cuDNN. */
#pragma once

#include "kernels/cuda/library.h"

#define DNN_RANK_MAX (2 + GPU_SPATIAL_AXES)

/* cuDNN lists the axes as batch, channels and then space, however they lie in memory. */
typedef struct DnnShape {
    int rank;
    int64_t sizes[DNN_RANK_MAX], strides[DNN_RANK_MAX];
    int64_t elements;
} DnnShape;

int dnn_check(cudnnStatus_t result, const char *call, Status *status);
#define DNN(function, ...) dnn_check(function(__VA_ARGS__), #function, status)

/* Makes sure of context->dnn. */
int dnn_open(GpuContext *context, Status *status);
cudnnDataType_t dnn_type(DType dtype);

/* The first axis that cuDNN is told of: 1 for a two-dimensional window, for which it has more algorithms. */
int dnn_first_axis(const GpuWindowAxis *axes);

typedef enum DnnExtent { DNN_IN, DNN_WINDOW, DNN_OUT } DnnExtent;
/* With the channels last in memory. */
DnnShape dnn_shape(int64_t batch, int64_t channels, const GpuWindowAxis *axes, DnnExtent extent);

/* *ret is for the caller to destroy, even after a failure. */
int dnn_tensor_new(DType dtype, const DnnShape *shape, cudnnTensorDescriptor_t *ret, Status *status);
void dnn_tensor_free(cudnnTensorDescriptor_t tensor);
