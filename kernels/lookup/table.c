#include "kernels/lookup/table.h"

#include "kernels/strings/span.h"

#define DEFAULT_MAX_LOAD 0.75F

static void table_clear(Resource *resource) {
    buckets_clear(&((Table *)resource)->buckets);
}

static void table_finalize(Resource *resource) {
    Table *table = (Table *)resource;
    tensor_unref(table->ref.value);
    tensor_unref(table->buckets.layout.empty_key);
    tensor_unref(table->buckets.layout.deleted_key);
}

static void table_describe(Resource *resource, ResourceInfo *info) {
    static const char *const styles[] = {"static", "mutable", "mutable", "dense"};
    const Table *table = (Table *)resource;
    const Buckets *buckets = &table->buckets;
    info->dtype = buckets->layout.value_type;
    info->shape = (Shape){1 + table->value_shape.rank, {buckets->used, buckets->layout.value_width}};
    const Tensor *parts[] = {buckets->tags, buckets->keys, buckets->values};
    for (size_t i = 0; buckets->count > 0 && i < G_N_ELEMENTS(parts); i++) {
        info->bytes += (int64_t)tensor_bytes(parts[i]);
        for (int64_t j = 0; parts[i]->dtype == DT_STRING && j < parts[i]->count; j++)
            info->bytes += (int64_t)tensor_span(parts[i], j).size;
    }
    g_snprintf(info->state, sizeof info->state, "%s, %s keys%s", styles[table->style],
               dtype_name(buckets->layout.key_type),
               table->style == TABLE_STATIC && buckets->count == 0 ? ", uninitialized" : "");
}

const ResourceKind table_kind = {"table", sizeof(Table), table_clear, table_finalize, table_describe};

Table *call_table(Call *call) {
    if (call->in[0]->dtype != DT_REF)
        return call_resource(call, 0, &table_kind, NULL);
    Resource *resource = tensor_object(call->in[0], 0);
    if (resource->kind == &table_kind)
        return object_ref(resource);
    call_invalid(call, "Resource '%s' is a %s, not a table", resource->id.name, resource->kind->name);
    return NULL;
}

int table_check_types(const Table *table, DType key_type, DType value_type, Status *status) {
    const BucketLayout *layout = &table->buckets.layout;
    if (key_type == layout->key_type && value_type == layout->value_type)
        return 0;
    return status_invalid(status, "Table '%s' maps %s to %s, not %s to %s", table->ref.resource.id.name,
                          dtype_name(layout->key_type), dtype_name(layout->value_type), dtype_name(key_type),
                          dtype_name(value_type));
}

int table_check_static(const Table *table, Status *status) {
    if (table->style == TABLE_STATIC)
        return 0;
    return status_invalid(status, "Table '%s' is mutable, so it is not initializable", table->ref.resource.id.name);
}

int table_check_bucket_count(int64_t count, Status *status) {
    if (count >= 4 && (count & (count - 1)) == 0)
        return 0;
    return status_invalid(status, "Number of buckets must be a power of two from 4 up, not %" PRId64, count);
}

static int conflicting_key(const Tensor *keys, int64_t row, Status *status) {
    g_autofree char *key = keys->dtype == DT_STRING ? g_strdup_printf("%.*s", SPAN_SHOWN(tensor_span(keys, row)))
                                                    : g_strdup_printf("%" PRId64, tensor_index(keys, row));
    return status_set(status, STATUS_FAILED_PRECONDITION,
                      "Entry %" PRId64 " and a later one have a different value for same key '%s'", row + 1, key);
}

int buckets_fill_once(Buckets *buckets, const Tensor *keys, const Tensor *values, Status *status) {
    buckets->layout = (BucketLayout){keys->dtype, values->dtype, 1, 1, DEFAULT_MAX_LOAD};
    TRY(buckets_insert(buckets, keys, values, status));
    for (int64_t row = 0; buckets->used < keys->count && row < keys->count; row++)
        if (!rows_equal(buckets->values, buckets_locate(buckets, keys, row), values, row, 1))
            return conflicting_key(keys, row, status);
    return 0;
}

