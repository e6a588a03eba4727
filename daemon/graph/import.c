#include "daemon/graph/passes.h"

#define COLOCATION_PREFIX "loc:@"

int graph_find_edge(const Graph *graph, const char *text, Edge *ret, Status *status) {
    const char *name = text, *colon = strrchr(text, ':');
    g_autofree char *before_colon = NULL;
    guint64 index = 0;
    if (*text == '^')
        name++;
    else if (colon && g_ascii_string_to_unsigned(colon + 1, 10, 0, OP_NODE_MAX_ARITY, &index, NULL))
        name = before_colon = g_strndup(text, colon - text);

    Node *node = g_hash_table_lookup(graph->names, name);
    if (!node)
        return status_set(status, STATUS_NOT_FOUND, "'%s' was not found in the graph", text);
    *ret = (Edge){node, *text == '^' ? EDGE_CONTROL : (int)index};
    return 0;
}

void node_read_colocation(Graph *graph, Node *node, GHashTable *names) {
    const AttrValue *groups = attr_find(&node->def, "_class");
    if (!groups || groups->value_case != ATTR_VALUE__VALUE_LIST || graph->failure.code)
        return;
    node->colocated = arena_new(&graph->arena, Node *, groups->list->n_s, &graph->failure);
    for (size_t i = 0; node->colocated && i < groups->list->n_s; i++) {
        g_autofree char *group = g_strndup((char *)groups->list->s[i].data, groups->list->s[i].len);
        if (!group || !g_str_has_prefix(group, COLOCATION_PREFIX))
            continue;
        /* A pruned graph may name nodes that are no longer in it. */
        Node *other = g_hash_table_lookup(names, group + strlen(COLOCATION_PREFIX));
        if (other)
            node->colocated[node->n_colocated++] = other;
    }
}

static int add_functions(Graph *graph, const FunctionDefLibrary *library, Status *status) {
    for (size_t i = 0; library && i < library->n_function; i++) {
        FunctionDef *function = library->function[i];
        if (!function->signature)
            return status_invalid(status, "A function in the graph's library has no signature");
        /* Clients send the whole library again with every extension. */
        if (!g_hash_table_contains(graph->functions, function->signature->name))
            g_hash_table_insert(graph->functions, (char *)function->signature->name, function);
    }
    return 0;
}

static int add_node(Graph *graph, const NodeDef *def, int first_new, Status *status) {
    if (!*def->name || *def->name == '^' || strchr(def->name, ':'))
        return status_invalid(status, "'%s' is not a valid node name", def->name);
    const Node *existing = g_hash_table_lookup(graph->names, def->name);
    if (existing && existing->id < first_new)
        return status_invalid(
            status,
            "The graph includes node '%s', which was created by a previous call to Create or Extend in "
            "this session",
            def->name);
    if (existing)
        return status_invalid(status, "Node '%s' is not unique", def->name);

    Node *node = graph_add_unbound(graph, &(OpNode){def->name, def->op, "", def->n_attr, def->attr});
    if (!node)
        return status_copy(status, &graph->failure);
    node->requested_device = def->device;
    g_hash_table_insert(graph->names, (char *)def->name, node);
    STATUS(reported_when_a_step_needs_it);
    node_bind(graph, node, &reported_when_a_step_needs_it);
    return 0;
}

static int add_edges(Graph *graph, Node *node, const NodeDef *def, Status *status) {
    for (size_t i = 0; i < def->n_input; i++) {
        Edge edge;
        if (graph_find_edge(graph, def->input[i], &edge, status) < 0)
            return status_invalid(status, "Node '%s': Unknown input node '%s'", def->name, def->input[i]);
        node_add_edge(graph, node, edge);
    }
    node_read_colocation(graph, node, graph->names);
    return graph->failure.code ? status_copy(status, &graph->failure) : 0;
}

int graph_import(Graph *graph, const GraphDef *def, void *owner, Status *status) {
    if (!def)
        return 0;
    TRY(arena_adopt(&graph->arena, object_ref(owner), object_unref, status));
    if (def->versions)
        graph->producer = def->versions->producer;
    TRY(add_functions(graph, def->library, status));

    int first_new = (int)graph->nodes->len;
    for (size_t i = 0; i < def->n_node; i++)
        TRY(add_node(graph, def->node[i], first_new, status));
    for (size_t i = 0; i < def->n_node; i++)
        TRY(add_edges(graph, graph_node(graph, first_new + i), def->node[i], status));
    return 0;
}

void graph_undo_import(Graph *graph, const GraphDef *def, size_t n_nodes) {
    for (size_t i = 0; def && def->library && i < def->library->n_function; i++) {
        const FunctionDef *function = def->library->function[i];
        if (function->signature && g_hash_table_lookup(graph->functions, function->signature->name) == function)
            g_hash_table_remove(graph->functions, function->signature->name);
    }
    for (size_t i = n_nodes; i < graph->nodes->len; i++)
        g_hash_table_remove(graph->names, graph_node(graph, i)->def.name);
    g_ptr_array_set_size(graph->nodes, (int)n_nodes);
    status_clear(&graph->failure);
}
