/* Turns elementwise nodes into Fusions. A node joins a group only if all that read it or wait for it are in that group.
 * So a group has one result, and merging it cannot make a cycle, a deadlock, or a dead tensor out of a live one. */
#include "daemon/graph/passes.h"
#include "kernels/fused/fusion.h"

/* A node's mark is one of these, or the id of the last node of the group that has all its consumers. */
enum { NO_CONSUMER = -1, SEVERAL_GROUPS = -2 };

typedef struct Group {
    int n_inputs, n_members;
    Edge inputs[FUSION_MAX_INPUTS];
    Node *members[FUSION_MAX_STEPS]; /* The last one first. */
} Group;

static int find_input(const Edge *inputs, int count, Edge edge) {
    for (int i = 0; i < count; i++)
        if (inputs[i].node == edge.node && inputs[i].index == edge.index)
            return i;
    return -1;
}

/* The first input of the first member stays first. */
static bool join(Group *group, Node *node) {
    int replaced = find_input(group->inputs, group->n_inputs, (Edge){node, 0});
    if (group->n_members == FUSION_MAX_STEPS || (group->n_members > 0 && replaced < 0))
        return false;
    Edge inputs[FUSION_MAX_INPUTS];
    int count = 0;
    for (int i = 0; i < group->n_inputs; i++)
        if (i != replaced)
            inputs[count++] = group->inputs[i];
    for (int i = 0; i < node->n_data; i++) {
        if (find_input(inputs, count, node->edges[i]) >= 0)
            continue;
        if (count == FUSION_MAX_INPUTS)
            return false;
        inputs[count++] = node->edges[i];
    }
    memcpy(group->inputs, inputs, count * sizeof *inputs);
    group->n_inputs = count;
    group->members[group->n_members++] = node;
    return true;
}

static void add_controls_once(Graph *graph, Node *fused, const Node *member) {
    for (int i = member->n_data; i < member->n_edges; i++) {
        Node *before = member->edges[i].node;
        if (before->mark != fused->id)
            node_add_control(graph, fused, before);
        before->mark = fused->id;
    }
}

Node *graph_add_fused(Graph *graph, const Node *like, const Op *op, const Fusion *fusion, const Edge *inputs) {
    static const OpDef no_attributes = OP_DEF__INIT;
    Node *fused = graph_add_copy(graph, like);
    Fusion *kept = arena_new(&graph->arena, Fusion, 1, &graph->failure);
    DType *types = arena_new(&graph->arena, DType, fusion->n_inputs, &graph->failure);
    if (!fused || !kept || !types)
        return NULL;
    for (int i = 0; i < fusion->n_inputs; i++) {
        types[i] = edge_type(inputs[i]);
        node_add_edge(graph, fused, inputs[i]);
    }
    *kept = *fusion;
    fused->role = ROLE_KERNEL;
    OpNode *def = &fused->def;
    def->op = op;
    def->op_name = op->name;
    def->signature = &no_attributes;
    def->n_attrs = 0;
    def->n_inputs = fusion->n_inputs;
    def->input_types = types;
    def->fusion = kept;
    return fused;
}

static void merge(Graph *graph, const Group *group) {
    Node *last = group->members[0];
    FusedStep *steps = arena_new(&graph->arena, FusedStep, group->n_members, &graph->failure);
    Node *fused = graph_add_fused(graph, last, last->def.n_outputs > 0 ? &fused_elementwise_op : &fused_update_op,
                                  &(Fusion){group->n_inputs, group->n_members, steps}, group->inputs);
    if (!steps || !fused)
        return;
    Edge values[FUSION_MAX_INPUTS + FUSION_MAX_STEPS];
    int count = group->n_inputs;
    memcpy(values, group->inputs, count * sizeof *values);
    for (int i = 0; i < group->n_members; i++)
        group->members[i]->mark = fused->id; /* Nothing waits for its own group. */
    for (int i = 0; i < group->n_members; i++) {
        Node *member = group->members[group->n_members - 1 - i];
        fused_step_for(&member->def, &steps[i]);
        for (int j = 0; j < (int)G_N_ELEMENTS(steps[i].operands); j++)
            steps[i].operands[j] = find_input(values, count, member->edges[j < member->n_data ? j : 0]);
        values[count++] = (Edge){member, 0};
        add_controls_once(graph, fused, member);
    }
    node_replace(graph, last, fused);
}

/* Returns the mark that the node gives its inputs. */
static int place_in_group(Graph *graph, Node *node, Group **groups, Arena *arena) {
    FusedStep step;
    if (node->role != ROLE_KERNEL || node_may_read_ref(node) || !fused_step_for(&node->def, &step))
        return SEVERAL_GROUPS;
    Node *last = node->mark >= 0 ? graph_node(graph, node->mark) : NULL;
    if (!last || node->is_root || node->device != last->device)
        return node->id;
    Group **group = &groups[last->id];
    if (!*group && (*group = arena_new(arena, Group, 1, &graph->failure)))
        join(*group, last);
    return *group && join(*group, node) ? last->id : node->id;
}

int graph_fuse_elementwise(Graph *graph, Status *status) {
    ARENA(arena);
    size_t count = graph->nodes->len;
    Group **groups = arena_new(&arena, Group *, count, status);
    if (!groups)
        return -1;
    graph_find_refs(graph);
    GRAPH_FOREACH (node, graph)
        node->mark = NO_CONSUMER;
    for (size_t id = count; id-- > 0;) {
        Node *node = graph_node(graph, id);
        int mark = place_in_group(graph, node, groups, &arena);
        for (int i = 0; i < node->n_edges; i++) {
            Node *input = node->edges[i].node;
            input->mark = input->mark == NO_CONSUMER || input->mark == mark ? mark : SEVERAL_GROUPS;
        }
    }
    for (size_t id = 0; id < count; id++)
        if (groups[id] && groups[id]->n_members > 1)
            merge(graph, groups[id]);
    return graph_sort_if_rewired(graph, status);
}