int table_initialize(Table *table, const Tensor *keys, const Tensor *values, Status *status) {
    TRY(table_check_static(table, status));
    TRY(table_check_types(table, keys->dtype, values->dtype, status));
    if (keys->count != values->count)
        return status_invalid(status, "Keys and values must have the same size, not %" PRId64 " and %" PRId64,
                              keys->count, values->count);
    if (keys->count == 0)
        return status_invalid(status, "The keys and values cannot be empty");
    _cleanup_(buckets_clear) Buckets filled = {0};
    TRY(buckets_fill_once(&filled, keys, values, status));

    RESOURCE_LOCKED(&table->ref.resource);
    if (table->buckets.count == 0)
        buckets_swap(&table->buckets, &filled);
    else if (table->buckets.used != filled.used)
        return status_set(status, STATUS_FAILED_PRECONDITION, "Table '%s' was already initialized with different data",
                          table->ref.resource.id.name);
    return 0;
}

typedef struct TableSpec {
    Tensor *handle; /* NULL if each run makes a new table. */
    TableStyle style;
    BucketLayout layout;
    Shape value_shape;
    int64_t initial_buckets;
} TableSpec;

static int read_value_shape(const OpNode *node, TableSpec *spec, Status *status) {
    TRY(attr_shape(node, "value_shape", &spec->value_shape, status));
    int rank = spec->value_shape.rank;
    if (rank != 1 && (rank != 0 || spec->style != TABLE_DENSE))
        return status_invalid(status, "Default value must be a vector%s, but has shape %s",
                              spec->style == TABLE_DENSE ? " or a scalar" : "", SHAPE_TEXT(&spec->value_shape));
    return (spec->layout.value_width = shape_count(&spec->value_shape, status)) < 0 ? -1 : 0;
}

static int spec_init(const OpNode *node, void *state, Status *status) {
    TableSpec *spec = state;
    spec->style = *(const TableStyle *)node->op->variant;
    spec->layout = (BucketLayout){attr_type(node, "key_dtype"), attr_type(node, "value_dtype"), 1, 1, DEFAULT_MAX_LOAD};
    if (!dtype_in(spec->layout.key_type, TYPES_INDEX | TYPE(DT_STRING)) || !dtype_supported(spec->layout.value_type))
        return status_invalid(status, "A table cannot map %s to %s", dtype_name(spec->layout.key_type),
                              dtype_name(spec->layout.value_type));
    if (attr_declared(node, "value_shape"))
        TRY(read_value_shape(node, spec, status));
    if (spec->style == TABLE_DENSE) {
        spec->initial_buckets = attr_int(node, "initial_num_buckets");
        spec->layout.max_load = attr_float(node, "max_load_factor");
    }
    if (!attr_declared(node, "shared_name"))
        return 0;
    return (spec->handle = handle_tensor_for_node(node, !attr_bool(node, "use_node_name_sharing"), status)) ? 0 : -1;
}

static void spec_destroy(void *state) {
    tensor_unref(((TableSpec *)state)->handle);
}

static int dense_setup(Table *table, int64_t count, Call *call) {
    BucketLayout *layout = &table->buckets.layout;
    if (call->n_in < 2)
        return call_invalid(call, "This op has no deleted_key; use MutableDenseHashTableV2");
    Tensor *empty = call->in[0], *deleted = call->in[1];
    if (!(layout->max_load > 0 && layout->max_load < 1))
        return call_invalid(call, "max_load_factor must be between 0 and 1, not %g", layout->max_load);
    if (empty->shape.rank > 1 || empty->count == 0)
        return call_invalid(call, "empty_key must be a scalar or a vector with elements, but has shape %s",
                            SHAPE_TEXT(&empty->shape));
    if (!shape_equal(&empty->shape, &deleted->shape))
        return call_invalid(call, "Empty and deleted keys must have same shape, not %s and %s",
                            SHAPE_TEXT(&empty->shape), SHAPE_TEXT(&deleted->shape));
    if (rows_equal(empty, 0, deleted, 0, empty->count))
        return call_invalid(call, "Empty and deleted keys cannot be equal");
    TRY(table_check_bucket_count(count, call->status));
    table->key_shape = empty->shape;
    layout->key_width = empty->count;
    layout->empty_key = tensor_ref(empty);
    layout->deleted_key = tensor_ref(deleted);
    return buckets_resize(&table->buckets, count, call->status);
}

