/* Reading and changing a table. */
#include "kernels/array/access.h"
#include "kernels/lookup/table.h"

#define TABLE_READ(table) \
    G_GNUC_UNUSED g_autoptr(GRWLockReaderLocker) reader = g_rw_lock_reader_locker_new(&(table)->ref.resource.lock)

/* The shape of the values that go with the keys in input 1. */
static int values_shape(Call *call, const Table *table, Shape *ret) {
    const Tensor *keys = call->in[1];
    const BucketLayout *layout = &table->buckets.layout;
    TRY(table_check_types(table, keys->dtype, call->n_in > 2 ? call->in[2]->dtype : layout->value_type, call->status));
    Shape shape = keys->shape;
    if (table->key_shape.rank > 0 && (shape.rank == 0 || shape.dims[--shape.rank] != layout->key_width))
        return call_invalid(call, "Input key shape %s must end with the table's, %s", SHAPE_TEXT(&keys->shape),
                            SHAPE_TEXT(&table->key_shape));
    TRY(shape_extend(&shape, &table->value_shape, 0, table->value_shape.rank, call->status));
    *ret = shape;
    return 0;
}

static int check_values(Call *call, const Table *table) {
    Shape shape;
    TRY(values_shape(call, table, &shape));
    if (!shape_equal(&shape, &call->in[2]->shape))
        return call_invalid(call, "Expected shape %s for the values, got %s", SHAPE_TEXT(&shape),
                            SHAPE_TEXT(&call->in[2]->shape));
    return 0;
}

static int check_dense_keys(Call *call, const Table *table) {
    const Tensor *keys = call->in[1];
    const BucketLayout *layout = &table->buckets.layout;
    if (table->style != TABLE_DENSE)
        return 0;
    int64_t rows = keys->shape.rank ? keys->shape.dims[0] : 1;
    if (keys->count / layout->key_width != rows)
        return call_invalid(call, "Expected key shape %s for each of %" PRId64 " keys, got %s",
                            SHAPE_TEXT(&table->key_shape), rows, SHAPE_TEXT(&keys->shape));
    for (int64_t row = 0; row < rows; row++) {
        bool is_empty = rows_equal(keys, row, layout->empty_key, 0, layout->key_width);
        if (is_empty || rows_equal(keys, row, layout->deleted_key, 0, layout->key_width))
            return call_invalid(call, "Key %" PRId64 " is the table's %s, which cannot be used", row,
                                is_empty ? "empty_key" : "deleted_key");
    }
    return 0;
}

static int check_mutable(Call *call, const Table *table) {
    if (table->style != TABLE_STATIC)
        return check_dense_keys(call, table);
    return status_set(call->status, STATUS_UNIMPLEMENTED, "Table '%s' is static, so it cannot be changed",
                      table->ref.resource.id.name);
}

static int check_initialized(Call *call, const Table *table, StatusCode code) {
    if (table->style != TABLE_STATIC || table->buckets.count > 0)
        return 0;
    return status_set(call->status, code, "Table not initialized: %s", table->ref.resource.id.name);
}

static int find(Call *call, Table *table) {
    const Tensor *fallback = call->in[2];
    Shape shape;
    TRY(values_shape(call, table, &shape));
    if (!shape_equal(&fallback->shape, &table->value_shape) && !shape_equal(&fallback->shape, &shape))
        return call_invalid(call, "Expected shape %s or %s for default value, got %s", SHAPE_TEXT(&table->value_shape),
                            SHAPE_TEXT(&shape), SHAPE_TEXT(&fallback->shape));
    TRY(check_dense_keys(call, table));
    if (!call_output(call, 0, &shape))
        return -1;
    TABLE_READ(table);
    TRY(check_initialized(call, table, STATUS_FAILED_PRECONDITION));
    buckets_find(&table->buckets, call->in[1], fallback, call->out[0]);
    return 0;
}

static int insert(Call *call, Table *table) {
    TRY(check_values(call, table));
    TRY(check_mutable(call, table));
    RESOURCE_LOCKED(&table->ref.resource);
    return buckets_insert(&table->buckets, call->in[1], call->in[2], call->status);
}

