/* An array whose elements are each written once and then read, within one step. Its gradient is another such array, in
 * which writes add up and an element that nobody wrote reads as zeros. All functions need the resource's lock. */
#pragma once

#include "kernels/collections/join.h"
#include "kernels/resource.h"

typedef struct TensorArraySpec {
    DType dtype;
    bool dynamic_size, clear_after_read, identical_shapes;
    Shape element_shape; /* May be partly known. */
} TensorArraySpec;

typedef struct TensorArray {
    Resource resource;
    TensorArraySpec spec;
    bool is_gradient, closed, has_added;
    int64_t split_count; /* How many parts the forward array was split into, or -1. */
    Items values;
    /* An element's shape, as an int64 vector, from when it is written and from when it is read. It outlives the value,
     * since the gradient needs it. Neighbours of one shape share the vector. */
    Items written, read;
    Items gradients;    /* Handles. */
    GPtrArray *sources; /* The name under which each gradient was asked for. */
} TensorArray;

extern const ResourceKind tensor_array_kind;

int tensor_array_resize(TensorArray *array, int64_t size, Status *status);
int tensor_array_check_type(const TensorArray *array, DType dtype, Status *status);
int tensor_array_write(TensorArray *array, int64_t index, Tensor *value, Status *status);
/* A new reference. */
Tensor *tensor_array_read(TensorArray *array, int64_t index, Status *status);
/* Prepares a new array as the gradient of `forward`, with `prefix` before each element's shape. */
int tensor_array_mirror(TensorArray *gradient, const TensorArray *forward, const Shape *prefix, Status *status);
