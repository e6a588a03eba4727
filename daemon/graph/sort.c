/* A depth-first walk from the roots, without recursion: graphs can be chains of millions of nodes. */
#include "daemon/graph/graph.h"

enum { UNSEEN, ON_PATH, SORTED };

typedef struct Visit {
    Node *node;
    int next_edge;
} Visit;

static int visit(Node *start, Visit *path, GPtrArray *starts, GPtrArray *sorted, Status *status) {
    int depth = 0;
    path[0] = (Visit){start};
    start->mark = ON_PATH;
    while (depth >= 0) {
        Node *node = path[depth].node;
        if (path[depth].next_edge == node->n_edges) {
            node->mark = SORTED;
            g_ptr_array_add(sorted, node);
            depth--;
            continue;
        }
        Edge *edge = &node->edges[path[depth].next_edge++];
        *edge = edge_resolve(*edge);
        if (edge->node->role == ROLE_NEXT_ITERATION) {
            g_ptr_array_add(starts, edge->node);
        } else if (edge->node->mark == ON_PATH) {
            return status_invalid(status, "The graph has a cycle through node '%s'", edge->node->def.name);
        } else if (edge->node->mark == UNSEEN) {
            edge->node->mark = ON_PATH;
            path[++depth] = (Visit){edge->node};
        }
    }
    return 0;
}

int graph_sort(Graph *graph, Status *status) {
    if (graph->failure.code)
        return status_copy(status, &graph->failure);
    ARENA(arena);
    Visit *path = arena_new(&arena, Visit, graph->nodes->len, status);
    if (!path)
        return -1;

    g_autoptr(GPtrArray) starts = g_ptr_array_new();
    g_autoptr(GPtrArray) sorted = g_ptr_array_new();
    /* What other tasks wait for comes first. */
    GRAPH_FOREACH (node, graph) {
        node->mark = UNSEEN;
        if (node->is_root && node->role == ROLE_SEND)
            g_ptr_array_add(starts, node);
    }
    GRAPH_FOREACH (node, graph)
        if (node->is_root)
            g_ptr_array_add(starts, node);
    for (size_t i = 0; i < starts->len; i++)
        if (((Node *)starts->pdata[i])->mark == UNSEEN)
            TRY(visit(starts->pdata[i], path, starts, sorted, status));

    g_ptr_array_unref(graph->nodes);
    graph->nodes = g_steal_pointer(&sorted);
    graph->rewired = false;
    GRAPH_FOREACH (node, graph)
        node->id = (int)node_id;
    return 0;
}
