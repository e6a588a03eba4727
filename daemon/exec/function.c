/* Plans and runs the functions that kernels call; see kernels/function.h. */
#include "daemon/graph/function.h"
#include "common/limits.h"

#include "daemon/exec/library.h"
#include "daemon/exec/step.h"
#include "daemon/graph/boundary.h"
#include "daemon/rpc/message.h"
#include "kernels/function.h"

struct PlanCache {
    Object object;
    GMutex lock;
    GHashTable *plans; /* Function -> Plan */
};

static void library_destroy(Object *object) {
    object_unref(((Library *)object)->graph);
    g_free(object);
}

Library *library_new(Graph *graph) {
    Library *library = g_new(Library, 1);
    *library = (Library){{1, library_destroy}, graph_new(graph)};
    g_hash_table_unref(library->graph->functions);
    library->graph->functions = g_hash_table_new(g_str_hash, g_str_equal);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, graph->functions);
    for (void *name, *def; g_hash_table_iter_next(&iterator, &name, &def);)
        g_hash_table_insert(library->graph->functions, name, def);
    return library;
}

const FunctionDef *library_find(const Library *library, const char *name) {
    return g_hash_table_lookup(library->graph->functions, name);
}

static void plan_cache_destroy(Object *object) {
    g_clear_pointer(&((PlanCache *)object)->plans, g_hash_table_destroy);
    g_free(object);
}

PlanCache *plan_cache_new(void) {
    PlanCache *cache = g_new(PlanCache, 1);
    *cache = (PlanCache){{1, plan_cache_destroy}};
    return cache;
}

static void device_free(void *device) {
    g_free(((Device *)device)->name);
    g_free(device);
}

/* Takes the unsorted graph's roots. */
static Plan *plan_on_device(Graph *graph, const char *name, Status *status) {
    /* Its parts are left open, so it suits whatever device a node asks for. */
    Device *device = g_memdup2(&(Device){g_strdup(name), DEVICE_NAME_OPEN}, sizeof *device);
    g_autoptr(GPtrArray) devices = g_ptr_array_new();
    g_ptr_array_add(devices, device);
    if (arena_adopt(&graph->arena, device, device_free, status) < 0 || graph_sort(graph, status) < 0 ||
        graph_lower(graph, devices, true, status) < 0)
        return NULL;
    GRAPH_FOREACH (node, graph)
        node_set_device(node, device);
    _unref_ KernelCache *kernels = kernel_cache_new();
    return plan_new(graph, kernels, true, status);
}

static int add_body(Graph *graph, const Function *function, Status *status) {
    const OpNode *bound = &function->bound;
    Node *caller = graph_add_unbound(graph, &(OpNode){bound->name, "NoOp"});
    Edge *inputs = graph_add_arguments(graph, caller, bound->input_types, bound->n_inputs, status);
    if (!inputs)
        return -1;
    CallSite site = {caller, "", function->named, inputs, bound->n_inputs, bound->input_types, NULL, bound->n_outputs};
    Body body;
    TRY(function_inline(graph, &site, &body, status));
    if (!graph_add_results(graph, caller, body.outputs, bound->output_types, bound->n_outputs, status))
        return -1;
    if (body.effects)
        body.effects->is_root = true;
    return 0;
}

static guint function_hash(const void *function) {
    return g_direct_hash(((const Function *)function)->def);
}

static bool have_fixed_types(ArgDef *const *arguments, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (*arguments[i]->type_attr || *arguments[i]->number_attr || *arguments[i]->type_list_attr)
            return false;
    return true;
}

/* Arguments may name attributes that the signature does not declare. */
static bool is_generic(const OpDef *signature) {
    return signature->n_attr > 0 || !have_fixed_types(signature->input_arg, signature->n_input_arg) ||
           !have_fixed_types(signature->output_arg, signature->n_output_arg);
}

/* Each level of a recursion has a Function of its own, and they must share a plan. */
static gboolean function_equal(const void *first, const void *second) {
    const Function *a = first, *b = second;
    return a->def == b->def && (a->named == b->named || !is_generic(a->def->signature));
}

Plan *function_plan(const Function *function, PlanCache *cache, Status *status) {
    LOCKED(&cache->lock);
    cache->plans = cache->plans ?: g_hash_table_new_full(function_hash, function_equal, g_free, object_unref);
    Plan *plan = g_hash_table_lookup(cache->plans, function);
    if (plan)
        return plan;
    _unref_ Graph *graph = graph_new(function->library->graph);
    if (add_body(graph, function, status) < 0 || !(plan = plan_on_device(graph, function->bound.device, status)))
        return NULL;
    /* The key is no reference, since a Function may own the cache. The plan keeps its library's memory alive. */
    g_hash_table_insert(cache->plans, g_memdup2(function, sizeof *function), plan);
    return plan;
}

static int import_with_one_result(Graph *graph, const String *bytes, Status *status) {
    _unref_ MessageMemory *memory = message_memory_new();
    grpc_slice slice = grpc_slice_from_static_buffer(string_data(bytes), string_size(bytes));
    grpc_byte_buffer *buffer = grpc_raw_byte_buffer_create(&slice, 1);
    const GraphDef *def = message_decode(buffer, &graph_def__descriptor, &memory->arena, status);
    grpc_byte_buffer_destroy(buffer);
    if (!def)
        return -1;
    TRY(graph_import(graph, def, memory, status));
    int results = 0;
    GRAPH_FOREACH (node, graph)
        if ((node->is_root = node->role == ROLE_RETVAL))
            results += attr_int(&node->def, "index") == 0 ? 1 : 2;
    return results == 1 ? 0 : status_invalid(status, "The graph must have one _Retval node, with index 0");
}

Plan *plan_from_graph(const String *bytes, const char *device, Status *status) {
    _unref_ Graph *graph = graph_new(NULL);
    return import_with_one_result(graph, bytes, status) < 0 ? NULL : plan_on_device(graph, device, status);
}

int plan_run(Plan *plan, const FunctionScope *scope, Tensor **arguments, int n_arguments, const Items *borrowed,
             Tensor **results, Status *status) {
    FunctionScope inner = {scope->containers, scope->plans, scope->depth + 1};
    _unref_ Step *step = NULL;
    if (limit_check(LIMIT_CALL_DEPTH, inner.depth, status) == 0 && strand_check(status) == 0)
        step = step_new(plan, &(StepOptions){.scope = &inner}, n_arguments + borrowed->count, status);
    for (int i = 0; i < n_arguments; i++)
        if (step)
            step->arguments[i] = g_steal_pointer(&arguments[i]);
        else
            tensor_unref(g_steal_pointer(&arguments[i]));
    if (!step)
        return -1;
    for (int i = 0; i < borrowed->count; i++)
        step->arguments[n_arguments + i] = tensor_ref(borrowed->at[i]);
    return step_run_on_strand(step, results, status);
}
