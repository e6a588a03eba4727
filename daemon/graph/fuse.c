/* Lets a bias, a ReLU or a sum ride on the matrix product or convolution before them, a transposition on the
 * product after it, and a ReLU's gradient on that of the pooling after it. Each saves a pass over memory. */
#include "daemon/graph/passes.h"
#include "kernels/dnn/epilogue.h"
#include "kernels/dnn/pool.h"

#define SPLIT_MAX_TERMS 8

static bool is_op(const Node *node, const char *name) {
    return g_str_equal(node->def.op_name, name);
}

/* The node behind an input, if nothing else reads it or waits for it. Marks hold the numbers of consumers. */
static Node *sole_input(const Node *node, int index) {
    Node *input = node->edges[index].node;
    return input->mark == 1 && !input->is_root ? input : NULL;
}

static bool has_channels_last(const Node *node) {
    STATUS(status);
    return attr_choice(&node->def, "data_format", "NHWC", &status) == 0;
}

static Node *product_before(const Node *bias) {
    Node *product = is_op(bias, "BiasAdd") && bias->def.output_types[0] == DT_FLOAT && has_channels_last(bias)
                        ? sole_input(bias, 0)
                        : NULL;
    return product && (is_op(product, "MatMul") || (is_op(product, "Conv2D") && has_channels_last(product))) ? product
                                                                                                             : NULL;
}

#define BYTES(text) \
    { sizeof(text) - 1, (uint8_t *)(text) }

static ProtobufCBinaryData layer_steps[] = {BYTES("BiasAdd"), BYTES("Relu")}, sum_steps[] = {BYTES("AddN")};
static int32_t one_float[] = {DT_FLOAT};
static AttrList with_bias = {PROTOBUF_C_MESSAGE_INIT(&attr_list__descriptor), .n_s = 1, .s = layer_steps},
                with_relu = {PROTOBUF_C_MESSAGE_INIT(&attr_list__descriptor), .n_s = 2, .s = layer_steps},
                with_sum = {PROTOBUF_C_MESSAGE_INIT(&attr_list__descriptor), .n_s = 1, .s = sum_steps},
                operand_types = {PROTOBUF_C_MESSAGE_INIT(&attr_list__descriptor), .n_type = 1, .type = one_float};

/* `addition` reads the product and one more input. It is `last`, or what that reads. */
static void fuse(Graph *graph, Node *product, Node *addition, Node *last, AttrList *steps) {
    Node *fused = graph_add_copy(graph, product);
    node_set_attrs(graph, fused,
                   ATTRS(ATTR_LIST("fused_ops", steps), ATTR_INT("num_args", 1), ATTR_LIST("TArgs", &operand_types),
                         ATTR_STRING(EPILOGUE_NODE_ATTR, addition->def.name)));
    if (graph->failure.code)
        return;
    fused->def.op_name = is_op(product, "MatMul") ? "_FusedMatMul" : "_FusedConv2D";
    node_bind(graph, fused, &graph->failure);
    for (int i = 0; i < product->n_edges; i++)
        node_add_edge(graph, fused, product->edges[i]);
    node_add_edge(graph, fused, addition->edges[addition->edges[0].node == product]);
    node_copy_controls(graph, fused, addition);
    if (last != addition)
        node_copy_controls(graph, fused, last);
    node_replace(graph, last, fused);
    product->mark = 0; /* So that it is not fused a second time, with only the bias. */
}

static void fuse_layer(Graph *graph, Node *last) {
    Node *bias = is_op(last, "Relu") ? sole_input(last, 0) : last;
    Node *product = bias ? product_before(bias) : NULL;
    if (product)
        fuse(graph, product, bias, last, last == bias ? &with_bias : &with_relu);
}

