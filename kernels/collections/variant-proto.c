/* A list's tensors are the items that are set. Its metadata is a run of varints (the number of unset items, their
 * positions, the element type, the greatest length) and then the element shape. An optional's metadata is one bool. */
#include "kernels/collections/variant-proto.h"

#include "common/proto.h"
#include "common/varint.h"
#include "kernels/collections/variant.h"
#include "kernels/tensor-proto.h"

static const char *const type_names[] = {
    [VARIANT_LIST] = "tensorflow::TensorList", [VARIANT_OPTIONAL] = "tensorflow::data::Optional",
    [VARIANT_MAP] = "tensorflow::TensorMap",   [VARIANT_TENSOR] = "tensorflow::Tensor",
    [VARIANT_RAGGED] = "RaggedTensorVariant",  [VARIANT_ITERATOR] = "flowd::IteratorState",
};

/* Variants nest by way of the tensor codec. */
static _Thread_local int depth;

static int malformed(Status *status) {
    return status_invalid(status, "The encoding of a variant is malformed");
}

static Tensor *decode_tensor(ProtobufCBinaryData bytes, Status *status) {
    if (variant_check_depth(depth, status) < 0)
        return NULL;
    depth++;
    Tensor *tensor = tensor_parse(bytes.data, bytes.len, status);
    depth--;
    return tensor;
}

static int decode_spec(const uint8_t *next, const uint8_t *end, ListSpec *spec, Status *status) {
    uint64_t dtype, max_count;
    if (!varint_read(&next, end, &dtype) || !varint_read(&next, end, &max_count) || dtype >= DT_COUNT ||
        !dtype_supported((DType)dtype))
        return malformed(status);
    *spec = (ListSpec){(DType)dtype, (int32_t)max_count};
    ARENA(arena);
    const TensorShapeProto *shape = proto_unpack(&arena, &tensor_shape_proto__descriptor, next, end - next, status);
    return shape ? shape_from_proto(shape, &spec->element_shape, status) : -1;
}

/* Spreads `set` over the positions that the metadata does not name. */
static int decode_list(Variant *list, ProtobufCBinaryData metadata, const Items *set, Status *status) {
    const uint8_t *next = metadata.data, *end = metadata.data + metadata.len;
    uint64_t n_unset, position;
    int64_t used = 0;
    if (!varint_read(&next, end, &n_unset))
        return malformed(status);
    for (; n_unset > 0; n_unset--) {
        if (!varint_read(&next, end, &position) || position - list->items.count > (uint64_t)(set->count - used))
            return malformed(status);
        while ((uint64_t)list->items.count < position)
            TRY(items_append(&list->items, set->at[used++], status));
        TRY(items_append(&list->items, NULL, status));
    }
    while (used < set->count)
        TRY(items_append(&list->items, set->at[used++], status));
    TRY(decode_spec(next, end, &list->spec, status));
    for (int64_t i = 0; i < set->count; i++)
        if (set->at[i]->dtype != list->spec.dtype)
            return malformed(status);
    return 0;
}

int variant_decode(Tensor *tensor, int64_t index, const uint8_t *data, size_t size, Status *status) {
    ARENA(arena);
    const VariantTensorDataProto *proto =
        proto_unpack(&arena, &variant_tensor_data_proto__descriptor, data, size, status);
    if (!proto)
        return -1;
    if (!*proto->type_name)
        return 0;
    if (g_str_equal(proto->type_name, "tensorflow::Iterator"))
        return status_set(status, STATUS_UNIMPLEMENTED, "flowd cannot restore an iterator that TensorFlow has saved");
    VariantKind kind = 0;
    while (kind < G_N_ELEMENTS(type_names) && g_strcmp0(proto->type_name, type_names[kind]) != 0)
        kind++;
    if (kind == G_N_ELEMENTS(type_names))
        return status_set(status, STATUS_UNIMPLEMENTED, "flowd cannot read a variant of type %s", proto->type_name);
    if (kind <= VARIANT_OPTIONAL ? proto->metadata.len == 0
        : kind == VARIANT_MAP    ? proto->n_tensors % 2
                                 : proto->n_tensors == 0)
        return malformed(status);
    ITEMS(set);
    TRY(items_resize(&set, (int64_t)proto->n_tensors, status));
    for (int64_t i = 0; i < set.count; i++)
        if (!(set.at[i] = decode_tensor(proto->tensors[i], status)))
            return -1;
    Variant *variant = variant_new(kind, NULL, status);
    if (!variant)
        return -1;
    tensor_set_object(tensor, index, variant);
    return kind == VARIANT_LIST ? decode_list(variant, proto->metadata, &set, status)
                                : items_extend(&variant->items, &set, status);
}

