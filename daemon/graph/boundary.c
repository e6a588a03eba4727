#include "daemon/graph/boundary.h"

static Node *add(Graph *graph, const Node *caller, const char *op, const char *name, int index, DType type,
                 Status *status) {
    Node *node = graph_add(graph, caller, graph_printf(graph, "%s_%d", name, index), op,
                           ATTRS(ATTR_TYPE("T", type), ATTR_INT("index", index)));
    if (!node)
        status_copy(status, &graph->failure);
    return node;
}

Edge *graph_add_arguments(Graph *graph, const Node *caller, const DType *types, int count, Status *status) {
    Edge *arguments = arena_new(&graph->arena, Edge, count, status);
    for (int i = 0; arguments && i < count; i++)
        if (!(arguments[i].node = add(graph, caller, "_Arg", "input", i, types[i], status)))
            return NULL;
    return arguments;
}

Node **graph_add_results(Graph *graph, Node *caller, const Edge *outputs, const DType *types, int count,
                         Status *status) {
    Node **results = arena_new(&graph->arena, Node *, count, status);
    for (int i = 0; results && i < count; i++) {
        if (!(results[i] = add(graph, caller, "_Retval", "result", i, types[i], status)))
            return NULL;
        node_add_edge(graph, results[i], outputs ? outputs[i] : (Edge){caller, i});
        results[i]->is_root = true;
    }
    return results;
}
