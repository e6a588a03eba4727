/* Datasets that cut batches apart. */
#include "kernels/data/backlog.h"

typedef struct Cutting {
    Iterator base;
    Backlog batch; /* The one that is being cut, if any. */
    int64_t offset;
} Cutting;

static int cutting_open(Iterator *iterator, Status *status) {
    ((Cutting *)iterator)->batch.structure = iterator->dataset->structure;
    return 0;
}

static void cutting_close(Iterator *iterator) {
    backlog_clear(&((Cutting *)iterator)->batch);
}

static int check_batch(Tensor *const *batch, int width, bool same_rows, Status *status) {
    for (int i = 0; i < width; i++) {
        if (batch[i]->shape.rank == 0)
            return status_invalid(status, "Each component of a batch needs at least one dimension, but %d is a scalar",
                                  i);
        if (same_rows && batch[i]->shape.dims[0] != batch[0]->shape.dims[0])
            return status_invalid(
                status, "The components of a batch must have the same size, but have %" PRId64 " and %" PRId64 " rows",
                batch[0]->shape.dims[0], batch[i]->shape.dims[0]);
    }
    return 0;
}

static const DatasetKind per_replica;

static int cutting_archive(Iterator *iterator, Archive *archive) {
    Cutting *cutting = (Cutting *)iterator;
    TRY(backlog_archive(&cutting->batch, archive));
    if (cutting->batch.count > 1 ||
        (cutting->batch.count == 1 && check_batch(backlog_at(&cutting->batch, 0), iterator->width,
                                                  iterator->kind != &per_replica, archive->status) < 0))
        return archive_damaged(archive);
    return archive_count(archive, &cutting->offset, INT64_MAX - 1);
}

static int next_batch(Cutting *cutting, Status *status) {
    backlog_drop(&cutting->batch, 1);
    cutting->offset = 0;
    TRY_NEXT(backlog_pull(&cutting->batch, cutting->base.input, status));
    if (check_batch(backlog_at(&cutting->batch, 0), cutting->base.width, cutting->base.kind != &per_replica, status) ==
        0)
        return 1;
    backlog_drop(&cutting->batch, 1);
    return -1;
}

static int64_t rows_left(const Cutting *cutting) {
    return cutting->batch.count ? backlog_at(&cutting->batch, 0)[0]->shape.dims[0] - cutting->offset : 0;
}

static int unbatch_prepare(Dataset *dataset, Status *status) {
    const Structure *batches = dataset_source(dataset, 0)->structure;
    int64_t rows = SHAPE_UNKNOWN;
    for (int i = 0; i < batches->width && rows == SHAPE_UNKNOWN; i++)
        rows = batches->shapes[i].rank > 0 ? batches->shapes[i].dims[0] : SHAPE_UNKNOWN;
    if (dataset->cardinality >= 0 &&
        (rows <= 0 || __builtin_mul_overflow(dataset->cardinality, rows, &dataset->cardinality)))
        dataset->cardinality = CARDINALITY_UNKNOWN;
    return 0;
}

static int unbatch_next(Iterator *iterator, Tensor **out, Status *status) {
    Cutting *cutting = (Cutting *)iterator;
    while (rows_left(cutting) <= 0)
        TRY_NEXT(next_batch(cutting, status));
    for (int i = 0; i < iterator->width; i++)
        if (!(out[i] = tensor_row(backlog_at(&cutting->batch, 0)[i], cutting->offset, status)))
            return -1;
    cutting->offset++;
    return 1;
}

/* Each batch becomes as many as there are replicas, the last ones smaller or empty. `offset` counts those. */
static int per_replica_next(Iterator *iterator, Tensor **out, Status *status) {
    Cutting *cutting = (Cutting *)iterator;
    int64_t replicas = dataset_int(iterator->dataset, "num_replicas", 1);
    if (cutting->batch.count == 0 || cutting->offset >= replicas)
        TRY_NEXT(next_batch(cutting, status));
    for (int i = 0; i < iterator->width; i++) {
        Tensor *batch = backlog_at(&cutting->batch, 0)[i];
        int64_t rows = batch->shape.dims[0], share = rows / replicas + (rows % replicas > 0);
        int64_t first = (int64_t)MIN((uint64_t)share * cutting->offset, (uint64_t)rows);
        if (!(out[i] = tensor_rows(batch, first, MIN(share, rows - first), status)))
            return -1;
    }
    cutting->offset++;
    return 1;
}

