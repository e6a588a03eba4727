/* Ragged tensors as the elements of a variant tensor, which is how datasets and loops carry them. */
#include "kernels/collections/join.h"
#include "kernels/collections/variant.h"
#include "kernels/ragged/ragged.h"

static int to_variant_init(const OpNode *node, void *state, Status *status) {
    *(bool *)state = attr_bool(node, "batched_input");
    return 0;
}

static int encode_row(const Ragged *ragged, int64_t row, Items *parts, Status *status) {
    if (ragged->levels > 0) {
        TRY(items_resize(parts, ragged->levels, status));
        return ragged_take(ragged, 1, &(RowRange){ragged->splits[0][row], ragged->splits[0][row + 1]}, 1, parts->at,
                           status);
    }
    TRY(items_resize(parts, 1, status));
    TRY(ragged_take(ragged, 0, &(RowRange){row, row + 1}, 1, parts->at, status));
    parts->at[0]->shape = shape_tail(&parts->at[0]->shape);
    return 0;
}

static int to_variant_cpu(Call *call) {
    bool batched = *(bool *)call->state;
    Ragged ragged = {0};
    if (batched || call->n_in > 1)
        TRY(ragged_read(call, call->in, call->n_in - 1, SPLITS_COVER_ALL, &ragged));
    if (!batched) {
        Variant *whole = call_output_variant(call, VARIANT_RAGGED, NULL);
        return whole ? items_extend(&whole->items, &(Items){call->in, call->n_in}, call->status) : -1;
    }
    if (!call_output(call, 0, SHAPE(ragged.rows)))
        return -1;
    for (int64_t row = 0; row < ragged.rows; row++) {
        Variant *variant = variant_new(VARIANT_RAGGED, NULL, call->status);
        if (!variant)
            return -1;
        tensor_set_object(call->out[0], row, variant);
        TRY(encode_row(&ragged, row, &variant->items, call->status));
    }
    return 0;
}

static int from_variant_init(const OpNode *node, void *state, Status *status) {
    *(int64_t *)state = attr_int(node, "input_ragged_rank");
    return 0;
}

static Tensor *part_of(const Tensor *encoded, int64_t member, int64_t part) {
    return ((Variant *)tensor_object(encoded, member))->items.at[part];
}

static int check_member(Call *call, int64_t member, int levels) {
    const Variant *variant = variant_at(call->in[0], member, VARIANT_RAGGED, call->status);
    if (!variant)
        return -1;
    if (variant->items.count != levels + 1)
        return call_invalid(call, "An encoded tensor has ragged_rank=%" PRId64 ", not %d", variant->items.count - 1,
                            levels);
    for (int i = 0; i <= levels; i++) {
        DType dtype = call->kernel->output_types[i < levels ? 0 : call->n_out - 1];
        if (variant->items.at[i]->dtype != dtype)
            return call_invalid(call, "The %s of an encoded ragged tensor are %s, not %s",
                                i < levels ? "row_splits" : "values", dtype_name(variant->items.at[i]->dtype),
                                dtype_name(dtype));
    }
    return call->n_out > 1 ? ragged_read(call, variant->items.at, levels, SPLITS_COVER_ALL, &(Ragged){0}) : 0;
}

/* The rows of a member at a level, of which the last is that of the values. */
static int64_t rows_of(const Tensor *encoded, int64_t member, int level, int levels) {
    return part_of(encoded, member, level)->shape.dims[0] - (level < levels);
}

static int64_t total_rows(const Tensor *encoded, int level, int levels, Status *status) {
    int64_t total = 0;
    for (int64_t i = 0; i < encoded->count; i++)
        if (__builtin_add_overflow(total, rows_of(encoded, i, level, levels), &total))
            return status_invalid(status, "The row splits overflowed");
    return total;
}

/* Level -1 has a row for each member. */
static Tensor *join_splits(const Tensor *encoded, int level, int levels, DType dtype, Status *status) {
    int64_t rows = level < 0 ? encoded->count : total_rows(encoded, level, levels, status);
    int64_t total = total_rows(encoded, level + 1, levels, status);
    Tensor *joined = MIN(rows, total) < 0 ? NULL : ragged_new_splits(dtype, rows, total, status);
    for (int64_t i = 0, row = 0, offset = 0; joined && i < encoded->count; i++) {
        for (int64_t j = 1; level >= 0 && j < part_of(encoded, i, level)->count; j++)
            tensor_set_index(joined, ++row, offset + tensor_index(part_of(encoded, i, level), j));
        offset += rows_of(encoded, i, level + 1, levels);
        if (level < 0)
            tensor_set_index(joined, ++row, offset);
    }
    return joined;
}

