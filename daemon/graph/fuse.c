/* Lets a bias and a ReLU ride on the matrix product or convolution before them, which saves passes over its output. */
#include "daemon/graph/passes.h"

static bool is_op(const Node *node, const char *name) {
    return g_str_equal(node->def.op_name, name);
}

/* The node behind input 0, if nothing else reads it or waits for it. Marks hold the numbers of consumers. */
static Node *sole_input(const Node *node) {
    Node *input = node->edges[0].node;
    return input->mark == 1 && !input->is_root ? input : NULL;
}

static bool has_channels_last(const Node *node) {
    STATUS(status);
    return attr_choice(&node->def, "data_format", "NHWC", &status) == 0;
}

static Node *product_before(const Node *bias) {
    Node *product = is_op(bias, "BiasAdd") && bias->def.output_types[0] == DT_FLOAT && has_channels_last(bias)
                        ? sole_input(bias)
                        : NULL;
    return product && (is_op(product, "MatMul") || (is_op(product, "Conv2D") && has_channels_last(product))) ? product
                                                                                                             : NULL;
}

static void fuse(Graph *graph, Node *product, Node *bias, Node *last) {
#define BYTES(text) \
    { sizeof(text) - 1, (uint8_t *)(text) }
    static ProtobufCBinaryData steps[] = {BYTES("BiasAdd"), BYTES("Relu")};
    static int32_t one_float[] = {DT_FLOAT};
    static AttrList with_bias = {PROTOBUF_C_MESSAGE_INIT(&attr_list__descriptor), .n_s = 1, .s = steps},
                    with_relu = {PROTOBUF_C_MESSAGE_INIT(&attr_list__descriptor), .n_s = 2, .s = steps},
                    operand_types = {PROTOBUF_C_MESSAGE_INIT(&attr_list__descriptor), .n_type = 1, .type = one_float};

    Node *fused = graph_add_copy(graph, product);
    node_set_attrs(graph, fused,
                   ATTRS(ATTR_LIST("fused_ops", last == bias ? &with_bias : &with_relu), ATTR_INT("num_args", 1),
                         ATTR_LIST("TArgs", &operand_types)));
    if (graph->failure.code)
        return;
    fused->def.op_name = is_op(product, "MatMul") ? "_FusedMatMul" : "_FusedConv2D";
    node_bind(graph, fused, &graph->failure);
    for (int i = 0; i < product->n_edges; i++)
        node_add_edge(graph, fused, product->edges[i]);
    node_add_edge(graph, fused, bias->edges[1]);
    node_copy_controls(graph, fused, bias);
    if (last != bias)
        node_copy_controls(graph, fused, last);
    node_replace(graph, last, fused);
    product->mark = 0; /* So that it is not fused a second time, with only the bias. */
}

int graph_fuse(Graph *graph, Status *status) {
    GRAPH_FOREACH (node, graph)
        node->mark = 0;
    GRAPH_FOREACH (node, graph)
        for (int i = 0; i < node->n_edges; i++)
            node->edges[i].node->mark++;
    for (size_t id = graph->nodes->len; id-- > 0;) {
        Node *last = graph_node(graph, id), *bias = is_op(last, "Relu") ? sole_input(last) : last;
        Node *product = bias ? product_before(bias) : NULL;
        if (product)
            fuse(graph, product, bias, last);
    }
    return graph_sort(graph, status);
}
