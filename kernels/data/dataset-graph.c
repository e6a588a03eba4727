#include "kernels/data/dataset-graph.h"

#include "common/proto.h"
#include "kernels/data/options.h"
#include "kernels/lookup/table.h"
#include "kernels/tensor-proto.h"

/* That of TensorFlow 2.19. */
#define GRAPH_PRODUCER 2129
#define MOST_OWN_ATTRS 4

/* After a failure the functions that add to the graph do nothing and accept NULLs, so only the end checks. */
typedef struct Export {
    Arena arena;
    Status *status;
    GPtrArray *nodes, *functions;
    GHashTable *made; /* Dataset or Resource -> NodeDef */
} Export;

static NodeDef *add_node(Export *export, const char *op, size_t n_inputs, size_t n_attrs) {
    Arena *arena = &export->arena;
    NodeDef *node = export->status->code ? NULL : proto_new(arena, node_def, export->status);
    if (!node || !(node->name = arena_printf(arena, export->status, "%s/_%u", op + (*op == '_'), export->nodes->len)) ||
        !(node->input = arena_new(arena, const char *, n_inputs, export->status)) ||
        !(node->attr = proto_new_list(arena, attr, n_attrs, export->status)))
        return NULL;
    node->op = op;
    g_ptr_array_add(export->nodes, node);
    return node;
}

static NodeDef *add_input(NodeDef *node, const NodeDef *input) {
    if (node && input)
        node->input[node->n_input++] = input->name;
    return node;
}

static void add_attr(Export *export, NodeDef *node, const char *key, AttrValue value) {
    AttrValue *copy = node ? proto_new(&export->arena, attr_value, export->status) : NULL;
    if (!copy)
        return;
    value.base = copy->base;
    *copy = value;
    node->attr[node->n_attr]->key = key;
    node->attr[node->n_attr++]->value = copy;
}

#define VALUE(kind, field, ...) ((AttrValue){.value_case = ATTR_VALUE__VALUE_##kind, .field = __VA_ARGS__})

static NodeDef *add_typed(Export *export, const char *op, size_t n_inputs, const char *attr, DType dtype) {
    NodeDef *node = add_node(export, op, n_inputs, MOST_OWN_ATTRS);
    add_attr(export, node, attr, VALUE(TYPE, type, (int32_t)dtype));
    return node;
}

static NodeDef *add_const(Export *export, Tensor *tensor) {
    TensorProto *proto = tensor ? tensor_to_proto(tensor, &export->arena, export->status) : NULL;
    NodeDef *node = proto ? add_typed(export, "Const", 0, "dtype", tensor->dtype) : NULL;
    add_attr(export, node, "value", VALUE(TENSOR, tensor, proto));
    return node;
}

static NodeDef *add_dataset(Export *export, const Dataset *dataset);

static NodeDef *add_datasets(Export *export, const Tensor *tensor) {
    NodeDef *pack = add_typed(export, "Pack", tensor->count, "T", DT_VARIANT);
    add_attr(export, pack, "N", VALUE(I, i, tensor->count));
    for (int64_t i = 0; pack && i < tensor->count; i++)
        if (dataset_at(tensor, i))
            add_input(pack, add_dataset(export, dataset_at(tensor, i)));
        else
            status_invalid(export->status, "A tensor mixes datasets with other variants");
    if (tensor->shape.rank == 1)
        return pack;
    _cleanup_(tensor_unrefp) Tensor *shape = tensor_new(DT_INT32, SHAPE(tensor->shape.rank), export->status);
    for (int i = 0; shape && i < tensor->shape.rank; i++)
        tensor_set_index(shape, i, tensor->shape.dims[i]);
    return add_input(add_input(add_typed(export, "Reshape", 2, "T", DT_VARIANT), pack), add_const(export, shape));
}

/* The handle, once `filling` has run. */
static NodeDef *add_filled(Export *export, const NodeDef *handle, const NodeDef *filling) {
    NodeDef *filled = add_input(add_typed(export, "Identity", 2, "T", DT_RESOURCE), handle);
    if (filling && filled)
        filled->input[filled->n_input++] = arena_printf(&export->arena, export->status, "^%s", filling->name);
    return filled;
}

static NodeDef *add_variable(Export *export, Variable *variable) {
    _cleanup_(tensor_unrefp) Tensor *value = variable_read(variable, DT_INVALID, export->status);
    NodeDef *handle = value ? add_typed(export, "VarHandleOp", 0, "dtype", value->dtype) : NULL;
    if (!handle)
        return NULL;
    add_attr(export, handle, "shape",
             VALUE(SHAPE, shape, shape_to_proto(&value->shape, &export->arena, export->status)));
    add_attr(export, handle, "shared_name", VALUE(S, s, {strlen(ANONYMOUS_NAME), (uint8_t *)ANONYMOUS_NAME}));
    NodeDef *assign = add_input(add_typed(export, "AssignVariableOp", 2, "dtype", value->dtype), handle);
    add_input(assign, add_const(export, value));
    return add_filled(export, handle, assign);
}

