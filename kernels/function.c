#include "kernels/function.h"

static void function_destroy(Object *object) {
    Function *function = (Function *)object;
    object_unref(function->plans);
    arena_clear(&function->arena);
    object_unref(function->library);
    g_free(function);
}

Function *function_new(const OpNode *node, const NameAttrList *named, Status *status) {
    _unref_ Function *function = g_new(Function, 1);
    *function = (Function){{1, function_destroy},
                           object_ref(node->library),
                           named,
                           .bound = {named->name, named->name, NULL, named->n_attr, named->attr},
                           .plans = plan_cache_new()};
    if (!(function->bound.device = arena_printf(&function->arena, status, "%s", node->device)))
        return NULL;
    if (!node->library) /* The node is only being checked. */
        return g_steal_pointer(&function);
    if (!(function->def = library_find(node->library, named->name))) {
        status_set(status, STATUS_NOT_FOUND, "Function '%s' is not in the graph's library", named->name);
        return NULL;
    }
    if (op_node_bind(&function->bound, function->def->signature, &function->arena, status) < 0) {
        status_prefix(status, "Cannot call function '%s'", named->name);
        return NULL;
    }
    return g_steal_pointer(&function);
}

static void add_use(const FunctionFinder *finder, const char *name, Attr *const *attrs, size_t count, GPtrArray *defs) {
    const FunctionDef *def = finder->find(finder->context, name);
    if (def && !g_ptr_array_find(defs, def, NULL))
        g_ptr_array_add(defs, (void *)def);
    for (size_t i = 0; i < count; i++) {
        const AttrValue *value = attrs[i]->value;
        bool one = value && value->value_case == ATTR_VALUE__VALUE_FUNC;
        bool many = value && value->value_case == ATTR_VALUE__VALUE_LIST;
        for (size_t j = 0; j < (many ? value->list->n_func : one); j++) {
            const NameAttrList *named = one ? value->func : value->list->func[j];
            add_use(finder, named->name, named->attr, named->n_attr, defs);
        }
    }
}

void functions_reachable(const FunctionFinder *finder, const NameAttrList *named, GPtrArray *defs) {
    size_t next = defs->len;
    add_use(finder, named->name, named->attr, named->n_attr, defs);
    for (; next < defs->len; next++) {
        const FunctionDef *def = defs->pdata[next];
        for (size_t i = 0; i < def->n_node_def; i++)
            add_use(finder, def->node_def[i]->op, def->node_def[i]->attr, def->node_def[i]->n_attr, defs);
    }
}

static const FunctionDef *find_in_library(void *library, const char *name) {
    return library_find(library, name);
}

void function_list_reachable(const Function *function, GPtrArray *defs) {
    if (function->def)
        functions_reachable(&(FunctionFinder){find_in_library, function->library}, function->named, defs);
}

int function_check_results(const Function *function, const DType *types, int count, Status *status) {
    const OpNode *bound = &function->bound;
    if (function->def && bound->n_outputs != count)
        return status_invalid(status, "Function '%s' returns %d tensors, but must return %d", bound->name,
                              bound->n_outputs, count);
    for (int i = 0; i < bound->n_outputs; i++)
        if (bound->output_types[i] != types[i])
            return status_invalid(status, "Result %d of function '%s' is %s, but must be %s", i, bound->name,
                                  dtype_name(bound->output_types[i]), dtype_name(types[i]));
    return 0;
}

FunctionScope call_scope(const Call *call, PlanCache *plans) {
    return call->step->scope ? *call->step->scope : (FunctionScope){call->step->containers, plans};
}

int call_function(Call *call, Function *function, Tensor *const *arguments, int n_arguments, Tensor **results) {
    FunctionScope scope = call_scope(call, function->plans);
    Plan *plan = function_plan(function, scope.plans, call->status);
    if (!plan)
        return -1;
    return plan_run(plan, &scope, NULL, 0, &(Items){(Tensor **)arguments, n_arguments}, results, call->status);
}
