#include "kernels/tensor-proto.h"

#include "common/proto.h"
#include "common/varint.h"
#include "kernels/block.h"
#include "kernels/collections/variant-proto.h"
#include "kernels/gpu/transfer.h"
#include "kernels/resource.h"

/* Handles are not counted against the memory limit, and one byte on the wire makes one. */
#define MAX_HANDLES 4096

static Handle *handle_from_proto(const ResourceHandleProto *proto) {
    return handle_new(proto->device, proto->container, proto->name);
}

static int set_from_bytes(Tensor *tensor, int64_t index, const uint8_t *data, size_t size, Status *status) {
    if (tensor->dtype == DT_STRING)
        return tensor_set_string(tensor, index, data, size, status);
    if (tensor->dtype == DT_VARIANT)
        return variant_decode(tensor, index, data, size, status);
    ARENA(arena);
    const ResourceHandleProto *proto = proto_unpack(&arena, &resource_handle_proto__descriptor, data, size, status);
    if (!proto)
        return -1;
    tensor_set_object(tensor, index, handle_from_proto(proto));
    return 0;
}

/* All the lengths as varints, then all the bytes. */
static int read_sized_elements(Tensor *tensor, ProtobufCBinaryData content, Status *status) {
    const uint8_t *lengths = content.data, *bytes = content.data, *end = content.data + content.len;
    uint64_t size = 0;
    for (int64_t i = 0; i < tensor->count; i++)
        if (!varint_read(&bytes, end, &size))
            return status_invalid(status, "The tensor's content ends within the length of element %" PRId64, i);
    for (int64_t i = 0; i < tensor->count; i++, bytes += size) {
        varint_read(&lengths, end, &size);
        if (size > (size_t)(end - bytes))
            return status_invalid(status, "The tensor's content ends within element %" PRId64, i);
        TRY(set_from_bytes(tensor, i, bytes, size, status));
    }
    return bytes == end ? 0 : status_invalid(status, "The tensor's content is longer than its elements");
}

static int read_content(Tensor *tensor, ProtobufCBinaryData content, Status *status) {
    if (dtype_in(tensor->dtype, TYPES_OBJECT))
        return read_sized_elements(tensor, content, status);
    if (tensor->dtype == DT_BOOL)
        for (int64_t i = 0; i < tensor->count; i++)
            ((bool *)tensor->data)[i] = content.data[i] != 0;
    else
        memcpy(tensor->data, content.data, content.len);
    return 0;
}

typedef struct ValueList {
    const void *values;
    size_t count, stride;
} ValueList;

static ValueList value_list(const TensorProto *proto) {
    if (dtype_in(proto->dtype, TYPES_FLOAT8))
        return (ValueList){proto->float8_val.data, proto->float8_val.len, 1};
    switch (proto->dtype) {
    case DT_FLOAT: return (ValueList){proto->float_val, proto->n_float_val, 4};
    case DT_DOUBLE: return (ValueList){proto->double_val, proto->n_double_val, 8};
    case DT_COMPLEX64: return (ValueList){proto->scomplex_val, proto->n_scomplex_val / 2, 8};
    case DT_COMPLEX128: return (ValueList){proto->dcomplex_val, proto->n_dcomplex_val / 2, 16};
    case DT_HALF:
    case DT_BFLOAT16: return (ValueList){proto->half_val, proto->n_half_val, 4};
    case DT_INT64: return (ValueList){proto->int64_val, proto->n_int64_val, 8};
    case DT_UINT32: return (ValueList){proto->uint32_val, proto->n_uint32_val, 4};
    case DT_UINT64: return (ValueList){proto->uint64_val, proto->n_uint64_val, 8};
    case DT_BOOL: return (ValueList){proto->bool_val, proto->n_bool_val, sizeof *proto->bool_val};
    case DT_STRING: return (ValueList){NULL, proto->n_string_val};
    case DT_RESOURCE: return (ValueList){NULL, proto->n_resource_handle_val};
    case DT_VARIANT: return (ValueList){NULL, proto->n_variant_val};
    default: return (ValueList){proto->int_val, proto->n_int_val, 4};
    }
}

