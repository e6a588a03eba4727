/* List ops that handle many items, or many lists, at once. */
#include "kernels/collections/arithmetic.h"
#include "kernels/collections/list.h"

static int check_rows(const Variant *list, const Tensor *source, Status *status) {
    Shape row = shape_tail(&source->shape);
    return list_check_item(list, &row, status);
}

static int from_tensor_cpu(Call *call) {
    Variant *list = call_output_list(call, call->in[0]->dtype, 1);
    if (!list)
        return -1;
    TRY(check_rows(list, call->in[0], call->status));
    return items_unstack(&list->items, call->in[0], call->status);
}

static int split_cpu(Call *call) {
    Variant *list = call_output_list(call, call->in[0]->dtype, 1);
    if (!list)
        return -1;
    Shape any_length = call->in[0]->shape;
    any_length.dims[0] = SHAPE_UNKNOWN;
    if (!shape_compatible(&any_length, &list->spec.element_shape))
        return call_invalid(call, "The tensor shape %s is not compatible with element_shape %s",
                            SHAPE_TEXT(&call->in[0]->shape), SHAPE_TEXT(&list->spec.element_shape));
    return items_split(&list->items, call->in[0], call->in[2], call->status);
}

/* With `size` -1 the list grows to fit. */
static int scatter(Variant *list, Tensor *source, const Tensor *indices, int64_t size, Status *status) {
    int64_t extent = scatter_extent(indices, source, status);
    TRY(extent);
    if (size < -1)
        return status_invalid(status, "TensorListScatter expects num_elements >= -1, found: %" PRId64, size);
    if (size != -1 && size < extent)
        return status_invalid(status, "Trying to scatter into %" PRId64 " elements, but the indices need %" PRId64,
                              size, extent);
    ITEMS(rows);
    TRY(items_unstack(&rows, source, status));
    TRY(items_resize(&list->items, MAX(list->items.count, MAX(size, extent)), status));
    for (int64_t i = 0; i < rows.count; i++)
        items_set(&list->items, tensor_index(indices, i), rows.at[i]);
    return 0;
}

static int scatter_cpu(Call *call) {
    int64_t size = -1;
    if (call->n_in > 3)
        TRY(call_input_index(call, 3, "num_elements", &size));
    Variant *list = call_output_list(call, call->in[0]->dtype, 2);
    if (!list)
        return -1;
    TRY(check_rows(list, call->in[0], call->status));
    return scatter(list, call->in[0], call->in[1], size, call->status);
}

static int scatter_into_cpu(Call *call) {
    Variant *list = call_list_in_place(call, call->in[1]->dtype);
    return list ? scatter(list, call->in[1], call->in[2], -1, call->status) : -1;
}

static int output_stacked(Call *call, const Variant *list, const Items *items) {
    Shape shape;
    TRY(call_element_shape(call, list, call->n_in - 1, &shape));
    TRY(list_settle_shape(items, &shape, call->status));
    return call_output_stacked(call, items, &shape);
}

static int stack_init(const OpNode *node, void *state, Status *status) {
    *(int64_t *)state = attr_int(node, "num_elements");
    return 0;
}

static int stack_cpu(Call *call) {
    const Variant *list = call_list(call, call->kernel->output_types[0]);
    if (!list)
        return -1;
    int64_t expected = *(int64_t *)call->state;
    if (expected != -1 && expected != list->items.count)
        return call_invalid(
            call, "Operation expected a list with %" PRId64 " elements but got a list with %" PRId64 " elements.",
            expected, list->items.count);
    return output_stacked(call, list, &list->items);
}

static int gather_cpu(Call *call) {
    const Variant *list = call_list(call, call->kernel->output_types[0]);
    if (!list)
        return -1;
    ITEMS(chosen);
    for (int64_t i = 0; i < call->in[1]->count; i++) {
        int64_t index = tensor_index(call->in[1], i);
        TRY(list_check_index(list, index, "gather", call->status));
        TRY(items_append(&chosen, list->items.at[index], call->status));
    }
    return output_stacked(call, list, &chosen);
}

