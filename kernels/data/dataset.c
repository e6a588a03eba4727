#include "kernels/data/dataset.h"

#include "common/limits.h"
#include "common/memory.h"
#include "kernels/collections/variant.h"
#include "kernels/data/options.h"
#include "kernels/resource.h"

/* What an argument of that name must be, in whichever op. Any other that is not a list is a scalar. */
typedef struct Rule {
    const char *argument;
    enum { RULE_VECTOR, RULE_ANY_SHAPE, RULE_POSITIVE, RULE_POSITIVE_OR_AUTO, RULE_NOT_NEGATIVE } demand;
} Rule;

static const Rule rules[] = {
    {"batch_size", RULE_POSITIVE},
    {"batch_sizes", RULE_VECTOR},
    {"block_length", RULE_POSITIVE},
    {"byte_offsets", RULE_VECTOR},
    {"cycle_length", RULE_POSITIVE_OR_AUTO},
    {"dense_shape", RULE_VECTOR},
    {"exclude_cols", RULE_VECTOR},
    {"filenames", RULE_VECTOR},
    {"footer_bytes", RULE_NOT_NEGATIVE},
    {"header_bytes", RULE_NOT_NEGATIVE},
    {"indices", RULE_ANY_SHAPE},
    {"num_parallel_calls", RULE_POSITIVE_OR_AUTO},
    {"num_replicas", RULE_POSITIVE},
    {"optimizations", RULE_VECTOR},
    {"optimizations_default", RULE_VECTOR},
    {"optimizations_disabled", RULE_VECTOR},
    {"optimizations_enabled", RULE_VECTOR},
    {"record_bytes", RULE_POSITIVE},
    {"row_shape", RULE_VECTOR},
    {"select_cols", RULE_VECTOR},
    {"shift", RULE_POSITIVE},
    {"size", RULE_POSITIVE},
    {"stride", RULE_POSITIVE},
    {"values", RULE_VECTOR},
};

static int compare_rule(const void *name, const void *rule) {
    return strcmp(name, ((const Rule *)rule)->argument);
}

static int check_argument(const char *name, const Tensor *tensor, Status *status) {
    const Rule *rule = bsearch(name, rules, G_N_ELEMENTS(rules), sizeof *rules, compare_rule);
    if (rule && rule->demand == RULE_VECTOR && tensor->shape.rank > 1)
        return status_invalid(status, "%s must be a scalar or a vector, but has shape %s", name,
                              SHAPE_TEXT(&tensor->shape));
    if (rule && rule->demand <= RULE_ANY_SHAPE)
        return 0;
    TRY(tensor_check_rank(tensor, 0, name, status));
    int64_t value = rule ? tensor_index(tensor, 0) : 1;
    if (value > 0 || (value == 0 && rule->demand == RULE_NOT_NEGATIVE) ||
        (value == AUTOTUNE && rule->demand == RULE_POSITIVE_OR_AUTO))
        return 0;
    return status_invalid(status, "%s must be greater than %szero, but is %" PRId64, name,
                          rule->demand == RULE_NOT_NEGATIVE ? "or equal to " : "", value);
}

/* A named resource is found by name on the task that runs the function, which would be the wrong one. */
static int check_captured(const Dataset *dataset, const Tensor *tensor, Status *status) {
    const Handle *handle = tensor->dtype == DT_RESOURCE && tensor->count == 1 ? tensor_object(tensor, 0) : NULL;
    const char *own = dataset->kernel->device, *own_end = strrchr(own, '/');
    if (!handle || handle->anonymous || !*handle->id.device || !own_end ||
        strncmp(handle->id.device, own, own_end - own + 1) == 0)
        return 0;
    return status_set(status, STATUS_UNIMPLEMENTED,
                      "A dataset's function on %s cannot use '%s', which is on another task: %s", own, handle->id.name,
                      handle->id.device);
}

static int check_arguments(Dataset *dataset, Status *status) {
    const OpNode *def = &dataset->node->def;
    Tensor **next = dataset->inputs.at;
    for (size_t i = 0, n_captured = 0; i < def->signature->n_input_arg; i++) {
        const ArgDef *argument = def->signature->input_arg[i];
        Items list = {next, op_node_argument_size(def, argument)};
        next += list.count;
        if (strstr(argument->name, "other_arg")) {
            dataset->captured[n_captured++] = list;
            for (int64_t j = 0; j < list.count; j++)
                TRY(check_captured(dataset, list.at[j], status));
        } else if (!*argument->type_list_attr && !*argument->number_attr) {
            TRY(check_argument(argument->name, list.at[0], status));
        }
    }
    for (int i = 0; i < dataset->node->n_sources; i++)
        if (!dataset_from_tensor(dataset->inputs.at[i], status))
            return -1;
    return 0;
}