/* As in the gradient of a weight that a loop uses. */
static void fuse_sum(Graph *graph, Node *sum) {
    for (int i = 2; i-- > 0;) {
        Node *product = sole_input(sum, i);
        if (product && is_op(product, "MatMul") && !node_may_read_ref(product) && !node_may_read_ref(sum)) {
            fuse(graph, product, sum, sum, &with_sum);
            return;
        }
    }
}

/* Sums of two can be fused, and add up in the same order. */
static void split_sum(Graph *graph, Node *sum) {
    Edge so_far = sum->edges[0];
    for (int i = 1; i < sum->n_data; i++) {
        Node *pair = graph_add_copy(graph, sum);
        node_set_attrs(graph, pair, ATTRS(ATTR_INT("N", 2)));
        if (graph->failure.code || node_bind(graph, pair, &graph->failure) < 0)
            return;
        node_add_edge(graph, pair, so_far);
        node_add_edge(graph, pair, sum->edges[i]);
        so_far = (Edge){pair, 0};
    }
    node_copy_controls(graph, so_far.node, sum);
    node_replace(graph, sum, so_far.node);
}

static void fuse_pool_gradient(Graph *graph, Node *relu) {
    Node *pool = sole_input(relu, 0);
    if (!pool || !is_op(pool, "MaxPoolGrad") || pool->def.share || relu->def.output_types[0] != DT_FLOAT ||
        node_may_read_ref(pool) || pool->edges[0].node != relu->edges[1].node ||
        pool->edges[0].index != relu->edges[1].index)
        return;
    node_set_attrs(graph, pool, ATTRS(ATTR_BOOL(POOL_RECTIFIES_ATTR, true)));
    node_copy_controls(graph, pool, relu);
    node_replace(graph, relu, pool);
}

static bool transposes_a_matrix(Graph *graph, const Node *node) {
    if (!is_op(node, "Transpose") || node_may_read_ref(node) || !node_is_immediate(node->edges[1].node))
        return false;
    STATUS(reported_by_the_planner);
    const Tensor *order = node_constant(graph, node->edges[1].node, &reported_by_the_planner);
    return order && dtype_in(order->dtype, TYPES_INDEX) && shape_equal(&order->shape, SHAPE(2)) &&
           tensor_index(order, 0) == 1 && tensor_index(order, 1) == 0;
}

static void absorb_transposes(Graph *graph, Node *product) {
    static const char *const flags[] = {"transpose_a", "transpose_b"};
    for (int i = 0; i < 2; i++) {
        const Node *input = product->edges[i].node;
        if (!transposes_a_matrix(graph, input))
            continue;
        node_set_attrs(graph, product, ATTRS(ATTR_BOOL(flags[i], !attr_bool(&product->def, flags[i]))));
        product->edges[i] = input->edges[0];
        graph->rewired = true;
        node_copy_controls(graph, product, input);
    }
}

int graph_fuse(Graph *graph, Status *status) {
    graph_find_refs(graph);
    GRAPH_FOREACH (node, graph)
        if (node->n_data > 2 && node->n_data <= SPLIT_MAX_TERMS && is_op(node, "AddN") &&
            node->def.output_types[0] == DT_FLOAT && !node_may_read_ref(node))
            split_sum(graph, node);
    TRY(graph_sort_if_rewired(graph, status));
    GRAPH_FOREACH (node, graph) {
        node->mark = 0;
        if (is_op(node, "MatMul"))
            absorb_transposes(graph, node);
    }
    GRAPH_FOREACH (node, graph)
        for (int i = 0; i < node->n_edges; i++)
            node->edges[i].node->mark++;
    for (size_t id = graph->nodes->len; id-- > 0;) {
        Node *node = graph_node(graph, id);
        if (node->n_data == 2 && is_op(node, "AddN") && node->def.output_types[0] == DT_FLOAT)
            fuse_sum(graph, node);
        else if (is_op(node, "ReluGrad"))
            fuse_pool_gradient(graph, node);
        else
            fuse_layer(graph, node);
    }
    return graph_sort_if_rewired(graph, status);
}