static NodeDef *add_table(Export *export, Table *table) {
    RESOURCE_LOCKED(&table->ref.resource);
    const Buckets *buckets = &table->buckets;
    DType key_type = buckets->layout.key_type, value_type = buckets->layout.value_type;
    _cleanup_(tensor_unrefp) Tensor *keys = tensor_new(key_type, SHAPE(buckets->used), export->status);
    _cleanup_(tensor_unrefp) Tensor *values = tensor_new(value_type, SHAPE(buckets->used), export->status);
    if (!keys || !values)
        return NULL;
    buckets_list(buckets, keys, values);
    NodeDef *handle = add_typed(export, "AnonymousHashTable", 0, "key_dtype", key_type);
    add_attr(export, handle, "value_dtype", VALUE(TYPE, type, (int32_t)value_type));
    NodeDef *import = add_input(add_typed(export, "LookupTableImportV2", 3, "Tin", key_type), handle);
    add_attr(export, import, "Tout", VALUE(TYPE, type, (int32_t)value_type));
    add_input(import, add_const(export, keys));
    add_input(import, add_const(export, values));
    return add_filled(export, handle, import);
}

static bool is_filled_table(Resource *resource) {
    if (!resource || resource->kind != &table_kind)
        return false;
    RESOURCE_LOCKED(resource);
    return ((Table *)resource)->style == TABLE_STATIC && ((Table *)resource)->buckets.used > 0;
}

/* Static tables and anonymous variables are copied. Anything else goes by name, and is found only on this task. */
static NodeDef *add_handle(Export *export, Tensor *tensor, Handle *handle) {
    if (handle->anonymous && g_str_has_prefix(handle->id.name, "Dummy") && op_find(handle->id.name))
        return add_node(export, op_find(handle->id.name)->name, 0, 0);
    g_mutex_lock(&handle->lock);
    _unref_ Resource *resource = object_ref(handle->resolved);
    g_mutex_unlock(&handle->lock);
    NodeDef *node = g_hash_table_lookup(export->made, resource);
    if (node)
        return node;
    if (is_filled_table(resource))
        node = add_table(export, (Table *)resource);
    else if (!handle->anonymous)
        return add_const(export, tensor);
    else if (resource && resource->kind == &variable_kind)
        node = add_variable(export, (Variable *)resource);
    else
        status_set(export->status, STATUS_FAILED_PRECONDITION, "It uses the %s '%s', which has no shared name",
                   resource ? resource->kind->name : "resource", handle->id.name);
    g_hash_table_insert(export->made, resource, node);
    return node;
}

static NodeDef *add_tensor(Export *export, Tensor *tensor) {
    if (tensor->count > 0 && dataset_at(tensor, 0))
        return tensor->shape.rank == 0 ? add_dataset(export, dataset_at(tensor, 0)) : add_datasets(export, tensor);
    Handle *handle = tensor->dtype == DT_RESOURCE && tensor->count == 1 ? tensor_object(tensor, 0) : NULL;
    return handle ? add_handle(export, tensor, handle) : add_const(export, tensor);
}

static NodeDef *add_dataset(Export *export, const Dataset *dataset) {
    NodeDef *node = g_hash_table_lookup(export->made, dataset);
    const OpNode *def = &dataset->node->def;
    if (node || strand_check(export->status) < 0 ||
        !(node = add_node(export, dataset->kernel->op->name, dataset->inputs.count, def->signature->n_attr)))
        return node;
    g_hash_table_insert(export->made, (void *)dataset, node);
    for (size_t i = 0; i < def->signature->n_attr; i++)
        add_attr(export, node, def->signature->attr[i]->name, *attr_find(def, def->signature->attr[i]->name));
    for (int i = 0; i < dataset->node->n_functions; i++)
        function_list_reachable(dataset->node->functions[i], export->functions);
    for (int64_t i = 0; i < dataset->inputs.count; i++)
        add_input(node, add_tensor(export, dataset->inputs.at[i]));
    return node;
}

/* A copy whose nodes name no task, since another may run it. */
static FunctionDef *without_tasks(Export *export, const FunctionDef *function) {
    FunctionDef *copy = arena_new(&export->arena, FunctionDef, 1, export->status);
    NodeDef **nodes = proto_new_list(&export->arena, node_def, function->n_node_def, export->status);
    if (!copy || !nodes)
        return NULL;
    *copy = *function;
    copy->node_def = nodes;
    for (size_t i = 0; i < function->n_node_def; i++) {
        *nodes[i] = *function->node_def[i];
        nodes[i]->device = strstr(nodes[i]->device, "/device:") ?: "";
    }
    return copy;
}

