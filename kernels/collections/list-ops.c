/* Making lists, and using them one item at a time. */
#include "kernels/collections/arithmetic.h"
#include "kernels/collections/list.h"

static int element_type_init(const OpNode *node, void *state, Status *status) {
    DType dtype = *(DType *)state = attr_type(node, "element_dtype");
    return dtype_supported(dtype) ? 0 : status_invalid(status, "A list cannot hold %s", dtype_name(dtype));
}

static int empty_cpu(Call *call) {
    Variant *list = call_output_list(call, *(DType *)call->state, 0);
    return list ? call_input_index(call, 1, "max_num_elements", &list->spec.max_count) : -1;
}

static int resize_to_input(Call *call, Variant *list) {
    int64_t count;
    if (!list)
        return -1;
    TRY(call_input_index(call, 1, "The number of elements", &count));
    return items_resize(&list->items, count, call->status);
}

static int reserve_cpu(Call *call) {
    return resize_to_input(call, call_output_list(call, *(DType *)call->state, 0));
}

static int resize_cpu(Call *call) {
    return resize_to_input(call, call_list_in_place(call, DT_INVALID));
}

static int length_cpu(Call *call) {
    const Variant *list = call_list(call, DT_INVALID);
    return list ? call_output_count(call, list->items.count) : -1;
}

static int element_shape_cpu(Call *call) {
    const Variant *list = call_list(call, DT_INVALID);
    if (!list)
        return -1;
    const Shape *shape = &list->spec.element_shape;
    if (shape->rank < 0)
        return call_output_count(call, -1);
    if (!call_output(call, 0, SHAPE(shape->rank)))
        return -1;
    for (int i = 0; i < shape->rank; i++)
        tensor_set_index(call->out[0], i, shape->dims[i]);
    return 0;
}

static int push_back_cpu(Call *call) {
    Variant *list = call_list_in_place(call, call->in[1]->dtype);
    return list ? list_push(list, call->in[1], call->status) : -1;
}

/* The item is the last output, and the shape for an unset one the last input. `peers` may complete that shape. */
static int output_item(Call *call, const Variant *list, int64_t index, const Items *peers) {
    if (list->items.at[index])
        return call_forward(call, call->n_out - 1, list->items.at[index]);
    Shape shape;
    TRY(call_element_shape(call, list, call->n_in - 1, &shape));
    TRY(list_settle_shape(peers, &shape, call->status));
    return (call->out[call->n_out - 1] = tensor_zeros(list->spec.dtype, &shape, call->status)) ? 0 : -1;
}

static int pop_back_cpu(Call *call) {
    Variant *list = call_list_in_place(call, call->kernel->output_types[1]);
    if (!list)
        return -1;
    if (list->items.count == 0)
        return call_invalid(call, "Trying to pop from an empty list.");
    TRY(output_item(call, list, list->items.count - 1, &(Items){0}));
    return items_resize(&list->items, list->items.count - 1, call->status);
}

static int get_item_cpu(Call *call) {
    const Variant *list = call_list(call, call->kernel->output_types[0]);
    int64_t index;
    if (!list)
        return -1;
    TRY(call_input_index(call, 1, "index", &index));
    TRY(list_check_index(list, index, "access", call->status));
    return output_item(call, list, index, &list->items);
}

static int set_item_init(const OpNode *node, void *state, Status *status) {
    *(bool *)state = attr_bool(node, "resize_if_index_out_of_bounds");
    return 0;
}

static int set_item_cpu(Call *call) {
    Variant *list = call_list_in_place(call, call->in[2]->dtype);
    int64_t index;
    if (!list)
        return -1;
    TRY(call_input_index(call, 1, "index", &index));
    TRY(list_check_item(list, &call->in[2]->shape, call->status));
    if (*(bool *)call->state && index >= list->items.count)
        TRY(items_resize(&list->items, index + 1, call->status));
    TRY(list_check_index(list, index, "modify", call->status));
    items_set(&list->items, index, call->in[2]);
    return 0;
}

#define NEW_LIST "element_dtype: type; shape_type: index", OP_STATE(DType, element_type_init)

/* OP_WRITES puts an op after the list's readers, so that it is the last holder and need not copy. */
OP_TABLE({"EmptyTensorList", "element_shape: shape_type, max_num_elements: int32 -> handle: variant", NEW_LIST,
          .cpu = empty_cpu, .gpu = GPU_PASSES},
         {"TensorListReserve", "element_shape: shape_type, num_elements: int32 -> handle: variant", NEW_LIST,
          .cpu = reserve_cpu, .gpu = GPU_PASSES},
         {"TensorListResize", "input_handle: variant, size: int32 -> output_handle: variant", .flags = OP_WRITES,
          .cpu = resize_cpu, .gpu = GPU_PASSES},
         {"TensorListLength", "input_handle: variant -> length: int32", .cpu = length_cpu, .gpu = GPU_PASSES},
         {"TensorListElementShape", "input_handle: variant -> element_shape: shape_type", "shape_type: index",
          .cpu = element_shape_cpu, .gpu = GPU_PASSES},
         {"TensorListPushBack", "input_handle: variant, tensor: element_dtype -> output_handle: variant",
          .flags = OP_WRITES, .cpu = push_back_cpu, .gpu = GPU_PASSES},
         {"TensorListPopBack",
          "input_handle: variant, element_shape: int32 -> output_handle: variant, tensor: element_dtype",
          .flags = OP_WRITES, .cpu = pop_back_cpu, .gpu = GPU_PASSES},
         {"TensorListGetItem", "input_handle: variant, index: int32, element_shape: Tshape -> item: element_dtype",
          "Tshape: index = int32", .cpu = get_item_cpu, .gpu = GPU_PASSES},
         {"TensorListSetItem", "input_handle: variant, index: int32, item: element_dtype -> output_handle: variant",
          "resize_if_index_out_of_bounds: bool = false", .flags = OP_WRITES, OP_STATE(bool, set_item_init),
          .cpu = set_item_cpu, .gpu = GPU_PASSES});
