#include "kernels/op.h"
#include "kernels/tensor-proto.h"
#include "tests/fuzz/mutate.h"

#define MOST_REMEMBERED 32

/* Name -> array of GBytes, each a packed AttrValue. Chance alone would not find "SAME" or [1, 2, 2, 1]. */
static GHashTable *remembered;

void remember_attributes(const NodeDef *node) {
    remembered = remembered ?: g_hash_table_new(g_str_hash, g_str_equal);
    const Attr *attr = node->n_attr > 0 ? node->attr[choose(node->n_attr)] : NULL;
    if (!attr || !attr->value || attr->value->value_case == ATTR_VALUE__VALUE_TENSOR)
        return;
    GPtrArray *values = g_hash_table_lookup(remembered, attr->key);
    if (!values)
        g_hash_table_insert(remembered, g_strdup(attr->key),
                            values = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref));
    uint8_t *packed = g_malloc(protobuf_c_message_get_packed_size(&attr->value->base));
    g_autoptr(GBytes) bytes = g_bytes_new_take(packed, protobuf_c_message_pack(&attr->value->base, packed));
    if (!g_ptr_array_find_with_equal_func(values, bytes, g_bytes_equal, NULL))
        g_ptr_array_add(values, g_bytes_ref(bytes));
    if (values->len > MOST_REMEMBERED)
        g_ptr_array_remove_index_fast(values, choose(values->len));
}

static AttrValue *unpack(const void *data, size_t size) {
    return edit_require(proto_unpack(&edit_arena, &attr_value__descriptor, data, size, &edit_status));
}

static AttrValue *recall(const char *name) {
    const GPtrArray *values = remembered ? g_hash_table_lookup(remembered, name) : NULL;
    GBytes *bytes = values ? values->pdata[choose(values->len)] : NULL;
    return bytes ? unpack(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes)) : NULL;
}

static AttrValue *copy_of(const AttrValue *value) {
    uint8_t *packed = edit_copy(NULL, 0, protobuf_c_message_get_packed_size(&value->base));
    return unpack(packed, protobuf_c_message_pack(&value->base, packed));
}

static int32_t odd_type(DTypeSet allowed) {
    static const DType common[] = {DT_FLOAT, DT_INT32, DT_INT64, DT_STRING};
    for (;;) {
        DType dtype = ONE_IN(2) ? CHOOSE_FROM(common) : choose(DT_REF);
        if (dtype_supported(dtype) && (!allowed || dtype_in(dtype, allowed) || ONE_IN(100)))
            return (int32_t)dtype;
    }
}

static TensorShapeProto *odd_partial_shape(const TensorShapeProto *near) {
    Shape shape = {0};
    shape_from_proto(near, &shape, &edit_status);
    shape = odd_shape(shape.rank == SHAPE_UNKNOWN ? SHAPE() : &shape);
    if (ONE_IN(4))
        shape.dims[choose(shape.rank)] = SHAPE_UNKNOWN;
    TensorShapeProto *proto = edit_require(shape_to_proto(&shape, &edit_arena, &edit_status));
    proto->unknown_rank = ONE_IN(5);
    return proto;
}

static NameAttrList *any_function(const GraphDef *graph) {
    NameAttrList *named = EDIT_NEW(name_attr_list);
    size_t count = graph->library ? graph->library->n_function : 0;
    const OpDef *signature = count > 0 ? graph->library->function[choose(count)]->signature : NULL;
    named->name = signature ? signature->name : "Identity";
    return named;
}

/* Drops the last item, or adds one, or replaces any. `fresh` may use `near`. */
#define CHANGE_LIST(list, field, fresh) \
    do { \
        size_t at = choose((list)->n_##field); \
        G_GNUC_UNUSED typeof(*(list)->field) near = (list)->n_##field > 0 ? (list)->field[at] : (typeof(near)){0}; \
        if ((list)->n_##field == 0 || ONE_IN(6)) \
            EDIT_APPEND(list, field, fresh); \
        else if (ONE_IN(6)) \
            (list)->n_##field--; \
        else \
            (list)->field[at] = (fresh); \
    } while (0)

static void change_list(const GraphDef *graph, AttrList *list, const char *kind) {
    if (g_str_equal(kind, "list(int)"))
        CHANGE_LIST(list, i, odd_integer(near));
    else if (g_str_equal(kind, "list(float)"))
        CHANGE_LIST(list, f, (float)odd_real(near));
    else if (g_str_equal(kind, "list(bool)"))
        CHANGE_LIST(list, b, !near);
    else if (g_str_equal(kind, "list(string)"))
        CHANGE_LIST(list, s, odd_bytes(near));
    else if (g_str_equal(kind, "list(type)"))
        CHANGE_LIST(list, type, odd_type(0));
    else if (g_str_equal(kind, "list(shape)"))
        CHANGE_LIST(list, shape, odd_partial_shape(near));
    else if (g_str_equal(kind, "list(func)"))
        CHANGE_LIST(list, func, any_function(graph));
}

static AttrValue *changed(const GraphDef *graph, const AttrValue *old, const char *kind, DTypeSet types) {
    AttrValue *value = EDIT_NEW(attr_value);
#define OLD(name, field) (old && old->value_case == ATTR_VALUE__VALUE_##name ? old->field : (typeof(old->field)){0})
#define SET(name, field, fresh) (value->value_case = ATTR_VALUE__VALUE_##name, value->field = (fresh))
    if (g_str_has_prefix(kind, "list("))
        change_list(graph, SET(LIST, list, OLD(LIST, list) ? copy_of(old)->list : EDIT_NEW(attr_list)), kind);
    else if (g_str_equal(kind, "int"))
        SET(I, i, old ? odd_integer(OLD(I, i)) : (int64_t)choose(4));
    else if (g_str_equal(kind, "float"))
        SET(F, f, (float)odd_real(OLD(F, f)));
    else if (g_str_equal(kind, "bool"))
        SET(B, b, !OLD(B, b));
    else if (g_str_equal(kind, "string"))
        SET(S, s, odd_bytes(OLD(S, s)));
    else if (g_str_equal(kind, "type"))
        SET(TYPE, type, odd_type(types));
    else if (g_str_equal(kind, "shape"))
        SET(SHAPE, shape, odd_partial_shape(OLD(SHAPE, shape)));
    else if (g_str_equal(kind, "func"))
        SET(FUNC, func, any_function(graph));
    else
        SET(TENSOR, tensor, tensor_to_stored_proto(odd_tensor(odd_type(0)), &edit_arena, &edit_status));
    return value;
}

void mutate_attribute(const GraphDef *graph, NodeDef *node, const AttrDef *declared) {
    const AttrValue *old = edit_find_attr(node, declared->name) ?: declared->default_value;
    bool is_main = g_str_equal(declared->name, "T") || g_str_equal(declared->name, "dtype");
    DTypeSet types = declared->allowed_values ? TYPES_INDEX : is_main ? op_find(node->op)->types : 0;
    bool is_word = g_str_equal(declared->type, "string");
    AttrValue *value = !types && (!old || ONE_IN(is_word ? 2 : 6)) ? recall(declared->name) : NULL;
    edit_set_attr(node, declared->name, value ?: changed(graph, old, declared->type, types));
}
