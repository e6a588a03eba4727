/* A dense, row-major, reference-counted array. Whoever holds the only reference may write to it; all others read.
 *
 * Elements of the TYPES_OBJECT types are Object pointers. A new tensor of such a type is zeroed and only borrows what
 * is copied into it, so kernels move these elements like any other 8 bytes. tensor_own_elements() then takes the
 * references; the executor does that for every output. */
#pragma once

#include "common/dtype.h"
#include "kernels/object.h"
#include "kernels/shape.h"

typedef struct Gpu Gpu;

/* The types whose tensors a GPU keeps. */
#define TYPES_ON_GPU (TYPES_FLOAT | TYPE(DT_BOOL))

typedef struct Tensor {
    atomic_int refs;
    DType dtype;
    int64_t count;
    void *data;          /* Aligned for the element type. Only a tensor that is not a view promises more. */
    struct Tensor *base; /* The owner of `data` if this is a view. */
    Gpu *gpu;            /* If set, `data` is on that card and the host must not touch it. */
    size_t allocated;
    bool borrows_elements;
    Shape shape;
} Tensor;

/* The elements are uninitialised. */
Tensor *tensor_new(DType dtype, const Shape *shape, Status *status);
/* On a card, or with NULL on the host. It holds no objects. */
Tensor *tensor_new_at(Gpu *gpu, DType dtype, const Shape *shape, Status *status);

/* The same, but a type that GPUs do not keep goes on the host. */
static inline Tensor *tensor_new_on(Gpu *gpu, DType dtype, const Shape *shape, Status *status) {
    return gpu && dtype_in(dtype, TYPES_ON_GPU) ? tensor_new_at(gpu, dtype, shape, status)
                                                : tensor_new(dtype, shape, status);
}

/* Shares the memory of `source`, from byte `offset` on. The caller has checked that the view fits. */
Tensor *tensor_view(Tensor *source, DType dtype, const Shape *shape, size_t offset, Status *status);
/* The first copies to where the source is. */
Tensor *tensor_copy(const Tensor *source, Status *status);
Tensor *tensor_copy_to(Gpu *gpu, const Tensor *source, Status *status);
void tensor_free(Tensor *tensor);
/* The tensor that tensor_new() returned with this `data`. */
Tensor *tensor_owning(void *data);

static inline Tensor *tensor_ref(Tensor *tensor) {
    atomic_fetch_add_explicit(&tensor->refs, 1, memory_order_relaxed);
    return tensor;
}

static inline void tensor_unref(Tensor *tensor) {
    /* The sole holder needs no atomic write. */
    if (tensor && (atomic_load_explicit(&tensor->refs, memory_order_acquire) == 1 ||
                   atomic_fetch_sub_explicit(&tensor->refs, 1, memory_order_acq_rel) == 1))
        tensor_free(tensor);
}
DEFINE_CLEANUP(Tensor, tensor_unref)

/* tensor_unref() as a GDestroyNotify. */
void tensor_release(void *tensor);

static inline size_t tensor_bytes(const Tensor *tensor) {
    return tensor->count * dtype_size(tensor->dtype);
}

/* Whether the holder of this reference may overwrite the elements. */
static inline bool tensor_exclusive(const Tensor *tensor) {
    return tensor->refs == 1 && (!tensor->base || tensor->base->refs == 1);
}

void tensor_own_elements(Tensor *tensor);
/* Stores a reference that the caller held, and releases the element that was there. */
void tensor_set_object(Tensor *tensor, int64_t index, void *object);
int tensor_set_string(Tensor *tensor, int64_t index, const void *data, size_t size, Status *status);

static inline void *tensor_object(const Tensor *tensor, int64_t index) {
    return ((void **)tensor->data)[index];
}

/* Objects lie apart in memory, and most loops go through them in order, so this fetches a later one into the cache. */
static inline void *tensor_object_in_turn(const Tensor *tensor, int64_t index) {
    __builtin_prefetch(tensor_object(tensor, MIN(index + 32, tensor->count - 1)));
    return tensor_object(tensor, index);
}

/* Element access for int32 and int64 tensors. */
static inline int64_t tensor_index(const Tensor *tensor, int64_t index) {
    return tensor->dtype == DT_INT32 ? ((int32_t *)tensor->data)[index] : ((int64_t *)tensor->data)[index];
}

static inline void tensor_set_index(Tensor *tensor, int64_t index, int64_t value) {
    if (tensor->dtype == DT_INT32)
        ((int32_t *)tensor->data)[index] = (int32_t)value;
    else
        ((int64_t *)tensor->data)[index] = value;
}

/* Reads an int32 or int64 vector as a shape. The sizes are not checked: tensor_new() does that. */
int tensor_to_shape(const Tensor *tensor, Shape *ret, Status *status);
/* Fails with a message that calls the tensor `what`. */
int tensor_check_rank(const Tensor *tensor, int rank, const char *what, Status *status);
