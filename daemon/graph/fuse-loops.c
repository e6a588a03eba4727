/* In a loop of nothing but elementwise nodes, routing tensors costs far more than the arithmetic. Such a loop keeps its
 * nodes and gets one more, before its NextIteration nodes, that skips ahead by many iterations at a time. */
#include "daemon/graph/passes.h"
#include "kernels/fused/fusion.h"

/* The mark of a node in the loop is one of these, or says which value it gives: an input's number, or a step's position
 * plus FUSION_MAX_INPUTS. */
enum { UNFIT = -1, NO_VALUE = -2 };

typedef struct Loop {
    const Frame *frame;
    int n_variables, n_inputs, n_steps;
    Edge inputs[FUSION_MAX_INPUTS];
    Node *nexts[FUSION_MAX_INPUTS];
    FusedStep steps[FUSION_MAX_STEPS];
} Loop;

static bool is_invariant(const Node *node) {
    return node_is_immediate(node) || (node->role == ROLE_ENTER && attr_bool(&node->def, "is_constant"));
}

static int add_input(Loop *loop, Edge edge) {
    if (loop->n_inputs == FUSION_MAX_INPUTS || !dtype_in(edge_type(edge), TYPES_NUMBER | TYPE(DT_BOOL)))
        return UNFIT;
    loop->inputs[loop->n_inputs] = edge;
    return loop->n_inputs++;
}

/* What the edge carries while the condition holds. */
static int value_of(Loop *loop, Edge edge) {
    if (!is_invariant(edge.node))
        return edge.node->frame == loop->frame && edge.index == (edge.node->role == ROLE_SWITCH) ? edge.node->mark
                                                                                                 : UNFIT;
    for (int i = loop->n_variables; i < loop->n_inputs; i++)
        if (loop->inputs[i].node == edge.node)
            return i;
    return add_input(loop, edge);
}

static int add_variable(Loop *loop, const Node *merge) {
    if (merge->n_edges != 2 || merge->n_data != 2)
        return UNFIT;
    int back = merge->edges[1].node->role == ROLE_NEXT_ITERATION;
    Node *next = merge->edges[back].node, *enter = merge->edges[!back].node;
    if (next->role != ROLE_NEXT_ITERATION || enter->role != ROLE_ENTER || is_invariant(enter))
        return UNFIT;
    if (next->edges[0].node->role == ROLE_CONST) /* What graph_skip_unused() leaves of a variable. */
        return NO_VALUE;
    if (add_input(loop, next->edges[0]) == UNFIT)
        return UNFIT;
    loop->nexts[loop->n_variables] = next;
    return loop->n_variables++;
}

static int add_step(Loop *loop, const Node *node) {
    FusedStep step;
    if (loop->n_steps == FUSION_MAX_STEPS || !fused_step_for(&node->def, &step) || step.action == FUSED_UPDATE)
        return UNFIT;
    for (int i = 0; i < (int)G_N_ELEMENTS(step.operands); i++)
        if ((step.operands[i] = value_of(loop, node->edges[i < node->n_data ? i : 0])) < 0)
            return UNFIT;
    loop->steps[loop->n_steps] = step;
    return FUSION_MAX_INPUTS + loop->n_steps++;
}

static int classify(Loop *loop, Node *node) {
    switch (node->role) {
    case ROLE_MERGE: return node->mark;
    case ROLE_CONST: return NO_VALUE;
    case ROLE_EXIT: return node->edges[0].node->role == ROLE_SWITCH && node->edges[0].index == 0 ? NO_VALUE : UNFIT;
    case ROLE_SWITCH: return node->edges[1].node == loop->frame->loop_cond ? value_of(loop, node->edges[0]) : UNFIT;
    case ROLE_LOOP_COND:
    case ROLE_NEXT_ITERATION: return value_of(loop, node->edges[0]);
    case ROLE_KERNEL: break;
    default: return UNFIT;
    }
    if (g_str_equal(node->def.op_name, "NoOp"))
        return NO_VALUE;
    if (node->def.op->flags & OP_IDENTITY)
        return value_of(loop, node->edges[0]);
    return node->def.share ? UNFIT : add_step(loop, node);
}