static String *pack_graph(Export *export) {
    g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
    FunctionDefLibrary library = FUNCTION_DEF_LIBRARY__INIT;
    library.function = (FunctionDef **)export->functions->pdata;
    for (size_t i = 0; i < export->functions->len; i++)
        if (g_hash_table_add(names, (char *)library.function[i]->signature->name))
            library.function[library.n_function++] = without_tasks(export, library.function[i]);
    VersionDef versions = VERSION_DEF__INIT;
    versions.producer = GRAPH_PRODUCER;
    GraphDef graph = GRAPH_DEF__INIT;
    graph.n_node = export->nodes->len;
    graph.node = (NodeDef **)export->nodes->pdata;
    graph.library = &library;
    graph.versions = &versions;
    if (export->status->code)
        return NULL;
    size_t size = protobuf_c_message_get_packed_size(&graph.base);
    if (size > INT32_MAX) {
        status_set(export->status, STATUS_RESOURCE_EXHAUSTED, "Its %zu bytes are over protobuf's limit of 2 GiB", size);
        return NULL;
    }
    String *bytes = string_new(NULL, size, export->status);
    if (bytes)
        protobuf_c_message_pack(&graph.base, (uint8_t *)bytes->data);
    return bytes;
}

String *dataset_to_graph(const Dataset *dataset, Status *status) {
    g_autoptr(GPtrArray) nodes = g_ptr_array_new();
    g_autoptr(GPtrArray) functions = g_ptr_array_new();
    g_autoptr(GHashTable) made = g_hash_table_new(NULL, NULL);
    Export export = {.status = status, nodes, functions, made};
    NodeDef *last = add_dataset(&export, dataset);
    NodeDef *result = add_input(add_typed(&export, "_Retval", 1, "T", DT_VARIANT), last);
    add_attr(&export, result, "index", VALUE(I, i, 0));
    if (result)
        result->name = "dataset";
    String *bytes = pack_graph(&export);
    arena_clear(&export.arena);
    if (!bytes)
        status_prefix(status, "Cannot serialise the dataset");
    return bytes;
}

Tensor *dataset_from_graph(const String *graph, const char *device, const FunctionScope *scope, Status *status) {
    _unref_ Plan *plan = plan_from_graph(graph, device, status);
    _cleanup_(tensor_unrefp) Tensor *result = NULL;
    if (plan && plan_run(plan, scope, NULL, 0, &(Items){0}, &result, status) == 0 &&
        dataset_from_tensor(result, status))
        return g_steal_pointer(&result);
    status_prefix(status, "Cannot make a dataset from the graph");
    return NULL;
}

static int to_graph_init(const OpNode *node, void *state, Status *status) {
    *(StatePolicy *)state = attr_declared(node, "allow_stateful")
                                ? (attr_bool(node, "allow_stateful") ? STATE_WARN : STATE_FAIL)
                                : (StatePolicy)attr_int(node, "external_state_policy");
    return 0;
}

static int to_graph(Call *call) {
    const Dataset *dataset = dataset_from_tensor(call->in[0], call->status);
    if (!dataset || options_check_state(dataset, *(StatePolicy *)call->state, call->status) < 0)
        return -1;
    String *graph = dataset_to_graph(dataset, call->status);
    return graph && (call->out[0] = scalar_of_object(DT_STRING, graph, call->status)) ? 0 : -1;
}

static int to_graph_cpu(Call *call) {
    return call_on_strand(call, "its dataset to be serialised", to_graph);
}

static int from_graph(Call *call) {
    _unref_ PlanCache *plans = plan_cache_new();
    FunctionScope scope = call_scope(call, plans);
    call->out[0] = dataset_from_graph(tensor_object(call->in[0], 0), call->kernel->device, &scope, call->status);
    return call->out[0] ? 0 : -1;
}

static int from_graph_cpu(Call *call) {
    TRY(tensor_check_rank(call->in[0], 0, "graph_def", call->status));
    return call_on_strand(call, "its dataset to be made", from_graph);
}

#define TO_GRAPH(attrs) \
    SOURCE " -> graph: string", attrs "; strip_device_assignment: bool = false", \
        .flags = OP_BLOCKS, OP_STATE(StatePolicy, to_graph_init), .cpu = to_graph_cpu

OP_TABLE({"DatasetToGraph", TO_GRAPH("stateful_whitelist: list(string) = []; allow_stateful: bool = false")},
         {"DatasetToGraphV2", TO_GRAPH("external_state_policy: int = 0")},
         {"DatasetFromGraph", "graph_def: string -> handle: variant", .flags = OP_BLOCKS, .cpu = from_graph_cpu});
