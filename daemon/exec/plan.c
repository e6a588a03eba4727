#include "daemon/exec/plan.h"

#include "daemon/exec/frame-id.h"
#include "daemon/exec/library.h"
#include "daemon/exec/numbering.h"

struct KernelCache {
    Object object;
    GMutex lock;
    GHashTable *kernels;
};

static void kernel_cache_destroy(Object *object) {
    g_hash_table_destroy(((KernelCache *)object)->kernels);
    g_free(object);
}

KernelCache *kernel_cache_new(void) {
    KernelCache *cache = g_new0(KernelCache, 1);
    cache->object = (Object){1, kernel_cache_destroy};
    cache->kernels = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, object_unref);
    return cache;
}

/* Masters that share a worker's legacy session may use one name for different nodes. */
static char *cache_key(const OpNode *def) {
    g_autoptr(GChecksum) attrs = g_checksum_new(G_CHECKSUM_SHA256);
    for (size_t i = 0; i < def->signature->n_attr; i++) {
        const ProtobufCMessage *value = &attr_find(def, def->signature->attr[i]->name)->base;
        size_t size = protobuf_c_message_get_packed_size(value);
        g_autofree uint8_t *bytes = g_malloc(size + 1);
        protobuf_c_message_pack(value, bytes);
        bytes[size] = 0; /* No field starts with it. */
        g_checksum_update(attrs, bytes, (gssize)size + 1);
    }
    return g_strjoin(" ", g_checksum_get_string(attrs), def->op_name, def->device, def->name, NULL);
}

static Kernel *kernel_for(const Node *node, KernelCache *cache, Status *status) {
    if (node->role != ROLE_KERNEL || !(node->def.op->flags & OP_STATEFUL) || node->def.op->state_size == 0)
        return kernel_new(&node->def, status);
    g_autofree char *key = cache_key(&node->def);
    LOCKED(&cache->lock);
    Kernel *kernel = g_hash_table_lookup(cache->kernels, key);
    if (!kernel && (kernel = kernel_new(&node->def, status)))
        g_hash_table_insert(cache->kernels, g_steal_pointer(&key), kernel);
    return object_ref(kernel);
}

static int prepare_graph(Graph *graph, bool optimize, Status *status) {
    GRAPH_FOREACH (node, graph)
        if (!node->def.signature && node_bind(graph, node, status) < 0)
            return status_blame_node(status, node->def.name);
    TRY(graph_check_edges(graph, status));
    GRAPH_FOREACH (node, graph)
        if (node_has_body(node))
            return status_set(status, STATUS_INTERNAL, "The function of node '%s' was not inlined", node->def.name);
    /* The optimiser will drop the Identity that tells a variable's value from the variable. */
    GRAPH_FOREACH (node, graph)
        if (node->role == ROLE_SEND && dtype_is_ref(edge_type(node->edges[0])))
            node_set_attrs(graph, node, ATTRS(ATTR_BOOL(SENDS_REF_ATTR, true)));
    if (!optimize)
        return 0;
    TRY(graph_optimize(graph, status));
    TRY(graph_merge_duplicates(graph, status));
    TRY(graph_skip_unused(graph, status));
    TRY(graph_fuse_loops(graph, status));
    TRY(graph_loosen_controls(graph, status));
    TRY(graph_fuse(graph, status));
    return graph_fuse_elementwise(graph, status);
}

static int read_operand(Plan *plan, const Node *node, Instruction *instruction, Status *status) {
    switch (node->role) {
    case ROLE_ARG:
    case ROLE_RETVAL: {
        int64_t index = attr_int(&node->def, "index");
        if (index < 0 || index >= OP_NODE_MAX_ARITY)
            return status_invalid(status, "The index %" PRId64 " is out of range", index);
        instruction->operand = (int)index;
        if (node->role == ROLE_RETVAL)
            plan->n_results = MAX(plan->n_results, instruction->operand + 1);
        return 0;
    }
    case ROLE_ENTER:
        instruction->entered_frame = node->output_frame->id;
        instruction->every_iteration = attr_bool(&node->def, "is_constant");
        G_GNUC_FALLTHROUGH;
    case ROLE_EXIT:
    case ROLE_NEXT_ITERATION: instruction->operand = plan->n_slots++; return 0;
    default: return 0;
    }
}

static int fill_instruction(Plan *plan, Node *node, KernelCache *kernels, Status *status) {
    if (node->role == ROLE_CONST && !node_constant(plan->graph, node, status))
        return -1;
    if (node_is_immediate(node))
        return 0;
    if (node->def.op->flags & OP_CALLS)
        node->def.library = plan->library = plan->library ?: library_new(plan->graph);
    Kernel *kernel = kernel_for(node, kernels, status);
    if (!kernel || arena_adopt(&plan->arena, kernel, object_unref, status) < 0)
        return -1;
    if (node->def.n_inputs > INT32_MAX / 2 - plan->n_slots)
        return status_set(status, STATUS_RESOURCE_EXHAUSTED, "The graph has too many edges");
    Instruction *instruction = &plan->instructions[node->mark];
    *instruction = (Instruction){
        .role = node->role,
        .flags = node->def.op->flags,
        .frame = node->frame->id,
        .first_slot = plan->n_slots,
        .n_inputs = node->def.n_inputs,
        .n_outputs = node->def.n_outputs,
        .kernel = kernel,
        .value = node->value,
    };
    plan->n_slots += instruction->n_inputs;
    plan->most_outputs = MAX(plan->most_outputs, instruction->n_outputs);
    return read_operand(plan, node, instruction, status);
}

