/* The six parsing ops differ in where their keys come from and in which results they have, but they name their
 * arguments alike. So one kernel serves all, and finds its way around a node by those names. */
#include "kernels/array/access.h"
#include "kernels/parse/example.h"

/* The tensors that an argument stands for. */
typedef struct Run {
    int first, count;
    bool declared, is_list;
} Run;

/* Strings that are an attribute, one input, or a scalar input each. */
typedef struct Keys {
    Tensor *attribute;
    Run inputs;
} Keys;

/* The features of one form, among the plain ones or among the lists. */
typedef struct Group {
    Keys keys;
    Run outputs[FEATURE_PARTS];
    int count;
} Group;

#define FORMS 3

typedef struct Layout {
    Group groups[2 * FORMS];
    Run names, defaults;
    Keys optional_lists;
    int count;
    Feature *features; /* Without their keys and defaults. */
    Arena arena;
} Layout;

typedef struct ParseOp {
    const char *prefix; /* Of the arguments for plain features. */
    int rank;           /* Of `serialized`, or SHAPE_UNKNOWN. */
} ParseOp;

static Run find_run(const OpNode *node, bool output, const char *prefix, const char *name) {
    g_autofree char *wanted = g_strconcat(prefix, name, NULL);
    ArgDef **arguments = output ? node->signature->output_arg : node->signature->input_arg;
    Run run = {0};
    for (size_t i = 0; i < (output ? node->signature->n_output_arg : node->signature->n_input_arg); i++) {
        int count = (int)op_node_argument_size(node, arguments[i]);
        if (g_str_equal(arguments[i]->name, wanted))
            return (Run){run.first, count, true, *arguments[i]->number_attr != '\0'};
        run.first += count;
    }
    return (Run){0};
}

static int find_keys(const OpNode *node, const char *prefix, const char *name, Keys *keys, Status *status) {
    g_autofree char *full_name = g_strconcat(prefix, name, NULL);
    keys->inputs = find_run(node, false, prefix, name);
    if (!attr_declared(node, full_name))
        return 0;
    const AttrList *list = attr_list(node, full_name);
    if (!(keys->attribute = tensor_new(DT_STRING, SHAPE(list->n_s), status)))
        return -1;
    for (size_t i = 0; i < list->n_s; i++)
        TRY(tensor_set_span(keys->attribute, (int64_t)i, span_of_bytes(list->s[i]), status));
    return 0;
}

static int64_t keys_count(const Call *call, const Keys *keys) {
    return keys->attribute                                  ? keys->attribute->count
           : keys->inputs.is_list || !keys->inputs.declared ? keys->inputs.count
                                                            : call->in[keys->inputs.first]->count;
}

static int keys_get(const Call *call, const Keys *keys, int64_t index, Span *ret) {
    const Tensor *source = keys->attribute ?: call->in[keys->inputs.first + (keys->inputs.is_list ? index : 0)];
    if (keys->inputs.is_list)
        TRY(tensor_check_rank(source, 0, "Each key", call->status));
    *ret = tensor_span(source, keys->inputs.is_list ? 0 : index);
    return 0;
}

static int read_shapes(const OpNode *node, const char *prefix, Feature *features, int count, Arena *arena,
                       Status *status) {
    g_autofree char *name = g_strconcat(prefix, "dense_shapes", NULL);
    const AttrList *list = attr_list(node, name);
    if (list->n_shape != (size_t)count)
        return status_invalid(status, "%s has %zu shapes for %d features", name, list->n_shape, count);
    Shape *shapes = arena_new(arena, Shape, count, status);
    if (!shapes)
        return -1;
    for (int i = 0; i < count; i++) {
        TRY(shape_from_proto(list->shape[i], &shapes[i], status));
        features[i].shape = &shapes[i];
    }
    return 0;
}