/* A control input from a variable's Enter, or from its NextIteration, is dead in some iterations. */
static bool waits_alike_each_time(const Node *node) {
    for (int i = node->n_data; i < node->n_edges; i++) {
        const Node *before = node->edges[i].node;
        if (!is_invariant(before) && (before->frame != node->frame || before->role == ROLE_NEXT_ITERATION))
            return false;
    }
    return true;
}

static bool analyse(Loop *loop, const GPtrArray *members) {
    for (size_t i = 0; i < members->len; i++) {
        Node *node = members->pdata[i];
        if ((node->mark = node->role == ROLE_MERGE ? add_variable(loop, node) : NO_VALUE) == UNFIT)
            return false;
    }
    for (size_t i = 0; i < members->len; i++) {
        Node *node = members->pdata[i];
        if (node_may_read_ref(node) || !waits_alike_each_time(node) || (node->mark = classify(loop, node)) == UNFIT)
            return false;
    }
    for (int i = 0; i < loop->n_variables; i++)
        if (loop->nexts[i]->mark < 0)
            return false;
    return loop->n_variables > 0 && loop->frame->loop_cond->mark >= 0;
}

static int value_number(const Loop *loop, int mark) {
    return mark < FUSION_MAX_INPUTS ? mark : mark - FUSION_MAX_INPUTS + loop->n_inputs;
}

static void add_shortcut(Graph *graph, const Loop *loop) {
    const Node *test = loop->frame->loop_cond;
    FusedLoop *ends = arena_new(&graph->arena, FusedLoop, 1, &graph->failure);
    FusedStep *steps = arena_new(&graph->arena, FusedStep, loop->n_steps, &graph->failure);
    if (!ends || !steps)
        return;
    for (int i = 0; i < loop->n_steps; i++) {
        steps[i] = loop->steps[i];
        for (size_t j = 0; j < G_N_ELEMENTS(steps[i].operands); j++)
            steps[i].operands[j] = value_number(loop, steps[i].operands[j]);
    }
    ends->condition = value_number(loop, test->mark);
    for (int i = 0; i < loop->n_variables; i++)
        ends->next[i] = value_number(loop, loop->nexts[i]->mark);
    Node *shortcut = graph_add_fused(graph, test, &fused_iterations_op,
                                     &(Fusion){loop->n_inputs, loop->n_steps, steps, ends}, loop->inputs);
    if (!shortcut)
        return;
    node_add_control(graph, shortcut, loop->frame->loop_cond); /* Or with only constants it would leave the loop. */
    shortcut->def.n_outputs = loop->n_variables;
    shortcut->def.output_types = shortcut->def.input_types;

    /* One dead input makes all the shortcut's outputs dead. Merge then takes the loop's own value. */
    for (int i = 0; i < loop->n_variables; i++) {
        Edge own = loop->inputs[i];
        Node *either =
            graph_add(graph, loop->nexts[i], "ahead", "Merge", ATTRS(ATTR_TYPE("T", edge_type(own)), ATTR_INT("N", 2)));
        node_add_edge(graph, either, (Edge){shortcut, i});
        node_add_edge(graph, either, own);
        loop->nexts[i]->edges[0] = (Edge){either, 0};
    }
}

int graph_fuse_loops(Graph *graph, Status *status) {
    bool has_loop = false;
    GRAPH_FOREACH (node, graph)
        has_loop |= node->role == ROLE_LOOP_COND;
    if (!has_loop)
        return 0;
    int n_frames = graph_find_frames(graph, status);
    TRY(n_frames);
    graph_find_refs(graph);
    g_autoptr(GPtrArray) frames = g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref);
    for (int i = 0; i < n_frames; i++)
        g_ptr_array_add(frames, g_ptr_array_new());
    GRAPH_FOREACH (node, graph)
        g_ptr_array_add(frames->pdata[node->frame->id], node);
    for (int i = 1; i < n_frames; i++) {
        const GPtrArray *members = frames->pdata[i];
        Loop loop = {members->len > 0 ? ((Node *)members->pdata[0])->frame : NULL};
        if (loop.frame && loop.frame->loop_cond && analyse(&loop, members))
            add_shortcut(graph, &loop);
    }
    return graph_sort_if_rewired(graph, status);
}