static int concat_init(const OpNode *node, void *state, Status *status) {
    return attr_shape(node, "element_shape", state, status);
}

/* Completes the shape of the rows, and the length too if all the items that are set agree on it. */
static int settle_concat_shape(const Items *items, const Shape *element, int64_t *length, Shape *tail, Status *status) {
    if (element->rank == 0)
        return status_invalid(status, "Concat requires elements to be at least vectors, found scalars instead.");
    *tail = shape_tail(element);
    *length = element->rank > 0 ? element->dims[0] : SHAPE_UNKNOWN;
    if (shape_fully_known(tail))
        return 0;
    int64_t common = *length;
    bool agree = true;
    for (int64_t i = 0; i < items->count; i++) {
        const Tensor *item = items->at[i];
        if (!item)
            continue;
        if (item->shape.rank == 0)
            return status_invalid(status,
                                  "Concat saw a scalar shape at index %" PRId64 " but requires at least vectors", i);
        Shape own = shape_tail(&item->shape);
        TRY(shape_refine(tail, &own, status));
        agree &= common < 0 || common == item->shape.dims[0];
        common = item->shape.dims[0];
    }
    if (*length < 0 && agree)
        *length = common;
    return list_settle_shape(&(Items){0}, tail, status);
}

static int concat_cpu(Call *call) {
    const Variant *list = call_list(call, call->kernel->output_types[0]);
    if (!list)
        return -1;
    Shape element, tail;
    if (call->n_in > 1) {
        TRY(call_element_shape(call, list, 1, &element));
    } else {
        element = *(Shape *)call->state;
        TRY(shape_refine(&element, &list->spec.element_shape, call->status));
    }
    int64_t length;
    TRY(settle_concat_shape(&list->items, &element, &length, &tail, call->status));
    ITEMS(parts);
    TRY(items_extend(&parts, &list->items, call->status));
    for (int64_t i = 0; i < parts.count; i++) {
        if (parts.at[i])
            continue;
        if (length < 0 && (call->n_in == 1 || i >= call->in[2]->count))
            return call_invalid(call, "List contains uninitialized tensor at index %" PRId64 " whose length is unknown",
                                i);
        Shape shape = *SHAPE(length < 0 ? tensor_index(call->in[2], i) : length);
        TRY(shape_extend(&shape, &tail, 0, tail.rank, call->status));
        if (!(parts.at[i] = tensor_zeros(list->spec.dtype, &shape, call->status)))
            return -1;
    }
    return call_output_concatenated(call, &parts, &tail);
}

/* Puts a copy of list `index` of the first input at the same place in the output. */
static Variant *copy_to_output(Call *call, int64_t index, DType dtype) {
    const Variant *list = variant_at(call->in[0], index, VARIANT_LIST, call->status);
    if (!list || list_check_type(list, dtype, call->status) < 0)
        return NULL;
    Variant *copy = variant_new(VARIANT_LIST, &list->spec, call->status);
    tensor_set_object(call->out[0], index, copy);
    return copy && items_extend(&copy->items, &list->items, call->status) == 0 ? copy : NULL;
}

static int concat_lists_init(const OpNode *node, void *state, Status *status) {
    *(DType *)state = attr_type(node, "element_dtype");
    return 0;
}

static int concat_lists_cpu(Call *call) {
    if (!shape_equal(&call->in[0]->shape, &call->in[1]->shape))
        return call_invalid(call, "Incompatible input TensorList tensor shapes: %s vs. %s",
                            SHAPE_TEXT(&call->in[0]->shape), SHAPE_TEXT(&call->in[1]->shape));
    if (!call_output(call, 0, &call->in[0]->shape))
        return -1;
    for (int64_t i = 0; i < call->in[0]->count; i++) {
        Variant *list = copy_to_output(call, i, *(DType *)call->state);
        const Variant *more = list ? variant_at(call->in[1], i, VARIANT_LIST, call->status) : NULL;
        if (!more)
            return -1;
        TRY(list_check_type(more, list->spec.dtype, call->status));
        if (!shape_equal(&list->spec.element_shape, &more->spec.element_shape))
            return call_invalid(call, "TensorList element shapes are not identical at index %" PRId64, i);
        TRY(items_extend(&list->items, &more->items, call->status));
    }
    return 0;
}

