/* The ops of a TensorArray. Their `flow` scalars only order them, and are passed on unread. */
#include "kernels/collections/arithmetic.h"
#include "kernels/collections/tensor-array.h"

static int create_init(const OpNode *node, void *state, Status *status) {
    TensorArraySpec *spec = state;
    *spec = (TensorArraySpec){attr_type(node, "dtype"), attr_bool(node, "dynamic_size"),
                              attr_bool(node, "clear_after_read"), attr_bool(node, "identical_element_shapes")};
    return attr_shape(node, "element_shape", &spec->element_shape, status);
}

static int setup(Resource *resource, Call *call) {
    TensorArray *array = (TensorArray *)resource;
    array->spec = *(TensorArraySpec *)call->state;
    array->split_count = -1;
    if (dtype_in(array->spec.dtype, TYPES_REFERRING))
        resource_end_with_step(resource, call);
    int64_t size;
    TRY(call_input_index(call, 0, "size", &size));
    return tensor_array_resize(array, size, call->status);
}

static int create_cpu(Call *call) {
    _unref_ TensorArray *array = call_output_anonymous(call, &tensor_array_kind, setup);
    return array && (call->out[1] = tensor_zeros(DT_FLOAT, SHAPE(), call->status)) ? 0 : -1;
}

/* The `variant` of a row. */
typedef struct Action {
    int (*run)(TensorArray *array, Call *call);
} Action;

static int action_cpu(Call *call) {
    _unref_ TensorArray *array = call_resource(call, 0, &tensor_array_kind, NULL);
    if (!array)
        return -1;
    RESOURCE_LOCKED(&array->resource);
    if (array->closed && call->n_out > 0)
        return call_invalid(call, "TensorArray '%s' has already been closed.", array->resource.id.name);
    if (((const Action *)call->kernel->op->variant)->run(array, call) < 0)
        return status_prefix(call->status, "TensorArray '%s'", array->resource.id.name);
    return 0;
}

static int close_array(TensorArray *array, Call *call) {
    tensor_array_kind.clear(&array->resource);
    return 0;
}

static int size(TensorArray *array, Call *call) {
    return call_output_count(call, array->values.count);
}

static int write_one(TensorArray *array, Call *call) {
    int64_t index;
    TRY(call_input_index(call, 1, "index", &index));
    TRY(tensor_array_check_type(array, call->in[2]->dtype, call->status));
    TRY(tensor_array_write(array, index, call->in[2], call->status));
    return call_forward(call, 0, call->in[3]);
}

static int read_one(TensorArray *array, Call *call) {
    int64_t index;
    TRY(call_input_index(call, 1, "index", &index));
    TRY(tensor_array_check_type(array, call->kernel->output_types[0], call->status));
    return (call->out[0] = tensor_array_read(array, index, call->status)) ? 0 : -1;
}

static int scatter(TensorArray *array, Call *call) {
    TRY(tensor_array_check_type(array, call->in[2]->dtype, call->status));
    TRY(scatter_extent(call->in[1], call->in[2], call->status));
    ITEMS(rows);
    TRY(items_unstack(&rows, call->in[2], call->status));
    for (int64_t i = 0; i < rows.count; i++)
        TRY(tensor_array_write(array, tensor_index(call->in[1], i), rows.at[i], call->status));
    return call_forward(call, 0, call->in[3]);
}

static int split(TensorArray *array, Call *call) {
    TRY(tensor_array_check_type(array, call->in[1]->dtype, call->status));
    ITEMS(parts);
    TRY(items_split(&parts, call->in[1], call->in[2], call->status));
    if (parts.count < array->values.count || (parts.count > array->values.count && !array->spec.dynamic_size))
        return call_invalid(call,
                            "TensorArray's size is not equal to the size of lengths (%" PRId64 " vs. %" PRId64 ")",
                            array->values.count, parts.count);
    if (!array->is_gradient)
        array->split_count = parts.count;
    for (int64_t i = 0; i < parts.count; i++)
        TRY(tensor_array_write(array, i, parts.at[i], call->status));
    return call_forward(call, 0, call->in[3]);
}

static int shape_init(const OpNode *node, void *state, Status *status) {
    return attr_shape(node, attr_declared(node, "element_shape") ? "element_shape" : "element_shape_except0", state,
                      status);
}

/* With `indices` NULL it reads the first `count`. Reading none needs the `known` shape to say what the result is. */
static int read_many(TensorArray *array, Call *call, const Tensor *indices, int64_t count, const Shape *known,
                     Items *ret) {
    TRY(tensor_array_check_type(array, call->kernel->output_types[0], call->status));
    if (count == 0 && !shape_fully_known(known))
        return status_set(call->status, STATUS_UNIMPLEMENTED,
                          "Tensor array has size zero, but element shape %s is not fully defined", SHAPE_TEXT(known));
    TRY(items_resize(ret, count, call->status));
    for (int64_t i = 0; i < count; i++)
        if (!(ret->at[i] = tensor_array_read(array, indices ? tensor_index(indices, i) : i, call->status)))
            return -1;
    return 0;
}

