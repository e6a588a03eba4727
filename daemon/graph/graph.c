#include "daemon/graph/graph.h"

#include <stdarg.h>

#include "common/limits.h"
#include "common/proto.h"
#include "kernels/tensor-proto.h"

/* A gradient adds outputs to an If or While, and clients do not send a node again. */
#define LATE_GRADIENT_HINT \
    ". If its gradient was built after the session first ran, build that earlier, or start with " \
    "tf.compat.v1.experimental.output_all_intermediates(True)"

const char role_markers[ROLE_COUNT];

static void graph_destroy(Object *object) {
    Graph *graph = (Graph *)object;
    g_ptr_array_unref(graph->nodes);
    g_hash_table_unref(graph->names);
    g_hash_table_unref(graph->functions);
    arena_clear(&graph->arena);
    status_clear(&graph->failure);
    g_free(graph);
}

Graph *graph_new(Graph *parent) {
    Graph *graph = g_new0(Graph, 1);
    graph->object = (Object){1, graph_destroy};
    graph->nodes = g_ptr_array_new();
    graph->names = g_hash_table_new(g_str_hash, g_str_equal);
    graph->functions = parent ? g_hash_table_ref(parent->functions) : g_hash_table_new(g_str_hash, g_str_equal);
    graph->producer = parent ? parent->producer : 0;
    arena_adopt(&graph->arena, object_ref(parent), object_unref, &graph->failure);
    return graph;
}

#define ALLOCATE(graph, type, count) \
    ((graph)->failure.code ? NULL : arena_new(&(graph)->arena, type, count, &(graph)->failure))

const char *graph_printf(Graph *graph, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    char *copy = ALLOCATE(graph, char, strlen(text) + 1);
    return copy ? memcpy(copy, text, strlen(text) + 1) : "";
}

Node *graph_add_unbound(Graph *graph, const OpNode *def) {
    if (!graph->failure.code)
        limit_check(LIMIT_GRAPH_NODES, graph->nodes->len + 1, &graph->failure);
    Node *node = ALLOCATE(graph, Node, 1);
    if (!node)
        return NULL;
    node->def = (OpNode){def->name, def->op_name, "", def->n_attrs, def->attrs};
    node->requested_device = "";
    node->id = (int)graph->nodes->len;
    g_ptr_array_add(graph->nodes, node);
    graph->rewired = true;
    return node;
}

Node *graph_add_copy(Graph *graph, const Node *original) {
    Node *node = original ? graph_add_unbound(graph, &original->def) : NULL;
    if (!node)
        return NULL;
    node->def = original->def;
    node->role = original->role;
    node->requested_device = original->requested_device;
    node->device = original->device;
    node->value = original->value;
    return node;
}

void node_set_attrs(Graph *graph, Node *node, const AttrSpec *attrs) {
    size_t added = 0;
    while (attrs && attrs[added].key)
        added++;
    Attr **list = node ? ALLOCATE(graph, Attr *, node->def.n_attrs + added) : NULL;
    Attr *entries = ALLOCATE(graph, Attr, added);
    AttrValue *values = ALLOCATE(graph, AttrValue, added);
    if (!list || !entries || !values)
        return;
    for (size_t i = 0; i < node->def.n_attrs; i++)
        list[i] = node->def.attrs[i];
    for (size_t i = 0; i < added; i++) {
        values[i] = attrs[i].value;
        entries[i] = (Attr){PROTOBUF_C_MESSAGE_INIT(&attr__descriptor), attrs[i].key, &values[i]};
        list[node->def.n_attrs++] = &entries[i];
    }
    node->def.attrs = list;
}

void node_set_device(Node *node, const Device *device) {
    if (!node)
        return;
    node->device = device;
    node->def.device = device ? device->name : "";
    node->def.share = device && device->share.gpu ? &device->share : NULL;
}

Node *graph_add(Graph *graph, const Node *near, const char *suffix, const char *op, const AttrSpec *attrs) {
    if (!near)
        return NULL;
    const char *name = *suffix ? graph_printf(graph, "%s/%s", near->def.name, suffix) : near->def.name;
    Node *node = graph_add_unbound(graph, &(OpNode){name, op});
    node_set_attrs(graph, node, attrs);
    if (graph->failure.code || node_bind(graph, node, &graph->failure) < 0)
        return NULL;
    node->requested_device = near->requested_device;
    node->device = near->device;
    node->def.device = near->def.device;
    return node;
}

Node *graph_add_unary(Graph *graph, const Node *near, const char *suffix, const char *op, Edge input) {
    Node *node = input.node ? graph_add(graph, near, suffix, op, ATTRS(ATTR_TYPE("T", edge_type(input)))) : NULL;
    node_add_edge(graph, node, input);
    return node;
}

Node *graph_add_const(Graph *graph, const Node *near, const char *suffix, Tensor *value) {
    if (graph->failure.code || arena_adopt(&graph->arena, tensor_ref(value), tensor_release, &graph->failure) < 0)
        return NULL;
    TensorProto *proto = tensor_to_proto(value, &graph->arena, &graph->failure);
    Node *node =
        graph_add(graph, near, suffix, "Const",
                  ATTRS(ATTR_TYPE("dtype", value->dtype), ATTR("value", ATTR_VALUE__VALUE_TENSOR, tensor, proto)));
    if (node)
        node->value = value;
    return node;
}

Node *graph_add_token(Graph *graph, const Node *near, const char *suffix) {
    _cleanup_(tensor_unrefp) Tensor *empty = tensor_new(DT_FLOAT, SHAPE(0), &graph->failure);
    return empty ? graph_add_const(graph, near, suffix, empty) : NULL;
}