static int add_edge(Plan *plan, const Node *node, int position, Status *status) {
    Edge edge = node->edges[position];
    Instruction *target = &plan->instructions[node->mark];
    int slot = target->first_slot + position;
    if (!node_is_immediate(edge.node)) {
        Instruction *source = &plan->instructions[edge.node->mark];
        source->routes[source->n_routes++] = (Route){edge.index, slot, node->mark};
        target->n_edges++;
    } else if (edge.index != EDGE_CONTROL) {
        /* With the graph's own that makes two references, so no kernel takes the constant for its own to overwrite. */
        plan->constants[slot] = tensor_ref(edge.node->value);
        return arena_adopt(&plan->arena, plan->constants[slot], tensor_release, status);
    }
    return 0;
}

static int add_routes(Plan *plan, Status *status) {
    GRAPH_FOREACH (node, plan->graph)
        for (int i = 0; i < node->n_edges; i++)
            if (!node_is_immediate(node->edges[i].node))
                plan->instructions[node->edges[i].node->mark].n_routes++;
    for (Instruction *it = plan->instructions; it < plan->instructions + plan->n_instructions; it++) {
        if (!(it->routes = arena_new(&plan->arena, Route, it->n_routes, status)))
            return -1;
        it->n_routes = 0;
    }
    GRAPH_FOREACH (node, plan->graph)
        for (int i = 0; i < node->n_edges; i++)
            TRY(add_edge(plan, node, i, status));

    int *last_moved_by = arena_new(&plan->arena, int, plan->most_outputs, status);
    if (!last_moved_by)
        return -1;
    for (int i = 0; i < plan->n_instructions; i++)
        for (int j = plan->instructions[i].n_routes; j-- > 0;) {
            Route *route = &plan->instructions[i].routes[j];
            if (route->output != EDGE_CONTROL && last_moved_by[route->output] != i + 1) {
                last_moved_by[route->output] = i + 1;
                route->moves = true;
            }
        }
    return 0;
}

static int list_append(Plan *plan, InstructionList *list, int item, Status *status) {
    if ((list->count & (list->count - 1)) == 0) { /* Full, at a power of two. */
        int *items = arena_new(&plan->arena, int, MAX(2 * list->count, 1), status);
        if (!items)
            return -1;
        if (list->count > 0)
            memcpy(items, list->items, list->count * sizeof *items);
        list->items = items;
    }
    list->items[list->count++] = item;
    return 0;
}

static int add_to_frame(Plan *plan, const Node *node, Status *status) {
    PlanFrame *frame = &plan->frames[node->frame->id], *inner = &plan->frames[node->output_frame->id];
    frame->n_members++;
    if (plan->instructions[node->mark].n_edges == 0)
        TRY(list_append(plan, &frame->sources, node->mark, status));
    if (node->role == ROLE_ENTER && inner->enters.count == 0) {
        inner->parent = node->frame->id;
        inner->name_hash = frame_name_hash(node->output_frame->name);
        frame->n_members++;
    }
    InstructionList *list = node->role == ROLE_ENTER            ? &inner->enters
                            : node->role == ROLE_EXIT           ? &frame->exits
                            : node->role == ROLE_NEXT_ITERATION ? &frame->next_iterations
                            : node->role == ROLE_RETVAL         ? &plan->retvals
                                                                : NULL;
    return list ? list_append(plan, list, node->mark, status) : 0;
}

static int build(Plan *plan, KernelCache *kernels, Status *status) {
    TRY(plan->n_frames = graph_find_frames(plan->graph, status));
    TRY(plan->n_instructions = number_instructions(plan->graph, status));
    if (!(plan->instructions = arena_new(&plan->arena, Instruction, plan->n_instructions, status)) ||
        !(plan->frames = arena_new(&plan->arena, PlanFrame, plan->n_frames, status)))
        return -1;
    GRAPH_FOREACH (node, plan->graph)
        if (fill_instruction(plan, node, kernels, status) < 0)
            return status_blame_node(status, node->def.name);
    if (!(plan->constants = arena_new(&plan->arena, Tensor *, plan->n_slots, status)))
        return -1;
    TRY(add_routes(plan, status));
    GRAPH_FOREACH (node, plan->graph)
        if (!node_is_immediate(node))
            TRY(add_to_frame(plan, node, status));
    return 0;
}

static void plan_destroy(Object *object) {
    Plan *plan = (Plan *)object;
    uploads_clear(&plan->uploads);
    arena_clear(&plan->arena);
    object_unref(plan->library);
    object_unref(plan->graph);
    g_free(plan);
}

Plan *plan_new(Graph *graph, KernelCache *kernels, bool optimize, Status *status) {
    _unref_ Plan *plan = g_new0(Plan, 1);
    plan->object = (Object){1, plan_destroy};
    plan->graph = object_ref(graph);
    plan->most_outputs = 1;
    if (prepare_graph(graph, optimize, status) < 0 || build(plan, kernels, status) < 0)
        return NULL;
    return g_steal_pointer(&plan);
}
