#include "daemon/eager/component.h"

#include "daemon/graph/passes.h"

typedef struct Exporter {
    Component *component;
    const GraphDef *exported; /* For the nodes' unique names. */
    FunctionDef *function;
    Arena *arena;
    Status *status;
} Exporter;

/* As in "node:output:2". */
static const char *edge_text(const Exporter *exporter, Edge edge) {
    const OpNode *source = &edge.node->def;
    const char *name = exporter->exported->node[edge.node->id]->name;
    if (edge.index == EDGE_CONTROL)
        return arena_printf(exporter->arena, exporter->status, "^%s", name);
    if (edge.node->role == ROLE_ARG)
        return name;
    size_t argument = 0;
    int64_t index = edge.index;
    for (int64_t size; index >= (size = op_node_argument_size(source, source->signature->output_arg[argument]));
         argument++)
        index -= size;
    return arena_printf(exporter->arena, exporter->status, "%s:%s:%" PRId64, name,
                        source->signature->output_arg[argument]->name, index);
}

static ArgDef *argument_new(const Exporter *exporter, const Node *node, const char *kind) {
    ArgDef *argument = proto_new(exporter->arena, arg_def, exporter->status);
    if (!argument)
        return NULL;
    argument->type = (int32_t)attr_type(&node->def, "T");
    argument->name =
        arena_printf(exporter->arena, exporter->status, "flowd_%s_%" PRId64, kind, attr_int(&node->def, "index"));
    return argument->name ? argument : NULL;
}

static int add_input(const Exporter *exporter, const Node *node) {
    OpDef *signature = exporter->function->signature;
    ArgDef *argument = argument_new(exporter, node, "input");
    if (!argument)
        return -1;
    exporter->exported->node[node->id]->name = argument->name;
    signature->input_arg[signature->n_input_arg++] = argument;
    exporter->component->inputs[exporter->component->n_inputs++] = (int32_t)attr_int(&node->def, "index");
    return 0;
}

static int add_output(const Exporter *exporter, const Node *node) {
    FunctionDef *function = exporter->function;
    ArgDef *argument = argument_new(exporter, node, "output");
    StringPair *returned = argument ? proto_new(exporter->arena, string_pair, exporter->status) : NULL;
    if (!returned || !(returned->value = edge_text(exporter, node->edges[0])))
        return -1;
    returned->key = argument->name;
    function->ret[function->n_ret++] = returned;
    function->signature->output_arg[function->signature->n_output_arg++] = argument;
    exporter->component->outputs[exporter->component->n_outputs++] = (int32_t)attr_int(&node->def, "index");
    return 0;
}

static int add_node(const Exporter *exporter, const Node *node) {
    NodeDef *def = exporter->exported->node[node->id];
    for (int i = 0; i < node->n_edges; i++)
        if (!(def->input[i] = edge_text(exporter, node->edges[i])))
            return -1;
    exporter->function->node_def[exporter->function->n_node_def++] = def;
    return 0;
}

static int allocate_function(Exporter *exporter, const Graph *part) {
    Arena *arena = exporter->arena;
    Status *status = exporter->status;
    size_t counts[ROLE_COUNT] = {0};
    GRAPH_FOREACH (node, part)
        counts[node->role]++;
    FunctionDef *function = exporter->function = proto_new(arena, function_def, status);
    return function && (function->signature = proto_new(arena, op_def, status)) &&
                   (function->signature->input_arg = arena_new(arena, ArgDef *, counts[ROLE_ARG], status)) &&
                   (function->signature->output_arg = arena_new(arena, ArgDef *, counts[ROLE_RETVAL], status)) &&
                   (function->ret = arena_new(arena, StringPair *, counts[ROLE_RETVAL], status)) &&
                   (function->node_def = arena_new(arena, NodeDef *, part->nodes->len, status)) &&
                   (exporter->component->inputs = arena_new(arena, int32_t, counts[ROLE_ARG], status)) &&
                   (exporter->component->outputs = arena_new(arena, int32_t, counts[ROLE_RETVAL], status))
               ? 0
               : -1;
}

int component_export(Component *component, Graph *part, const char *name, Status *status) {
    component->memory = message_memory_new();
    Arena *arena = &component->memory->arena;
    Exporter exporter = {component, graph_export(part, arena, status), NULL, arena, status};
    if (!exporter.exported || allocate_function(&exporter, part) < 0 ||
        !(exporter.function->signature->name = arena_printf(arena, status, "%s", name)) ||
        !(component->registration = proto_new(arena, register_function_op, status)))
        return -1;
    exporter.function->signature->is_stateful = true;
    component->device = graph_node(part, 0)->device->name;
    component->registration->function_def = exporter.function;
    component->registration->is_component_function = true;
    component->registration->library = exporter.exported->library;
    /* An input has no edges, so it comes before whatever needs its new name. */
    GRAPH_FOREACH (node, part)
        TRY(node->role == ROLE_ARG      ? add_input(&exporter, node)
            : node->role == ROLE_RETVAL ? add_output(&exporter, node)
                                        : add_node(&exporter, node));
    return 0;
}
