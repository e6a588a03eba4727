#include <math.h>

#include "kernels/array/access.h"
#include "kernels/math/elements.h"
#include "kernels/tensor-proto.h"
#include "tests/fuzz/notation.h"

#define WRITE_EACH(text, count, statement) \
    for (size_t i = 0; i < (size_t)(count); i++) { \
        g_string_append(text, i > 0 ? ", " : ""); \
        statement; \
    }

static void write_string(GString *text, const void *data, size_t size) {
    g_string_append_c(text, '"');
    for (const uint8_t *byte = data; size > 0; size--, byte++)
        g_string_append_printf(text, g_ascii_isprint(*byte) && !strchr("\"\\", *byte) ? "%c" : "\\x%02x", *byte);
    g_string_append_c(text, '"');
}

static void write_element(GString *text, const Tensor *tensor, int64_t index) {
    if (tensor->dtype == DT_STRING) {
        write_string(text, string_data(tensor_object(tensor, index)), string_size(tensor_object(tensor, index)));
    } else if (dtype_in(tensor->dtype, TYPES_INTEGER)) {
        g_string_append_printf(text, "%" PRId64, element_integer(tensor, index));
    } else {
        double parts[2];
        elements_convert(DT_COMPLEX128, parts, tensor->dtype, element_at(tensor, index), 1);
        g_string_append_printf(text, "%.9g", parts[0]);
        if (parts[1] != 0)
            g_string_append_printf(text, "i%.9g", parts[1]);
    }
}

void notation_write_tensor(GString *text, const Tensor *tensor) {
    g_string_append_printf(text, "%s%s{", dtype_name(tensor->dtype), SHAPE_TEXT(&tensor->shape));
    int64_t count = dtype_in(tensor->dtype, TYPES_WITH_ZERO) ? tensor->count : 0;
    while (count > 1 &&
           memcmp(element_at(tensor, count - 1), element_at(tensor, count - 2), dtype_size(tensor->dtype)) == 0)
        count--;
    WRITE_EACH(text, count, write_element(text, tensor, (int64_t)i));
    g_string_append_c(text, '}');
}

static void write_shape(GString *text, const TensorShapeProto *shape) {
    g_string_append(text, shape->unknown_rank ? "<*" : "<");
    WRITE_EACH(text, shape->unknown_rank ? 0 : shape->n_dim,
               g_string_append_printf(text, "%" PRId64, shape->dim[i]->size));
    g_string_append_c(text, '>');
}

static void write_float(GString *text, float value) {
    g_string_append_printf(text, fabsf(value) < 1e9 && value == truncf(value) ? "%.1f" : "%.9g", value);
}

static void write_list(GString *text, const AttrList *list) {
    g_string_append_c(text, '[');
    WRITE_EACH(text, list->n_s, write_string(text, list->s[i].data, list->s[i].len));
    WRITE_EACH(text, list->n_i, g_string_append_printf(text, "%" PRId64, list->i[i]));
    WRITE_EACH(text, list->n_f, write_float(text, list->f[i]));
    WRITE_EACH(text, list->n_b, g_string_append(text, list->b[i] ? "true" : "false"));
    WRITE_EACH(text, list->n_type, g_string_append(text, dtype_name(list->type[i])));
    WRITE_EACH(text, list->n_shape, write_shape(text, list->shape[i]));
    WRITE_EACH(text, list->n_func, g_string_append_printf(text, "@%s", list->func[i]->name));
    g_string_append_c(text, ']');
}

static void write_value(GString *text, const AttrValue *value) {
    _cleanup_(tensor_unrefp) Tensor *tensor = NULL;
    switch (value ? value->value_case : ATTR_VALUE__VALUE__NOT_SET) {
    case ATTR_VALUE__VALUE_LIST: write_list(text, value->list); break;
    case ATTR_VALUE__VALUE_S: write_string(text, value->s.data, value->s.len); break;
    case ATTR_VALUE__VALUE_I: g_string_append_printf(text, "%" PRId64, value->i); break;
    case ATTR_VALUE__VALUE_F: write_float(text, value->f); break;
    case ATTR_VALUE__VALUE_B: g_string_append(text, value->b ? "true" : "false"); break;
    case ATTR_VALUE__VALUE_TYPE: g_string_append(text, dtype_name(value->type)); break;
    case ATTR_VALUE__VALUE_SHAPE: write_shape(text, value->shape); break;
    case ATTR_VALUE__VALUE_FUNC: g_string_append_printf(text, "@%s", value->func->name); break;
    case ATTR_VALUE__VALUE_TENSOR:
        if ((tensor = tensor_from_proto(value->tensor, &edit_status)))
            notation_write_tensor(text, tensor);
        break;
    default: g_string_append(text, "[]");
    }
}

static const Tensor *literal(const NodeDef *node) {
    return node && node->n_input == 0 ? edit_constant(node) : NULL;
}

static void write_input(GString *text, const GraphDef *graph, const char *input) {
    const Tensor *tensor = graph && *input != '^' ? literal(edit_producer(graph, input)) : NULL;
    if (tensor)
        notation_write_tensor(text, tensor);
    else
        g_string_append(text, input);
}

/* `graph` is NULL in a function, whose constants keep their names. */
static void write_node(GString *text, const GraphDef *graph, const NodeDef *node) {
    if (!graph || edit_is_read(graph, node))
        g_string_append_printf(text, "%s = ", node->name);
    g_string_append_printf(text, "%s(", node->op);
    WRITE_EACH(text, node->n_input, write_input(text, graph, node->input[i]));
    g_string_append_c(text, ')');
    for (size_t i = 0; i < node->n_attr; i++) {
        g_string_append_printf(text, " %s=", node->attr[i]->key);
        write_value(text, node->attr[i]->value);
    }
    g_string_append_c(text, '\n');
}

static void write_argument(GString *text, const ArgDef *argument, StringPair *const *results, size_t n_results) {
    g_string_append_printf(text, "%s: %s", argument->name, dtype_name(argument->type));
    for (size_t i = 0; i < n_results; i++)
        if (g_str_equal(results[i]->key, argument->name))
            g_string_append_printf(text, " = %s", results[i]->value);
}

static void write_function(GString *text, const FunctionDef *function) {
    const OpDef *signature = function->signature;
    g_string_append_printf(text, "function %s(", signature->name);
    WRITE_EACH(text, signature->n_input_arg, write_argument(text, signature->input_arg[i], NULL, 0));
    g_string_append(text, ") -> (");
    WRITE_EACH(text, signature->n_output_arg,
               write_argument(text, signature->output_arg[i], function->ret, function->n_ret));
    g_string_append(text, ") {\n");
    for (size_t i = 0; i < function->n_node_def; i++)
        write_node(text, NULL, function->node_def[i]);
    g_string_append(text, "}\n");
}

void notation_write_graph(GString *text, const GraphDef *graph) {
    for (size_t i = 0; graph->library && i < graph->library->n_function; i++)
        if (graph->library->function[i]->signature)
            write_function(text, graph->library->function[i]);
    for (size_t i = 0; i < graph->n_node; i++)
        if (!literal(graph->node[i]))
            write_node(text, graph, graph->node[i]);
}
