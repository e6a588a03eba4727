#include "ctl/array.h"

G_STATIC_ASSERT(G_BYTE_ORDER == G_LITTLE_ENDIAN);

int array_count(Array *array, Status *status) {
    bool empty = false, overflow = false;
    size_t count = 1;
    for (size_t i = 0; i < array->rank; i++) {
        if (array->dims[i] < 0)
            return status_invalid(status, "The shape has a negative dimension");
        empty |= array->dims[i] == 0;
        overflow |= __builtin_mul_overflow(count, array->dims[i], &count);
    }
    if (overflow && !empty)
        return status_invalid(status, "The shape has too many elements");
    array->count = count;
    return 0;
}

static int size_mismatch(const Array *array, Status *status) {
    return status_set(status, STATUS_DATA_LOSS, "Its contents are not the %zu elements of its shape", array->count);
}

static bool take_varint(ProtobufCBinaryData *rest, size_t *ret) {
    size_t value = 0;
    for (unsigned shift = 0; rest->len > 0 && shift < 64; shift += 7) {
        uint8_t byte = *rest->data++;
        rest->len--;
        value |= (size_t)(byte & 0x7f) << shift;
        if (byte < 0x80) {
            *ret = value;
            return true;
        }
    }
    return false;
}

/* The content is every length, then every string. */
static int split_strings(ProtobufCBinaryData rest, Array *array, Arena *arena, Status *status) {
    if (array->count > rest.len)
        return size_mismatch(array, status);
    ProtobufCBinaryData *strings = arena_new(arena, ProtobufCBinaryData, array->count, status);
    if (!strings)
        return -1;
    for (size_t i = 0; i < array->count; i++)
        if (!take_varint(&rest, &strings[i].len))
            return size_mismatch(array, status);
    for (size_t i = 0; i < array->count; i++) {
        if (strings[i].len > rest.len)
            return size_mismatch(array, status);
        strings[i].data = rest.data;
        rest.data += strings[i].len;
        rest.len -= strings[i].len;
    }
    array->strings = strings;
    return rest.len == 0 ? 0 : size_mismatch(array, status);
}

int array_from_proto(const TensorProto *proto, Arena *arena, Array *ret, Status *status) {
    Array array = {.dtype = proto->dtype, .rank = proto->tensor_shape ? proto->tensor_shape->n_dim : 0};
    if (!dtype_in(array.dtype, TYPES_NUMBER | TYPE(DT_BOOL) | TYPE(DT_STRING)))
        return status_invalid(status, "A tensor of type %s can be neither printed nor saved", dtype_name(array.dtype));
    if (array.rank > ARRAY_RANK_MAX)
        return status_set(status, STATUS_DATA_LOSS, "It has %zu dimensions", array.rank);
    for (size_t i = 0; i < array.rank; i++)
        array.dims[i] = proto->tensor_shape->dim[i]->size;
    TRY(array_count(&array, status));

    if (array.dtype != DT_STRING) {
        size_t bytes;
        if (__builtin_mul_overflow(array.count, dtype_size(array.dtype), &bytes) || bytes != proto->tensor_content.len)
            return size_mismatch(&array, status);
        array.numbers = proto->tensor_content.data;
    } else if (proto->n_string_val == array.count) {
        array.strings = proto->string_val;
    } else {
        TRY(split_strings(proto->tensor_content, &array, arena, status));
    }
    *ret = array;
    return 0;
}

int array_to_proto(const Array *array, Arena *arena, TensorProto **ret, Status *status) {
    struct {
        TensorProto tensor;
        TensorShapeProto shape;
        TensorShapeProto__Dim *dim_pointers[ARRAY_RANK_MAX], dims[ARRAY_RANK_MAX];
    } *parts = arena_alloc(arena, 1, sizeof *parts, status);
    if (!parts)
        return -1;

    tensor_shape_proto__init(&parts->shape);
    parts->shape.dim = parts->dim_pointers;
    parts->shape.n_dim = array->rank;
    for (size_t i = 0; i < array->rank; i++) {
        tensor_shape_proto__dim__init(&parts->dims[i]);
        parts->dims[i].size = array->dims[i];
        parts->dim_pointers[i] = &parts->dims[i];
    }

    TensorProto *tensor = &parts->tensor;
    tensor_proto__init(tensor);
    tensor->dtype = array->dtype;
    tensor->tensor_shape = &parts->shape;
    if (array->dtype == DT_STRING) {
        tensor->string_val = (ProtobufCBinaryData *)array->strings;
        tensor->n_string_val = array->count;
    } else {
        tensor->tensor_content.data = (uint8_t *)array->numbers;
        tensor->tensor_content.len = array->count * dtype_size(array->dtype);
    }
    *ret = tensor;
    return 0;
}
