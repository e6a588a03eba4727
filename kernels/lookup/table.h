/* Lookup tables as resources, and the ops that make them. */
#pragma once

#include "kernels/lookup/buckets.h"
#include "kernels/state/variable.h"

typedef enum TableStyle { TABLE_STATIC, TABLE_SCALARS, TABLE_VECTORS, TABLE_DENSE } TableStyle;

typedef struct Table {
    Variable ref; /* To the older ops a table is a ref to two strings: its container and its name. */
    TableStyle style;
    Shape key_shape, value_shape;
    Buckets buckets; /* A static table has none until it is initialised. */
} Table;

extern const ResourceKind table_kind;

/* A new reference to the table of input 0. */
Table *call_table(Call *call);

/* Fills empty buckets from two vectors. FAILED_PRECONDITION if a key is there twice, with different values. */
int buckets_fill_once(Buckets *buckets, const Tensor *keys, const Tensor *values, Status *status);
/* Checks that the table is static and that the vectors suit it, and fills it. If it is full already, it only has to be
 * of the same size. */
int table_initialize(Table *table, const Tensor *keys, const Tensor *values, Status *status);
int table_check_static(const Table *table, Status *status);
int table_check_types(const Table *table, DType key_type, DType value_type, Status *status);
int table_check_bucket_count(int64_t count, Status *status);
