/* After a change to a node, its op's signature says which attributes and inputs it now needs. */
#include "kernels/array/access.h"
#include "kernels/op-node.h"
#include "tests/fuzz/mutate.h"

#define MOST_INPUTS 40
#define MOST_NODES 100

static const Op *any_op(const Op *near) {
    static GPtrArray *ops;
    ops = ops ?: op_list();
    guint place;
    if (!near || !g_ptr_array_find(ops, near, &place))
        return ops->pdata[choose(ops->len)];
    for (int tries = 0; tries < 20; tries++) { /* Rows are in one array if they are in one file. */
        const Op *op = ops->pdata[choose(ops->len)];
        if ((uintptr_t)op - (uintptr_t)near + 32 * sizeof *op < 64 * sizeof *op)
            return op;
    }
    return ops->pdata[(place + ops->len + choose(13) - 6) % ops->len];
}

/* Without a signature if it cannot be bound. */
static OpNode bound(const NodeDef *def) {
    OpNode node = {def->name, def->op, "", def->n_attr, def->attr, op_find(def->op)};
    if (node.op)
        op_node_bind(&node, op_signature(node.op), &edit_arena, &edit_status);
    return node;
}

static bool gives(const OpNode *node, int output, DType dtype) {
    return output >= 0 && output < node->n_outputs &&
           (node->output_types[output] == dtype || dtype_without_ref(node->output_types[output]) == dtype);
}

static const char *output_of_type(const NodeDef *def, DType dtype) {
    OpNode node = bound(def);
    for (int i = 0, count = MIN(node.n_outputs, MOST_INPUTS), first = (int)choose(count); i < count; i++)
        if (gives(&node, (first + i) % count, dtype))
            return EDIT_PRINTF("%s:%d", def->name, (first + i) % count);
    return NULL;
}

static const char *existing_output(const GraphDef *graph, const NodeDef *consumer, DType dtype) {
    for (size_t i = 0, first = choose(graph->n_node); i < graph->n_node; i++) {
        const NodeDef *node = graph->node[(first + i) % graph->n_node];
        const char *output = node == consumer ? NULL : output_of_type(node, dtype);
        if (output)
            return output;
    }
    return NULL;
}

static void complete(GraphDef *graph, NodeDef *node);

static const char *new_output(GraphDef *graph, DType dtype) {
    bool is_ref = dtype_is_ref(dtype);
    const Op *op = is_ref && !ONE_IN(3) ? op_find("VariableV2") : any_op(NULL);
    for (;; op = any_op(NULL)) {
        const OpDef *signature = op_signature(op);
        const ArgDef *output = signature->n_output_arg > 0 ? signature->output_arg[0] : NULL;
        if (!output || (is_ref ? !output->is_ref : (DType)output->type != dtype))
            continue;
        NodeDef *node = edit_add_node(graph, op->name);
        AttrValue *type = EDIT_NEW(attr_value);
        type->value_case = ATTR_VALUE__VALUE_TYPE;
        type->type = (int32_t)dtype_without_ref(dtype);
        if (*output->type_attr)
            edit_set_attr(node, output->type_attr, type);
        complete(graph, node);
        return node->name;
    }
}

static const char *fitting_input(GraphDef *graph, const NodeDef *consumer, const char *old, DType dtype) {
    const NodeDef *producer = old && *old != '^' ? edit_producer(graph, old) : NULL;
    OpNode source = producer ? bound(producer) : (OpNode){0};
    const char *colon = producer ? strchr(old, ':') : NULL;
    if (producer && (!source.op || gives(&source, colon ? (int)strtol(colon + 1, NULL, 10) : 0, dtype)))
        return old;
    bool is_state = dtype_is_ref(dtype) || dtype == DT_RESOURCE || dtype == DT_VARIANT;
    const Tensor *value = edit_constant(producer);
    const char *input = is_state || (!value && ONE_IN(4)) ? existing_output(graph, consumer, dtype) : NULL;
    if (input && !ONE_IN(8))
        return input;
    if (is_state && graph->n_node < MOST_NODES && !ONE_IN(8))
        return new_output(graph, dtype);
    Tensor *fresh = value ? tensor_refitted(value, dtype, &value->shape) : odd_tensor(dtype);
    if (!fresh)
        return consumer->name;
    NodeDef *constant = edit_add_node(graph, "Const");
    edit_set_constant(constant, fresh);
    return constant->name;
}

