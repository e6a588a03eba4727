/* A serialised sparse tensor is three elements: strings that hold a TensorProto, or variants that hold a tensor. */
#include "kernels/collections/variant.h"
#include "kernels/sparse/batch.h"
#include "kernels/tensor-proto.h"

/* A variant takes the part away, which spares it two atomic writes when it has left the cache. */
static int wrap(Tensor *out, int64_t index, Tensor **part, Status *status) {
    if (out->dtype == DT_STRING) {
        String *string = tensor_serialize(*part, status);
        tensor_set_object(out, index, string);
        return string ? 0 : -1;
    }
    Variant *variant = variant_new(VARIANT_TENSOR, NULL, status);
    tensor_set_object(out, index, variant);
    if (!variant || items_resize(&variant->items, 1, status) < 0)
        return -1;
    variant->items.at[0] = g_steal_pointer(part);
    return 0;
}

/* The result is borrowed from `in` or from `parsed`. */
static Tensor *unwrap(const Tensor *in, int64_t index, Items *parsed, Status *status) {
    if (in->dtype == DT_VARIANT) {
        const Variant *later = tensor_object_in_turn(in, MIN(index + 16, in->count - 1));
        __builtin_prefetch(later ? later->items.at : NULL);
        const Variant *variant = variant_at(in, index, VARIANT_TENSOR, status);
        return variant ? variant->items.at[0] : NULL;
    }
    const String *string = tensor_object(in, index);
    if (!(parsed->at[index] = tensor_parse(string_data(string), string_size(string), status)))
        status_prefix(status, "Could not parse serialized proto");
    return parsed->at[index];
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
        if (i >= 3 && i % 3 == 2) /* The rows share a shape. */
            tensor_set_object(call->out[0], i, object_ref(tensor_object(call->out[0], i - 3)));
        else
            TRY(wrap(call->out[0], i, &list.at[i], call->status));
    return 0;
}

static int deserialize_cpu(Call *call) {
    const Tensor *in = call->in[0];
    TRY(check_carrier(call, in->dtype));
    Shape batch = in->shape;
    if (batch.rank == 0 || batch.dims[--batch.rank] != 3)
        return call_invalid(call, "The last dimension of serialized_sparse must be 3, but its shape is %s",
                            SHAPE_TEXT(&in->shape));
    ITEMS(parsed);
    Items list = {call_scratch(call, in->count, sizeof(Tensor *)), in->count};
    if (!list.at || (in->dtype == DT_STRING && items_resize(&parsed, in->count, call->status) < 0))
        return -1;
    for (int64_t i = 0; i < in->count; i++)
        if (!(list.at[i] = unwrap(in, i, &parsed, call->status)))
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
