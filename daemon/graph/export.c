#include "common/proto.h"
#include "daemon/graph/passes.h"

/* Passes name new nodes after old ones without looking for clashes. Of two nodes with one name, the one with state
 * keeps it, because workers find a kernel's state by its name. */
static int name_nodes(const Graph *graph, NodeDef **defs, Arena *arena, Status *status) {
    g_autoptr(GHashTable) taken = g_hash_table_new(g_str_hash, g_str_equal);
    for (int round = 0; round < 2; round++)
        GRAPH_FOREACH (node, graph) {
            bool may_have_state = !node->def.op || (node->def.op->flags & OP_STATEFUL);
            if (may_have_state != (round == 0))
                continue;
            const char *name = node->def.name;
            while (g_hash_table_contains(taken, name))
                if (!(name = arena_printf(arena, status, "%s/_%d", name, node->id)))
                    return -1;
            g_hash_table_add(taken, (char *)name);
            defs[node->id]->name = name;
        }
    return 0;
}

static int export_node(const Node *node, NodeDef **defs, Arena *arena, Status *status) {
    NodeDef *def = defs[node->id];
    def->op = node->def.op_name;
    def->device = node->def.device;
    def->n_attr = node->def.n_attrs;
    def->attr = node->def.attrs;
    if (!(def->input = arena_new(arena, const char *, node->n_edges, status)))
        return -1;
    for (int i = 0; i < node->n_edges; i++) {
        Edge edge = node->edges[i];
        const char *source = defs[edge.node->id]->name;
        if (edge.index == EDGE_CONTROL)
            source = arena_printf(arena, status, "^%s", source);
        else if (edge.index > 0)
            source = arena_printf(arena, status, "%s:%d", source, edge.index);
        if (!(def->input[def->n_input++] = source))
            return -1;
    }
    return 0;
}

static FunctionDefLibrary *export_functions(const Graph *graph, Arena *arena, Status *status) {
    FunctionDefLibrary *library = proto_new(arena, function_def_library, status);
    if (!library || !(library->function = arena_new(arena, FunctionDef *, g_hash_table_size(graph->functions), status)))
        return NULL;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, graph->functions);
    for (void *function; g_hash_table_iter_next(&iterator, NULL, &function);)
        library->function[library->n_function++] = function;
    return library;
}

static bool names_a_function(const Node *node) {
    for (size_t i = 0; i < node->def.n_attrs; i++) {
        const AttrValue *value = node->def.attrs[i]->value;
        if (value && (value->value_case == ATTR_VALUE__VALUE_FUNC ||
                      (value->value_case == ATTR_VALUE__VALUE_LIST && value->list->n_func > 0)))
            return true;
    }
    return node->role == ROLE_CALL;
}

static int fill_graph(Graph *graph, GraphDef *def, Arena *arena, Status *status) {
    TRY(arena_adopt(arena, object_ref(graph), object_unref, status));
    if (!(def->versions = proto_new(arena, version_def, status)) ||
        !(def->node = proto_new_list(arena, node_def, graph->nodes->len, status)))
        return -1;
    def->versions->producer = graph->producer;
    def->n_node = graph->nodes->len;
    TRY(name_nodes(graph, def->node, arena, status));
    GRAPH_FOREACH (node, graph) {
        TRY(export_node(node, def->node, arena, status));
        if (!def->library && names_a_function(node) && !(def->library = export_functions(graph, arena, status)))
            return -1;
    }
    return 0;
}

GraphDef *graph_export(Graph *graph, Arena *arena, Status *status) {
    GraphDef *def = proto_new(arena, graph_def, status);
    return !def || fill_graph(graph, def, arena, status) < 0 ? NULL : def;
}