static int table_setup(Resource *resource, Call *call) {
    const TableSpec *spec = call->state;
    Table *table = (Table *)resource;
    table->style = spec->style;
    table->value_shape = spec->value_shape;
    table->buckets.layout = spec->layout;
    table->ref.dtype = DT_STRING;
    if (!(table->ref.value = tensor_new(DT_STRING, SHAPE(2), call->status)))
        return -1;
    const char *names[] = {resource->id.container, resource->id.name};
    for (int i = 0; i < 2; i++)
        TRY(tensor_set_string(table->ref.value, i, names[i], strlen(names[i]), call->status));
    return spec->style == TABLE_DENSE ? dense_setup(table, spec->initial_buckets, call) : 0;
}

static int make_table_cpu(Call *call) {
    const TableSpec *spec = call->state;
    Handle *handle = spec->handle ? tensor_object(spec->handle, 0) : NULL;
    _unref_ Table *table = handle ? handle_resolve(handle, &table_kind, table_setup, call)
                                  : call_output_anonymous(call, &table_kind, table_setup);
    if (!table)
        return -1;
    TRY(table_check_types(table, spec->layout.key_type, spec->layout.value_type, call->status));
    if (dtype_is_ref(call->kernel->output_types[0]))
        return call_output_ref(call, handle, &table_kind, table_setup);
    return handle ? call_forward(call, 0, spec->handle) : 0;
}

#define SHARING "container: string = ''; shared_name: string = ''; use_node_name_sharing: bool = false; "
#define SCALARS "key_dtype: type; value_dtype: type"
#define VECTORS SCALARS "; value_shape: shape = []"
#define DENSE VECTORS "; initial_num_buckets: int = 131072; max_load_factor: float = 0.8"
#define TO_REF "-> table_handle: ref string"
#define TO_HANDLE "-> table_handle: resource"
#define MARKERS "empty_key: key_dtype, deleted_key: key_dtype "
#define MAKES(style) \
    .flags = OP_STATEFUL, .variant = &(const TableStyle){style}, OP_STATE(TableSpec, spec_init), \
    .destroy = spec_destroy, .cpu = make_table_cpu

OP_TABLE({"HashTable", TO_REF, SHARING SCALARS, MAKES(TABLE_STATIC)},
         {"HashTableV2", TO_HANDLE, SHARING SCALARS, MAKES(TABLE_STATIC)},
         {"AnonymousHashTable", TO_HANDLE, SCALARS, MAKES(TABLE_STATIC)},
         {"MutableHashTable", TO_REF, SHARING SCALARS, MAKES(TABLE_SCALARS)},
         {"MutableHashTableV2", TO_HANDLE, SHARING SCALARS, MAKES(TABLE_SCALARS)},
         {"AnonymousMutableHashTable", TO_HANDLE, SCALARS, MAKES(TABLE_SCALARS)},
         {"MutableHashTableOfTensors", TO_REF, SHARING VECTORS, MAKES(TABLE_VECTORS)},
         {"MutableHashTableOfTensorsV2", TO_HANDLE, SHARING VECTORS, MAKES(TABLE_VECTORS)},
         {"AnonymousMutableHashTableOfTensors", TO_HANDLE, VECTORS, MAKES(TABLE_VECTORS)},
         {"MutableDenseHashTable", "empty_key: key_dtype " TO_REF, SHARING DENSE, MAKES(TABLE_DENSE)},
         {"MutableDenseHashTableV2", MARKERS TO_HANDLE, SHARING DENSE, MAKES(TABLE_DENSE)},
         {"AnonymousMutableDenseHashTable", MARKERS TO_HANDLE, DENSE, MAKES(TABLE_DENSE)}, );