static void complete_attributes(const GraphDef *graph, NodeDef *node) {
    const OpDef *signature = op_signature(op_find(node->op));
    for (size_t i = 0; i < signature->n_attr; i++)
        if (!signature->attr[i]->default_value && !edit_find_attr(node, signature->attr[i]->name))
            mutate_attribute(graph, node, signature->attr[i]);
}

static void complete(GraphDef *graph, NodeDef *node) {
    complete_attributes(graph, node);
    OpNode needs = bound(node);
    if (!needs.signature || needs.n_inputs > MOST_INPUTS)
        return;
    NodeDef old = *node;
    node->n_input = 0;
    for (size_t i = 0; i < (size_t)needs.n_inputs; i++)
        EDIT_APPEND(node, input,
                    fitting_input(graph, node, i < old.n_input ? old.input[i] : NULL, needs.input_types[i]));
    for (size_t i = 0; i < old.n_input; i++)
        if (*old.input[i] == '^')
            EDIT_APPEND(node, input, old.input[i]);
}

static NodeDef *any_node(const GraphDef *graph, bool constant) {
    for (size_t tries = 0; tries < 4 * graph->n_node; tries++) {
        NodeDef *node = graph->node[choose(graph->n_node)];
        if (g_str_equal(node->op, "Const") == constant && op_find(node->op))
            return node;
    }
    return NULL;
}

static void change_constant(NodeDef *node) {
    Tensor *value = edit_constant(node);
    if (!value)
        return;
    Shape shape =
        value->count > 0 && !ONE_IN(value->dtype == DT_STRING ? 4 : 2) ? value->shape : odd_shape(&value->shape);
    bool reshaped = !shape_equal(&shape, &value->shape);
    if (!(value = tensor_refitted(value, value->dtype, &shape)))
        return;
    if (!reshaped)
        tensor_change_element(value);
    edit_set_constant(node, value);
}

static void replace_sizes(NodeDef *node, const int64_t *from, const int64_t *to, bool in_values) {
    Tensor *value = edit_constant(node);
    if (!value)
        return;
    Shape shape = value->shape;
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = shape.dims[i] == from[0] ? to[0] : shape.dims[i] == from[1] ? to[1] : shape.dims[i];
    if (!(value = tensor_refitted(value, value->dtype, &shape)))
        return;
    for (int64_t i = 0; in_values && dtype_in(value->dtype, TYPES_INDEX) && shape.rank < 2 && i < value->count; i++) {
        int64_t old = tensor_index(value, i);
        tensor_set_index(value, i, old == from[0] ? to[0] : old == from[1] ? to[1] : old);
    }
    edit_set_constant(node, value);
}

/* Changes up to two sizes wherever they occur, so that inputs which had to agree still do. */
static void resize_all(GraphDef *graph) {
    int64_t from[2] = {-1, -1}, to[2] = {0};
    for (size_t i = 0, count = 1 + choose(2); i < count; i++) {
        const Tensor *value = edit_constant(any_node(graph, true));
        if (value && value->shape.rank > 0)
            from[i] = value->shape.dims[choose(value->shape.rank)];
        to[i] = i + 1 < count ? 0 : odd_size(from[i]);
    }
    bool in_values = ONE_IN(2);
    for (size_t i = 0; i < graph->n_node; i++)
        replace_sizes(graph->node[i], from, to, in_values);
}

static void change_attribute(GraphDef *graph, NodeDef *node) {
    const OpDef *signature = op_signature(op_find(node->op));
    if (signature->n_attr > 0)
        mutate_attribute(graph, node, signature->attr[choose(signature->n_attr)]);
}