static int gather(TensorArray *array, Call *call) {
    Shape *element = &array->spec.element_shape;
    TRY(shape_refine(element, call->state, call->status));
    TRY(tensor_check_rank(call->in[1], 1, "indices", call->status));
    ITEMS(chosen);
    TRY(read_many(array, call, call->in[1], call->in[1]->count, element, &chosen));
    return call_output_stacked(call, &chosen, chosen.count > 0 ? &chosen.at[0]->shape : element);
}

static int concat(TensorArray *array, Call *call) {
    Shape tail = *(Shape *)call->state;
    int64_t count = array->is_gradient && array->split_count >= 0 ? array->split_count : array->values.count;
    ITEMS(parts);
    TRY(read_many(array, call, NULL, count, &tail, &parts));
    if (parts.count > 0) {
        if (parts.at[0]->shape.rank == 0)
            return call_invalid(call, "Concat saw a scalar shape at index 0 but requires at least vectors");
        Shape first = shape_tail(&parts.at[0]->shape);
        TRY(shape_refine(&tail, &first, call->status));
    }
    return call_output_concatenated(call, &parts, &tail);
}

static int gradient_init(const OpNode *node, void *state, Status *status) {
    *(char **)state = attr_string(node, "source");
    return 0;
}

static void gradient_destroy(void *state) {
    g_free(*(char **)state);
}

static int setup_gradient(Resource *resource, Call *call) {
    Shape prefix = {0};
    if (call->n_in > 2) {
        TRY(tensor_to_shape(call->in[2], &prefix, call->status));
        TRY(shape_count(&prefix, call->status));
    }
    if (dtype_in(((TensorArray *)call->context)->spec.dtype, TYPES_REFERRING))
        resource_end_with_step(resource, call);
    return tensor_array_mirror((TensorArray *)resource, call->context, &prefix, call->status);
}

static int gradient(TensorArray *array, Call *call) {
    const char *source = *(char **)call->state;
    if (array->has_added)
        return call_invalid(call, "Cannot create a gradient, since multiple writes were performed to the same index");
    array->spec.dynamic_size = false;
    array->sources = array->sources ?: g_ptr_array_new_with_free_func(g_free);
    call_forward(call, 1, call->in[1]);
    guint found;
    if (g_ptr_array_find_with_equal_func(array->sources, source, g_str_equal, &found))
        return call_forward(call, 0, array->gradients.at[found]);
    call->context = array;
    _unref_ TensorArray *made = call_output_anonymous(call, &tensor_array_kind, setup_gradient);
    if (!made)
        return -1;
    TRY(items_append(&array->gradients, call->out[0], call->status));
    g_ptr_array_add(array->sources, g_strdup(source));
    return 0;
}

#define ACTION(function) .flags = OP_STATEFUL, .variant = &(const Action){function}, .cpu = action_cpu
#define GRADIENT \
    " -> grad_handle: resource, flow_out: float", "source: string", OP_STATE(char *, gradient_init), \
        .destroy = gradient_destroy, ACTION(gradient)

OP_TABLE({"TensorArrayV3", "size: int32 -> handle: resource, flow: float",
          "dtype: type; element_shape: shape = ?; dynamic_size: bool = false; clear_after_read: bool = true;"
          "identical_element_shapes: bool = false; tensor_array_name: string = ''",
          .flags = OP_STATEFUL, OP_STATE(TensorArraySpec, create_init), .cpu = create_cpu, .gpu = GPU_PASSES},
         {"TensorArrayCloseV3", "handle: resource ->", ACTION(close_array), .gpu = GPU_PASSES},
         {"TensorArraySizeV3", "handle: resource, flow_in: float -> size: int32", ACTION(size), .gpu = GPU_PASSES},
         {"TensorArrayWriteV3", "handle: resource, index: int32, value: T, flow_in: float -> flow_out: float",
          ACTION(write_one), .gpu = GPU_PASSES},
         {"TensorArrayReadV3", "handle: resource, index: int32, flow_in: float -> value: dtype", ACTION(read_one),
          .gpu = GPU_PASSES},
         {"TensorArrayScatterV3", "handle: resource, indices: int32, value: T, flow_in: float -> flow_out: float",
          ACTION(scatter), .gpu = GPU_ELEMENTWISE},
         {"TensorArraySplitV3", "handle: resource, value: T, lengths: int64, flow_in: float -> flow_out: float",
          ACTION(split), .gpu = GPU_ELEMENTWISE},
         {"TensorArrayGatherV3", "handle: resource, indices: int32, flow_in: float -> value: dtype",
          "element_shape: shape = ?", OP_STATE(Shape, shape_init), ACTION(gather), .gpu = GPU_CREATES},
         {"TensorArrayConcatV3", "handle: resource, flow_in: float -> value: dtype, lengths: int64",
          "element_shape_except0: shape = ?", OP_STATE(Shape, shape_init), ACTION(concat), .gpu = GPU_CREATES},
         {"TensorArrayGradV3", "handle: resource, flow_in: float" GRADIENT, .gpu = GPU_PASSES},
         {"TensorArrayGradWithShape", "handle: resource, flow_in: float, shape_to_prepend: int32" GRADIENT,
          .gpu = GPU_PASSES});
