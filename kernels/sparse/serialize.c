/* A serialised sparse tensor is three elements: strings that hold a TensorProto, or variants that hold a tensor. */
#include "kernels/collections/variant.h"
#include "kernels/sparse/batch.h"
#include "kernels/tensor-proto.h"

static int wrap(Tensor *out, int64_t index, Tensor *part, Status *status) {
    if (out->dtype == DT_VARIANT) {
        Variant *variant = variant_new(VARIANT_TENSOR, NULL, status);
        tensor_set_object(out, index, variant);
        return variant ? items_append(&variant->items, part, status) : -1;
    }
    String *string = tensor_serialize(part, status);
    tensor_set_object(out, index, string);
    return string ? 0 : -1;
}

/* Each stage follows the pointer that the one before has fetched. */
static void prefetch_wrapped(const Tensor *in, int64_t index) {
    const Variant *far = tensor_object_in_turn(in, MIN(index + 16, in->count - 1));
    const Variant *near = tensor_object(in, MIN(index + 8, in->count - 1));
    if (far)
        __builtin_prefetch(far->items.at);
    if (near && near->items.count > 0)
        __builtin_prefetch(near->items.at[0], 1);
}

static Tensor *unwrap(const Tensor *in, int64_t index, Status *status) {
    if (in->dtype == DT_VARIANT) {
        prefetch_wrapped(in, index);
        const Variant *variant = variant_at(in, index, VARIANT_TENSOR, status);
        return variant ? tensor_ref(variant->items.at[0]) : NULL;
    }
    const String *string = tensor_object(in, index);
    Tensor *part = tensor_parse(string_data(string), string_size(string), status);
    if (!part)
        status_prefix(status, "Could not parse serialized proto");
    return part;
}

static int check_carrier(Call *call, DType dtype) {
    if (dtype != DT_STRING && dtype != DT_VARIANT)
        return call_invalid(call, "A serialised sparse tensor is of type string or variant, not %s", dtype_name(dtype));
    return 0;
}

static int serialize_cpu(Call *call) {
    bool many = call->kernel->op->variant;
    TRY(check_carrier(call, call->kernel->output_types[0]));
    ITEMS(list);
    TRY(sparse_list_from_inputs(call, many, &list));
    if (!call_output(call, 0, many ? SHAPE(list.count / 3, 3) : SHAPE(3)))
        return -1;
    for (int64_t i = 0; i < list.count; i++)
        if (i >= 3 && items_in_turn(&list, i) == list.at[i - 3]) /* The rows share a shape. */
            tensor_set_object(call->out[0], i, object_ref(tensor_object(call->out[0], i - 3)));
        else
            TRY(wrap(call->out[0], i, list.at[i], call->status));
    return 0;
}

static int deserialize_cpu(Call *call) {
    const Tensor *in = call->in[0];
    TRY(check_carrier(call, in->dtype));
    Shape batch = in->shape;
    if (batch.rank == 0 || batch.dims[--batch.rank] != 3)
        return call_invalid(call, "The last dimension of serialized_sparse must be 3, but its shape is %s",
                            SHAPE_TEXT(&in->shape));
    ITEMS(list);
    TRY(items_resize(&list, in->count, call->status));
    for (int64_t i = 0; i < in->count; i++)
        if (!(list.at[i] = unwrap(in, i, call->status)))
            return -1;
    return sparse_list_to_outputs(call, &list, &batch);
}

/* clang-format off */
#define SERIALIZE "sparse_indices: int64, sparse_values: T, sparse_shape: int64 -> serialized_sparse: out_type", \
    "out_type: type = string", .cpu = serialize_cpu
#define RESULT " -> sparse_indices: int64, sparse_values: dtype, sparse_shape: int64"

OP_TABLE(
    {"SerializeSparse", SERIALIZE},
    {"SerializeManySparse", SERIALIZE, .variant = "by row"},
    {"DeserializeSparse", "serialized_sparse: Tserialized" RESULT, "Tserialized: type = string",
     .cpu = deserialize_cpu},
    {"DeserializeManySparse", "serialized_sparse: string" RESULT, .cpu = deserialize_cpu},
);
/* clang-format on */
