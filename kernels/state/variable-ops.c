/* Making, reading and replacing variables. Arithmetic on them is in kernels/train. */
#include "kernels/collections/arithmetic.h"
#include "kernels/state/variable.h"

typedef struct Named {
    Tensor *handle;
    Shape shape;
} Named;

static int named_init(const OpNode *node, void *state, Status *status) {
    Named *named = state;
    TRY(attr_shape(node, "shape", &named->shape, status));
    return (named->handle = handle_tensor_for_node(node, false, status)) ? 0 : -1;
}

static void named_destroy(void *state) {
    tensor_unref(((Named *)state)->handle);
}

static int var_handle_init(const OpNode *node, void *state, Status *status) {
    g_autofree char *debug_name = attr_string(node, "debug_name");
    TRY(named_init(node, state, status));
    Handle *handle = tensor_object(((Named *)state)->handle, 0);
    if (handle->anonymous && *debug_name) {
        g_free(handle->id.name);
        handle->id.name = g_steal_pointer(&debug_name);
    }
    return 0;
}

static int var_handle_cpu(Call *call) {
    return (call->out[0] = handle_tensor_for_run(((Named *)call->state)->handle, call->status)) ? 0 : -1;
}

static int setup_from_output(Resource *resource, Call *call) {
    ((Variable *)resource)->dtype = dtype_without_ref(call->kernel->output_types[0]);
    return 0;
}

static int setup_as_declared(Resource *resource, Call *call) {
    ((Variable *)resource)->declared = g_memdup2(&((Named *)call->state)->shape, sizeof(Shape));
    return setup_from_output(resource, call);
}

static int setup_from_value(Resource *resource, Call *call) {
    ((Variable *)resource)->dtype = call->in[1]->dtype;
    return 0;
}

static int variable_cpu(Call *call) {
    return call_output_ref(call, tensor_object(((Named *)call->state)->handle, 0), &variable_kind, setup_as_declared);
}

typedef struct Temporary {
    Variable variable;
    atomic_bool destroyed;
} Temporary;

typedef struct TemporaryNode {
    char *name;
    Shape shape;
} TemporaryNode;

static void temporary_clear(Resource *resource) {
    variable_kind.clear(resource);
}

static const ResourceKind temporary_kind = {"temporary variable", sizeof(Temporary), temporary_clear};

static int temporary_init(const OpNode *node, void *state, Status *status) {
    TemporaryNode *temporary = state;
    temporary->name = attr_string(node, "var_name");
    if (!attr_declared(node, "shape"))
        return 0;
    TRY(attr_shape(node, "shape", &temporary->shape, status));
    return shape_count(&temporary->shape, status) < 0 ? -1 : 0;
}

static void temporary_destroy(void *state) {
    g_free(((TemporaryNode *)state)->name);
}

static int setup_temporary(Resource *resource, Call *call) {
    Variable *variable = (Variable *)resource;
    setup_from_output(resource, call);
    variable->value = tensor_zeros(variable->dtype, &((TemporaryNode *)call->state)->shape, call->status);
    return variable->value ? 0 : -1;
}

static int temporary_cpu(Call *call) {
    const char *name = ((TemporaryNode *)call->state)->name;
    _unref_ Handle *handle = handle_new(call->kernel->device, "", *name ? name : call->kernel->name);
    handle->anonymous = true;
    return call_output_ref(call, handle, &temporary_kind, setup_temporary);
}

/* It goes with the last ref to it, so this has only to read it. Inlining puts a prefix before a node's name. */
static int destroy_temporary_cpu(Call *call) {
    const char *name = ((TemporaryNode *)call->state)->name;
    Temporary *temporary = tensor_object(call->in[0], 0);
    const Resource *resource = &temporary->variable.resource;
    if (resource->kind != &temporary_kind || !g_str_has_suffix(resource->id.name, name) ||
        atomic_exchange(&temporary->destroyed, true))
        return status_set(call->status, STATUS_NOT_FOUND, "There is no temporary variable '%s'", name);
    return (call->out[0] = variable_read(&temporary->variable, call->kernel->output_types[0], call->status)) ? 0 : -1;
}

static int assign_init(const OpNode *node, void *state, Status *status) {
    *(bool *)state = attr_bool(node, "validate_shape");
    return 0;
}

static int assign_cpu(Call *call) {
    _unref_ Variable *variable = call_variable(call, 0, setup_from_value);
    if (!variable)
        return -1;
    TRY(variable_assign(variable, call->in[1], *(bool *)call->state, call->status));
    return call->n_out > 0 ? call_forward(call, 0, call->in[0]) : 0;
}

static Tensor *read_input(Call *call, int index, DType dtype) {
    _unref_ Variable *variable = call_variable(call, index, NULL);
    return variable ? variable_value(variable, dtype, call->status) : NULL;
}

static int read_cpu(Call *call) {
    if (call->n_in != call->n_out)
        return call_invalid(call, "There are %d variables but %d types", call->n_in, call->n_out);
    for (int i = 0; i < call->n_out; i++)
        if (!(call->out[i] = read_input(call, i, call->kernel->output_types[i])))
            return -1;
    return 0;
}

static int is_initialized_cpu(Call *call) {
    _cleanup_(tensor_unrefp) Tensor *value = read_input(call, 0, DT_INVALID);
    if (!value && call->status->code != STATUS_FAILED_PRECONDITION)
        return -1;
    status_clear(call->status);
    if (!call_output(call, 0, SHAPE()))
        return -1;
    *(bool *)call->out[0]->data = value != NULL;
    return 0;
}

