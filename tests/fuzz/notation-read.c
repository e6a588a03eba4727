#include "kernels/array/access.h"
#include "kernels/math/elements.h"
#include "kernels/tensor-proto.h"
#include "tests/fuzz/notation.h"

#define WORD_BYTES G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_/^"

static const char *next;

static bool accept(const char *token) {
    next += strspn(next, " ");
    bool found = g_str_has_prefix(next, token);
    next += found ? strlen(token) : 0;
    return found;
}

static void require(bool condition, const char *what) {
    if (!condition)
        g_error("Expected %s at: %.60s", what, next);
}

static void expect(const char *token) {
    require(accept(token), token);
}

/* Whether a list has another item. */
static bool before(const char *closing) {
    accept(",");
    return !accept(closing);
}

static const char *read_word(const char *bytes) {
    accept("");
    int length = (int)strspn(next, bytes);
    require(length > 0, "a name");
    next += length;
    return EDIT_PRINTF("%.*s", length, next - length);
}

static int64_t read_integer(void) {
    char *end;
    int64_t value = (int64_t)g_ascii_strtoull(next, &end, 10);
    require(end > next, "an integer");
    next = end;
    return value;
}

static double read_real(void) {
    char *end;
    double value = g_ascii_strtod(next, &end);
    require(end > next, "a number");
    next = end;
    return value;
}

static ProtobufCBinaryData read_string(void) {
    expect("\"");
    ProtobufCBinaryData bytes = {0, edit_copy(NULL, 0, strcspn(next, "\""))};
    for (; *next && *next != '"'; next += *next == '\\' ? strlen("\\x00") : 1)
        bytes.data[bytes.len++] =
            *next == '\\' ? g_ascii_xdigit_value(next[2]) << 4 | g_ascii_xdigit_value(next[3]) : *next;
    expect("\"");
    return bytes;
}

static DType read_type(void) {
    DType dtype = dtype_from_name(read_word(WORD_BYTES));
    require(dtype, "a type before this");
    return dtype;
}

static Shape read_sizes(const char *closing) {
    Shape shape = {accept("*") ? SHAPE_UNKNOWN : 0};
    while (before(closing))
        shape_append(&shape, accept("?") ? SHAPE_UNKNOWN : read_integer(), &edit_status);
    return shape;
}

static void read_element(Tensor *tensor, int64_t index) {
    if (tensor->dtype == DT_STRING) {
        ProtobufCBinaryData bytes = read_string();
        tensor_set_string(tensor, index, bytes.data, bytes.len, &edit_status);
    } else if (dtype_in(tensor->dtype, TYPES_INTEGER)) {
        memcpy(element_at(tensor, index), &(int64_t){read_integer()}, dtype_size(tensor->dtype));
    } else {
        double parts[2] = {read_real()};
        parts[1] = accept("i") ? read_real() : 0;
        elements_convert(tensor->dtype, element_at(tensor, index), DT_COMPLEX128, parts, 1);
    }
}

static Tensor *read_tensor(DType dtype) {
    Shape shape = read_sizes("]");
    Tensor *tensor = edit_require(edit_tensor(dtype, &shape));
    expect("{");
    const char *last = next;
    for (int64_t i = 0; i < tensor->count && (dtype == DT_STRING || !dtype_in(dtype, TYPES_OBJECT)); i++) {
        last = next = i == 0 || accept(",") ? next : last;
        read_element(tensor, i);
    }
    expect("}");
    return tensor;
}

static AttrValue *read_value(void);

static AttrList *read_list(void) {
    AttrList *list = EDIT_NEW(attr_list);
    while (before("]")) {
        const AttrValue *item = read_value();
        switch (item->value_case) {
        case ATTR_VALUE__VALUE_S: EDIT_APPEND(list, s, item->s); break;
        case ATTR_VALUE__VALUE_I: EDIT_APPEND(list, i, item->i); break;
        case ATTR_VALUE__VALUE_F: EDIT_APPEND(list, f, item->f); break;
        case ATTR_VALUE__VALUE_B: EDIT_APPEND(list, b, item->b); break;
        case ATTR_VALUE__VALUE_TYPE: EDIT_APPEND(list, type, item->type); break;
        case ATTR_VALUE__VALUE_SHAPE: EDIT_APPEND(list, shape, item->shape); break;
        case ATTR_VALUE__VALUE_FUNC: EDIT_APPEND(list, func, item->func); break;
        default: require(false, "an item of a list");
        }
    }
    return list;
}

static TensorShapeProto *read_shape(void) {
    Shape shape = read_sizes(">");
    bool unknown = shape.rank == SHAPE_UNKNOWN;
    TensorShapeProto *proto = edit_require(shape_to_proto(unknown ? SHAPE() : &shape, &edit_arena, &edit_status));
    proto->unknown_rank = unknown;
    return proto;
}

