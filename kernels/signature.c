#include "kernels/signature.h"

#include <string.h>

#define NEW(type, initial) ((type *)g_memdup2(&(type)initial, sizeof(type)))
#define APPEND(array, count, item) \
    do { \
        (array) = g_realloc_n(array, (count) + 1, sizeof *(array)); \
        (array)[(count)++] = (item); \
    } while (0)

/* Not g_intern_string(): GLib leaks its table when all ops' strings outgrow it, and LeakSanitizer reports that. */
static const char *keep(const char *text) {
    static GMutex lock;
    static GStringChunk *kept;
    LOCKED(&lock);
    kept = kept ?: g_string_chunk_new(4096);
    return g_string_chunk_insert_const(kept, text);
}

/* Splits at the first `separator`, and returns the trimmed part before it. NULL once nothing is left. */
static const char *take_until(const char **text, const char *separator) {
    if (!*text)
        return NULL;
    const char *end = strstr(*text, separator);
    g_autofree char *part = end ? g_strndup(*text, end - *text) : g_strdup(*text);
    *text = end ? end + strlen(separator) : NULL;
    return keep(g_strstrip(part));
}

static const char *unwrap(const char *text, const char *open, const char *close) {
    if (!g_str_has_prefix(text, open) || !g_str_has_suffix(text, close))
        return NULL;
    g_autofree char *inner = g_strndup(text + strlen(open), strlen(text) - strlen(open) - strlen(close));
    return keep(inner);
}

static AttrValue *parse_default(const char *kind, const char *text);

static AttrList *parse_list(const char *kind, const char *text) {
    AttrList *list = NEW(AttrList, ATTR_LIST__INIT);
    const char *rest = unwrap(text, "[", "]");
    for (const char *item; (item = take_until(&rest, ",")) && *item;) {
        g_autofree AttrValue *value = parse_default(kind, item);
        switch (value->value_case) {
        case ATTR_VALUE__VALUE_I: APPEND(list->i, list->n_i, value->i); break;
        case ATTR_VALUE__VALUE_F: APPEND(list->f, list->n_f, value->f); break;
        case ATTR_VALUE__VALUE_S: APPEND(list->s, list->n_s, value->s); break;
        case ATTR_VALUE__VALUE_TYPE: APPEND(list->type, list->n_type, value->type); break;
        default: g_error("Cannot parse the default %s", text);
        }
    }
    return list;
}

static TensorProto *parse_uint8_vector(const char *text) {
    g_autofree AttrList *list = parse_list("int", text);
    g_autofree int64_t *numbers = list->i;
    TensorProto *tensor = NEW(TensorProto, TENSOR_PROTO__INIT);
    tensor->dtype = DT_UINT8;
    for (size_t i = 0; i < list->n_i; i++)
        APPEND(tensor->int_val, tensor->n_int_val, (int32_t)numbers[i]);
    TensorShapeProto *shape = tensor->tensor_shape = NEW(TensorShapeProto, TENSOR_SHAPE_PROTO__INIT);
    APPEND(shape->dim, shape->n_dim, NEW(TensorShapeProto__Dim, TENSOR_SHAPE_PROTO__DIM__INIT));
    shape->dim[0]->size = (int64_t)list->n_i;
    return tensor;
}

static AttrValue *parse_default(const char *kind, const char *text) {
    AttrValue *value = NEW(AttrValue, ATTR_VALUE__INIT);
    const char *inner;
    if ((inner = unwrap(kind, "list(", ")"))) {
        value->value_case = ATTR_VALUE__VALUE_LIST;
        value->list = parse_list(inner, text);
    } else if (g_str_equal(kind, "bool")) {
        value->value_case = ATTR_VALUE__VALUE_B;
        value->b = g_str_equal(text, "true");
    } else if (g_str_equal(kind, "int")) {
        value->value_case = ATTR_VALUE__VALUE_I;
        value->i = g_ascii_strtoll(text, NULL, 10);
    } else if (g_str_equal(kind, "float")) {
        value->value_case = ATTR_VALUE__VALUE_F;
        value->f = (float)g_ascii_strtod(text, NULL);
    } else if (g_str_equal(kind, "type")) {
        value->value_case = ATTR_VALUE__VALUE_TYPE;
        value->type = (int32_t)dtype_from_name(text);
    } else if (g_str_equal(kind, "string") && (inner = unwrap(text, "'", "'"))) {
        value->value_case = ATTR_VALUE__VALUE_S;
        value->s = (ProtobufCBinaryData){strlen(inner), (uint8_t *)inner};
    } else if (g_str_equal(kind, "tensor")) {
        value->value_case = ATTR_VALUE__VALUE_TENSOR;
        value->tensor = parse_uint8_vector(text);
    } else if (g_str_equal(kind, "shape")) {
        value->value_case = ATTR_VALUE__VALUE_SHAPE;
        value->shape = NEW(TensorShapeProto, TENSOR_SHAPE_PROTO__INIT);
        value->shape->unknown_rank = g_str_equal(text, "?");
    } else {
        g_error("Cannot parse the %s default %s", kind, text);
    }
    return value;
}

static AttrDef *declare(OpDef *signature, const char *name, const char *kind) {
    for (size_t i = 0; i < signature->n_attr; i++)
        if (g_str_equal(signature->attr[i]->name, name))
            return signature->attr[i];
    AttrDef *attr = NEW(AttrDef, ATTR_DEF__INIT);
    attr->name = name;
    attr->type = kind;
    APPEND(signature->attr, signature->n_attr, attr);
    return attr;
}

static void parse_attr(OpDef *signature, const char *text) {
    const char *name = take_until(&text, ":"), *kind = take_until(&text, "=");
    g_assert(kind);
    bool is_index = g_str_equal(kind, "index");
    AttrDef *attr = declare(signature, name, is_index ? "type" : kind);
    if (is_index)
        attr->allowed_values = parse_default("list(type)", "[int32, int64]");
    if (text)
        attr->default_value = parse_default(attr->type, take_until(&text, ";"));
}

static ArgDef *parse_argument(OpDef *signature, const char *text) {
    ArgDef *argument = NEW(ArgDef, ARG_DEF__INIT);
    argument->name = take_until(&text, ":");
    g_assert(text);
    const char *type = take_until(&text, "*"), *inner;
    if ((inner = unwrap(type, "ref ", ""))) {
        argument->is_ref = true;
        type = inner;
    }
    if (text) {
        argument->number_attr = declare(signature, type, "int")->name;
        type = take_until(&text, "*");
    }
    if ((inner = unwrap(type, "", "[]")))
        argument->type_list_attr = declare(signature, inner, "list(type)")->name;
    else if (!(argument->type = (int32_t)dtype_from_name(type)))
        argument->type_attr = declare(signature, type, "type")->name;
    return argument;
}

OpDef *signature_parse(const Op *op) {
    OpDef *signature = NEW(OpDef, OP_DEF__INIT);
    signature->name = op->name;
    signature->is_stateful = (op->flags & OP_STATEFUL) != 0;

    const char *attrs = op->attrs, *outputs = op->arguments, *inputs = take_until(&outputs, "->"), *item;
    while ((item = take_until(&attrs, ";")) && *item)
        parse_attr(signature, item);
    while ((item = take_until(&inputs, ",")) && *item)
        APPEND(signature->input_arg, signature->n_input_arg, parse_argument(signature, item));
    while ((item = take_until(&outputs, ",")) && *item)
        APPEND(signature->output_arg, signature->n_output_arg, parse_argument(signature, item));
    return signature;
}
