/* Optimisers make each update wait for gradients that nothing reads, such as that of the input batch. Only the order
 * matters there, so a pure node that is merely waited for becomes a NoOp that waits for its inputs. */
#include "daemon/graph/passes.h"

static bool can_skip(const Node *node) {
    return node->mark == 0 && !node->is_root && node->def.op && node->role == ROLE_KERNEL && node->n_data > 0 &&
           !(node->def.op->flags & (OP_STATEFUL | OP_IDENTITY)) && !g_str_equal(node->def.op_name, "EnsureShape");
}

/* Switch and _Recv can be alive with a dead output, which only a data edge passes on. */
static Node *stand_in(Graph *graph, const Node *consumer, Edge edge) {
    if (edge.index == EDGE_CONTROL)
        return edge.node;
    if (edge.node->role == ROLE_SWITCH || edge.node->role == ROLE_RECV)
        return graph_add_unary(graph, consumer, "input", "Identity", edge);
    edge.node->mark--;
    return edge.node;
}

int graph_skip_unused(Graph *graph, Status *status) {
    GRAPH_FOREACH (node, graph)
        node->mark = 0; /* How many nodes read its outputs. */
    GRAPH_FOREACH (node, graph)
        for (int i = 0; i < node->n_data; i++)
            node->edges[i].node->mark++;
    for (size_t id = graph->nodes->len; id-- > 0;) {
        Node *node = graph_node(graph, id);
        if (!can_skip(node))
            continue;
        node->forward_control = graph_add(graph, node, "", "NoOp", NULL);
        for (int i = 0; i < node->n_edges; i++)
            node_add_control(graph, node->forward_control, stand_in(graph, node, node->edges[i]));
    }
    return graph_sort(graph, status);
}