static NameAttrList *read_function_name(void) {
    NameAttrList *function = EDIT_NEW(name_attr_list);
    function->name = read_word(WORD_BYTES);
    for (bool has_attrs = accept("("); has_attrs && before(")");) {
        Attr *attr = EDIT_NEW(attr);
        attr->key = read_word(WORD_BYTES);
        expect("=");
        attr->value = read_value();
        EDIT_APPEND(function, attr, attr);
    }
    return function;
}

#define VALUE(kind, field, ...) \
    edit_copy(&(AttrValue){PROTOBUF_C_MESSAGE_INIT(&attr_value__descriptor), ATTR_VALUE__VALUE_##kind, \
                           .field = __VA_ARGS__}, \
              sizeof(AttrValue), sizeof(AttrValue))

static AttrValue *read_value(void) {
    if (accept("["))
        return VALUE(LIST, list, read_list());
    if (accept("<"))
        return VALUE(SHAPE, shape, read_shape());
    if (accept("@"))
        return VALUE(FUNC, func, read_function_name());
    if (accept("true"))
        return VALUE(B, b, true);
    if (accept("false"))
        return VALUE(B, b, false);
    if (*next == '"')
        return VALUE(S, s, read_string());
    size_t digits = strspn(next, "-" G_CSET_DIGITS);
    if (digits > 0 && !g_ascii_isalpha(next[digits]) && next[digits] != '.')
        return VALUE(I, i, read_integer());
    if (digits > 0 || g_str_has_prefix(next, "inf") || g_str_has_prefix(next, "nan"))
        return VALUE(F, f, (float)read_real());
    DType dtype = read_type();
    if (!accept("["))
        return VALUE(TYPE, type, (int32_t)dtype);
    return VALUE(TENSOR, tensor, edit_require(tensor_to_stored_proto(read_tensor(dtype), &edit_arena, &edit_status)));
}

static const char *read_input(GraphDef *graph, bool in_function) {
    const char *word = read_word(WORD_BYTES ":");
    if (!accept("["))
        return word;
    NodeDef *constant = edit_add_node(graph, "Const");
    require(dtype_from_name(word), "a type before this");
    edit_set_constant(constant, read_tensor(dtype_from_name(word)));
    return in_function ? EDIT_PRINTF("%s:output:0", constant->name) : constant->name;
}

static void read_node(GraphDef *graph, bool in_function) {
    NodeDef *node = edit_add_node(graph, read_word(WORD_BYTES));
    if (accept("=")) {
        node->name = node->op;
        node->op = read_word(WORD_BYTES);
    }
    for (expect("("); before(")");)
        EDIT_APPEND(node, input, read_input(graph, in_function));
    while (!accept("\n") && *next) {
        if (accept("=> ")) {
            size_t length = strcspn(next, "\n");
            edit_set_attr(node, "_expect", VALUE(S, s, {length, edit_copy(next, length, length + 1)}));
            next += length;
            continue;
        }
        const char *key = read_word(WORD_BYTES);
        expect("=");
        edit_set_attr(node, key, read_value());
    }
}

static ArgDef *read_argument(void) {
    ArgDef *argument = EDIT_NEW(arg_def);
    argument->name = read_word(WORD_BYTES);
    expect(":");
    const char *type = read_word(WORD_BYTES);
    if (!(argument->type = (int32_t)dtype_from_name(type)))
        argument->type_attr = type;
    return argument;
}

static FunctionDef *read_function(void) {
    FunctionDef *function = EDIT_NEW(function_def);
    OpDef *signature = function->signature = EDIT_NEW(op_def);
    signature->name = read_word(WORD_BYTES);
    for (expect("("); before(")");)
        EDIT_APPEND(signature, input_arg, read_argument());
    for (expect("-> ("); before(")");) {
        EDIT_APPEND(signature, output_arg, read_argument());
        StringPair *result = EDIT_NEW(string_pair);
        result->key = signature->output_arg[signature->n_output_arg - 1]->name;
        expect("=");
        result->value = read_word(WORD_BYTES ":");
        EDIT_APPEND(function, ret, result);
    }
    GraphDef body = GRAPH_DEF__INIT;
    for (expect("{\n"); !accept("}\n");)
        read_node(&body, true);
    function->node_def = body.node;
    function->n_node_def = body.n_node;
    return function;
}

GraphDef *notation_read(const char *text) {
    GraphDef *graph = EDIT_NEW(graph_def);
    graph->library = EDIT_NEW(function_def_library);
    for (next = text; *next;)
        if (accept("#") || *next == '\n')
            next += strcspn(next, "\n") + (strchr(next, '\n') != NULL);
        else if (accept("function "))
            EDIT_APPEND(graph->library, function, read_function());
        else
            read_node(graph, false);
    return graph;
}
