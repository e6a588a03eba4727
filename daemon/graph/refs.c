/* Identity and the control-flow ops pass on a ref variable without reading it, whatever types they declare. */
#include "daemon/graph/passes.h"

static bool declares_ref(const Node *node) {
    for (int i = 0; i < node->def.n_outputs; i++)
        if (dtype_is_ref(node->def.output_types[i]))
            return true;
    return false;
}

/* Returns whether a ref reaches a NextIteration. */
static bool spread(Graph *graph) {
    bool goes_round = false;
    GRAPH_FOREACH (node, graph) {
        if (node->role != ROLE_KERNEL || !node->def.op || (node->def.op->flags & OP_IDENTITY))
            node->may_give_ref |= node_may_read_ref(node);
        goes_round |= node->role == ROLE_NEXT_ITERATION && node->may_give_ref;
    }
    return goes_round;
}

void graph_find_refs(Graph *graph) {
    bool any = false;
    GRAPH_FOREACH (node, graph)
        any |= node->may_give_ref = declares_ref(node);
    /* The consumers of NextIteration come before it. If one does carry a ref, assuming that all do saves more sweeps.
     */
    if (any && spread(graph)) {
        GRAPH_FOREACH (node, graph)
            node->may_give_ref |= node->role == ROLE_NEXT_ITERATION;
        spread(graph);
    }
}

bool node_may_read_ref(const Node *node) {
    for (int i = 0; i < node->n_data; i++)
        if (node->edges[i].node->may_give_ref)
            return true;
    return false;
}
