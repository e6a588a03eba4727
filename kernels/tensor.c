#include "kernels/tensor.h"

#include <string.h>

#include "common/limits.h"
#include "common/memory.h"
#include "kernels/gpu/pool.h"
#include "kernels/gpu/transfer.h"

/* The elements follow the header in the same block. */
#define HEADER_SIZE ((sizeof(Tensor) + MEMORY_ALIGNMENT - 1) & -MEMORY_ALIGNMENT)

static Tensor *allocate(DType dtype, const Shape *shape, bool with_elements, Status *status) {
    int64_t count = shape->rank == 0 ? 1 : shape_count(shape, status);
    if (count < 0 || limit_check(LIMIT_TENSOR_RANK, shape->rank, status) < 0)
        return NULL;
    size_t size = HEADER_SIZE;
    uint64_t bytes = count > INT64_MAX / 16 ? UINT64_MAX : count * dtype_size(dtype);
    if (limit_check(LIMIT_TENSOR_SIZE, bytes, status) < 0) {
        status_prefix(status, "Cannot allocate a tensor of shape %s", SHAPE_TEXT(shape));
        return NULL;
    }
    if (with_elements)
        size += bytes;
    Tensor *tensor = memory_alloc(size, status);
    if (!tensor) {
        status_prefix(status, "No memory for a %s tensor of shape %s", dtype_name(dtype), SHAPE_TEXT(shape));
        return NULL;
    }
    atomic_init(&tensor->refs, 1);
    tensor->dtype = dtype;
    tensor->count = count;
    tensor->data = (char *)tensor + HEADER_SIZE;
    tensor->base = NULL;
    tensor->gpu = NULL;
    tensor->allocated = size;
    tensor->borrows_elements = false;
    tensor->shape = *shape;
    return tensor;
}

Tensor *tensor_new(DType dtype, const Shape *shape, Status *status) {
    Tensor *tensor = allocate(dtype, shape, true, status);
    if (tensor && dtype_in(dtype, TYPES_OBJECT)) {
        memset(tensor->data, 0, tensor_bytes(tensor));
        tensor->borrows_elements = true;
    }
    return tensor;
}

Tensor *tensor_new_at(Gpu *gpu, DType dtype, const Shape *shape, Status *status) {
    Tensor *tensor = allocate(dtype, shape, !gpu, status);
    if (!tensor || !gpu)
        return tensor;
    if (!(tensor->data = gpu_alloc(gpu, tensor_bytes(tensor), status))) {
        if (status->code == STATUS_RESOURCE_EXHAUSTED)
            status_prefix(status, "No GPU memory for a %s tensor of shape %s", dtype_name(dtype), SHAPE_TEXT(shape));
        tensor_free(tensor);
        return NULL;
    }
    tensor->gpu = gpu;
    return tensor;
}

Tensor *tensor_view(Tensor *source, DType dtype, const Shape *shape, size_t offset, Status *status) {
    Tensor *view = allocate(dtype, shape, false, status);
    if (!view)
        return NULL;
    tensor_own_elements(source);
    view->data = (char *)source->data + offset;
    view->gpu = source->gpu;
    view->base = tensor_ref(source->base ?: source);
    return view;
}

Tensor *tensor_copy_to(Gpu *gpu, const Tensor *source, Status *status) {
    _cleanup_(tensor_unrefp) Tensor *copy = tensor_new_on(gpu, source->dtype, &source->shape, status);
    if (!copy || tensor_write(copy, 0, source, status) < 0)
        return NULL;
    tensor_own_elements(copy);
    return g_steal_pointer(&copy);
}

Tensor *tensor_copy(const Tensor *source, Status *status) {
    return tensor_copy_to(source->gpu, source, status);
}

static void release_elements(const Tensor *tensor) {
    for (int64_t i = 0; i < tensor->count; i++) {
        Object *object = tensor_object_in_turn(tensor, i);
        /* Nothing can find a string that has one holder, so that needs no atomic write. */
        if (tensor->dtype == DT_STRING && object && atomic_load_explicit(&object->refs, memory_order_acquire) == 1)
            object->destroy(object);
        else
            object_unref(object);
    }
}

void tensor_free(Tensor *tensor) {
    if (tensor->base)
        tensor_unref(tensor->base);
    else if (tensor->gpu)
        gpu_free(tensor->gpu, tensor->data, tensor_bytes(tensor));
    else if (dtype_in(tensor->dtype, TYPES_OBJECT) && !tensor->borrows_elements)
        release_elements(tensor);
    memory_free(tensor, tensor->allocated);
}

void tensor_release(void *tensor) {
    tensor_unref(tensor);
}

Tensor *tensor_owning(void *data) {
    return (Tensor *)((char *)data - HEADER_SIZE);
}

void tensor_own_elements(Tensor *tensor) {
    if (!tensor->borrows_elements)
        return;
    for (int64_t i = 0; i < tensor->count; i++)
        object_ref(tensor_object(tensor, i));
    tensor->borrows_elements = false;
}

void tensor_set_object(Tensor *tensor, int64_t index, void *object) {
    tensor_own_elements(tensor);
    object_unref(tensor_object(tensor, index));
    ((void **)tensor->data)[index] = object;
}

int tensor_set_string(Tensor *tensor, int64_t index, const void *data, size_t size, Status *status) {
    String *string = NULL;
    if (size > 0 && !(string = string_new(data, size, status)))
        return -1;
    tensor_set_object(tensor, index, string);
    return 0;
}

int tensor_to_shape(const Tensor *tensor, Shape *ret, Status *status) {
    if (!dtype_in(tensor->dtype, TYPES_INDEX))
        return status_invalid(status, "A shape must be int32 or int64, not %s", dtype_name(tensor->dtype));
    TRY(tensor_check_rank(tensor, 1, "shape", status));
    Shape shape = {0};
    for (int64_t i = 0; i < tensor->count; i++)
        TRY(shape_append(&shape, tensor_index(tensor, i), status));
    *ret = shape;
    return 0;
}

int tensor_check_rank(const Tensor *tensor, int rank, const char *what, Status *status) {
    static const char *const names[] = {"a scalar", "a vector", "a matrix"};
    if (tensor->shape.rank == rank)
        return 0;
    if ((size_t)rank < G_N_ELEMENTS(names))
        return status_invalid(status, "%s must be %s, but has shape %s", what, names[rank], SHAPE_TEXT(&tensor->shape));
    return status_invalid(status, "%s must be %d-dimensional, but has shape %s", what, rank,
                          SHAPE_TEXT(&tensor->shape));
}