static int encode_tensor(Tensor *tensor, ProtobufCBinaryData *ret, Arena *arena, Status *status) {
    TRY(variant_check_depth(depth, status));
    ARENA(scratch);
    depth++;
    const TensorProto *proto = tensor_to_proto(tensor, &scratch, status);
    depth--;
    if (!proto)
        return -1;
    size_t size = protobuf_c_message_get_packed_size(&proto->base);
    if (size > INT32_MAX) /* protobuf-c would write it, but not read it. */
        return status_set(status, STATUS_RESOURCE_EXHAUSTED,
                          "A tensor of %zu bytes within a variant is over protobuf's limit of 2 GiB", size);
    if (!(ret->data = arena_new(arena, uint8_t, size, status)))
        return -1;
    ret->len = protobuf_c_message_pack(&proto->base, ret->data);
    return 0;
}

static int encode_list_metadata(const Variant *list, size_t n_unset, ProtobufCBinaryData *ret, Arena *arena,
                                Status *status) {
    bool unknown_rank = list->spec.element_shape.rank < 0;
    TensorShapeProto *shape = shape_to_proto(unknown_rank ? SHAPE() : &list->spec.element_shape, arena, status);
    if (!shape)
        return -1;
    shape->unknown_rank = unknown_rank;
    size_t room = (n_unset + 3) * VARINT_MAX_BYTES + protobuf_c_message_get_packed_size(&shape->base);
    if (!(ret->data = arena_new(arena, uint8_t, room, status)))
        return -1;
    uint8_t *next = varint_write(ret->data, n_unset);
    for (int64_t i = 0; i < list->items.count; i++)
        if (!list->items.at[i])
            next = varint_write(next, i);
    next = varint_write(varint_write(next, list->spec.dtype), list->spec.max_count);
    ret->len = next - ret->data + protobuf_c_message_pack(&shape->base, next);
    return 0;
}

static int encode(const Variant *variant, Tensor *strings, int64_t index, Status *status) {
    if (variant->kind == VARIANT_DATASET)
        return status_invalid(status, "A dataset cannot leave its task. Put its iterator on the same one");
    ARENA(arena);
    const Items *items = &variant->items;
    VariantTensorDataProto proto = VARIANT_TENSOR_DATA_PROTO__INIT;
    proto.type_name = type_names[variant->kind];
    if (!(proto.tensors = arena_new(&arena, ProtobufCBinaryData, items->count, status)))
        return -1;
    for (int64_t i = 0; i < items->count; i++)
        if (items->at[i])
            TRY(encode_tensor(items->at[i], &proto.tensors[proto.n_tensors++], &arena, status));
    uint8_t has_value = items->count > 0;
    proto.metadata = (ProtobufCBinaryData){variant->kind == VARIANT_OPTIONAL, &has_value};
    if (variant->kind == VARIANT_LIST)
        TRY(encode_list_metadata(variant, items->count - proto.n_tensors, &proto.metadata, &arena, status));
    String *string = string_new(NULL, protobuf_c_message_get_packed_size(&proto.base), status);
    if (!string)
        return -1;
    protobuf_c_message_pack(&proto.base, (uint8_t *)string->data);
    tensor_set_object(strings, index, string);
    return 0;
}

Tensor *variants_encode(const Tensor *tensor, Status *status) {
    _cleanup_(tensor_unrefp) Tensor *strings = tensor_new(DT_STRING, &tensor->shape, status);
    for (int64_t i = 0; strings && i < tensor->count; i++)
        if (tensor_object(tensor, i) && encode(tensor_object(tensor, i), strings, i, status) < 0)
            return NULL;
    return g_steal_pointer(&strings);
}
