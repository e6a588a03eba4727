#include "daemon/check/graph-check.h"

#include <jansson.h>

#include "daemon/check/graph-file.h"
#include "kernels/kernel.h"

#define EXAMPLES_MAX 3

typedef struct Survey {
    json_t *findings; /* By op, types and reason. */
    json_int_t n_nodes, n_functions, n_unsupported;
} Survey;

static json_t *valid_string(const char *text) {
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    return json_string(valid);
}

/* As in "T=float, Tidx=int32". */
static char *describe_types(const OpNode *node) {
    GString *text = g_string_new(NULL);
    for (size_t i = 0; node->signature && i < node->signature->n_attr; i++) {
        const char *name = node->signature->attr[i]->name;
        const AttrValue *value = attr_find(node, name);
        if (value && value->value_case == ATTR_VALUE__VALUE_TYPE)
            g_string_append_printf(text, "%s%s=%s", text->len ? ", " : "", name, dtype_name(value->type));
    }
    return g_string_free(text, FALSE);
}

static void record(Survey *survey, const OpNode *node, const char *function, const char *reason) {
    g_autofree char *types = describe_types(node), *key = g_strjoin("\n", node->op_name, types, reason, NULL);
    json_t *finding = json_object_get(survey->findings, key);
    if (!finding) {
        finding = json_pack("{so ss si so s[]}", "op", valid_string(node->op_name), "types", types, "nodes", 0,
                            "reason", valid_string(reason), "examples");
        json_object_set_new_nocheck(survey->findings, key, finding);
    }
    survey->n_unsupported++;
    json_t *count = json_object_get(finding, "nodes"), *examples = json_object_get(finding, "examples");
    json_integer_set(count, json_integer_value(count) + 1);
    if (json_array_size(examples) < EXAMPLES_MAX) {
        g_autofree char *name = g_strconcat(node->name, function ? "@" : NULL, function, NULL);
        json_array_append_new(examples, valid_string(name));
    }
}

/* Such a node takes its types from each call of its function. */
static bool is_generic(const NodeDef *def) {
    for (size_t i = 0; i < def->n_attr; i++)
        if (def->attr[i]->value && def->attr[i]->value->value_case == ATTR_VALUE__VALUE_PLACEHOLDER)
            return true;
    return false;
}

static void check_node(Survey *survey, const NodeDef *def, GHashTable *functions, const char *function) {
    survey->n_nodes++;
    OpNode node = {def->name, def->op, "", def->n_attr, def->attr, op_find(def->op)};
    if (!node.op && !g_hash_table_contains(functions, def->op))
        record(survey, &node, function, "No such op");
    if (!node.op || (function && is_generic(def)))
        return;
    ARENA(arena);
    STATUS(status);
    if (op_node_bind(&node, op_signature(node.op), &arena, &status) < 0) {
        record(survey, &node, function, status.message);
    } else if (op_node_check_kernel(&node, &status) < 0) {
        record(survey, &node, function, "No kernel for these types");
    } else if (node.op->init) { /* Some attribute values are beyond a kernel, too. */
        _unref_ Kernel *kernel = kernel_new(&node, &status);
        if (!kernel)
            record(survey, &node, function, status.message);
    }
}

static void check_graph(Survey *survey, const GraphDef *graph) {
    static const FunctionDefLibrary no_library = FUNCTION_DEF_LIBRARY__INIT;
    const FunctionDefLibrary *library = graph->library ?: &no_library;
    g_autoptr(GHashTable) functions = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < library->n_function; i++)
        g_hash_table_add(functions, (char *)library->function[i]->signature->name);
    survey->n_functions += (json_int_t)library->n_function;
    for (size_t i = 0; i < graph->n_node; i++)
        check_node(survey, graph->node[i], functions, NULL);
    for (size_t i = 0; i < library->n_function; i++)
        for (size_t j = 0; j < library->function[i]->n_node_def; j++)
            check_node(survey, library->function[i]->node_def[j], functions, library->function[i]->signature->name);
}

static json_t *sorted_values(json_t *object) {
    GList *keys = NULL;
    for (void *member = json_object_iter(object); member; member = json_object_iter_next(object, member))
        keys = g_list_prepend(keys, (char *)json_object_iter_key(member));
    json_t *values = json_array();
    for (keys = g_list_sort(keys, (GCompareFunc)strcmp); keys; keys = g_list_delete_link(keys, keys))
        json_array_append(values, json_object_get(object, keys->data));
    return values;
}

int graph_check_print(const char *path, Status *status) {
    ARENA(arena);
    const char *format = NULL;
    const SavedModel *model = graph_file_read(path, &format, &arena, status);
    if (!model)
        return -1;
    json_auto_t *findings = json_object();
    Survey survey = {findings};
    for (size_t i = 0; i < model->n_meta_graphs; i++)
        check_graph(&survey, model->meta_graphs[i]->graph_def);
    json_auto_t *report = json_pack("{ss ss sI sI sI so}", "checked_by", PACKAGE_STRING, "format", format, "functions",
                                    survey.n_functions, "nodes", survey.n_nodes, "unsupported_nodes",
                                    survey.n_unsupported, "unsupported", sorted_values(findings));
    if (json_dumpf(report, stdout, JSON_ENSURE_ASCII) < 0 || puts("") < 0 || fflush(stdout) != 0)
        return status_set(status, STATUS_UNKNOWN, "Cannot write the report");
    return 0;
}
