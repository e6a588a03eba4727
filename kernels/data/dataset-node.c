/* What a dataset op knows before it runs. */
#include "common/proto.h"
#include "kernels/data/dataset.h"
#include "kernels/tensor-proto.h"

static bool has_state_argument(ArgDef *const *arguments, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (arguments[i]->is_ref || arguments[i]->type == DT_RESOURCE)
            return true;
    return false;
}

static bool starts_with_any(const char *name, const char *const *prefixes) {
    while (*prefixes && !g_str_has_prefix(name, *prefixes))
        prefixes++;
    return *prefixes;
}

static DatasetTraits traits_of_op(const Op *op) {
    static const char *const checks[] = {"Assert", "CheckNumerics", NULL};
    /* TensorFlow lets a dataset with these be saved. */
    static const char *const onlookers[] = {"LookupTableFind", "LookupTableSize", "Print", "Timestamp", NULL};
    if (!op || !(op->flags & OP_STATEFUL) || starts_with_any(op->name, checks))
        return 0;
    if (starts_with_any(op->name, onlookers))
        return DATASET_OBSERVABLE;
    const OpDef *signature = op_signature(op);
    if (has_state_argument(signature->input_arg, signature->n_input_arg) || signature->n_output_arg == 0)
        return DATASET_STATEFUL | DATASET_OBSERVABLE;
    bool calls = false;
    for (size_t i = 0; i < signature->n_attr; i++)
        calls |= strstr(signature->attr[i]->type, "func") != NULL;
    /* A call is as stateful as what it calls, which is looked at too. Reading a file changes nothing. */
    return calls || (op->flags & OP_SLOW) ? 0 : DATASET_STATEFUL;
}

static int add_functions(DatasetNode *node, const OpNode *def, Status *status) {
    g_autoptr(GPtrArray) reachable = g_ptr_array_new();
    for (size_t i = 0; i < def->signature->n_attr; i++) {
        if (!g_str_equal(def->signature->attr[i]->type, "func"))
            continue;
        Function *function = function_new(def, attr_find(def, def->signature->attr[i]->name)->func, status);
        if (!function)
            return -1;
        node->functions[node->n_functions++] = function;
        function_list_reachable(function, reachable);
    }
    for (size_t i = 0; i < reachable->len; i++) {
        const FunctionDef *function = reachable->pdata[i];
        for (size_t j = 0; j < function->n_node_def; j++)
            node->traits |= traits_of_op(op_find(function->node_def[j]->op));
    }
    return 0;
}

static int read_structure(Structure *structure, const OpNode *def, Status *status) {
    if (attr_declared(def, "output_shapes"))
        TRY(structure_read(def, structure, status));
    else if (attr_declared(def, "Tvalues")) /* The slices of a sparse tensor. */
        TRY(structure_init(structure, (DType[]){DT_INT64, attr_type(def, "Tvalues"), DT_INT64}, 3, status));
    else /* The records of a file. */
        TRY(structure_init(structure, (DType[]){DT_STRING}, 1, status));
    return structure->width > 0 ? 0 : status_invalid(status, "A dataset's elements need at least one component");
}

int dataset_node_init(const OpNode *def, void *state, Status *status) {
    DatasetNode *node = state;
    node->def = *def;
    node->def.device = "";
    object_ref(def->library);
    for (size_t i = 0; i < def->signature->n_input_arg && def->signature->input_arg[i]->type == DT_VARIANT; i++) {
        int count = (int)op_node_argument_size(def, def->signature->input_arg[i]);
        if (count == 0)
            return status_invalid(status, "%s needs at least one dataset", def->signature->input_arg[i]->name);
        node->n_sources += count;
    }
    TRY(read_structure(&node->structure, def, status));
    return add_functions(node, def, status);
}

void dataset_node_destroy(void *state) {
    DatasetNode *node = state;
    for (int i = 0; i < node->n_functions; i++)
        object_unref(node->functions[i]);
    structure_clear(&node->structure);
    arena_clear(&node->arena);
    object_unref(node->def.library);
}

static AttrList *add_list(OpNode *def, const char *key, Arena *arena, Status *status) {
    Attr *attr = def->attrs[def->n_attrs++];
    attr->key = key;
    if (!(attr->value = proto_new(arena, attr_value, status)))
        return NULL;
    attr->value->value_case = ATTR_VALUE__VALUE_LIST;
    return attr->value->list = proto_new(arena, attr_list, status);
}

static int declare_structure(OpNode *def, const Structure *structure, Arena *arena, Status *status) {
    AttrList *types = add_list(def, "output_types", arena, status);
    AttrList *shapes = add_list(def, "output_shapes", arena, status);
    if (!types || !shapes || !(types->type = arena_new(arena, int32_t, structure->width, status)) ||
        !(shapes->shape = arena_new(arena, TensorShapeProto *, structure->width, status)))
        return -1;
    types->n_type = shapes->n_shape = structure->width;
    for (int i = 0; i < structure->width; i++) {
        bool unknown = structure->shapes[i].rank == SHAPE_UNKNOWN;
        types->type[i] = (int32_t)structure->types[i];
        if (!(shapes->shape[i] = shape_to_proto(unknown ? SHAPE() : &structure->shapes[i], arena, status)))
            return -1;
        shapes->shape[i]->unknown_rank = unknown;
    }
    return 0;
}

Kernel *dataset_kernel_new(const char *op, const Structure *structure, const Attr *attrs, size_t n_attrs, Arena *arena,
                           Status *status) {
    OpNode def = {op, op, "", n_attrs, proto_new_list(arena, attr, n_attrs + 2, status), op_find(op)};
    for (size_t i = 0; def.attrs && i < n_attrs; i++) {
        def.attrs[i]->key = attrs[i].key;
        def.attrs[i]->value = attrs[i].value;
    }
    if (!def.attrs || declare_structure(&def, structure, arena, status) < 0 ||
        op_node_bind(&def, op_signature(def.op), arena, status) < 0)
        return NULL;
    Kernel *kernel = kernel_new(&def, status);
    if (kernel) {
        ((DatasetNode *)kernel->state)->arena = *arena;
        *arena = (Arena){0};
    }
    return kernel;
}