static int sized_prepare(Dataset *dataset, Status *status) {
    const Tensor *sizes = dataset_tensor(dataset, "batch_sizes");
    for (int64_t i = 0; i < sizes->count; i++)
        if (tensor_index(sizes, i) < 0)
            return status_invalid(status, "A batch size cannot be %" PRId64, tensor_index(sizes, i));
    return sizes->count > 0 ? 0 : status_invalid(status, "batch_sizes is empty");
}

static Tensor *empty_batch(const Structure *structure, int component, Status *status) {
    Shape shape = structure->shapes[component];
    shape.rank = MAX(shape.rank, 1);
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = axis == 0 ? 0 : MAX(shape.dims[axis], 0);
    return tensor_new(structure->types[component], &shape, status);
}

static int concatenate(const Backlog *pieces, int component, int64_t rows, Tensor **out, Status *status) {
    if (pieces->count <= 1) {
        *out = pieces->count ? tensor_ref(backlog_at(pieces, 0)[component])
                             : empty_batch(pieces->structure, component, status);
        return *out ? 0 : -1;
    }
    Shape shape = backlog_at(pieces, 0)[component]->shape;
    shape.dims[0] = rows;
    if (!(*out = tensor_new(pieces->structure->types[component], &shape, status)))
        return -1;
    char *next = (*out)->data;
    for (int64_t i = 0; i < pieces->count; i++) {
        const Tensor *piece = backlog_at(pieces, i)[component];
        shape.dims[0] = piece->shape.dims[0];
        if (!shape_equal(&shape, &piece->shape))
            return status_invalid(status, "Cannot join batches of shapes %s and %s",
                                  SHAPE_TEXT(&backlog_at(pieces, 0)[component]->shape), SHAPE_TEXT(&piece->shape));
        next = mempcpy(next, piece->data, tensor_bytes(piece));
    }
    tensor_own_elements(*out);
    return 0;
}

/* Returns the number of rows. */
static int64_t cut_pieces(Cutting *cutting, int64_t wanted, Backlog *pieces, Status *status) {
    int64_t rows = 0;
    while (rows < wanted && (rows_left(cutting) > 0 || !cutting->base.input->ended)) {
        int64_t count = MIN(rows_left(cutting), wanted - rows);
        if (count <= 0) {
            TRY(next_batch(cutting, status));
            continue;
        }
        Tensor **piece = backlog_add(pieces, status);
        for (int i = 0; i < cutting->base.width; i++)
            if (!piece || !(piece[i] = tensor_rows(backlog_at(&cutting->batch, 0)[i], cutting->offset, count, status)))
                return -1;
        cutting->offset += count;
        rows += count;
    }
    return rows;
}

static int sized_next(Iterator *iterator, Tensor **out, Status *status) {
    const Tensor *sizes = dataset_tensor(iterator->dataset, "batch_sizes");
    int64_t wanted = tensor_index(sizes, iterator->position % sizes->count);
    if (iterator->input->ended)
        return 0;
    _cleanup_(backlog_clear) Backlog pieces = {iterator->dataset->structure};
    int64_t rows = cut_pieces((Cutting *)iterator, wanted, &pieces, status);
    TRY(rows);
    iterator->position++;
    if (rows < wanted && (rows == 0 || dataset_int(iterator->dataset, "drop_remainder", false)))
        return 0;
    for (int i = 0; i < iterator->width; i++)
        TRY(concatenate(&pieces, i, rows, &out[i], status));
    return 1;
}

#define CUTTING ITERATOR(Cutting), .open = cutting_open, .close = cutting_close, .archive = cutting_archive
static const DatasetKind unbatch = {"Unbatch", true, true, unbatch_prepare, CUTTING, .next = unbatch_next},
                         per_replica = {"RebatchPerReplica", true, CUTTING, .next = per_replica_next},
                         sized = {"Rebatch", true, .prepare = sized_prepare, CUTTING, .next = sized_next};

OP_TABLE(DATASET("UnbatchDataset", SOURCE, ELEMENTS METADATA, unbatch),
         DATASET("RebatchDataset", SOURCE ", num_replicas: int64", ELEMENTS "use_fallback: bool = true", per_replica),
         DATASET("RebatchDatasetV2", SOURCE ", batch_sizes: int64, drop_remainder: bool", ELEMENTS, sized));