static int group_init(const OpNode *node, const char *prefix, FeatureForm form, bool is_list, Layout *layout,
                      Status *status) {
    static const char *const key_names[FORMS] = {"sparse_keys", "dense_keys", "ragged_keys"};
    const char *const part_names[FORMS][FEATURE_PARTS] = {
        [FEATURE_SPARSE] = {"sparse_values", "sparse_indices", "sparse_shapes"},
        [FEATURE_DENSE] = {"dense_values", [PART_LENGTHS] = "dense_lengths"},
        [FEATURE_RAGGED] = {"ragged_values", [PART_SPLITS] = is_list ? "ragged_outer_splits" : "ragged_row_splits",
                            [PART_STEP_SPLITS] = "ragged_inner_splits"},
    };
    Group *group = &layout->groups[is_list * FORMS + form];
    TRY(find_keys(node, prefix, key_names[form], &group->keys, status));
    for (int part = 0; part < FEATURE_PARTS; part++) {
        if (part_names[form][part])
            group->outputs[part] = find_run(node, true, prefix, part_names[form][part]);
        group->count = group->outputs[PART_VALUES].count;
        if (group->outputs[part].declared && group->outputs[part].count != group->count)
            return status_invalid(status, "The attributes give %d %s%s for %d features", group->outputs[part].count,
                                  prefix, part_names[form][part], group->count);
    }
    Feature *features = layout->features + layout->count;
    layout->count += group->count;
    for (int i = 0; i < group->count; i++) {
        features[i] = (Feature){.form = form, .is_list = is_list};
        features[i].dtype = node->output_types[group->outputs[PART_VALUES].first + i];
        if (form == FEATURE_RAGGED)
            features[i].split_type = node->output_types[group->outputs[PART_SPLITS].first + i];
    }
    bool has_shapes = form == FEATURE_DENSE && group->outputs[PART_VALUES].declared;
    return has_shapes ? read_shapes(node, prefix, features, group->count, &layout->arena, status) : 0;
}

static int layout_init(const OpNode *node, void *state, Status *status) {
    const char *prefix = ((const ParseOp *)node->op->variant)->prefix;
    Layout *layout = state;
    layout->names = find_run(node, false, "", *prefix ? "debug_name" : "names");
    layout->defaults = find_run(node, false, prefix, "dense_defaults");
    TRY(find_keys(node, "feature_list_", "dense_missing_assumed_empty", &layout->optional_lists, status));
    if (!(layout->features = arena_new(&layout->arena, Feature, node->n_outputs, status)))
        return -1;
    for (int i = 0; i < 2 * FORMS; i++)
        TRY(group_init(node, i < FORMS ? prefix : "feature_list_", i % FORMS, i >= FORMS, layout, status));
    return 0;
}

static void layout_destroy(void *state) {
    Layout *layout = state;
    for (int i = 0; i < 2 * FORMS; i++)
        tensor_unref(layout->groups[i].keys.attribute);
    tensor_unref(layout->optional_lists.attribute);
    arena_clear(&layout->arena);
}

/* The newest op has a flag for each dense list, and the others name those that may be absent. */
static int mark_optional(const Call *call, Feature *feature, int index, int count) {
    const Keys *optional = &((const Layout *)call->state)->optional_lists;
    const Tensor *given = optional->attribute ?: call->in[optional->inputs.first];
    if (given->dtype == DT_BOOL) {
        if (given->count != count)
            return call_invalid(call, "There are %" PRId64 " flags for %d dense feature lists", given->count, count);
        feature->may_be_absent = element_bits(given, index);
    }
    for (int64_t i = 0; given->dtype == DT_STRING && i < given->count; i++)
        feature->may_be_absent |= span_equal(tensor_span(given, i), feature->key);
    return 0;
}

static int complete_features(Call *call, Feature *feature) {
    const Layout *layout = call->state;
    memcpy(feature, layout->features, layout->count * sizeof *feature);
    for (const Group *group = layout->groups; group < layout->groups + 2 * FORMS; group++) {
        if (keys_count(call, &group->keys) != group->count)
            return call_invalid(call, "There are %" PRId64 " keys for %d types", keys_count(call, &group->keys),
                                group->count);
        for (int i = 0; i < group->count; i++, feature++) {
            TRY(keys_get(call, &group->keys, i, &feature->key));
            if (feature->form == FEATURE_DENSE && feature->is_list)
                TRY(mark_optional(call, feature, i, group->count));
            else if (feature->form == FEATURE_DENSE)
                feature->fallback = call->in[layout->defaults.first + i];
        }
    }
    return 0;
}

static int parse_cpu(Call *call) {
    const ParseOp *op = call->kernel->op->variant;
    const Layout *layout = call->state;
    if (op->rank != SHAPE_UNKNOWN)
        TRY(tensor_check_rank(call->in[0], op->rank, "serialized", call->status));
    Feature *features = call_scratch(call, layout->count, sizeof *features);
    ParsedFeature *parsed = call_scratch(call, layout->count, sizeof *parsed), *next = parsed;
    if (!features || !parsed)
        return -1;
    TRY(complete_features(call, features));
    TRY(examples_parse(call->in[0], layout->names.declared ? call->in[layout->names.first] : NULL, features,
                       layout->count, parsed, call->status));
    for (const Group *group = layout->groups; group < layout->groups + 2 * FORMS; group++)
        for (int i = 0; i < group->count; i++, next++)
            for (int part = 0; part < FEATURE_PARTS; part++)
                if (group->outputs[part].declared)
                    call->out[group->outputs[part].first + i] = g_steal_pointer(&next->parts[part]);
    parsed_features_clear(parsed, layout->count);
    return 0;
}