static int variable_shape_cpu(Call *call) {
    VARIABLE_ACCESS(access);
    TRY(variable_borrow(call, DT_INVALID, &access));
    const Shape *shape = &access.values[0]->shape;
    if (!call_output(call, 0, SHAPE(shape->rank)))
        return -1;
    for (int i = 0; i < shape->rank; i++) {
        if (call->out[0]->dtype == DT_INT32 && shape->dims[i] > INT32_MAX)
            return call_invalid(call, "Shape %s does not fit int32", SHAPE_TEXT(shape));
        tensor_set_index(call->out[0], i, shape->dims[i]);
    }
    return 0;
}

static int destroy_init(const OpNode *node, void *state, Status *status) {
    *(bool *)state = attr_bool(node, "ignore_lookup_error");
    return 0;
}

static int destroy_cpu(Call *call) {
    Handle *handle = handle_from_tensor(call->in[0], call->status);
    if (!handle || (handle_delete(handle, call) < 0 && !*(bool *)call->state))
        return -1;
    status_clear(call->status);
    return 0;
}

static int count_up_init(const OpNode *node, void *state, Status *status) {
    *(int64_t *)state = attr_int(node, "limit");
    return 0;
}

static int count_up_cpu(Call *call) {
    VARIABLE_ACCESS(access);
    TRY(variable_update(call, 1, call->kernel->output_types[0], &access));
    TRY(tensor_check_rank(access.values[0], 0, "The counter", call->status));
    int64_t count = tensor_index(access.values[0], 0), limit = *(int64_t *)call->state;
    if (count >= limit)
        return status_set(call->status, STATUS_OUT_OF_RANGE, "Reached limit of %" PRId64, limit);
    if (!call_output(call, 0, SHAPE()))
        return -1;
    tensor_set_index(call->out[0], 0, count);
    tensor_set_index(access.values[0], 0, count + 1);
    return 0;
}

/* Reads never copy here, so there is nothing to disable. */
static int disable_copy_on_read_cpu(Call *call) {
    _unref_ Variable *variable = call_variable(call, 0, NULL);
    return variable ? 0 : -1;
}

#define NAMED .flags = OP_STATEFUL, OP_STATE(Named, named_init), .destroy = named_destroy
#define TEMPORARY .flags = OP_STATEFUL, OP_STATE(TemporaryNode, temporary_init), .destroy = temporary_destroy
#define SHARING "container: string = ''; shared_name: string = ''"

OP_TABLE(
    {"Variable", "-> ref: ref dtype", "shape: shape;" SHARING, NAMED, .cpu = variable_cpu, .gpu = GPU_PASSES},
    {"VariableV2", "-> ref: ref dtype", "shape: shape;" SHARING, NAMED, .cpu = variable_cpu, .gpu = GPU_PASSES},
    {"VarHandleOp", "-> resource: resource",
     "debug_name: string = ''; dtype: type; shape: shape; allowed_devices: list(string) = [];" SHARING,
     .flags = OP_STATEFUL, OP_STATE(Named, var_handle_init), .destroy = named_destroy, .cpu = var_handle_cpu,
     .gpu = GPU_PASSES},
    {"TemporaryVariable", "-> ref: ref dtype", "shape: shape; var_name: string = ''", TEMPORARY, .cpu = temporary_cpu},
    {"DestroyTemporaryVariable", "ref: ref T -> value: T", "var_name: string", TEMPORARY, .cpu = destroy_temporary_cpu},
    {"Assign", "ref: ref T, value: T -> output_ref: ref T", "validate_shape: bool = true; use_locking: bool = true",
     .flags = OP_STATEFUL | OP_WRITES, OP_STATE(bool, assign_init), .cpu = assign_cpu, .gpu = GPU_ELEMENTWISE},
    {"AssignVariableOp", "resource: resource, value: dtype ->", "validate_shape: bool = false",
     .flags = OP_STATEFUL | OP_WRITES, OP_STATE(bool, assign_init), .cpu = assign_cpu, .gpu = GPU_ELEMENTWISE},
    {"ReadVariableOp", "resource: resource -> value: dtype", .flags = OP_STATEFUL, .cpu = read_cpu, .gpu = GPU_PASSES},
    {"_ReadVariablesOp", "resources: N * resource -> values: dtypes[]", .flags = OP_STATEFUL, .cpu = read_cpu,
     .gpu = GPU_PASSES},
    {"IsVariableInitialized", "ref: ref dtype -> is_initialized: bool", .flags = OP_STATEFUL, .cpu = is_initialized_cpu,
     .gpu = GPU_PASSES},
    {"VarIsInitializedOp", "resource: resource -> is_initialized: bool", .flags = OP_STATEFUL,
     .cpu = is_initialized_cpu, .gpu = GPU_PASSES},
    {"VariableShape", "input: resource -> output: out_type", "out_type: index = int32", .flags = OP_STATEFUL,
     .cpu = variable_shape_cpu, .gpu = GPU_PASSES},
    {"DestroyResourceOp", "resource: resource ->", "ignore_lookup_error: bool = true", .flags = OP_STATEFUL | OP_WRITES,
     OP_STATE(bool, destroy_init), .cpu = destroy_cpu, .gpu = GPU_PASSES},
    {"DisableCopyOnRead", "resource: resource ->", .flags = OP_STATEFUL, .cpu = disable_copy_on_read_cpu,
     .gpu = GPU_PASSES},
    {"CountUpTo", "ref: ref T -> output: T", "limit: int", TYPES_INDEX, OP_STATEFUL | OP_WRITES,
     OP_STATE(int64_t, count_up_init), .cpu = count_up_cpu},
    {"ResourceCountUpTo", "resource: resource -> output: T", "limit: int", TYPES_INDEX, OP_STATEFUL | OP_WRITES,
     OP_STATE(int64_t, count_up_init), .cpu = count_up_cpu});