static int push_back_batch_cpu(Call *call) {
    TRY(tensor_check_rank(call->in[0], 1, "input_handles", call->status));
    ITEMS(rows);
    TRY(items_unstack(&rows, call->in[1], call->status));
    if (rows.count != call->in[0]->count)
        return call_invalid(call, "There are %" PRId64 " rows for %" PRId64 " lists", rows.count, call->in[0]->count);
    if (!call_output(call, 0, &call->in[0]->shape))
        return -1;
    for (int64_t i = 0; i < rows.count; i++) {
        Variant *list = copy_to_output(call, i, call->in[1]->dtype);
        if (!list)
            return -1;
        if (!shape_compatible(&rows.at[i]->shape, &list->spec.element_shape))
            return call_invalid(call,
                                "Cannot push a row of incompatible shape to a list at index %" PRId64 ": %s and %s", i,
                                SHAPE_TEXT(&rows.at[i]->shape), SHAPE_TEXT(&list->spec.element_shape));
        TRY(list_push(list, rows.at[i], call->status));
    }
    return 0;
}

#define TO_LIST " -> output_handle: variant", "shape_type: index"

OP_TABLE({"TensorListFromTensor", "tensor: element_dtype, element_shape: shape_type" TO_LIST, .cpu = from_tensor_cpu,
          .gpu = GPU_COMPUTES},
         {"TensorListSplit", "tensor: element_dtype, element_shape: shape_type, lengths: int64" TO_LIST,
          .cpu = split_cpu, .gpu = GPU_COMPUTES},
         {"TensorListScatter", "tensor: element_dtype, indices: int32, element_shape: shape_type" TO_LIST,
          .cpu = scatter_cpu, .gpu = GPU_COMPUTES},
         {"TensorListScatterV2",
          "tensor: element_dtype, indices: int32, element_shape: shape_type, num_elements: int32" TO_LIST,
          .cpu = scatter_cpu, .gpu = GPU_COMPUTES},
         {"TensorListScatterIntoExistingList",
          "input_handle: variant, tensor: element_dtype, indices: int32 -> output_handle: variant", .flags = OP_WRITES,
          .cpu = scatter_into_cpu, .gpu = GPU_COMPUTES},
         {"TensorListStack", "input_handle: variant, element_shape: int32 -> tensor: element_dtype",
          "num_elements: int = -1", OP_STATE(int64_t, stack_init), .cpu = stack_cpu, .gpu = GPU_COMPUTES},
         {"TensorListGather", "input_handle: variant, indices: int32, element_shape: int32 -> values: element_dtype",
          .cpu = gather_cpu, .gpu = GPU_COMPUTES},
         {"TensorListConcat", "input_handle: variant -> tensor: element_dtype, lengths: int64",
          "element_shape: shape = ?", OP_STATE(Shape, concat_init), .cpu = concat_cpu, .gpu = GPU_COMPUTES},
         {"TensorListConcatV2",
          "input_handle: variant, element_shape: shape_type, leading_dims: int64 -> tensor: element_dtype,"
          "lengths: int64",
          "shape_type: index", .cpu = concat_cpu, .gpu = GPU_COMPUTES},
         {"TensorListConcatLists", "input_a: variant, input_b: variant -> output: variant", "element_dtype: type",
          OP_STATE(DType, concat_lists_init), .cpu = concat_lists_cpu},
         {"TensorListPushBackBatch", "input_handles: variant, tensor: element_dtype -> output_handles: variant",
          .cpu = push_back_batch_cpu});
