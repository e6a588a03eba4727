#include "kernels/collections/list.h"

int list_check_type(const Variant *list, DType dtype, Status *status) {
    if (dtype == DT_INVALID || dtype == list->spec.dtype)
        return 0;
    return status_invalid(status, "Invalid data types; op elements %s but list elements %s", dtype_name(dtype),
                          dtype_name(list->spec.dtype));
}

int list_check_index(const Variant *list, int64_t index, const char *verb, Status *status) {
    if (index >= 0 && index < list->items.count)
        return 0;
    return status_invalid(status, "Trying to %s element %" PRId64 " in a list with %" PRId64 " elements.", verb, index,
                          list->items.count);
}

int list_check_item(const Variant *list, const Shape *shape, Status *status) {
    if (shape_compatible(shape, &list->spec.element_shape))
        return 0;
    return status_invalid(status, "The item has the incompatible shape %s: the list holds elements of shape %s",
                          SHAPE_TEXT(shape), SHAPE_TEXT(&list->spec.element_shape));
}

int list_push(Variant *list, Tensor *item, Status *status) {
    TRY(list_check_item(list, &item->shape, status));
    if (list->spec.max_count != -1 && list->items.count >= list->spec.max_count)
        return status_invalid(status, "Tried to push item into a full list of %" PRId64, list->items.count);
    return items_append(&list->items, item, status);
}

Variant *call_list(Call *call, DType dtype) {
    Variant *list = call_variant(call, VARIANT_LIST);
    return list && list_check_type(list, dtype, call->status) == 0 ? list : NULL;
}

Variant *call_list_in_place(Call *call, DType dtype) {
    return call_list(call, dtype) ? call_variant_in_place(call, VARIANT_LIST) : NULL;
}

static int read_partial_shape(const Tensor *tensor, Shape *ret, Status *status) {
    if (tensor->shape.rank == 0 && tensor_index(tensor, 0) == -1) {
        *ret = (Shape){SHAPE_UNKNOWN};
        return 0;
    }
    TRY(tensor_to_shape(tensor, ret, status));
    for (int i = 0; i < ret->rank; i++)
        if (ret->dims[i] < SHAPE_UNKNOWN)
            return status_invalid(status, "An element shape cannot have the size %" PRId64, ret->dims[i]);
    return 0;
}

Variant *call_output_list(Call *call, DType dtype, int shape_input) {
    ListSpec spec = {dtype, -1};
    if (read_partial_shape(call->in[shape_input], &spec.element_shape, call->status) < 0)
        return NULL;
    return call_output_variant(call, VARIANT_LIST, &spec);
}

int call_element_shape(Call *call, const Variant *list, int shape_input, Shape *ret) {
    TRY(read_partial_shape(call->in[shape_input], ret, call->status));
    return shape_refine(ret, &list->spec.element_shape, call->status);
}

int list_settle_shape(const Items *items, Shape *shape, Status *status) {
    if (shape_fully_known(shape))
        return 0;
    for (int64_t i = 0; i < items->count; i++)
        if (items->at[i])
            TRY(shape_refine(shape, &items->at[i]->shape, status));
    if (shape_fully_known(shape))
        return 0;
    return status_invalid(status,
                          "The list has only uninitialized tensors, or none, and the non-fully-defined "
                          "element_shape %s",
                          SHAPE_TEXT(shape));
}
