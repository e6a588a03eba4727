#include "daemon/eager/routine.h"

#include "daemon/graph/boundary.h"
#include "daemon/graph/function.h"

typedef struct Compiler {
    const RoutineSpec *spec;
    Routine *routine;
    Graph *graph;
    Node *call;
    Node **results;
    Status *status;
} Compiler;

void routine_notify(const Routine *routine, const Component *component, EnqueueItem **items, size_t count) {
    EnqueueRequest request = ENQUEUE_REQUEST__INIT;
    request.context_id = routine->context_id;
    request.queue = items;
    request.n_queue = count;
    peer_notify(component->peer, EAGER_METHOD("Enqueue"), &request);
}

static void remove_component(const Routine *routine, const Component *component) {
    RemoveFunctionOp removal = REMOVE_FUNCTION_OP__INIT;
    removal.function_name = component_name(component);
    EnqueueItem item = {PROTOBUF_C_MESSAGE_INIT(&enqueue_item__descriptor), ENQUEUE_ITEM__ITEM_REMOVE_FUNCTION,
                        .remove_function = &removal};
    routine_notify(routine, component, &(EnqueueItem *){&item}, 1);
}

static void routine_destroy(Object *object) {
    Routine *routine = (Routine *)object;
    for (int i = 0; i < routine->n_components; i++) {
        if (routine->retired && routine->registered)
            remove_component(routine, &routine->components[i]);
        object_unref(routine->components[i].memory);
    }
    object_unref(routine->plan);
    object_unref(routine->view);
    arena_clear(&routine->arena);
    g_free(routine);
}

/* The request's memory is not kept, since it may come to hold the tensors of the answer. */
static NameAttrList *copy_call(const Operation *operation, Arena *arena, Status *status) {
    NameAttrList original = {PROTOBUF_C_MESSAGE_INIT(&name_attr_list__descriptor), operation->name, operation->n_attrs,
                             operation->attrs};
    grpc_byte_buffer *encoded = message_encode(&original.base, NULL, status);
    NameAttrList *copy = encoded ? message_decode(encoded, &name_attr_list__descriptor, arena, status) : NULL;
    grpc_byte_buffer_destroy(encoded);
    return copy;
}

/* ClusterCoordinator retries for ever on the words that a stock server has for an op that it does not know. They are
 * right only for a function, which a task that has just restarted may not have been sent yet. */
static int bind_node(const Compiler *compiler, Node *node) {
    if (node->def.signature || node_bind(compiler->graph, node, compiler->status) == 0)
        return 0;
    if (compiler->status->code != STATUS_NOT_FOUND)
        return status_blame_node(compiler->status, node->def.name);
    if (node == compiler->call && compiler->spec->operation->is_function)
        return status_set(compiler->status, STATUS_NOT_FOUND,
                          "'%s' is neither a type of a primitive operation nor a name of a function registered on %s",
                          node->def.op_name, compiler->spec->view->task);
    compiler->status->code = STATUS_UNIMPLEMENTED;
    return status_blame_node(compiler->status, node->def.name);
}

static int add_call(Compiler *compiler, const NameAttrList *called) {
    const RoutineSpec *spec = compiler->spec;
    Graph *graph = compiler->graph;
    /* Nodes are named after this one, and a function's name may have characters that stock refuses in a node's. */
    const char *name = op_find(called->name) ? called->name : "call";
    Node *call = compiler->call =
        graph_add_unbound(graph, &(OpNode){name, called->name, "", called->n_attr, called->attr});
    if (!call)
        return status_copy(compiler->status, &graph->failure);
    TRY(bind_node(compiler, call));
    if ((size_t)call->def.n_inputs != spec->operation->n_op_inputs)
        return status_invalid(compiler->status, "%s takes %d inputs, but was given %zu", called->name,
                              call->def.n_inputs, spec->operation->n_op_inputs);
    call->requested_device = spec->device->name;
    Edge *inputs = graph_add_arguments(graph, call, call->def.input_types, call->def.n_inputs, compiler->status);
    if (!inputs)
        return -1;
    for (int i = 0; i < call->def.n_inputs; i++) {
        node_set_device(inputs[i].node, spec->input_devices[i]);
        node_add_edge(graph, call, inputs[i]);
    }
    return graph->failure.code ? status_copy(compiler->status, &graph->failure) : 0;
}

static int inline_body(const Compiler *compiler, const NameAttrList *called, Body *body) {
    const Node *call = compiler->call;
    CallSite site = {call,
                     "",
                     called,
                     call->edges,
                     call->n_data,
                     call->def.input_types,
                     call->def.output_types,
                     call->def.n_outputs,
                     .keeps_names = true};
    TRY(function_inline(compiler->graph, &site, body, compiler->status));
    /* Whoever cut a component has pruned it, and lists none of its transfers as an effect. */
    if (compiler->spec->operation->is_component_function)
        GRAPH_FOREACH (node, compiler->graph)
            node->is_root |= node->inlined_from && (!node->def.op || (node->def.op->flags & OP_STATEFUL));
    return 0;
}