static int read_values(Tensor *tensor, const TensorProto *proto, Status *status) {
    G_STATIC_ASSERT(G_BYTE_ORDER == G_LITTLE_ENDIAN); /* A narrow value is the first bytes of its list entry. */
    ValueList list = value_list(proto);
    int64_t given = MIN((int64_t)list.count, tensor->count);
    size_t size = dtype_size(tensor->dtype), total = tensor_bytes(tensor);
    char *data = tensor->data;
    for (int64_t i = 0; i < given; i++)
        if (proto->dtype == DT_STRING)
            TRY(tensor_set_string(tensor, i, proto->string_val[i].data, proto->string_val[i].len, status));
        else if (proto->dtype == DT_VARIANT)
            TRY(variant_decode(tensor, i, proto->variant_val[i].data, proto->variant_val[i].len, status));
        else if (proto->dtype == DT_RESOURCE)
            tensor_set_object(tensor, i, handle_from_proto(proto->resource_handle_val[i]));
        else
            memcpy(data + i * size, (const char *)list.values + i * list.stride, size);

    if (given == 0)
        memset(data, 0, total);
    else if (dtype_in(tensor->dtype, TYPES_OBJECT))
        for (int64_t i = given; i < tensor->count; i++)
            tensor_set_object(tensor, i, object_ref(tensor_object(tensor, given - 1)));
    else
        for (size_t last = (given - 1) * size, filled = last + size, run; filled < total; filled += run)
            memcpy(data + filled, data + last, run = MIN(filled - last, total - filled));
    tensor_own_elements(tensor);
    return 0;
}

static int check_proto(const TensorProto *proto, Shape *shape, Status *status) {
    if (!proto)
        return status_invalid(status, "The tensor is missing");
    if (!dtype_supported(proto->dtype))
        return status_set(status, proto->dtype ? STATUS_UNIMPLEMENTED : STATUS_INVALID_ARGUMENT,
                          "flowd cannot read a tensor of type %s (%d)", dtype_name(proto->dtype), proto->dtype);
    TRY(shape_from_proto(proto->tensor_shape, shape, status));
    int64_t count = shape_count(shape, status);
    TRY(count);
    if (proto->dtype == DT_RESOURCE && count > MAX_HANDLES)
        return status_invalid(status, "A tensor can have at most %d resource handles", MAX_HANDLES);
    size_t length = proto->tensor_content.len, size = dtype_size(proto->dtype);
    bool fits = dtype_in(proto->dtype, TYPES_OBJECT) ? length >= (size_t)count
                                                     : length % size == 0 && length / size == (size_t)count;
    if (length > 0 && !fits)
        return status_invalid(status, "A %s tensor of shape %s cannot have %zu bytes of content",
                              dtype_name(proto->dtype), SHAPE_TEXT(shape), length);
    return 0;
}

Tensor *tensor_from_proto(const TensorProto *proto, Status *status) {
    Shape shape;
    if (check_proto(proto, &shape, status) < 0)
        return NULL;
    if (proto->lifted_content && dtype_in(proto->dtype, TYPES_NUMBER)) {
        const Block *block = block_find(proto->tensor_content.data, proto->tensor_content.len);
        return tensor_view(block ? block->bytes : tensor_owning(proto->tensor_content.data), proto->dtype, &shape, 0,
                           status);
    }

    _cleanup_(tensor_unrefp) Tensor *tensor = tensor_new(proto->dtype, &shape, status);
    if (!tensor)
        return NULL;
    int result = proto->tensor_content.len > 0 ? read_content(tensor, proto->tensor_content, status)
                                               : read_values(tensor, proto, status);
    return result < 0 ? NULL : g_steal_pointer(&tensor);
}

TensorShapeProto *shape_to_proto(const Shape *shape, Arena *arena, Status *status) {
    TensorShapeProto *proto = proto_new(arena, tensor_shape_proto, status);
    if (!proto || !(proto->dim = proto_new_list(arena, tensor_shape_proto__dim, shape->rank, status)))
        return NULL;
    for (proto->n_dim = 0; proto->n_dim < (size_t)shape->rank; proto->n_dim++)
        proto->dim[proto->n_dim]->size = shape->dims[proto->n_dim];
    return proto;
}

