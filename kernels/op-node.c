#include "kernels/op-node.h"

#include <inttypes.h>
#include <string.h>

/* Most names differ in their first letter, and planning a graph compares millions. */
static inline bool same_name(const char *a, const char *b) {
    return *a == *b && g_str_equal(a, b);
}

const AttrValue *attr_find(const OpNode *node, const char *name) {
    for (size_t i = node->n_attrs; i-- > 0;) /* In a protobuf map the last entry wins. */
        if (node->attrs[i]->value && same_name(node->attrs[i]->key, name))
            return node->attrs[i]->value;
    for (size_t i = 0; node->signature && i < node->signature->n_attr; i++)
        if (same_name(node->signature->attr[i]->name, name))
            return node->signature->attr[i]->default_value;
    return NULL;
}

bool attr_declared(const OpNode *node, const char *name) {
    for (size_t i = 0; i < node->signature->n_attr; i++)
        if (g_str_equal(node->signature->attr[i]->name, name))
            return true;
    return false;
}

static const AttrValue *declared(const OpNode *node, const char *name, AttrValue__ValueCase kind) {
    const AttrValue *value = attr_find(node, name);
    if (!value || value->value_case != kind)
        g_error("The row of %s does not declare the attribute %s as it is read", node->op_name, name);
    return value;
}

bool attr_bool(const OpNode *node, const char *name) {
    return declared(node, name, ATTR_VALUE__VALUE_B)->b;
}

int64_t attr_int(const OpNode *node, const char *name) {
    return declared(node, name, ATTR_VALUE__VALUE_I)->i;
}

float attr_float(const OpNode *node, const char *name) {
    return declared(node, name, ATTR_VALUE__VALUE_F)->f;
}

DType attr_type(const OpNode *node, const char *name) {
    return declared(node, name, ATTR_VALUE__VALUE_TYPE)->type;
}

const AttrList *attr_list(const OpNode *node, const char *name) {
    static const AttrList empty = ATTR_LIST__INIT;
    const AttrValue *value = attr_find(node, name);
    if (value && value->value_case == ATTR_VALUE__VALUE__NOT_SET) /* How old graphs spell an empty list. */
        return &empty;
    return declared(node, name, ATTR_VALUE__VALUE_LIST)->list;
}

char *attr_string(const OpNode *node, const char *name) {
    ProtobufCBinaryData bytes = declared(node, name, ATTR_VALUE__VALUE_S)->s;
    return g_strndup(bytes.len ? (char *)bytes.data : "", bytes.len);
}

int attr_choice(const OpNode *node, const char *name, const char *choices, Status *status) {
    g_autofree char *value = attr_string(node, name);
    g_auto(GStrv) options = g_strsplit(choices, "|", -1);
    for (int i = 0; options[i]; i++)
        if (g_str_equal(options[i], value))
            return i;
    return status_invalid(status, "Attribute '%s' is '%s', but must be one of %s", name, value, choices);
}

int attr_shape(const OpNode *node, const char *name, Shape *ret, Status *status) {
    return shape_from_proto(declared(node, name, ATTR_VALUE__VALUE_SHAPE)->shape, ret, status);
}

static bool is_of_kind(const AttrValue *value, const char *kind) {
    static const char *const kinds[] = {
        [ATTR_VALUE__VALUE_S] = "string",      [ATTR_VALUE__VALUE_I] = "int",     [ATTR_VALUE__VALUE_F] = "float",
        [ATTR_VALUE__VALUE_B] = "bool",        [ATTR_VALUE__VALUE_TYPE] = "type", [ATTR_VALUE__VALUE_SHAPE] = "shape",
        [ATTR_VALUE__VALUE_TENSOR] = "tensor", [ATTR_VALUE__VALUE_FUNC] = "func",
    };
    if (value->value_case == ATTR_VALUE__VALUE_LIST || value->value_case == ATTR_VALUE__VALUE__NOT_SET)
        return g_str_has_prefix(kind, "list(");
    return g_strcmp0(kinds[value->value_case], kind) == 0;
}

/* A function's signature comes from the client, so its arguments may name attributes that it does not declare. */
static int check_attr(const OpNode *node, const char *name, const char *kind, Status *status) {
    const AttrValue *value = attr_find(node, name);
    if (!value)
        return status_invalid(status, "The node is missing attr '%s'", name);
    if (!is_of_kind(value, kind))
        return status_invalid(status, "Attribute '%s' must be of kind %s", name, kind);
    return 0;
}

