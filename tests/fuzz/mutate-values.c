#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "kernels/array/access.h"
#include "kernels/math/elements.h"
#include "tests/fuzz/mutate.h"

#define MOST_ELEMENTS 2048
#define MOST_BYTES_ADDED 32

void choices_seed(unsigned seed) {
    srandom(seed);
}

size_t choose(size_t count) {
    return count > 0 ? random() % count : 0;
}

static int64_t huge_integer(void) {
    static const int exponents[] = {7, 8, 15, 16, 20, 24, 30, 31, 31, 31, 32, 32, 33, 40, 60, 61, 62, 62, 63, 63, 63};
    return (int64_t)(((uint64_t)1 << CHOOSE_FROM(exponents)) + choose(3) - 1);
}

int64_t odd_integer(int64_t near) {
    switch (choose(8)) {
    case 0: return near + 1;
    case 1: return near - 1;
    case 2: return -(int64_t)choose(4);
    case 3: return ONE_IN(2) ? -huge_integer() : near + ((int64_t)1 << 32);
    case 4:
    case 5: return huge_integer();
    default: return (int64_t)choose(ONE_IN(4) ? 70 : 6);
    }
}

int64_t odd_size(int64_t near) {
    return ONE_IN(4) ? 0 : odd_integer(near) & INT64_MAX;
}

double odd_real(double near) {
    static const double edges[] = {0, 0.5, 1, 2, 1e-30, 1e-7, 1e5, 3e9, 1e19, FLT_MAX, DBL_MAX, INFINITY, NAN};
    double value = ONE_IN(4) ? near * 2 : ONE_IN(4) ? (double)choose(1000) / 100 : CHOOSE_FROM(edges);
    return ONE_IN(3) ? -value : value;
}

ProtobufCBinaryData odd_bytes(ProtobufCBinaryData near) {
    uint8_t *data = edit_copy(near.data, near.len, near.len + MOST_BYTES_ADDED);
    return (ProtobufCBinaryData){ONE_IN(12) ? 0 : LLVMFuzzerMutate(data, near.len, near.len + MOST_BYTES_ADDED), data};
}

/* An empty tensor costs nothing however large its other sizes are. */
Shape odd_shape(const Shape *near) {
    Shape shape = *near;
    int axis = (int)choose(shape.rank);
    switch (shape.rank > 0 ? choose(8) : 0) {
    case 0:
        for (int count = ONE_IN(12) ? SHAPE_MAX_RANK - (int)choose(2) - shape.rank : 1; count > 0; count--)
            shape_insert(&shape, (int)choose(shape.rank + 1), count > 1 ? 1 : (int64_t)choose(4), &edit_status);
        break;
    case 1: memmove(shape.dims + axis, shape.dims + axis + 1, (--shape.rank - axis) * sizeof *shape.dims); break;
    case 2:
    case 3:
        shape.dims[choose(shape.rank)] = huge_integer() & INT64_MAX;
        shape.dims[axis] = 0;
        break;
    default: shape.dims[axis] = odd_size(shape.dims[axis]);
    }
    return shape;
}

static Tensor *small_tensor(DType dtype, const Shape *shape) {
    int64_t count = shape_count(shape, &edit_status);
    return count >= 0 && count <= MOST_ELEMENTS && dtype_supported(dtype) ? edit_tensor(dtype, shape) : NULL;
}

static void set_small(Tensor *tensor, int64_t index) {
    int64_t value = (int64_t)choose(4);
    if (tensor->dtype == DT_STRING)
        tensor_set_string(tensor, index, "1 a", value, &edit_status);
    else if (dtype_in(tensor->dtype, TYPES_WITH_ZERO))
        elements_convert(tensor->dtype, element_at(tensor, index), DT_INT64, &value, 1);
}

Tensor *odd_tensor(DType dtype) {
    Shape shape = {ONE_IN(3) ? 0 : ONE_IN(2) ? 1 : (int)choose(6)};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = 1 + (int64_t)choose(3);
    Tensor *tensor = small_tensor(dtype, &shape);
    for (int64_t i = 0; tensor && i < tensor->count; i++)
        set_small(tensor, i);
    return tensor;
}

static int64_t same_place(const Tensor *from, const Shape *to, int64_t index) {
    if (from->shape.rank != to->rank)
        return index % from->count;
    int64_t place = 0, stride = 1;
    for (int axis = to->rank; axis-- > 0; index /= to->dims[axis], stride *= from->shape.dims[axis])
        place += index % to->dims[axis] % from->shape.dims[axis] * stride;
    return place;
}

Tensor *tensor_refitted(const Tensor *tensor, DType dtype, const Shape *shape) {
    Tensor *result = small_tensor(dtype, shape);
    bool numbers = !dtype_in(dtype, TYPES_OBJECT) && !dtype_in(tensor->dtype, TYPES_OBJECT);
    for (int64_t i = 0; result && i < result->count; i++)
        if (tensor->count > 0 && dtype == tensor->dtype)
            memcpy(element_at(result, i), element_at(tensor, same_place(tensor, shape, i)), dtype_size(dtype));
        else if (tensor->count > 0 && numbers)
            elements_convert(dtype, element_at(result, i), tensor->dtype,
                             element_at(tensor, same_place(tensor, shape, i)), 1);
        else
            set_small(result, i);
    if (result)
        tensor_own_elements(result);
    return result;
}

void tensor_change_element(Tensor *tensor) {
    if (tensor->count == 0 || !dtype_in(tensor->dtype, TYPES_WITH_ZERO))
        return;
    int64_t index = ONE_IN(4) ? tensor->count - 1 : (int64_t)choose(tensor->count);
    char *element = element_at(tensor, index);
    if (tensor->dtype == DT_STRING) {
        const String *old = tensor_object(tensor, index);
        ProtobufCBinaryData bytes = odd_bytes((ProtobufCBinaryData){string_size(old), (uint8_t *)string_data(old)});
        tensor_set_string(tensor, index, bytes.data, bytes.len, &edit_status);
    } else if (dtype_in(tensor->dtype, TYPES_INTEGER)) {
        memcpy(element, &(int64_t){odd_integer(element_integer(tensor, index))}, dtype_size(tensor->dtype));
    } else {
        double value;
        elements_convert(DT_DOUBLE, &value, tensor->dtype, element, 1);
        elements_convert(tensor->dtype, element, DT_DOUBLE, &(double){odd_real(value)}, 1);
    }
    if (!dtype_in(tensor->dtype, TYPES_OBJECT) && ONE_IN(8))
        for (int64_t i = 0; i < tensor->count; i++)
            memmove(element_at(tensor, i), element, dtype_size(tensor->dtype));
}
