/* Merges nodes that compute the same thing. One sweep in sorted order, so each node sees inputs already merged. */
#include "daemon/graph/passes.h"

/* Larger constants and attributes are rarely repeated, and cost more to compare. */
#define CONSTANT_MAX_ELEMENTS 16
#define ATTR_MAX_BYTES 256

static bool is_small_constant(Graph *graph, Node *node) {
    STATUS(reported_by_the_planner);
    Shape shape;
    if (!dtype_in(node->def.output_types[0], TYPES_NUMBER | TYPE(DT_BOOL)) ||
        shape_from_proto(attr_find(&node->def, "value")->tensor->tensor_shape, &shape, &reported_by_the_planner) < 0 ||
        shape.rank < 0)
        return false;
    int64_t count = shape_count(&shape, &reported_by_the_planner);
    return count >= 0 && count <= CONSTANT_MAX_ELEMENTS && node_constant(graph, node, &reported_by_the_planner);
}

static bool can_merge(Graph *graph, Node *node) {
    if (node->role == ROLE_CONST)
        return is_small_constant(graph, node);
    if (!node->def.op || node->role != ROLE_KERNEL || node->n_data == 0 || node->def.n_outputs == 0 ||
        node_may_read_ref(node))
        return false;
    /* Two reads that wait for the same things may as well happen at the same moment. */
    if (g_str_equal(node->def.op_name, "ReadVariableOp"))
        return true;
    /* A list that two nodes share would be copied by the first that adds to it. */
    for (int i = 0; i < node->def.n_outputs; i++)
        if (node->def.output_types[i] == DT_VARIANT)
            return false;
    return !(node->def.op->flags & (OP_STATEFUL | OP_BLOCKS | OP_CALLS));
}

static guint node_hash(const void *key) {
    const Node *node = key;
    uint64_t hash = (uintptr_t)node->def.op + (uintptr_t)node->device;
    for (int i = 0; i < node->n_edges; i++)
        hash = (hash * 31 + node->edges[i].node->id) * 31 + node->edges[i].index;
    for (size_t i = 0; node->role == ROLE_CONST && i < tensor_bytes(node->value); i++)
        hash = hash * 257 + ((uint8_t *)node->value->data)[i];
    return (guint)(hash ^ hash >> 32);
}

/* Leaves the attributes out, so that many nodes which differ only in those do not pile up in the table. */
static gboolean node_alike(const void *left, const void *right) {
    const Node *a = left, *b = right;
    if (a->def.op != b->def.op || a->device != b->device || a->n_edges != b->n_edges)
        return false;
    for (int i = 0; i < a->n_edges; i++)
        if (a->edges[i].node != b->edges[i].node || a->edges[i].index != b->edges[i].index)
            return false;
    return a->role != ROLE_CONST ||
           (a->value->dtype == b->value->dtype && shape_equal(&a->value->shape, &b->value->shape) &&
            memcmp(a->value->data, b->value->data, tensor_bytes(a->value)) == 0);
}

static bool same_value(const AttrValue *a, const AttrValue *b) {
    if (a == b)
        return true;
    uint8_t left[ATTR_MAX_BYTES], right[ATTR_MAX_BYTES];
    size_t size = protobuf_c_message_get_packed_size(&a->base);
    if (a->value_case == ATTR_VALUE__VALUE_TENSOR || size > ATTR_MAX_BYTES ||
        size != protobuf_c_message_get_packed_size(&b->base))
        return false;
    protobuf_c_message_pack(&a->base, left);
    protobuf_c_message_pack(&b->base, right);
    return memcmp(left, right, size) == 0;
}

static bool same_attrs(const OpNode *a, const OpNode *b) {
    for (size_t i = 0; i < a->signature->n_attr; i++)
        if (!same_value(attr_find(a, a->signature->attr[i]->name), attr_find(b, a->signature->attr[i]->name)))
            return false;
    return true;
}

int graph_merge_duplicates(Graph *graph, Status *status) {
    g_autoptr(GHashTable) seen = g_hash_table_new(node_hash, node_alike);
    graph_find_refs(graph);
    GRAPH_FOREACH (node, graph) {
        for (int i = 0; i < node->n_edges; i++)
            node->edges[i] = edge_resolve(node->edges[i]);
        if (!can_merge(graph, node))
            continue;
        Node *twin = g_hash_table_lookup(seen, node);
        if (twin && (node->role == ROLE_CONST || same_attrs(&node->def, &twin->def)))
            node_replace(graph, node, twin);
        else
            g_hash_table_add(seen, node);
    }
    return graph_sort_if_rewired(graph, status);
}