static int inherit(Dataset *dataset, Status *status) {
    for (int64_t i = 0; i < dataset->inputs.count; i++)
        for (int64_t j = 0; dataset->inputs.at[i]->dtype == DT_VARIANT && j < dataset->inputs.at[i]->count; j++) {
            const Dataset *inner = dataset_at(dataset->inputs.at[i], j);
            dataset->traits |= inner ? inner->traits : 0;
            dataset->depth = MAX(dataset->depth, inner ? inner->depth + 1 : 0);
        }
    TRY(limit_check(LIMIT_CALL_DEPTH, dataset->depth + 1, status));
    for (int i = 0; i < dataset->node->n_sources; i++)
        TRY(options_merge(&dataset->options, dataset_source(dataset, i)->options, status));
    if (dataset->kind->keeps_count)
        dataset->cardinality = dataset_source(dataset, 0)->cardinality;
    if (!dataset->kind->keeps_types)
        return 0;
    const Structure *source = dataset_source(dataset, 0)->structure;
    return structure_check_types(dataset->structure, source->types, source->width, status);
}

static void dataset_destroy(Object *object) {
    Dataset *dataset = (Dataset *)object;
    object_unref(dataset->shared);
    object_unref(dataset->options);
    items_clear(&dataset->inputs);
    object_unref(dataset->kernel);
    memory_free(dataset, sizeof *dataset);
}

Dataset *dataset_new(Kernel *kernel, Tensor *const *inputs, Status *status) {
    Dataset *memory = memory_alloc(sizeof *memory, status);
    if (!memory)
        return NULL;
    const DatasetNode *node = kernel->state;
    *memory = (Dataset){{1, dataset_destroy},  object_ref(kernel), node,
                        kernel->op->variant,   &node->structure,   .cardinality = CARDINALITY_UNKNOWN,
                        .traits = node->traits};
    _unref_ Dataset *dataset = memory;
    if (items_extend(&dataset->inputs, &(Items){(Tensor **)inputs, kernel->n_inputs}, status) < 0 ||
        check_arguments(dataset, status) < 0 || inherit(dataset, status) < 0 ||
        (dataset->kind->prepare && dataset->kind->prepare(dataset, status) < 0))
        return NULL;
    return g_steal_pointer(&dataset);
}

int dataset_cpu(Call *call) {
    call->out[0] = dataset_to_tensor(dataset_new((Kernel *)call->kernel, call->in, call->status), call->status);
    return call->out[0] ? 0 : -1;
}

Tensor *dataset_to_tensor(Dataset *dataset, Status *status) {
    Variant *variant = dataset ? variant_new(VARIANT_DATASET, NULL, status) : NULL;
    if (!variant) {
        object_unref(dataset);
        return NULL;
    }
    variant->dataset = &dataset->object;
    return scalar_of_object(DT_VARIANT, variant, status);
}

Dataset *dataset_at(const Tensor *tensor, int64_t index) {
    const Variant *variant = tensor->dtype == DT_VARIANT ? tensor_object(tensor, index) : NULL;
    return variant ? (Dataset *)variant->dataset : NULL;
}

Dataset *dataset_from_tensor(const Tensor *tensor, Status *status) {
    Dataset *dataset = tensor->shape.rank == 0 ? dataset_at(tensor, 0) : NULL;
    if (!dataset)
        status_invalid(status, "Expected a dataset, but got another %s tensor, of shape %s", dtype_name(tensor->dtype),
                       SHAPE_TEXT(&tensor->shape));
    return dataset;
}

Items dataset_list(const Dataset *dataset, const char *argument) {
    const OpNode *def = &dataset->node->def;
    Tensor **next = dataset->inputs.at;
    for (size_t i = 0; i < def->signature->n_input_arg; i++) {
        int64_t count = op_node_argument_size(def, def->signature->input_arg[i]);
        if (g_str_equal(def->signature->input_arg[i]->name, argument))
            return (Items){next, count};
        next += count;
    }
    return (Items){0};
}

Tensor *dataset_tensor(const Dataset *dataset, const char *argument) {
    Items list = dataset_list(dataset, argument);
    return list.count > 0 ? list.at[0] : NULL;
}

int64_t dataset_int(const Dataset *dataset, const char *argument, int64_t otherwise) {
    const Tensor *tensor = dataset_tensor(dataset, argument);
    return !tensor ? otherwise : tensor->dtype == DT_BOOL ? *(bool *)tensor->data : tensor_index(tensor, 0);
}

const char *dataset_text(const Dataset *dataset, const char *argument) {
    const Tensor *tensor = dataset_tensor(dataset, argument);
    return string_data(tensor ? tensor_object(tensor, 0) : NULL);
}

bool dataset_flag(const Dataset *dataset, const char *attr) {
    return attr_declared(&dataset->node->def, attr) && attr_bool(&dataset->node->def, attr);
}

int dataset_check_returns_element(const Dataset *dataset, int index, Status *status) {
    return function_check_results(dataset->node->functions[index], dataset->structure->types, dataset->structure->width,
                                  status);
}

int dataset_check_returns(const Dataset *dataset, int index, DType dtype, Status *status) {
    return function_check_results(dataset->node->functions[index], &dtype, 1, status);
}
