/* The hash map behind every kind of table: open addressing over two tensors, with a row of each for a bucket. Callers
 * lock it, and check the types and sizes of the tensors that they pass.
 *
 * A dense table's checkpoint is those two tensors, so there the hash, the probe order and the keys that mark free
 * buckets are TensorFlow's. */
#pragma once

#include "kernels/tensor.h"

typedef struct BucketLayout {
    DType key_type, value_type;
    int64_t key_width, value_width;
    float max_load;
    Tensor *empty_key, *deleted_key; /* Only in a dense table. Borrowed. */
} BucketLayout;

/* Starts with only the layout set, and no buckets. */
typedef struct Buckets {
    BucketLayout layout;
    Tensor *keys, *values; /* Copy-on-write. */
    Tensor *tags;          /* A byte for each bucket: empty, deleted, or seven bits of its key's hash. */
    int64_t count, used, deleted;
} Buckets;

#define BUCKET_NONE (-1)

void buckets_clear(Buckets *buckets);
/* Exchanges the contents. The layouts, which are read without a lock, must be the same and are not written. */
void buckets_swap(Buckets *a, Buckets *b);
/* `count` is a power of two that has room for the entries. */
int buckets_resize(Buckets *buckets, int64_t count, Status *status);

/* Whether two rows of `width` elements are the same. */
bool rows_equal(const Tensor *a, int64_t a_row, const Tensor *b, int64_t b_row, int64_t width);

/* The bucket that holds a row of `keys`, or BUCKET_NONE. */
int64_t buckets_locate(const Buckets *buckets, const Tensor *keys, int64_t row);
/* `fallback` has one row for all missing keys, or one for each key. */
void buckets_find(const Buckets *buckets, const Tensor *keys, const Tensor *fallback, Tensor *values);
/* These change nothing if they fail. */
int buckets_insert(Buckets *buckets, const Tensor *keys, const Tensor *values, Status *status);
int buckets_remove(Buckets *buckets, const Tensor *keys, Status *status);

/* Fills tensors of `used` rows. */
void buckets_list(const Buckets *buckets, Tensor *keys, Tensor *values);
/* Makes what a dense table exported the contents of buckets that have none. */
int buckets_adopt(Buckets *buckets, Tensor *keys, Tensor *values, Status *status);