static int remove_keys(Call *call, Table *table) {
    Shape unused;
    TRY(values_shape(call, table, &unused));
    TRY(check_mutable(call, table));
    RESOURCE_LOCKED(&table->ref.resource);
    return buckets_remove(&table->buckets, call->in[1], call->status);
}

static int size(Call *call, Table *table) {
    if (!call_output(call, 0, SHAPE()))
        return -1;
    TABLE_READ(table);
    tensor_set_index(call->out[0], 0, table->buckets.used);
    return 0;
}

static int export(Call *call, Table *table) {
    const Buckets *buckets = &table->buckets;
    TRY(table_check_types(table, call->kernel->output_types[0], call->kernel->output_types[1], call->status));
    TABLE_READ(table);
    TRY(check_initialized(call, table, STATUS_ABORTED));
    if (table->style == TABLE_DENSE) {
        if (buckets->count == 0)
            return status_set(call->status, STATUS_ABORTED, "The table's container was reset");
        call_forward(call, 0, buckets->keys);
        return call_forward(call, 1, buckets->values);
    }
    Shape shape = {1 + table->value_shape.rank, {buckets->used, buckets->layout.value_width}};
    if (!call_output(call, 0, SHAPE(buckets->used)) || !call_output(call, 1, &shape))
        return -1;
    buckets_list(buckets, call->out[0], call->out[1]);
    return 0;
}

static int import_dense(Call *call, const Table *table, Buckets *buckets) {
    Tensor *keys = call->in[1], *values = call->in[2];
    int64_t count = keys->shape.rank ? keys->shape.dims[0] : 1;
    TRY(table_check_types(table, keys->dtype, values->dtype, call->status));
    TRY(check_shape(keys, SHAPE(count, buckets->layout.key_width), "The keys", call->status));
    TRY(check_shape(values, SHAPE(count, buckets->layout.value_width), "The values", call->status));
    TRY(table_check_bucket_count(count, call->status));
    return buckets_adopt(buckets, keys, values, call->status);
}

static int import(Call *call, Table *table) {
    if (table->style != TABLE_DENSE)
        TRY(check_values(call, table));
    if (table->style == TABLE_STATIC)
        return table_initialize(table, call->in[1], call->in[2], call->status);
    _cleanup_(buckets_clear) Buckets other = {table->buckets.layout};
    TRY(table->style == TABLE_DENSE ? import_dense(call, table, &other)
                                    : buckets_insert(&other, call->in[1], call->in[2], call->status));
    RESOURCE_LOCKED(&table->ref.resource);
    buckets_swap(&table->buckets, &other);
    return 0;
}

static int initialize(Call *call, Table *table) {
    TRY(tensor_check_rank(call->in[1], 1, "Keys", call->status));
    TRY(tensor_check_rank(call->in[2], 1, "Values", call->status));
    return table_initialize(table, call->in[1], call->in[2], call->status);
}

typedef struct TableOp {
    int (*run)(Call *call, Table *table);
} TableOp;

static int table_op_cpu(Call *call) {
    const TableOp *op = call->kernel->op->variant;
    _unref_ Table *table = call_table(call);
    return table ? op->run(call, table) : -1;
}

#define ROW(name, handle, arguments, function, more_flags) \
    { \
        name, "table_handle: " handle arguments, .flags = OP_STATEFUL | (more_flags), \
                                                 .variant = &(const TableOp){function}, .cpu = table_op_cpu \
    }
#define BOTH_FORMS(name, ...) ROW(name, "ref string", __VA_ARGS__), ROW(name "V2", "resource", __VA_ARGS__)

OP_TABLE(BOTH_FORMS("LookupTableFind", ", keys: Tin, default_value: Tout -> values: Tout", find, 0),
         BOTH_FORMS("LookupTableSize", " -> size: int64", size, 0),
         BOTH_FORMS("LookupTableExport", " -> keys: Tkeys, values: Tvalues", export, OP_SLOW),
         BOTH_FORMS("LookupTableInsert", ", keys: Tin, values: Tout ->", insert, 0),
         BOTH_FORMS("LookupTableImport", ", keys: Tin, values: Tout ->", import, 0),
         BOTH_FORMS("InitializeTable", ", keys: Tkey, values: Tval ->", initialize, 0),
         ROW("LookupTableRemoveV2", "resource", ", keys: Tin ->", remove_keys, 0), );
