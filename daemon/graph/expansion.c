/* A few functions that each call the next twice make billions of nodes. Counting finds that out at once, whereas
 * inlining would first take many seconds and gigabytes. */
#include "common/limits.h"
#include "daemon/graph/function.h"

#define COUNTLESS ((size_t)1 << 40)

typedef struct Census {
    const Graph *graph;
    GHashTable *sizes; /* Of functions. 0 for one that is being counted, since recursion is not inlined. */
    int depth;
} Census;

static size_t count_bodies(Census *census, const char *op_name, Attr *const *attrs, size_t n_attrs);

static size_t count_function(Census *census, const char *name) {
    FunctionDef *function = g_hash_table_lookup(census->graph->functions, name);
    void *known = NULL;
    if (!function || census->depth > limits.most[LIMIT_CALL_DEPTH] ||
        g_hash_table_lookup_extended(census->sizes, function, NULL, &known))
        return GPOINTER_TO_SIZE(known);
    g_hash_table_insert(census->sizes, function, NULL);
    size_t count = function->n_node_def;
    census->depth++;
    for (size_t i = 0; i < function->n_node_def && count < COUNTLESS; i++) {
        const NodeDef *node = function->node_def[i];
        count += count_bodies(census, node->op, node->attr, node->n_attr);
    }
    census->depth--;
    count = MIN(count, COUNTLESS);
    g_hash_table_insert(census->sizes, function, GSIZE_TO_POINTER(count)); // NOLINT(performance-no-int-to-ptr)
    return count;
}

static bool is_inlined(const Op *op) {
    return op->variant == &role_markers[ROLE_CALL] || op->variant == &role_markers[ROLE_BRANCH] ||
           op->variant == &role_markers[ROLE_WHILE];
}

static size_t count_bodies(Census *census, const char *op_name, Attr *const *attrs, size_t n_attrs) {
    const Op *op = op_find(op_name);
    if (!op)
        return count_function(census, op_name);
    size_t count = 0;
    for (size_t i = 0; i < n_attrs && is_inlined(op); i++) {
        const AttrValue *value = attrs[i]->value;
        bool one = value && value->value_case == ATTR_VALUE__VALUE_FUNC;
        bool many = value && value->value_case == ATTR_VALUE__VALUE_LIST;
        for (size_t j = 0; j < (many ? value->list->n_func : one) && count < COUNTLESS; j++)
            count += count_function(census, (one ? value->func : value->list->func[j])->name);
    }
    return count;
}

int functions_check_expansion(const Graph *graph, Status *status) {
    g_autoptr(GHashTable) sizes = g_hash_table_new(NULL, NULL);
    Census census = {graph, sizes};
    size_t count = 0;
    GRAPH_FOREACH (node, graph) {
        if (!node_has_body(node))
            continue;
        count += count_bodies(&census, node->def.op_name, node->def.attrs, node->def.n_attrs);
        if (limit_check(LIMIT_GRAPH_NODES, count, status) < 0)
            return status_prefix(status, "Cannot inline the functions of '%s'", node->def.name);
    }
    return 0;
}
