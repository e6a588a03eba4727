/* cuDNN's handle, and tensors whose axes are batch, channels and space, with any strides. */
#pragma once

#include <cudnn.h>

#include "tests/gpu/simulated/numbers.h"
#include "tests/gpu/simulated/streams.h"

#define SPACE 3

/* A tensor of two spatial axes gets a first one of size 1. */
typedef struct cudnnTensorStruct {
    DType dtype;
    int rank;
    int64_t batch, channels, space[SPACE];
    int64_t batch_stride, channel_stride, space_strides[SPACE];
    void *data;
} Array;

typedef struct Window {
    int64_t sizes[SPACE], strides[SPACE], dilations[SPACE], paddings[SPACE];
} Window;

Array array_make(cudnnDataType_t type, int rank, const int64_t *sizes, const int64_t *strides);
/* Binds the data, and records that the work uses it. */
Array array_use(Work *work, Array array, const void *data, size_t alignment);
Array array_of(cudnnTensorDescriptor_t descriptor);
bool array_same_shape(const Array *a, const Array *b);

int64_t space_count(const int64_t *space);
/* Pixels are numbered in row-major order. */
int64_t array_index(const Array *array, int64_t sample, int64_t channel, int64_t pixel);
#define AT(array, ...) number_load((array)->dtype, (array)->data, array_index(array, __VA_ARGS__))
#define PUT(array, value, ...) number_store((array)->dtype, (array)->data, array_index(array, __VA_ARGS__), value)

/* The pixel of `in` under a tap of the window for a pixel of `out`, or -1 in the padding. */
int64_t window_pixel(const Window *window, const Array *in, const Array *out, int64_t pixel, int64_t tap);

/* Checks the handle. */
cudaStream_t dnn_stream(cudnnHandle_t handle);
void require_overwriting(DType dtype, const void *alpha, const void *beta);