static void change_function(GraphDef *graph) {
    const FunctionDef *function = graph->library->function[choose(graph->library->n_function)];
    NodeDef *node = any_node(&(GraphDef){.n_node = function->n_node_def, .node = function->node_def}, ONE_IN(2));
    if (node && g_str_equal(node->op, "Const"))
        change_constant(node);
    else if (node)
        change_attribute(graph, node);
}

static void remove_unread(GraphDef *graph, const NodeDef *doomed) {
    for (size_t i = graph->n_node; i-- > 0;)
        if ((graph->node[i] == doomed || g_str_equal(graph->node[i]->op, "Const")) &&
            !edit_is_read(graph, graph->node[i]))
            memmove(graph->node + i, graph->node + i + 1, (--graph->n_node - i) * sizeof(NodeDef *));
}

static void starve(GraphDef *graph) {
    AttrValue *spare = EDIT_NEW(attr_value);
    spare->value_case = ATTR_VALUE__VALUE_I;
    spare->i = (int64_t)(256 * choose(ONE_IN(2) ? 8 : 64));
    for (size_t i = graph->n_node; i-- > 0;)
        if (!edit_is_read(graph, graph->node[i]) && !ONE_IN(3)) {
            edit_set_attr(graph->node[i], "_spare_bytes", spare);
            return;
        }
}

static void change_node(GraphDef *graph, NodeDef *node) {
    switch (choose(14)) {
    case 0: remove_unread(graph, node); return;
    case 1: starve(graph); return;
    case 2:
    case 3: node->op = any_op(op_find(node->op))->name; break;
    case 4:
    case 5: node = edit_add_node(graph, any_op(op_find(node->op))->name); break;
    case 6:
        if (node->n_input > 0)
            node->input[choose(node->n_input)] = graph->node[choose(graph->n_node)]->name;
        break;
    default: change_attribute(graph, node);
    }
    complete(graph, node);
}

void mutate_graph(GraphDef *graph) {
    do {
        NodeDef *node = any_node(graph, false), *constant = any_node(graph, true);
        if (node)
            remember_attributes(node);
        if (!node || ONE_IN(40)) {
            graph->n_node = ONE_IN(2) ? 0 : graph->n_node;
            complete(graph, edit_add_node(graph, any_op(NULL)->name));
        } else if (graph->library && graph->library->n_function > 0 && ONE_IN(6)) {
            change_function(graph);
        } else if (!constant || ONE_IN(3)) {
            change_node(graph, node);
        } else if (ONE_IN(4)) {
            resize_all(graph);
        } else {
            change_constant(constant);
        }
    } while (ONE_IN(3));
    remove_unread(graph, NULL);
}

void mutate_wiring(GraphDef *graph) {
    static const char *const ops[] = {"Switch", "Merge",    "Enter", "Exit",  "NextIteration", "LoopCond",
                                      "NoOp",   "Identity", "_Arg",  "_Recv", "_Retval",       "ControlTrigger"};
    size_t n_functions = graph->library ? graph->library->n_function : 0, chosen = choose(n_functions + 1);
    const FunctionDef *function = chosen < n_functions ? graph->library->function[chosen] : NULL;
    const GraphDef *body = function ? &(GraphDef){.n_node = function->n_node_def, .node = function->node_def} : graph;
    if (body->n_node == 0)
        return;
    NodeDef *node = body->node[choose(body->n_node)];
    const NodeDef *other = body->node[choose(body->n_node)];
    const char *input = ONE_IN(3)            ? EDIT_PRINTF("^%s", other->name)
                        : other->n_input > 0 ? other->input[choose(other->n_input)]
                                             : EDIT_PRINTF("%s:%zu", other->name, choose(3));
    if (ONE_IN(3)) {
        node->op = ONE_IN(3) ? any_op(op_find(node->op))->name : CHOOSE_FROM(ops);
        complete_attributes(graph, node);
    } else if (node->n_input == 0 || ONE_IN(3)) {
        EDIT_APPEND(node, input, input);
    } else if (ONE_IN(4)) {
        node->n_input--;
    } else {
        node->input[choose(node->n_input)] = input;
    }
}
