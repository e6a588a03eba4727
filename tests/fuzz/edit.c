#include "tests/fuzz/edit.h"

#include "kernels/tensor-proto.h"

Arena edit_arena;
Status edit_status;

void edit_end(void) {
    arena_clear(&edit_arena);
    status_clear(&edit_status);
}

void *edit_require(void *allocated) {
    if (!allocated)
        g_error("%s", edit_status.message);
    return allocated;
}

void *edit_copy(const void *data, size_t length, size_t size) {
    void *copy = edit_require(arena_alloc(&edit_arena, size, 1, &edit_status));
    return length > 0 ? memcpy(copy, data, length) : copy;
}

NodeDef *edit_add_node(GraphDef *graph, const char *op) {
    NodeDef *node = EDIT_NEW(node_def);
    node->op = op;
    for (size_t number = graph->n_node; !*node->name || edit_producer(graph, node->name); number++)
        node->name = EDIT_PRINTF("_%zu", number);
    EDIT_APPEND(graph, node, node);
    return node;
}

AttrValue *edit_find_attr(const NodeDef *node, const char *key) {
    for (size_t i = node->n_attr; i-- > 0;)
        if (g_str_equal(node->attr[i]->key, key))
            return node->attr[i]->value;
    return NULL;
}

void edit_set_attr(NodeDef *node, const char *key, AttrValue *value) {
    Attr *attr = NULL;
    for (size_t i = 0; i < node->n_attr; i++)
        attr = g_str_equal(node->attr[i]->key, key) ? node->attr[i] : attr;
    if (!attr)
        EDIT_APPEND(node, attr, attr = EDIT_NEW(attr));
    attr->key = key;
    attr->value = value;
}

static bool names(const char *input, const NodeDef *node) {
    const char *name = node->name;
    for (input += *input == '^'; *name && *name == *input; input++)
        name++;
    return !*name && (!*input || *input == ':');
}

NodeDef *edit_producer(const GraphDef *graph, const char *input) {
    for (size_t i = 0; i < graph->n_node; i++)
        if (names(input, graph->node[i]))
            return graph->node[i];
    return NULL;
}

bool edit_is_read(const GraphDef *graph, const NodeDef *node) {
    for (size_t i = 0; i < graph->n_node; i++)
        for (size_t j = 0; j < graph->node[i]->n_input; j++)
            if (names(graph->node[i]->input[j], node))
                return true;
    return false;
}

static Tensor *hold(Tensor *tensor) {
    return tensor && arena_adopt(&edit_arena, tensor, tensor_release, &edit_status) == 0 ? tensor : NULL;
}

Tensor *edit_tensor(DType dtype, const Shape *shape) {
    return hold(tensor_new(dtype, shape, &edit_status));
}

Tensor *edit_constant(const NodeDef *node) {
    const AttrValue *value = node && g_str_equal(node->op, "Const") ? edit_find_attr(node, "value") : NULL;
    if (!value || value->value_case != ATTR_VALUE__VALUE_TENSOR)
        return NULL;
    return hold(tensor_from_proto(value->tensor, &edit_status));
}

void edit_set_constant(NodeDef *node, Tensor *value) {
    AttrValue *dtype = EDIT_NEW(attr_value), *tensor = EDIT_NEW(attr_value);
    dtype->value_case = ATTR_VALUE__VALUE_TYPE;
    dtype->type = (int32_t)value->dtype;
    tensor->value_case = ATTR_VALUE__VALUE_TENSOR;
    tensor->tensor = edit_require(tensor_to_stored_proto(value, &edit_arena, &edit_status));
    edit_set_attr(node, "dtype", dtype);
    edit_set_attr(node, "value", tensor);
}
