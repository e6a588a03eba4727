/* Reading and checking the inputs of kernels that move data by its size and not by its type. */
#pragma once

#include <string.h>

#include "kernels/kernel.h"

/* The types for which all-zero bytes are a value: 0, false or the empty string. */
#define TYPES_WITH_ZERO (TYPES_NUMBER | TYPES_COMPACT | TYPE(DT_BOOL) | TYPE(DT_STRING))

static inline char *element_at(const Tensor *tensor, int64_t index) {
    return (char *)tensor->data + index * dtype_size(tensor->dtype);
}

/* memcpy, without the call for the commonest sizes. */
static inline void copy_item(void *to, const void *from, size_t size) {
    if (size == 4)
        memcpy(to, from, 4);
    else if (size == 8)
        memcpy(to, from, 8);
    else
        memcpy(to, from, size);
}

/* An element of a real or bool tensor as bits that are equal for equal values, NaN aside, and 0 for zero. */
static inline uint64_t element_bits(const Tensor *tensor, int64_t index) {
    size_t size = dtype_size(tensor->dtype);
    uint64_t bits = size == 1   ? ((uint8_t *)tensor->data)[index]
                    : size == 2 ? ((uint16_t *)tensor->data)[index]
                    : size == 4 ? ((uint32_t *)tensor->data)[index]
                                : ((uint64_t *)tensor->data)[index];
    bool negative_zero = dtype_in(tensor->dtype, TYPES_FLOAT) && bits == (uint64_t)1 << (8 * size - 1);
    return negative_zero ? 0 : bits;
}

/* For the few ops whose indices may be narrower than int32. */
static inline int64_t element_integer(const Tensor *tensor, int64_t index) {
    if (G_LIKELY(dtype_in(tensor->dtype, TYPES_INDEX)))
        return tensor_index(tensor, index);
    uint64_t bits = element_bits(tensor, index);
    return tensor->dtype == DT_INT8 ? (int8_t)bits : tensor->dtype == DT_INT16 ? (int16_t)bits : (int64_t)bits;
}

static inline int check_integers(const Tensor *tensor, const char *what, Status *status) {
    if (!dtype_in(tensor->dtype, TYPES_INTEGER))
        return status_invalid(status, "%s must be integers, not %s", what, dtype_name(tensor->dtype));
    return 0;
}

/* TensorFlow lets a vector of one element stand for many of its scalar arguments. */
static inline int check_single(const Tensor *tensor, const char *what, Status *status) {
    if (tensor->count == 1 && tensor->shape.rank <= 1)
        return 0;
    return status_invalid(status, "%s must be a scalar: it must have exactly one element, but has shape %s", what,
                          SHAPE_TEXT(&tensor->shape));
}

static inline int check_min_rank(const Tensor *tensor, int rank, const char *what, Status *status) {
    if (tensor->shape.rank < rank)
        return status_invalid(status, "%s must be at least %d-dimensional, but has shape %s", what, rank,
                              SHAPE_TEXT(&tensor->shape));
    return 0;
}

static inline int check_shape(const Tensor *tensor, const Shape *shape, const char *what, Status *status) {
    if (!shape_equal(&tensor->shape, shape))
        return status_invalid(status, "%s must have shape %s, but has shape %s", what, SHAPE_TEXT(shape),
                              SHAPE_TEXT(&tensor->shape));
    return 0;
}

/* Input `index` as one of `rank` axes. */
static inline int call_axis(Call *call, int index, int rank) {
    TRY(check_single(call->in[index], "axis", call->status));
    return shape_axis(tensor_index(call->in[index], 0), rank, call->status);
}

/* Inserts a dimension before `axis`. */
static inline int shape_insert(Shape *shape, int axis, int64_t size, Status *status) {
    TRY(shape_append(shape, 0, status));
    memmove(shape->dims + axis + 1, shape->dims + axis, (shape->rank - 1 - axis) * sizeof *shape->dims);
    shape->dims[axis] = size;
    return 0;
}
