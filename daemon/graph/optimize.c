/* One sweep in sorted order, so each node sees inputs that are already simplified. */
#include "common/memory.h"
#include "daemon/graph/passes.h"

/* Larger results are cheaper to compute when needed than to keep in every plan. */
#define FOLD_MAX_BYTES (64 << 10)
#define FOLD_MAX_ARITY 64

static void bypass_identity(Graph *graph, Node *node, int input) {
    const Node *source = node->edges[input].node;
    if ((source->def.op->flags & OP_IDENTITY) && source->n_edges == 1 &&
        source->edges[0].node->role != ROLE_NEXT_ITERATION) {
        node->edges[input] = source->edges[0];
        graph->rewired = true;
    }
}

/* Constants in branches and loops have control inputs. With those on the consumer, the value costs nothing to read. */
static void free_constant(Graph *graph, Node *node, int input) {
    Node *constant = node->edges[input].node;
    if (constant->role != ROLE_CONST || constant->n_edges == 0 || constant->n_edges > MOVED_CONTROLS_MAX ||
        node->role == ROLE_MERGE)
        return;
    STATUS(reported_by_the_planner);
    Node *bare = node_constant(graph, constant, &reported_by_the_planner) ? graph_add_copy(graph, constant) : NULL;
    if (!bare)
        return;
    node->edges[input].node = bare;
    for (int i = 0; i < constant->n_edges; i++)
        node_add_control_once(graph, node, constant->edges[i].node);
}

static bool can_fold(const Node *node) {
    if (node->role != ROLE_KERNEL || (node->def.op->flags & (OP_STATEFUL | OP_BLOCKS | OP_SLOW)) || node->n_data == 0 ||
        node->n_data > FOLD_MAX_ARITY || node->def.n_outputs == 0 || node->def.n_outputs > FOLD_MAX_ARITY)
        return false;
    for (int i = 0; i < node->n_data; i++)
        if (!node_is_immediate(node->edges[i].node) || node->def.input_types[i] == DT_RESOURCE)
            return false;
    for (int i = 0; i < node->def.n_outputs; i++)
        if (!dtype_in(node->def.output_types[i], TYPES_NUMBER | TYPE(DT_BOOL) | TYPE(DT_STRING)))
            return false;
    return true;
}

static int evaluate(Graph *graph, const Node *node, Tensor **in, Tensor **out, Status *status) {
    for (int i = 0; i < node->n_data; i++) {
        Tensor *value = node_constant(graph, node->edges[i].node, status);
        if (!value || tensor_bytes(value) > FOLD_MAX_BYTES)
            return -1;
        in[i] = tensor_ref(value); /* The second reference keeps the kernel from writing in place. */
    }
    _unref_ Kernel *kernel = kernel_new(&node->def, status);
    if (!kernel)
        return -1;
    Call call = {kernel, kernel->state, in, out, node->n_data, node->def.n_outputs, status, &(StepContext){0}};
    memory_cap_thread(FOLD_MAX_BYTES);
    int result = kernel->op->cpu(&call);
    memory_cap_thread(0);
    for (int i = 0; result == 0 && i < call.n_out; i++)
        tensor_own_elements(out[i]);
    call_release(&call);
    return result;
}

static void fold(Graph *graph, Node *node) {
    Tensor *in[FOLD_MAX_ARITY] = {0}, *out[FOLD_MAX_ARITY] = {0};
    STATUS(reported_if_the_node_runs);
    if (evaluate(graph, node, in, out, &reported_if_the_node_runs) == 0) {
        for (int i = 0; i < node->def.n_outputs; i++) {
            Node *constant = graph_add_const(graph, node, "", out[i]);
            node_copy_controls(graph, constant, node);
            node_forward(graph, node, i, (Edge){constant, 0});
            node->forward_control = constant;
        }
    }
    for (int i = 0; i < node->n_data; i++)
        tensor_unref(in[i]);
    for (int i = 0; i < node->def.n_outputs; i++)
        tensor_unref(out[i]);
}

int graph_optimize(Graph *graph, Status *status) {
    for (size_t id = 0, count = graph->nodes->len; id < count && !graph->failure.code; id++) {
        Node *node = graph_node(graph, id);
        for (int i = 0; i < node->n_edges; i++)
            node->edges[i] = edge_resolve(node->edges[i]);
        for (int i = 0; i < node->n_data; i++) {
            bypass_identity(graph, node, i);
            free_constant(graph, node, i);
        }
        if (can_fold(node))
            fold(graph, node);
    }
    return graph_sort_if_rewired(graph, status);
}
