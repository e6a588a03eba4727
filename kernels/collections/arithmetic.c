#include "kernels/collections/arithmetic.h"

#include "kernels/array/region.h"
#include "kernels/collections/join.h"
#include "kernels/collections/map.h"
#include "kernels/gpu/map.h"
#include "kernels/math/elements.h"
#include "kernels/parallel.h"

static Tensor *zeros_on(Gpu *gpu, DType dtype, const Shape *shape, Status *status) {
    Tensor *zeros = tensor_new_on(gpu, dtype, shape, status);
    if (zeros) {
        tensor_fill(zeros, NULL);
        tensor_own_elements(zeros);
    }
    return zeros;
}

Tensor *tensor_zeros(DType dtype, const Shape *shape, Status *status) {
    return zeros_on(NULL, dtype, shape, status);
}

/* The items before this one are a ragged tensor's row splits, which arithmetic leaves as they are. */
static int64_t first_value(const Variant *variant) {
    return variant->kind == VARIANT_RAGGED ? variant->items.count - 1 : 0;
}

static bool same_splits(const Tensor *a, const Tensor *b) {
    return tensor_bytes(a) == tensor_bytes(b) && memcmp(a->data, b->data, tensor_bytes(a)) == 0;
}

static Tensor *zeros_like(const Tensor *source, int depth, Status *status) {
    _cleanup_(tensor_unrefp) Tensor *zeros = zeros_on(source->gpu, source->dtype, &source->shape, status);
    for (int64_t i = 0; zeros && source->dtype == DT_VARIANT && i < source->count; i++) {
        const Variant *model = tensor_object(source, i);
        if (!model)
            continue;
        Variant *variant = variant_new(model->kind, &model->spec, status);
        tensor_set_object(zeros, i, variant);
        if (variant && model->kind == VARIANT_MAP) /* A key that is absent counts as zero. */
            continue;
        if (!variant || variant_check_depth(depth, status) < 0 ||
            items_resize(&variant->items, model->items.count, status) < 0)
            return NULL;
        for (int64_t j = 0; j < first_value(model); j++)
            items_set(&variant->items, j, model->items.at[j]);
        for (int64_t j = first_value(model); j < model->items.count; j++)
            if (model->items.at[j] && !(variant->items.at[j] = zeros_like(model->items.at[j], depth + 1, status)))
                return NULL;
    }
    return g_steal_pointer(&zeros);
}

static int accumulate(Tensor **sum, Tensor *term, int depth, Status *status);

static int accumulate_map(Variant *sum, const Variant *term, int depth, Status *status) {
    for (int64_t i = 0; i < term->items.count; i += 2) {
        Tensor **slot = map_slot(sum, term->items.at[i], status);
        if (!slot)
            return -1;
        TRY(accumulate(slot, term->items.at[i + 1], depth + 1, status));
    }
    return 0;
}

static int accumulate_variant(Tensor *sums, int64_t index, Variant *term, int depth, Status *status) {
    Variant *sum = tensor_object(sums, index);
    if (!sum || !term) {
        tensor_set_object(sums, index, object_ref(sum ?: term));
        return 0;
    }
    TRY(variant_check_depth(depth, status));
    if (sum->kind != term->kind || sum->spec.dtype != term->spec.dtype)
        return status_invalid(status, "Trying to add two variants of different kinds or element types");
    if (sum->kind != VARIANT_MAP && sum->items.count != term->items.count)
        return status_invalid(status, "Trying to add two %s with different lengths: %" PRId64 " and %" PRId64,
                              sum->kind == VARIANT_LIST ? "lists of tensors" : "optionals", sum->items.count,
                              term->items.count);
    for (int64_t i = 0; i < first_value(sum); i++)
        if (!same_splits(sum->items.at[i], term->items.at[i]))
            return status_invalid(status, "Trying to add two ragged tensors with different row_splits");
    if (sum->object.refs > 1) {
        _unref_ Variant *copy = variant_new(sum->kind, &sum->spec, status);
        if (!copy)
            return -1;
        TRY(items_extend(&copy->items, &sum->items, status));
        tensor_set_object(sums, index, sum = g_steal_pointer(&copy));
    }
    if (sum->kind == VARIANT_MAP)
        return accumulate_map(sum, term, depth, status);
    TRY(shape_refine(&sum->spec.element_shape, &term->spec.element_shape, status));
    for (int64_t i = first_value(sum); i < sum->items.count; i++)
        if (term->items.at[i])
            TRY(accumulate(&sum->items.at[i], term->items.at[i], depth + 1, status));
    return 0;
}

static void add_range(void *context, int64_t begin, int64_t end) {
    Tensor *const *tensors = context;
    DType dtype = tensors[0]->dtype;
    elements_apply(FORMULA_ADD, dtype, elements_at(tensors[0]->data, dtype, begin),
                   elements_at(tensors[1]->data, dtype, begin), elements_at(tensors[2]->data, dtype, begin),
                   end - begin);
}

static int accumulate(Tensor **sum, Tensor *term, int depth, Status *status) {
    Tensor *old = *sum;
    if (!old) {
        *sum = tensor_ref(term);
        return 0;
    }
    DType dtype = old->dtype;
    if (dtype != term->dtype || !shape_equal(&old->shape, &term->shape) ||
        !dtype_in(dtype, TYPES_NUMBER | TYPE(DT_VARIANT)))
        return status_invalid(status, "Cannot add a %s tensor of shape %s to a %s tensor of shape %s",
                              dtype_name(term->dtype), SHAPE_TEXT(&term->shape), dtype_name(dtype),
                              SHAPE_TEXT(&old->shape));
    bool nested = dtype == DT_VARIANT;
    Gpu *gpu = old->gpu ?: term->gpu;
    Tensor *result = tensor_exclusive(old) && !(nested && old->base) && old->gpu == gpu ? tensor_ref(old)
                     : nested                                                           ? tensor_copy(old, status)
                              : tensor_new_on(gpu, dtype, &old->shape, status);
    if (!result)
        return -1;
    if (gpu)
        MAP(gpu, "v0 = v1 + v2;", {result, MAP_WRITE}, {old, MAP_READ}, {term, MAP_READ});
    else if (!nested)
        parallel_for(old->count, formula_nanoseconds(FORMULA_ADD, dtype), add_range, (Tensor *[]){result, old, term});
    *sum = result;
    tensor_unref(old);
    for (int64_t i = 0; nested && i < result->count; i++)
        TRY(accumulate_variant(result, i, tensor_object(term, i), depth, status));
    return 0;
}

int tensor_accumulate(Tensor **sum, Tensor *term, Status *status) {
    return term ? accumulate(sum, term, 0, status) : 0;
}

int variant_zeros_like_cpu(Call *call) {
    return (call->out[0] = zeros_like(call->in[0], 0, call->status)) ? 0 : -1;
}

int variant_add_n_cpu(Call *call) {
    /* An input that nobody else holds takes the sum, so a loop that adds to a list does not copy it each time. */
    int spare = 0;
    while (spare < call->n_in && (call->in[spare]->refs > 1 || call->in[spare]->base))
        spare++;
    Tensor **sum = spare < call->n_in ? &call->in[spare] : &call->out[0];
    for (int i = 0; i < call->n_in; i++)
        if (i != spare)
            TRY(tensor_accumulate(sum, call->in[i], call->status));
    return spare < call->n_in ? call_forward(call, 0, *sum) : 0;
}
