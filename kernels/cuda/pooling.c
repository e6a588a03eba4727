/* Pooling by cuDNN. It takes the result's size from the descriptor, so a last window may overhang the padding. */
#include "kernels/cuda/dnn.h"

enum { IMAGES, POOLED, POOLED_GRADIENT, IMAGES_GRADIENT, ARRAYS };

typedef struct Pooling {
    LibraryRoutine head;
    cudnnPoolingDescriptor_t window;
    cudnnTensorDescriptor_t images, pooled;
} Pooling;

static int describe_window(Pooling *pooling, Status *status) {
    const GpuPooling *p = &pooling->head.call.pooling;
    int rank = 0, sizes[GPU_SPATIAL_AXES], paddings[GPU_SPATIAL_AXES], strides[GPU_SPATIAL_AXES];
    for (int i = dnn_first_axis(p->axes); i < GPU_SPATIAL_AXES; i++, rank++) {
        if (p->axes[i].dilation > 1)
            return status_set(status, STATUS_UNIMPLEMENTED, "cuDNN has no dilated pooling");
        sizes[rank] = (int)p->axes[i].size;
        paddings[rank] = (int)p->axes[i].padding;
        strides[rank] = (int)p->axes[i].stride;
    }
    TRY(DNN(cudnnCreatePoolingDescriptor, &pooling->window));
    return DNN(cudnnSetPoolingNdDescriptor, pooling->window,
               p->average ? CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING : CUDNN_POOLING_MAX, CUDNN_NOT_PROPAGATE_NAN,
               rank, sizes, paddings, strides);
}

static int pooling_set_up(GpuContext *context, LibraryRoutine *routine, Status *status) {
    Pooling *pooling = container_of(routine, Pooling, head);
    const GpuPooling *p = &routine->call.pooling;
    DType dtype = routine->call.dtype;
    DnnShape images = dnn_shape(p->batch, p->channels, p->axes, DNN_IN);
    DnnShape pooled = dnn_shape(p->batch, p->channels, p->axes, DNN_OUT);
    routine->n_arrays = p->gradient ? ARRAYS : POOLED_GRADIENT;
    routine->array_sizes[IMAGES] = routine->array_sizes[IMAGES_GRADIENT] = images.elements * dtype_size(dtype);
    routine->array_sizes[POOLED] = routine->array_sizes[POOLED_GRADIENT] = pooled.elements * dtype_size(dtype);
    routine->n_candidates = 1;

    TRY(describe_window(pooling, status));
    TRY(dnn_tensor_new(dtype, &images, &pooling->images, status));
    TRY(dnn_tensor_new(dtype, &pooled, &pooling->pooled, status));
    return dnn_open(context, status);
}

static int pooling_call(GpuContext *context, LibraryRoutine *routine, void *const *arrays, void *workspace,
                        Status *status) {
    Pooling *p = container_of(routine, Pooling, head);
    const void *one = library_factor(routine->call.dtype, true), *zero = library_factor(routine->call.dtype, false);
    if (!routine->call.pooling.gradient)
        return DNN(cudnnPoolingForward, context->dnn, p->window, one, p->images, arrays[IMAGES], zero, p->pooled,
                   arrays[POOLED]);
    return DNN(cudnnPoolingBackward, context->dnn, p->window, one, p->pooled, arrays[POOLED], p->pooled,
               arrays[POOLED_GRADIENT], p->images, arrays[IMAGES], zero, p->images, arrays[IMAGES_GRADIENT]);
}

static void pooling_clear(LibraryRoutine *routine) {
    Pooling *pooling = container_of(routine, Pooling, head);
    dnn_tensor_free(pooling->images);
    dnn_tensor_free(pooling->pooled);
    if (pooling->window)
        cudnnDestroyPoolingDescriptor(pooling->window);
}

const LibraryKind pooling_kind = {sizeof(Pooling), pooling_set_up, pooling_call, pooling_clear};