static int build_graph(Compiler *compiler) {
    Graph *graph = compiler->graph;
    Routine *routine = compiler->routine;
    const NameAttrList *called = copy_call(compiler->spec->operation, &graph->arena, compiler->status);
    if (!called || add_call(compiler, called) < 0)
        return -1;
    Node *call = compiler->call;
    Body body = {0};
    routine->is_function = !call->def.op;
    routine->n_outputs = call->def.n_outputs;
    if (routine->is_function)
        TRY(inline_body(compiler, called, &body));
    call->is_root = !routine->is_function;
    compiler->results =
        graph_add_results(graph, call, body.outputs, call->def.output_types, routine->n_outputs, compiler->status);
    return compiler->results ? 0 : -1;
}

/* A node that asks for no device inherits its caller's very string. */
static bool only_hands_on(const Compiler *compiler, const Node *node) {
    return node != compiler->call && (node->def.op->flags & OP_IDENTITY) &&
           node->requested_device == compiler->spec->device->name;
}

/* An output stays where it is made, as in TensorFlow. Nothing need wait for the function's effects on its behalf: the
 * answer waits for every task. */
static void place_result(const Compiler *compiler, Node *result) {
    Edge *source = &result->edges[0];
    for (; only_hands_on(compiler, source->node); *source = source->node->edges[0])
        for (int i = source->node->n_data; i < source->node->n_edges; i++)
            source->node->edges[i].node->is_root = true;
    node_set_device(result, source->node->device);
}

/* The handle of an anonymous resource means nothing once it has been to another task, as that node may be. */
static void bypass_identity_n(Graph *graph, Node *node) {
    for (int i = 0; i < node->n_data; i++)
        while (edge_type(node->edges[i]) == DT_RESOURCE && g_str_equal(node->edges[i].node->def.op_name, "IdentityN")) {
            Edge passed = node->edges[i];
            node->edges[i] = passed.node->edges[passed.index];
            node_add_control(graph, node, passed.node);
        }
}

static int place_and_lower(const Compiler *compiler) {
    Graph *graph = compiler->graph;
    const GPtrArray *devices = compiler->spec->view->roster->devices;
    TRY(graph_place(graph, devices, true, compiler->status));
    TRY(graph_sort(graph, compiler->status));
    TRY(graph_lower(graph, devices, true, compiler->status));
    GRAPH_FOREACH (node, graph) {
        TRY(bind_node(compiler, node));
        bypass_identity_n(graph, node);
    }
    for (int i = 0; i < compiler->routine->n_outputs; i++) {
        place_result(compiler, compiler->results[i]);
        compiler->routine->output_devices[i] = compiler->results[i]->device;
    }
    TRY(graph_sort(graph, compiler->status));
    TRY(graph_merge_duplicates(graph, compiler->status));
    return graph_skip_unused(graph, compiler->status);
}

static int add_components(Routine *routine, Graph **parts, int n_tasks, Status *status) {
    if (!(routine->components = arena_new(&routine->arena, Component, n_tasks - 1, status)))
        return -1;
    for (int task = 1; task < n_tasks; task++) {
        if (!parts[task])
            continue;
        Component *component = &routine->components[routine->n_components++];
        g_autofree char *name = g_strdup_printf("%s_part_%016" PRIx64, routine->name, random_id());
        component->peer = routine->view->roster->peers->pdata[task];
        TRY(component_export(component, parts[task], name, status));
    }
    return 0;
}

static int compile(Compiler *compiler, KernelCache *kernels) {
    Routine *routine = compiler->routine;
    Status *status = compiler->status;
    if (!(routine->name = arena_printf(&routine->arena, status, "%s", compiler->spec->operation->name)) ||
        arena_adopt(&compiler->graph->arena, object_ref(routine->view), object_unref, status) < 0 ||
        build_graph(compiler) < 0 ||
        !(routine->output_devices = arena_new(&routine->arena, const Device *, routine->n_outputs, status)))
        return -1;
    routine->work.targets = (Names){&routine->name, 1};
    TRY(place_and_lower(compiler));

    int n_tasks = (int)routine->view->roster->tasks->len;
    g_autoptr(GPtrArray) parts = g_ptr_array_new_with_free_func(object_unref);
    g_ptr_array_set_size(parts, n_tasks);
    TRY(graph_partition(compiler->graph, (Graph **)parts->pdata, n_tasks, status));
    if (parts->pdata[0] && !(routine->plan = plan_new(parts->pdata[0], kernels, routine->is_function, status)))
        return -1;
    if (routine->plan && (compiler->call->role == ROLE_SEND || compiler->call->role == ROLE_RECV))
        routine->transfer = routine->plan->instructions[0].kernel; /* Transfers are numbered first. */
    return add_components(routine, (Graph **)parts->pdata, n_tasks, status);
}

Routine *routine_new(const RoutineSpec *spec, Graph *graph, KernelCache *kernels, Status *status) {
    _unref_ Routine *routine = g_new(Routine, 1);
    *routine = (Routine){{1, routine_destroy}, .context_id = spec->context_id, .view = object_ref(spec->view)};
    return compile(&(Compiler){spec, routine, graph, .status = status}, kernels) < 0 ? NULL : g_steal_pointer(&routine);
}
