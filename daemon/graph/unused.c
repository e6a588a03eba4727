/* Optimisers make each update wait for gradients that nothing reads, such as that of the input batch. Only the order
 * matters there, so a pure node that is merely waited for becomes a NoOp that waits for its inputs. A loop variable
 * that is merely waited for keeps its nodes, and carries an empty tensor. */
#include "daemon/graph/passes.h"

enum { UNREAD, READ };

static bool is_pure(const Node *node) {
    return node->def.op && node->role == ROLE_KERNEL && node->n_data > 0 &&
           !(node->def.op->flags & (OP_STATEFUL | OP_IDENTITY)) && !g_str_equal(node->def.op_name, "EnsureShape");
}

static bool is_loop_merge(const Node *node) {
    for (int i = 0; node->role == ROLE_MERGE && i < node->n_data; i++)
        if (node->edges[i].node->role == ROLE_NEXT_ITERATION)
            return true;
    return false;
}

/* Whether the node only hands on a loop's variable. */
static bool is_carrier(const Node *node) {
    if (!node->def.op || !dtype_in(edge_type((Edge){(Node *)node, 0}), TYPES_NUMBER | TYPE(DT_VARIANT)))
        return false;
    if (node->def.op->flags & OP_IDENTITY)
        return node->edges[0].node->role == ROLE_EXIT || node->edges[0].node->role == ROLE_SWITCH;
    if (node->role == ROLE_SWITCH)
        return node->edges[1].node->role == ROLE_LOOP_COND;
    return node->role == ROLE_ENTER || node->role == ROLE_EXIT || node->role == ROLE_NEXT_ITERATION ||
           is_loop_merge(node);
}

static void mark_read(Node *node, GPtrArray *pending) {
    if (node->mark == UNREAD)
        g_ptr_array_add(pending, node);
    node->mark = READ;
}

static void find_read(Graph *graph) {
    g_autoptr(GPtrArray) pending = g_ptr_array_new();
    GRAPH_FOREACH (node, graph) {
        node->mark = UNREAD;
        if (node->is_root || !(is_pure(node) || is_carrier(node)))
            mark_read(node, pending);
    }
    while (pending->len > 0) {
        const Node *node = g_ptr_array_steal_index_fast(pending, pending->len - 1);
        for (int i = 0; i < node->n_data; i++)
            mark_read(node->edges[i].node, pending);
    }
}

static void skip(Graph *graph, Node *node) {
    node->forward_control = graph_add(graph, node, "", "NoOp", NULL);
    for (int i = 0; i < node->n_edges; i++)
        node_add_control(graph, node->forward_control, graph_control_for(graph, node, node->edges[i]));
}

static void carry_nothing(Graph *graph, Node *carrier) {
    for (Edge *edge = carrier->edges; edge < carrier->edges + carrier->n_data; edge++) {
        if (edge->node->mark == READ || !is_pure(edge->node))
            continue;
        _cleanup_(tensor_unrefp) Tensor *empty = tensor_new(edge_type(*edge), SHAPE(0), &graph->failure);
        Node *token = empty ? graph_add_const(graph, edge->node, "unread", empty) : NULL;
        if (!token)
            return;
        node_add_control(graph, token, edge->node);
        *edge = (Edge){token, 0};
    }
}

int graph_skip_unused(Graph *graph, Status *status) {
    find_read(graph);
    for (size_t id = graph->nodes->len; id-- > 0;) {
        Node *node = graph_node(graph, id);
        if (node->mark == UNREAD)
            (is_pure(node) ? skip : carry_nothing)(graph, node);
    }
    return graph_sort_if_rewired(graph, status);
}
