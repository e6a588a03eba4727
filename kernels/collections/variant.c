#include "kernels/collections/variant.h"

#include "common/memory.h"

static void variant_destroy(Object *object) {
    items_clear(&((Variant *)object)->items);
    object_unref(((Variant *)object)->dataset);
    memory_free(object, sizeof(Variant));
}

Variant *variant_new(VariantKind kind, const ListSpec *spec, Status *status) {
    Variant *variant = memory_alloc(sizeof *variant, status);
    if (variant)
        *variant = (Variant){{1, variant_destroy}, kind, .spec = spec ? *spec : (ListSpec){0}};
    return variant;
}

Variant *variant_at(const Tensor *tensor, int64_t index, VariantKind kind, Status *status) {
    static const char *const names[] = {
        [VARIANT_LIST] = "a list",       [VARIANT_OPTIONAL] = "an optional",   [VARIANT_MAP] = "a map",
        [VARIANT_TENSOR] = "a tensor",   [VARIANT_RAGGED] = "a ragged tensor", [VARIANT_ITERATOR] = "a saved iterator",
        [VARIANT_DATASET] = "a dataset",
    };
    Variant *variant = tensor_object(tensor, index);
    if (variant && variant->kind == kind)
        return variant;
    status_invalid(status, "The input is not %s, but %s", names[kind],
                   variant ? names[variant->kind] : "an empty variant");
    return NULL;
}

Variant *call_variant(Call *call, VariantKind kind) {
    if (tensor_check_rank(call->in[0], 0, "The variant input", call->status) < 0)
        return NULL;
    return variant_at(call->in[0], 0, kind, call->status);
}

Variant *call_variant_in_place(Call *call, VariantKind kind) {
    Variant *variant = call_variant(call, kind);
    if (!variant)
        return NULL;
    if (tensor_exclusive(call->in[0]) && variant->object.refs == 1) {
        call_forward(call, 0, call->in[0]);
        return variant;
    }
    Variant *copy = call_output_variant(call, kind, &variant->spec);
    return copy && items_extend(&copy->items, &variant->items, call->status) == 0 ? copy : NULL;
}

Variant *call_output_variant(Call *call, VariantKind kind, const ListSpec *spec) {
    if (!call_output(call, 0, SHAPE()))
        return NULL;
    Variant *variant = variant_new(kind, spec, call->status);
    tensor_set_object(call->out[0], 0, variant);
    return variant;
}

int variant_check_depth(int depth, Status *status) {
    if (depth < VARIANT_MAX_DEPTH)
        return 0;
    return status_invalid(status, "Lists and optionals are nested more than %d deep", VARIANT_MAX_DEPTH);
}