static int check_argument(const OpNode *node, const ArgDef *argument, Status *status) {
    if (*argument->type_list_attr)
        return check_attr(node, argument->type_list_attr, "list(type)", status);
    if (*argument->type_attr)
        TRY(check_attr(node, argument->type_attr, "type", status));
    if (*argument->number_attr)
        TRY(check_attr(node, argument->number_attr, "int", status));
    return 0;
}

int64_t op_node_argument_size(const OpNode *node, const ArgDef *argument) {
    if (*argument->type_list_attr)
        return (int64_t)attr_list(node, argument->type_list_attr)->n_type;
    return *argument->number_attr ? attr_int(node, argument->number_attr) : 1;
}

static DType argument_type(const OpNode *node, const ArgDef *argument, int64_t index) {
    if (*argument->type_list_attr) {
        const AttrList *list = attr_list(node, argument->type_list_attr);
        return (size_t)index < list->n_type ? (DType)list->type[index] : DT_INVALID;
    }
    return *argument->type_attr ? attr_type(node, argument->type_attr) : (DType)argument->type;
}

/* Returns the number of tensors. */
static int expand(const OpNode *node, ArgDef **arguments, size_t n_arguments, Arena *arena, DType **ret,
                  Status *status) {
    int64_t total = 0;
    for (size_t i = 0; i < n_arguments; i++) {
        TRY(check_argument(node, arguments[i], status));
        int64_t size = op_node_argument_size(node, arguments[i]);
        if (size < 0 || size > OP_NODE_MAX_ARITY - total)
            return status_invalid(status, "Argument '%s' has %" PRId64 " tensors; a node can have 0 to %d",
                                  arguments[i]->name, size, OP_NODE_MAX_ARITY);
        total += size;
    }
    DType *types = arena_new(arena, DType, total, status), *next = types;
    if (!types)
        return -1;
    for (size_t i = 0; i < n_arguments; i++)
        for (int64_t j = 0, size = op_node_argument_size(node, arguments[i]); j < size; j++) {
            DType dtype = argument_type(node, arguments[i], j);
            if (dtype == DT_INVALID || dtype >= DT_REF_OFFSET)
                return status_invalid(status, "Argument '%s' has the invalid type %u", arguments[i]->name, dtype);
            *next++ = dtype + (arguments[i]->is_ref ? DT_REF_OFFSET : 0);
        }
    *ret = types;
    return (int)total;
}

int op_node_bind(OpNode *node, const OpDef *signature, Arena *arena, Status *status) {
    OpNode bound = *node;
    bound.signature = signature;
    for (size_t i = 0; i < signature->n_attr; i++)
        TRY(check_attr(&bound, signature->attr[i]->name, signature->attr[i]->type, status));
    TRY(bound.n_inputs =
            expand(&bound, signature->input_arg, signature->n_input_arg, arena, &bound.input_types, status));
    TRY(bound.n_outputs =
            expand(&bound, signature->output_arg, signature->n_output_arg, arena, &bound.output_types, status));
    *node = bound;
    return 0;
}

static int no_kernel(const OpNode *node, const char *what, DType dtype, Status *status) {
    return status_set(status, STATUS_UNIMPLEMENTED, "flowd has no kernel for op '%s' with %s %s, which node '%s' needs",
                      node->op_name, what, dtype_name(dtype), node->name);
}

static bool is_allowed(const AttrDef *attr, DType dtype) {
    for (size_t i = 0; attr->allowed_values && i < attr->allowed_values->list->n_type; i++)
        if ((DType)attr->allowed_values->list->type[i] == dtype)
            return true;
    return !attr->allowed_values;
}

int op_node_check_kernel(const OpNode *node, Status *status) {
    const char *main_attr = NULL;
    for (size_t i = 0; i < node->signature->n_attr; i++) {
        const AttrDef *attr = node->signature->attr[i];
        if (!g_str_equal(attr->type, "type"))
            continue;
        DType dtype = attr_type(node, attr->name);
        if (!dtype_supported(dtype) || !is_allowed(attr, dtype))
            return no_kernel(node, attr->name, dtype, status);
        if (g_str_equal(attr->name, "T") || (!main_attr && g_str_equal(attr->name, "dtype")))
            main_attr = attr->name;
    }
    if (main_attr && node->op->types && !dtype_in(attr_type(node, main_attr), node->op->types))
        return no_kernel(node, "type", attr_type(node, main_attr), status);
    for (int i = 0; i < node->n_inputs + node->n_outputs; i++) {
        DType dtype = i < node->n_inputs ? node->input_types[i] : node->output_types[i - node->n_inputs];
        if (!dtype_supported(dtype_without_ref(dtype)))
            return no_kernel(node, "type", dtype, status);
    }
    return 0;
}