void node_add_edge(Graph *graph, Node *node, Edge edge) {
    if (!node || !edge.node || graph->failure.code)
        return;
    if (node->n_edges == node->edge_capacity) {
        int capacity = MAX(2 * node->edge_capacity, 2);
        Edge *edges = ALLOCATE(graph, Edge, capacity);
        if (!edges)
            return;
        for (int i = 0; i < node->n_edges; i++)
            edges[i] = node->edges[i];
        node->edges = edges;
        node->edge_capacity = capacity;
    }
    int position = edge.index == EDGE_CONTROL ? node->n_edges : node->n_data++;
    node->edges[node->n_edges++] = node->edges[position];
    node->edges[position] = edge;
}

void node_copy_controls(Graph *graph, Node *node, const Node *from) {
    for (int i = from->n_data; i < from->n_edges; i++)
        node_add_edge(graph, node, from->edges[i]);
}

void node_forward(Graph *graph, Node *node, int index, Edge edge) {
    graph->rewired = true;
    if (!node->forward)
        node->forward = ALLOCATE(graph, Edge, node->def.n_outputs);
    if (node->forward)
        node->forward[index] = edge;
}

void node_replace(Graph *graph, Node *node, Node *replacement) {
    if (!replacement)
        return;
    for (int i = 0; i < node->def.n_outputs; i++)
        node_forward(graph, node, i, (Edge){replacement, i});
    node->forward_control = replacement;
    replacement->is_root |= node->is_root;
    node->is_root = false;
}

static int unknown_op(const OpNode *def, Status *status) {
    const AttrValue *type = attr_find(def, "T") ?: attr_find(def, "dtype");
    bool typed = type && type->value_case == ATTR_VALUE__VALUE_TYPE;
    return status_set(status, STATUS_NOT_FOUND,
                      "Op type not registered '%s': flowd has no kernel for it%s%s, which node '%s' needs",
                      def->op_name, typed ? " with type " : "", typed ? dtype_name(type->type) : "", def->name);
}

int node_bind(Graph *graph, Node *node, Status *status) {
    const Op *op = op_find(node->def.op_name);
    const FunctionDef *function = op ? NULL : g_hash_table_lookup(graph->functions, node->def.op_name);
    if (!op && !function)
        return unknown_op(&node->def, status);
    TRY(op_node_bind(&node->def, op ? op_signature(op) : function->signature, &graph->arena, status));
    node->def.op = op;
    uintptr_t marker = op ? (uintptr_t)op->variant - (uintptr_t)role_markers : ROLE_CALL;
    node->role = marker < ROLE_COUNT ? (Role)marker : ROLE_KERNEL;
    return 0;
}

Tensor *node_constant(Graph *graph, Node *node, Status *status) {
    if (node->value)
        return node->value;
    Tensor *value = tensor_from_proto(attr_find(&node->def, "value")->tensor, status);
    if (!value || arena_adopt(&graph->arena, value, tensor_release, status) < 0)
        return NULL;
    if (value->dtype != node->def.output_types[0]) {
        status_invalid(status, "Type mismatch: the constant is declared %s but its value is %s",
                       dtype_name(node->def.output_types[0]), dtype_name(value->dtype));
        return NULL;
    }
    return node->value = value;
}

bool node_uses_state(const Node *node, int index) {
    return edge_type(node->edges[index]) == DT_RESOURCE ||
           (index < node->def.n_inputs && dtype_is_ref(node->def.input_types[index]));
}

DType edge_type(Edge edge) {
    bool known = edge.node && edge.index >= 0 && edge.index < edge.node->def.n_outputs;
    return known ? edge.node->def.output_types[edge.index] : DT_INVALID;
}

Edge edge_resolve(Edge edge) {
    for (;;) {
        if (edge.index == EDGE_CONTROL && edge.node->forward_control)
            edge.node = edge.node->forward_control;
        else if (edge.node->forward && edge_type(edge) != DT_INVALID && edge.node->forward[edge.index].node)
            edge = edge.node->forward[edge.index];
        else
            return edge;
    }
}

static int check_inputs(const Node *node, Status *status) {
    if (node->def.signature && node->n_data != node->def.n_inputs)
        return status_invalid(status, "%s takes %d inputs, but the node has %d", node->def.op_name, node->def.n_inputs,
                              node->n_data);
    for (int i = 0; i < node->n_data; i++) {
        Edge edge = node->edges[i];
        if (!edge.node->def.signature)
            continue;
        DType given = edge_type(edge);
        if (given == DT_INVALID)
            return status_invalid(status, "Input %d is output %d of '%s', which has %d outputs%s", i, edge.index,
                                  edge.node->def.name, edge.node->def.n_outputs,
                                  node_has_body(edge.node) ? LATE_GRADIENT_HINT : "");
        DType expected = node->def.signature ? node->def.input_types[i] : given;
        if (given != expected && dtype_without_ref(given) != expected)
            return status_invalid(status, "Input %d was passed %s from %s:%d, which is incompatible with expected %s%s",
                                  i, dtype_name(given), edge.node->def.name, edge.index, dtype_name(expected),
                                  dtype_is_ref(expected) ? "_ref" : "");
    }
    return 0;
}

int graph_check_edges(const Graph *graph, Status *status) {
    GRAPH_FOREACH (node, graph)
        if (check_inputs(node, status) < 0)
            return status_blame_node(status, node->def.name);
    return 0;
}
