#include "daemon/exec/numbering.h"

/* Other tasks wait for transfers. For updates of variables, see OP_WRITES. */
typedef enum Urgency { TRANSFER, CONDENSING, ORDINARY, UPDATE, URGENCIES } Urgency;

/* Its result is usually smaller than its inputs, as a weight's gradient is. If it runs at once, it finds them in the
 * cache and lets them be freed. In sorted order it would wait until the backward pass has ended. */
static bool condenses(const Node *node) {
    static const char *const names[] = {"BiasAddGrad",
                                        "Conv2DBackpropFilter",
                                        "Conv3DBackpropFilterV2",
                                        "DepthwiseConv2dNativeBackpropFilter",
                                        "Mean",
                                        "Shape",
                                        "ShapeN",
                                        "Sum",
                                        NULL};
    if (g_str_equal(node->def.op_name, "MatMul"))
        return attr_bool(&node->def, "transpose_a");
    return g_strv_contains(names, node->def.op_name);
}

/* `node` has the number of its readers as its mark. */
static Urgency urgency(const Node *node, bool is_read_by_condensing) {
    if (node->role == ROLE_SEND || node->role == ROLE_RECV)
        return TRANSFER;
    if (node->def.op->flags & OP_WRITES)
        return UPDATE;
    if (node->role != ROLE_KERNEL || (node->def.op->flags & OP_STATEFUL) || node_may_read_ref(node))
        return ORDINARY;
    return (is_read_by_condensing && node->mark == 1) || condenses(node) ? CONDENSING : ORDINARY;
}

int number_instructions(Graph *graph, Status *status) {
    ARENA(arena);
    Urgency *urgencies = arena_new(&arena, Urgency, graph->nodes->len, status);
    if (!urgencies)
        return -1;
    graph_find_refs(graph);
    GRAPH_FOREACH (node, graph)
        node->mark = 0;
    int next[URGENCIES + 1] = {0};
    for (size_t id = graph->nodes->len; id-- > 0;) {
        Node *node = graph_node(graph, id);
        urgencies[id] = urgency(node, urgencies[id] == CONDENSING);
        for (Urgency later = urgencies[id] + 1; later <= URGENCIES; later++)
            next[later] += !node_is_immediate(node);
        for (Edge *edge = node->edges; edge < node->edges + node->n_data; edge++)
            if (edge->node->id < node->id && edge->node->mark++ == 0)
                urgencies[edge->node->id] = urgencies[id];
    }
    GRAPH_FOREACH (node, graph)
        if (!node_is_immediate(node))
            node->mark = next[urgencies[node->id]]++;
    return next[URGENCIES];
}