#define PARSES(prefix, rank) \
    .variant = &(const ParseOp){prefix, rank}, OP_STATE(Layout, layout_init), .destroy = layout_destroy, \
    .cpu = parse_cpu

#define RESULTS(prefix, sparse_count, dense_types) \
    prefix "sparse_indices: " sparse_count " * int64, " prefix "sparse_values: " prefix "sparse_types[], " prefix \
           "sparse_shapes: " sparse_count " * int64, " prefix "dense_values: " dense_types "[]"
#define CONTEXT_RESULTS RESULTS("context_", "Ncontext_sparse", "Tcontext_dense")
#define LIST_RESULTS RESULTS("feature_list_", "Nfeature_list_sparse", "feature_list_dense_types")
#define LIST_LENGTHS "feature_list_dense_lengths: Nfeature_list_dense * int64"
#define SEQUENCE_ATTRS \
    "Ncontext_sparse: int = 0; Nfeature_list_sparse: int = 0; Nfeature_list_dense: int = 0; " \
    "context_sparse_types: list(type) = []; Tcontext_dense: list(type) = []; context_dense_shapes: list(shape) = []; " \
    "feature_list_sparse_types: list(type) = []; feature_list_dense_types: list(type) = []; " \
    "feature_list_dense_shapes: list(shape) = []; "

OP_TABLE({"ParseExample",
          "serialized: string, names: string, sparse_keys: Nsparse * string, dense_keys: Ndense * string, "
          "dense_defaults: Tdense[] -> " RESULTS("", "Nsparse", "Tdense"),
          "dense_shapes: list(shape)", PARSES("", 1)},
         {"ParseExampleV2",
          "serialized: string, names: string, sparse_keys: string, dense_keys: string, ragged_keys: string, "
          "dense_defaults: Tdense[] -> " RESULTS(
              "", "num_sparse",
              "Tdense") ", ragged_values: ragged_value_types[], ragged_row_splits: ragged_split_types[]",
          "dense_shapes: list(shape)", PARSES("", SHAPE_UNKNOWN)},
         {"ParseSingleExample", "serialized: string, dense_defaults: Tdense[] -> " RESULTS("", "num_sparse", "Tdense"),
          "sparse_keys: list(string); dense_keys: list(string); dense_shapes: list(shape)", PARSES("", 0)},
         {"ParseSingleSequenceExample",
          "serialized: string, feature_list_dense_missing_assumed_empty: string, "
          "context_sparse_keys: Ncontext_sparse * string, context_dense_keys: Ncontext_dense * string, "
          "feature_list_sparse_keys: Nfeature_list_sparse * string, "
          "feature_list_dense_keys: Nfeature_list_dense * string, context_dense_defaults: Tcontext_dense[], "
          "debug_name: string -> " CONTEXT_RESULTS ", " LIST_RESULTS,
          SEQUENCE_ATTRS "Ncontext_dense: int = 0", PARSES("context_", 0)},
         {"ParseSequenceExample",
          "serialized: string, debug_name: string, context_dense_defaults: Tcontext_dense[] -> " CONTEXT_RESULTS
          ", " LIST_RESULTS ", " LIST_LENGTHS,
          SEQUENCE_ATTRS "Ncontext_dense: int = 0; feature_list_dense_missing_assumed_empty: list(string); "
                         "context_sparse_keys: list(string); context_dense_keys: list(string); "
                         "feature_list_sparse_keys: list(string); feature_list_dense_keys: list(string)",
          PARSES("context_", SHAPE_UNKNOWN)},
         {"ParseSequenceExampleV2",
          "serialized: string, debug_name: string, context_sparse_keys: string, context_dense_keys: string, "
          "context_ragged_keys: string, feature_list_sparse_keys: string, feature_list_dense_keys: string, "
          "feature_list_ragged_keys: string, feature_list_dense_missing_assumed_empty: bool, "
          "context_dense_defaults: Tcontext_dense[] -> " CONTEXT_RESULTS
          ", context_ragged_values: context_ragged_value_types[], "
          "context_ragged_row_splits: context_ragged_split_types[], " LIST_RESULTS ", " LIST_LENGTHS
          ", feature_list_ragged_values: feature_list_ragged_value_types[], "
          "feature_list_ragged_outer_splits: feature_list_ragged_split_types[], "
          "feature_list_ragged_inner_splits: feature_list_ragged_split_types[]",
          SEQUENCE_ATTRS "context_ragged_value_types: list(type) = []; context_ragged_split_types: list(type) = []; "
                         "feature_list_ragged_value_types: list(type) = []; "
                         "feature_list_ragged_split_types: list(type) = []",
          PARSES("context_", SHAPE_UNKNOWN)}, );
