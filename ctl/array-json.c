#include <string.h>

#include "ctl/array.h"
#include "ctl/json.h"
#include "kernels/half.h"

#define PRINTED_ELEMENTS_MAX 256
#define PRINTED_STRING_BYTES_MAX 4096

json_t *array_shape_to_json(const Array *array) {
    json_t *shape = json_array();
    for (size_t i = 0; i < array->rank; i++)
        json_array_append_new(shape, json_integer(array->dims[i]));
    return shape;
}

static json_t *from_complex(double real, double imaginary) {
    return json_pack("[oo]", json_from_double(real), json_from_double(imaginary));
}

static json_t *from_element(const Array *array, size_t index) {
    if (array->dtype == DT_STRING)
        return json_from_bytes(array->strings[index]);

    /* Little-endian, so a narrow unsigned integer lands in the low bits. */
    union {
        uint64_t bits;
        float floats[2];
        double doubles[2];
    } element = {0};
    size_t size = dtype_size(array->dtype);
    memcpy(&element, array->numbers + index * size, size);
    switch (array->dtype) {
    case DT_BOOL: return json_boolean(element.bits);
    case DT_HALF: return json_from_double(half_to_float((uint16_t)element.bits));
    case DT_BFLOAT16: return json_from_double(bfloat16_to_float((uint16_t)element.bits));
    case DT_FLOAT: return json_from_double(element.floats[0]);
    case DT_DOUBLE: return json_from_double(element.doubles[0]);
    case DT_COMPLEX64: return from_complex(element.floats[0], element.floats[1]);
    case DT_COMPLEX128: return from_complex(element.doubles[0], element.doubles[1]);
    case DT_INT8: return json_integer((int8_t)element.bits);
    case DT_INT16: return json_integer((int16_t)element.bits);
    case DT_INT32: return json_integer((int32_t)element.bits);
    case DT_INT64: return json_integer((int64_t)element.bits);
    default: return json_from_unsigned(element.bits);
    }
}

static json_t *from_dimension(const Array *array, size_t dimension, size_t *next) {
    if (dimension == array->rank)
        return from_element(array, (*next)++);
    json_t *list = json_array();
    for (int64_t i = 0; i < array->dims[dimension]; i++)
        json_array_append_new(list, from_dimension(array, dimension + 1, next));
    return list;
}

json_t *array_to_json(const Array *array) {
    if (array->count == 0)
        return json_array();
    if (array->count > PRINTED_ELEMENTS_MAX)
        return NULL;
    size_t string_bytes = 0, next = 0;
    for (size_t i = 0; array->dtype == DT_STRING && i < array->count; i++)
        string_bytes += array->strings[i].len;
    return string_bytes > PRINTED_STRING_BYTES_MAX ? NULL : from_dimension(array, 0, &next);
}
