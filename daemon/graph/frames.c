#include "common/limits.h"
#include "daemon/graph/passes.h"

static guint frame_hash(const void *key) {
    const Frame *frame = key;
    return g_str_hash(frame->name) + frame->parent->id;
}

static gboolean frame_equal(const void *a, const void *b) {
    const Frame *left = a, *right = b;
    return left->parent == right->parent && g_str_equal(left->name, right->name);
}

static Frame *entered_frame(Graph *graph, Node *enter, GHashTable *loops, Status *status) {
    g_autofree char *name = attr_string(&enter->def, "frame_name");
    Frame *frame = g_hash_table_lookup(loops, &(Frame){enter->frame, name});
    if (frame)
        return frame;
    int depth = 0;
    for (const Frame *outer = enter->frame; outer; outer = outer->parent)
        depth++;
    if (limit_check(LIMIT_LOOP_DEPTH, depth, status) < 0 || !(frame = arena_new(&graph->arena, Frame, 1, status)) ||
        !(frame->name = arena_printf(&graph->arena, status, "%s", name)))
        return NULL;
    frame->parent = enter->frame;
    frame->enter = enter;
    frame->id = (int)g_hash_table_size(loops) + 1;
    g_hash_table_add(loops, frame);
    return frame;
}

static int assign(Graph *graph, Node *node, Frame *top, GHashTable *loops, Status *status) {
    node->frame = top;
    for (int i = 0; i < node->n_edges; i++) {
        const Node *input = node->edges[i].node;
        if (input->role != ROLE_NEXT_ITERATION && !node_is_immediate(input))
            node->frame = input->output_frame;
    }
    bool needs_loop = node->role == ROLE_EXIT || node->role == ROLE_NEXT_ITERATION;
    if (needs_loop && node->frame == top)
        return status_invalid(status, "%s is not inside a loop", node->def.op_name);
    if (node->role == ROLE_LOOP_COND)
        node->frame->loop_cond = node;

    node->output_frame = node->role == ROLE_ENTER  ? entered_frame(graph, node, loops, status)
                         : node->role == ROLE_EXIT ? node->frame->parent
                                                   : node->frame;
    return node->output_frame ? 0 : -1;
}

static int check_inputs(const Node *node, const Frame *top, Status *status) {
    if (node->role == ROLE_RETVAL && node->frame != top)
        return status_invalid(status, "A tensor inside the loop '%s' cannot be fetched", node->frame->name);
    for (int i = 0; i < node->n_edges; i++) {
        const Node *input = node->edges[i].node;
        if (input->output_frame != node->frame && !node_is_immediate(input))
            return status_invalid(status,
                                  "The node has inputs from different frames: '%s' is in frame '%s', not in '%s'",
                                  input->def.name, input->output_frame->name, node->frame->name);
    }
    return 0;
}

int graph_find_frames(Graph *graph, Status *status) {
    Frame *top = arena_new(&graph->arena, Frame, 1, status);
    if (!top)
        return -1;
    top->name = "";
    g_autoptr(GHashTable) loops = g_hash_table_new(frame_hash, frame_equal);
    GRAPH_FOREACH (node, graph)
        if (assign(graph, node, top, loops, status) < 0)
            return status_blame_node(status, node->def.name);
    GRAPH_FOREACH (node, graph)
        if (check_inputs(node, top, status) < 0)
            return status_blame_node(status, node->def.name);
    return (int)g_hash_table_size(loops) + 1;
}