/* Without levels in the result the values are stacked, and otherwise concatenated. */
static int join_values(Call *call, int levels) {
    const Tensor *encoded = call->in[0];
    bool stacked = call->n_out == 1;
    Shape expected = encoded->count ? part_of(encoded, 0, levels)->shape : stacked ? *SHAPE() : *SHAPE(0);
    Shape shape = expected;
    if (stacked) {
        TRY(shape_insert(&shape, 0, encoded->count, call->status));
    } else {
        TRY(shape.dims[0] = total_rows(encoded, levels, levels, call->status));
        expected.dims[0] = SHAPE_UNKNOWN;
    }
    for (int64_t i = 0; i < encoded->count; i++)
        if (!shape_compatible(&part_of(encoded, i, levels)->shape, &expected))
            return call_invalid(call, "All flat_values must have compatible shapes, unlike %s and %s",
                                SHAPE_TEXT(&expected), SHAPE_TEXT(&part_of(encoded, i, levels)->shape));
    Tensor *out = call_output(call, call->n_out - 1, &shape);
    char *next = out ? out->data : NULL;
    for (int64_t i = 0; out && i < encoded->count; i++)
        next = mempcpy(next, part_of(encoded, i, levels)->data, tensor_bytes(part_of(encoded, i, levels)));
    return out ? 0 : -1;
}

static int from_variant_cpu(Call *call) {
    const Tensor *encoded = call->in[0];
    int rank = encoded->shape.rank, out_levels = call->n_out - 1, levels = out_levels ? out_levels - rank : 0;
    int64_t declared = *(int64_t *)call->state;
    if (levels < 0 || (declared != -1 && declared != levels))
        return call_invalid(call,
                            "output_ragged_rank must be equal to input_ragged_rank plus the rank of the input, "
                            "but they are %d, %" PRId64 " and %d",
                            out_levels, declared, rank);
    for (int64_t i = 0; i < encoded->count; i++)
        TRY(check_member(call, i, levels));
    if (rank == 0) {
        for (int i = 0; i <= levels; i++)
            call_forward(call, i, part_of(encoded, 0, i));
        return 0;
    }
    DType dtype = call->kernel->output_types[0];
    for (int i = 0; i < out_levels; i++) {
        call->out[i] = i + 1 < rank ? ragged_uniform_splits(dtype, shape_product(&encoded->shape, 0, i + 1),
                                                            encoded->shape.dims[i + 1], call->status)
                                    : join_splits(encoded, i - rank, levels, dtype, call->status);
        if (!call->out[i])
            return -1;
    }
    return join_values(call, levels);
}

/* An empty variant is a gradient of zeros. */
static int gradient_cpu(Call *call) {
    const Tensor *encoded = call->in[0], *splits = call->in[1];
    DType dtype = call->kernel->output_types[0];
    Shape shape;
    TRY(tensor_to_shape(call->in[2], &shape, call->status));
    if (splits->shape.rank > 0 && !ragged_read_splits(call, splits, INT64_MAX, SPLITS_STAY_WITHIN))
        return -1;
    Tensor *out = call_output(call, 0, &shape);
    if (!out)
        return -1;
    memset(out->data, 0, tensor_bytes(out));
    int64_t width = shape_product(&shape, 1, shape.rank), done = 0;
    for (int64_t i = 0; i < encoded->count && out->count > 0; i++) {
        const Tensor *values = NULL;
        if (tensor_object(encoded, i)) {
            const Variant *variant = variant_at(encoded, i, VARIANT_RAGGED, call->status);
            if (!variant)
                return -1;
            values = variant->items.at[variant->items.count - 1];
        }
        int64_t count = values ? values->count : out->count / encoded->count;
        if (!values && i + 1 < splits->count)
            count = MIN(tensor_index(splits, i + 1) - tensor_index(splits, i), out->count / width + 1) * width;
        if (count > out->count - done || (values && values->dtype != dtype))
            return call_invalid(call, "The gradients do not make a %s tensor of shape %s", dtype_name(dtype),
                                SHAPE_TEXT(&shape));
        if (values)
            memcpy(element_at(out, done), values->data, tensor_bytes(values));
        done += count;
    }
    return 0;
}

/* clang-format off */
OP_TABLE(
    {"RaggedTensorToVariant", "rt_nested_splits: RAGGED_RANK * Tsplits, rt_dense_values: Tvalues -> "
     "encoded_ragged: variant", "Tsplits: index = int64; batched_input: bool", OP_STATE(bool, to_variant_init),
     .cpu = to_variant_cpu},
    {"RaggedTensorFromVariant", "encoded_ragged: variant -> output_nested_splits: output_ragged_rank * Tsplits, "
     "output_dense_values: Tvalues", "input_ragged_rank: int; Tsplits: index = int64",
     OP_STATE(int64_t, from_variant_init), .cpu = from_variant_cpu},
    {"RaggedTensorToVariantGradient", "encoded_ragged_grad: variant, row_splits: Tsplits, dense_values_shape: int32 -> "
     "dense_values_grad: Tvalues", "Tsplits: index = int64", .cpu = gradient_cpu},
);
/* clang-format on */
