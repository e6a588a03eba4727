/* A parallel map from batches of serialised Examples to their features, which come in the order of their keys. */
#include "kernels/data/map.h"
#include "kernels/parse/example.h"

/* A dataset's `shared`. */
typedef struct Features {
    Object object;
    Arena arena;
    int count;
    Feature *features;
} Features;

static void features_destroy(Object *object) {
    arena_clear(&((Features *)object)->arena);
    g_free(object);
}

static int compare_keys(const void *first, const void *second) {
    Span a = ((const Feature *)first)->key, b = ((const Feature *)second)->key;
    return memcmp(a.data, b.data, MIN(a.size, b.size)) ?: (a.size > b.size) - (a.size < b.size);
}

static int describe_feature(const Dataset *dataset, Feature *feature, size_t index, Status *status) {
    const OpNode *def = &dataset->node->def;
    if (feature->form == FEATURE_RAGGED)
        feature->split_type = attr_list(def, "ragged_split_types")->type[index];
    if (feature->form != FEATURE_DENSE)
        return 0;
    Shape *shape = arena_new(&((Features *)dataset->shared)->arena, Shape, 1, status);
    feature->shape = shape;
    feature->fallback = dataset_list(dataset, "dense_defaults").at[index];
    return shape ? shape_from_proto(attr_list(def, "dense_shapes")->shape[index], shape, status) : -1;
}

static int add_features(const Dataset *dataset, FeatureForm form, const char *keys_attr, const char *types_attr,
                        Status *status) {
    const OpNode *def = &dataset->node->def;
    const AttrList *keys = attr_list(def, keys_attr), *types = attr_list(def, types_attr);
    Features *all = dataset->shared;
    size_t others = form == FEATURE_DENSE    ? attr_list(def, "dense_shapes")->n_shape
                    : form == FEATURE_RAGGED ? attr_list(def, "ragged_split_types")->n_type
                                             : keys->n_s;
    if (types->n_type != keys->n_s || others != keys->n_s || keys->n_s > (size_t)dataset->structure->width - all->count)
        return status_invalid(status, "The %zu %s do not match the other attributes", keys->n_s, keys_attr);
    for (size_t i = 0; i < keys->n_s; i++) {
        Feature *feature = &all->features[all->count++];
        *feature = (Feature){span_of_bytes(keys->s[i]), form, types->type[i]};
        TRY(describe_feature(dataset, feature, i, status));
    }
    return 0;
}

static int parse_prepare(Dataset *dataset, Status *status) {
    const Structure *structure = dataset->structure;
    Features *all = dataset->shared = g_memdup2(&(Features){{1, features_destroy}}, sizeof *all);
    DType *types = arena_new(&all->arena, DType, structure->width, status);
    if (!types || !(all->features = arena_new(&all->arena, Feature, structure->width, status)))
        return -1;
    TRY(structure_check_types(dataset_source(dataset, 0)->structure, (DType[]){DT_STRING}, 1, status));
    TRY(add_features(dataset, FEATURE_SPARSE, "sparse_keys", "sparse_types", status));
    TRY(add_features(dataset, FEATURE_DENSE, "dense_keys", "Tdense", status));
    TRY(add_features(dataset, FEATURE_RAGGED, "ragged_keys", "ragged_value_types", status));
    qsort(all->features, all->count, sizeof(Feature), compare_keys);
    for (int i = 0; i < all->count; i++)
        types[i] = all->features[i].form == FEATURE_DENSE ? all->features[i].dtype : DT_VARIANT;
    return structure_check_types(structure, types, all->count, status);
}

static Tensor *component_of(FeatureForm form, Tensor *const *parts, Status *status) {
    if (form == FEATURE_DENSE) {
        tensor_own_elements(parts[PART_VALUES]);
        return tensor_ref(parts[PART_VALUES]);
    }
    if (form == FEATURE_SPARSE)
        return sparse_component((Tensor *[]){parts[PART_INDICES], parts[PART_VALUES], parts[PART_SHAPE]}, status);
    return ragged_component(parts[PART_SPLITS], parts[PART_VALUES], status);
}

static int parse(Iterator *iterator, Tensor **in, Tensor **out, Status *status) {
    const Features *all = iterator->dataset->shared;
    _cleanup_(tensor_unrefp) Tensor *examples = g_steal_pointer(in);
    _cleanup_(tensor_unrefp) Tensor *flat = tensor_view(examples, DT_STRING, SHAPE(examples->count), 0, status);
    ARENA(arena);
    ParsedFeature *parsed = flat ? arena_new(&arena, ParsedFeature, all->count, status) : NULL;
    if (!parsed || examples_parse(flat, NULL, all->features, all->count, parsed, status) < 0)
        return -1;
    int done = 0;
    while (done < all->count && (out[done] = component_of(all->features[done].form, parsed[done].parts, status)))
        done++;
    parsed_features_clear(parsed, all->count);
    return done == all->count ? 1 : -1;
}

static int parse_open(Iterator *iterator, Status *status) {
    return map_open_with(iterator, parse, status);
}

static const DatasetKind kind = {"ParseExample", false, true, parse_prepare, PUMPED, .open = parse_open};

#define INPUTS SOURCE ", num_parallel_calls: int64, dense_defaults: Tdense[]"
#define FEATURES \
    "sparse_keys: list(string); dense_keys: list(string); sparse_types: list(type); dense_shapes: list(shape);" \
    "ragged_keys: list(string) = []; ragged_value_types: list(type) = []; ragged_split_types: list(type) = " \
    "[];" ELEMENTS

OP_TABLE(DATASET("ParseExampleDataset", INPUTS, FEATURES "sloppy: bool = false", kind),
         DATASET("ParseExampleDatasetV2", INPUTS, FEATURES DETERMINISTIC, kind));
