#include "kernels/collections/tensor-array.h"

#include "kernels/collections/arithmetic.h"

static void tensor_array_clear(Resource *resource) {
    TensorArray *array = (TensorArray *)resource;
    array->closed = true;
    items_clear(&array->values);
    items_clear(&array->written);
    items_clear(&array->read);
    items_clear(&array->gradients);
    g_clear_pointer(&array->sources, g_ptr_array_unref);
}

/* It is never in a container, so nothing asks it to describe itself. */
const ResourceKind tensor_array_kind = {"tensor array", sizeof(TensorArray), tensor_array_clear};

int tensor_array_resize(TensorArray *array, int64_t size, Status *status) {
    TRY(items_resize(&array->written, size, status));
    TRY(items_resize(&array->read, size, status));
    return items_resize(&array->values, size, status);
}

int tensor_array_check_type(const TensorArray *array, DType dtype, Status *status) {
    if (dtype == array->spec.dtype)
        return 0;
    return status_invalid(status, "TensorArray dtype is %s but the op has dtype %s", dtype_name(array->spec.dtype),
                          dtype_name(dtype));
}

static bool describes(const Tensor *vector, const Shape *shape) {
    return vector && vector->count == shape->rank && memcmp(vector->data, shape->dims, tensor_bytes(vector)) == 0;
}

static int note_shape(Items *shapes, int64_t index, const Shape *shape, Status *status) {
    if (index > 0 && describes(shapes->at[index - 1], shape)) {
        items_set(shapes, index, shapes->at[index - 1]);
        return 0;
    }
    if (!(shapes->at[index] = tensor_new(DT_INT64, SHAPE(shape->rank), status)))
        return -1;
    memcpy(shapes->at[index]->data, shape->dims, shape->rank * sizeof(int64_t));
    return 0;
}

#define CANNOT(verb, format, ...) \
    status_invalid(status, "Could not " verb " TensorArray index %" PRId64 " " format, index, ##__VA_ARGS__)

int tensor_array_write(TensorArray *array, int64_t index, Tensor *value, Status *status) {
    if (array->spec.dynamic_size && index >= array->values.count)
        TRY(tensor_array_resize(array, index + 1, status));
    if (index < 0 || index >= array->values.count)
        return status_invalid(status,
                              "Tried to write to index %" PRId64 " but array is not resizeable and size is: %" PRId64,
                              index, array->values.count);
    if (!shape_compatible(&array->spec.element_shape, &value->shape))
        return CANNOT("write to", "because the value shape is %s which is incompatible with the element shape %s",
                      SHAPE_TEXT(&value->shape), SHAPE_TEXT(&array->spec.element_shape));
    if (array->spec.identical_shapes)
        array->spec.element_shape = value->shape;
    if (array->read.at[index])
        return CANNOT("write to", "because it has already been read.");
    if (!array->written.at[index])
        TRY(note_shape(&array->written, index, &value->shape, status));
    else if (!array->is_gradient)
        return CANNOT("write to", "because it has already been written to.");
    else if (!describes(array->written.at[index], &value->shape))
        return CANNOT("aggregate to", "because the existing shape is not %s", SHAPE_TEXT(&value->shape));
    array->has_added |= array->values.at[index] != NULL;
    return tensor_accumulate(&array->values.at[index], value, status);
}

static int prepare_read(TensorArray *array, int64_t index, Status *status) {
    if (index < 0 || index >= array->values.count)
        return status_invalid(status, "Tried to read from index %" PRId64 " but array size is: %" PRId64, index,
                              array->values.count);
    if (array->read.at[index] && array->spec.clear_after_read)
        return status_invalid(status,
                              "Could not read index %" PRId64 " twice because it was cleared after a previous read "
                              "(perhaps try setting clear_after_read = false?).",
                              index);
    if (array->values.at[index])
        return 0;
    Shape shape = array->spec.element_shape;
    if (array->written.at[index])
        TRY(tensor_to_shape(array->written.at[index], &shape, status));
    else if (!shape_fully_known(&shape))
        return CANNOT("read from", "because it was never written and the element shape %s is not fully defined",
                      SHAPE_TEXT(&shape));
    else
        TRY(note_shape(&array->written, index, &shape, status));
    return (array->values.at[index] = tensor_zeros(array->spec.dtype, &shape, status)) ? 0 : -1;
}

Tensor *tensor_array_read(TensorArray *array, int64_t index, Status *status) {
    if (prepare_read(array, index, status) < 0)
        return NULL;
    items_set(&array->read, index, array->written.at[index]);
    Tensor **value = &array->values.at[index];
    return array->spec.clear_after_read ? g_steal_pointer(value) : tensor_ref(*value);
}

static int prepend(Shape *shape, const Shape *prefix, Status *status) {
    Shape whole = *prefix;
    if (shape->rank < 0)
        return 0;
    TRY(shape_extend(&whole, shape, 0, shape->rank, status));
    *shape = whole;
    return 0;
}

int tensor_array_mirror(TensorArray *gradient, const TensorArray *forward, const Shape *prefix, Status *status) {
    gradient->spec = forward->spec;
    gradient->spec.dynamic_size = false;
    gradient->spec.clear_after_read = true;
    gradient->is_gradient = true;
    gradient->split_count = forward->split_count;
    TRY(prepend(&gradient->spec.element_shape, prefix, status));
    TRY(tensor_array_resize(gradient, forward->values.count, status));
    for (int64_t i = 0; i < forward->values.count; i++) {
        if (!forward->written.at[i])
            continue;
        Shape shape;
        TRY(tensor_to_shape(forward->written.at[i], &shape, status));
        TRY(prepend(&shape, prefix, status));
        TRY(note_shape(&gradient->written, i, &shape, status));
    }
    return 0;
}
