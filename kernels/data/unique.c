/* A dataset without the elements that it has had before. */
#include "kernels/data/iterator.h"
#include "kernels/lookup/buckets.h"

#define FIRST_BUCKETS 16

typedef struct Unique {
    Iterator base;
    Buckets seen; /* Each key is its own value. */
} Unique;

static int unique_prepare(Dataset *dataset, Status *status) {
    if (dataset->structure->width == 1 && dtype_in(dataset->structure->types[0], TYPES_INDEX | TYPE(DT_STRING)))
        return 0;
    return status_invalid(status, "unique() needs elements of one int32, int64 or string component");
}

static int unique_open(Iterator *iterator, Status *status) {
    Buckets *seen = &((Unique *)iterator)->seen;
    DType dtype = iterator->dataset->structure->types[0];
    seen->layout = (BucketLayout){dtype, dtype, 1, 1, 0.8F};
    return buckets_resize(seen, FIRST_BUCKETS, status);
}

static int unique_next(Iterator *iterator, Tensor **out, Status *status) {
    Buckets *seen = &((Unique *)iterator)->seen;
    do {
        element_clear(out, 1);
        TRY_NEXT(iterator_next(iterator->input, out, status));
        if (out[0]->count != 1)
            return status_set(status, STATUS_UNIMPLEMENTED, "flowd's unique() needs scalars, but got shape %s",
                              SHAPE_TEXT(&out[0]->shape));
    } while (buckets_locate(seen, out[0], 0) != BUCKET_NONE);
    return buckets_insert(seen, out[0], out[0], status) < 0 ? -1 : 1;
}

static void unique_close(Iterator *iterator) {
    buckets_clear(&((Unique *)iterator)->seen);
}

static int unique_archive(Iterator *iterator, Archive *archive) {
    Buckets *seen = &((Unique *)iterator)->seen;
    DType dtype = seen->layout.key_type;
    _cleanup_(tensor_unrefp) Tensor *keys = tensor_new(dtype, SHAPE(seen->used), archive->status);
    _cleanup_(tensor_unrefp) Tensor *values = tensor_new(dtype, SHAPE(seen->used), archive->status);
    if (!keys || !values)
        return -1;
    buckets_list(seen, keys, values);
    TRY(archive_tensor(archive, &keys, dtype));
    return archive->restoring ? buckets_insert(seen, keys, keys, archive->status) : 0;
}

static const DatasetKind kind = {
    "Unique",     true,          .prepare = unique_prepare, ITERATOR(Unique), .open = unique_open, unique_next,
    unique_close, unique_archive};

OP_TABLE(DATASET("UniqueDataset", SOURCE, ELEMENTS METADATA, kind));