/* Returns the element's size, and writes it unless `out` is NULL. */
static size_t write_element(const Tensor *tensor, int64_t index, uint8_t *out) {
    if (tensor->dtype == DT_STRING) {
        const String *string = tensor_object(tensor, index);
        if (out)
            memcpy(out, string_data(string), string_size(string));
        return string_size(string);
    }
    const Handle *handle = tensor_object(tensor, index);
    ResourceHandleProto proto = RESOURCE_HANDLE_PROTO__INIT;
    if (handle) {
        proto.device = handle->id.device;
        proto.container = handle->id.container;
        proto.name = handle->id.name;
    }
    return out ? protobuf_c_message_pack(&proto.base, out) : protobuf_c_message_get_packed_size(&proto.base);
}

static int write_sized_elements(const Tensor *tensor, ProtobufCBinaryData *content, Arena *arena, Status *status) {
    size_t lengths_size = 0, bytes_size = 0;
    for (int64_t i = 0; i < tensor->count; i++) {
        size_t size = write_element(tensor, i, NULL);
        lengths_size += varint_size(size);
        bytes_size += size;
    }
    content->len = lengths_size + bytes_size;
    if (!(content->data = arena_new(arena, uint8_t, content->len, status)))
        return -1;
    uint8_t *lengths = content->data, *bytes = content->data + lengths_size;
    for (int64_t i = 0; i < tensor->count; i++) {
        size_t size = write_element(tensor, i, bytes);
        lengths = varint_write(lengths, size);
        bytes += size;
    }
    return 0;
}

TensorProto *tensor_to_proto(Tensor *anywhere, Arena *arena, Status *status) {
    _cleanup_(tensor_unrefp) Tensor *tensor = tensor_on(NULL, anywhere, status);
    TensorProto *proto = tensor ? proto_new(arena, tensor_proto, status) : NULL;
    if (!proto || !(proto->tensor_shape = shape_to_proto(&tensor->shape, arena, status)))
        return NULL;
    proto->dtype = (int32_t)tensor->dtype;
    if (tensor->dtype == DT_VARIANT) {
        _cleanup_(tensor_unrefp) Tensor *encoded = variants_encode(tensor, status);
        return !encoded || write_sized_elements(encoded, &proto->tensor_content, arena, status) < 0 ? NULL : proto;
    }
    if (dtype_in(tensor->dtype, TYPES_OBJECT))
        return write_sized_elements(tensor, &proto->tensor_content, arena, status) < 0 ? NULL : proto;
    proto->tensor_content = (ProtobufCBinaryData){tensor_bytes(tensor), tensor->data};
    return arena_adopt(arena, tensor_ref(tensor), tensor_release, status) < 0 ? NULL : proto;
}

TensorProto *tensor_to_stored_proto(Tensor *tensor, Arena *arena, Status *status) {
    if (tensor->dtype != DT_STRING)
        return tensor_to_proto(tensor, arena, status);
    TensorProto *proto = proto_new(arena, tensor_proto, status);
    if (!proto || !(proto->tensor_shape = shape_to_proto(&tensor->shape, arena, status)) ||
        !(proto->string_val = arena_new(arena, ProtobufCBinaryData, tensor->count, status)))
        return NULL;
    proto->dtype = DT_STRING;
    for (int64_t i = 0; i < tensor->count; i++) {
        const String *string = tensor_object(tensor, i);
        proto->string_val[proto->n_string_val++] =
            (ProtobufCBinaryData){string_size(string), (uint8_t *)string_data(string)};
    }
    return proto;
}

String *tensor_serialize(Tensor *tensor, Status *status) {
    ARENA(arena);
    const TensorProto *proto = tensor_to_stored_proto(tensor, &arena, status);
    if (!proto)
        return NULL;
    size_t size = protobuf_c_message_get_packed_size(&proto->base);
    if (size > INT32_MAX) {
        status_invalid(status, "The serialized tensor would be larger than 2 GiB");
        return NULL;
    }
    String *bytes = string_new(NULL, size, status);
    if (bytes)
        protobuf_c_message_pack(&proto->base, (uint8_t *)bytes->data);
    return bytes;
}

Tensor *tensor_parse(const void *data, size_t size, Status *status) {
    /* protobuf-c counts a list's values in 32 bits, and would write past the end of a longer one. */
    if (size > INT32_MAX) {
        status_invalid(status, "A serialized tensor cannot be larger than 2 GiB");
        return NULL;
    }
    ARENA(arena);
    TensorProto *proto = proto_unpack(&arena, &tensor_proto__descriptor, data, size, status);
    if (!proto)
        return NULL;
    proto->lifted_content = 0; /* Only the message decoder may set it. */
    return tensor_from_proto(proto, status);
}
