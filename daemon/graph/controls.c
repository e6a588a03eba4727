/* tf.gradients() makes each gradient wait for its sibling, which would keep nearly all of a backward pass from being
 * fused. But nobody can tell when arithmetic on values has happened, so it is enough to wait for those values. */
#include "daemon/graph/passes.h"
#include "kernels/fused/fusion.h"

enum { NOT_AWAITED, AWAITED, GATHERS };

/* Switch and _Recv can be alive with a dead output, which only a data edge passes on. */
static bool hides_deadness(Edge edge) {
    return edge.index != EDGE_CONTROL && (edge.node->role == ROLE_SWITCH || edge.node->role == ROLE_RECV);
}

Node *graph_control_for(Graph *graph, const Node *near, Edge edge) {
    return hides_deadness(edge) ? graph_add_unary(graph, near, "input", "Identity", edge) : edge.node;
}

void node_add_control_once(Graph *graph, Node *node, Node *before) {
    for (int i = node->n_data; i < MIN(node->n_edges, node->n_data + 2 * MOVED_CONTROLS_MAX); i++)
        if (node->edges[i].node == before)
            return;
    node_add_control(graph, node, before);
}

static bool only_passes_on(const Node *node) {
    return node->role == ROLE_KERNEL && (node->def.op->flags & OP_IDENTITY) &&
           node->edges[0].node->role == ROLE_KERNEL && !node_may_read_ref(node);
}

/* An op that checks its values may be there as a guard, and is not one of these. */
static bool is_arithmetic(const Node *node) {
    static const char *const others[] = {"Conv2D", "MatMul", "MaxPoolGrad", NULL};
    FusedStep step;
    return node->role == ROLE_KERNEL && node->def.n_outputs > 0 && !node_may_read_ref(node) &&
           (g_strv_contains(others, node->def.op_name) || fused_step_for(&node->def, &step));
}

/* A node that is done, or dead, when the inputs of `node` are. `instead` has those of the earlier nodes. */
static Node *gather_inputs(Graph *graph, const Node *node, Node *const *instead) {
    Node *gather = graph_add(graph, node, "inputs", "NoOp", NULL);
    for (int i = 0; gather && i < node->n_edges; i++) {
        Edge edge = node->edges[i];
        Node *before = (i < node->n_data ? instead[edge.node->id] : NULL) ?: graph_control_for(graph, node, edge);
        if (before && before->mark == GATHERS && before->n_edges <= MOVED_CONTROLS_MAX)
            for (int j = 0; j < before->n_edges; j++)
                node_add_control_once(graph, gather, before->edges[j].node);
        else if (before && !node_is_immediate(before))
            node_add_control_once(graph, gather, before);
    }
    if (gather)
        gather->mark = GATHERS;
    graph->rewired = true;
    return gather;
}

static void take_over_controls(Graph *graph, Node *node, int input) {
    const Node *identity = node->edges[input].node;
    if (!only_passes_on(identity) || identity->n_edges > 1 + MOVED_CONTROLS_MAX)
        return;
    node->edges[input] = identity->edges[0];
    for (int i = 1; i < identity->n_edges; i++)
        node_add_control_once(graph, node, identity->edges[i].node);
    graph->rewired = true;
}

int graph_loosen_controls(Graph *graph, Status *status) {
    graph_find_refs(graph);
    GRAPH_FOREACH (node, graph)
        node->mark = NOT_AWAITED;
    size_t count = graph->nodes->len;
    for (size_t id = count; id-- > 0;) {
        Node *node = graph_node(graph, id);
        if (node->mark == AWAITED && !only_passes_on(node) && !is_arithmetic(node))
            node->mark = NOT_AWAITED;
        for (int i = node->mark == AWAITED ? 0 : node->n_data; i < node->n_edges; i++)
            if (node->edges[i].node->role == ROLE_KERNEL)
                node->edges[i].node->mark = AWAITED;
    }
    ARENA(arena);
    Node **instead = arena_new(&arena, Node *, count, status);
    if (!instead)
        return -1;
    for (size_t id = 0; id < count && !graph->failure.code; id++) {
        Node *node = graph_node(graph, id);
        for (int i = node->n_data; i < node->n_edges; i++)
            node->edges[i].node = instead[node->edges[i].node->id] ?: node->edges[i].node;
        if (node->mark == AWAITED)
            instead[id] = gather_inputs(graph, node, instead);
        for (int i = 0; node->role == ROLE_KERNEL && i < node->n_data; i++)
            take_over_controls(graph, node, i);
    }
    return graph_sort_if_rewired(graph, status);
}
