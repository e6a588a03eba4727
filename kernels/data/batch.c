/* Datasets that stack consecutive elements. */
#include "kernels/array/region.h"
#include "kernels/data/backlog.h"
#include "kernels/data/map.h"

typedef struct Batching {
    Iterator base;
    Backlog rows;
    int64_t size;
    bool drops_remainder;
    Items padded_shapes, padding_values;
} Batching;

static int batch_prepare(Dataset *dataset, Status *status) {
    int64_t size = dataset_int(dataset, "batch_size", 1), rows = dataset->cardinality;
    if (rows >= 0)
        dataset->cardinality = rows / size + (rows % size > 0 && !dataset_int(dataset, "drop_remainder", false));
    return 0;
}

static int batch_open(Iterator *iterator, Status *status) {
    Batching *batching = (Batching *)iterator;
    const Dataset *dataset = iterator->dataset;
    batching->rows.structure = iterator->input->dataset->structure;
    batching->size = dataset_int(dataset, "batch_size", 1);
    batching->drops_remainder = dataset_int(dataset, "drop_remainder", false);
    batching->padded_shapes = dataset_list(dataset, "padded_shapes");
    batching->padding_values = dataset_list(dataset, "padding_values");
    return 0;
}

static void batch_close(Iterator *iterator) {
    backlog_clear(&((Batching *)iterator)->rows);
}

/* A failure costs the batch. If a map is fused in, it costs all of it, so that later batches begin where they would. */
static int gather(Batching *batching, Status *status) {
    Iterator *input = batching->base.input;
    int result = 1;
    while (batching->rows.count < batching->size && result > 0)
        result = backlog_pull(&batching->rows, input, status);
    STATUS(later);
    for (int64_t i = batching->rows.count + 1; result < 0 && batching->base.kind->over && i < batching->size; i++)
        if (iterator_pull(&batching->base, &later) == 0 || later.code == STATUS_CANCELLED)
            break;
    TRY(result);
    return batching->rows.count >= (batching->drops_remainder ? batching->size : 1);
}

/* Makes the unknown sizes of `bounds` those of the largest row. */
static int fit_rows(const Backlog *rows, int component, Shape *bounds, Status *status) {
    Shape limits = *bounds;
    for (int64_t i = 0; i < rows->count; i++) {
        const Shape *shape = &backlog_at(rows, i)[component]->shape;
        if (shape->rank != limits.rank)
            return status_invalid(status, "An element of shape %s is incompatible with the row shape %s",
                                  SHAPE_TEXT(shape), SHAPE_TEXT(&limits));
        for (int axis = 0; axis < limits.rank; axis++) {
            if (limits.dims[axis] != SHAPE_UNKNOWN && shape->dims[axis] > limits.dims[axis])
                return status_set(status, STATUS_DATA_LOSS, "An element of shape %s is larger than the row shape %s",
                                  SHAPE_TEXT(shape), SHAPE_TEXT(&limits));
            bounds->dims[axis] = MAX(bounds->dims[axis], shape->dims[axis]);
        }
    }
    return 0;
}

static int read_bounds(const Tensor *tensor, Shape *ret, Status *status) {
    TRY(tensor_to_shape(tensor, ret, status));
    for (int axis = 0; axis < ret->rank; axis++)
        if (ret->dims[axis] < SHAPE_UNKNOWN)
            return status_invalid(status, "Dimension %" PRId64 " must be >= -1", ret->dims[axis]);
    return 0;
}

static int stack_padded(const Batching *batching, int component, Tensor **out, Status *status) {
    const Backlog *rows = &batching->rows;
    Shape bounds;
    TRY(read_bounds(batching->padded_shapes.at[component], &bounds, status));
    TRY(fit_rows(rows, component, &bounds, status));
    if (!(*out = backlog_new_batch(rows, component, &bounds, status)))
        return -1;
    tensor_fill(*out, batching->padding_values.at[component]->data);
    for (int64_t i = 0; i < rows->count; i++) {
        Region to, from;
        region_init(&to, *out);
        region_init(&from, backlog_at(rows, i)[component]);
        region_insert(&from, 0, (Axis){1, 0});
        for (int axis = 0; axis < to.rank; axis++)
            region_narrow(&to, axis, axis == 0 ? i : 0, from.axes[axis].size, 1);
        region_copy(&to, &from);
    }
    tensor_own_elements(*out);
    return 0;
}

static int batch_next(Iterator *iterator, Tensor **out, Status *status) {
    Batching *batching = (Batching *)iterator;
    int result = gather(batching, status);
    for (int i = 0; result > 0 && i < iterator->width; i++)
        if ((batching->padded_shapes.count ? stack_padded(batching, i, &out[i], status)
                                           : backlog_stack(&batching->rows, i, &out[i], status)) < 0)
            result = -1;
    backlog_drop(&batching->rows, INT64_MAX);
    return result;
}

static int padded_prepare(Dataset *dataset, Status *status) {
    Items shapes = dataset_list(dataset, "padded_shapes"), values = dataset_list(dataset, "padding_values");
    if (shapes.count != values.count)
        return status_invalid(status, "There are %" PRId64 " padded shapes for %" PRId64 " components", shapes.count,
                              values.count);
    for (int64_t i = 0; i < shapes.count; i++) {
        TRY(read_bounds(shapes.at[i], &(Shape){0}, status));
        TRY(tensor_check_rank(values.at[i], 0, "A padding value", status));
    }
    return batch_prepare(dataset, status);
}

static int mapped_prepare(Dataset *dataset, Status *status) {
    TRY(map_kind.prepare(dataset, status));
    return batch_prepare(dataset, status);
}

static int sparse_prepare(Dataset *dataset, Status *status) {
    const Structure *source = dataset_source(dataset, 0)->structure;
    if (source->width != 1)
        return status_invalid(status, "A sparse batch needs elements of one component, but they have %d",
                              source->width);
    TRY(structure_check_types(dataset->structure, (DType[]){DT_VARIANT}, 1, status));
    TRY(read_bounds(dataset_tensor(dataset, "row_shape"), &(Shape){0}, status));
    return batch_prepare(dataset, status);
}

/* Gives the indices, values and dense shape of a sparse tensor. */
static int make_sparse(const Batching *batching, Tensor **parts, Status *status) {
    const Backlog *rows = &batching->rows;
    Shape bounds;
    TRY(read_bounds(dataset_tensor(batching->base.dataset, "row_shape"), &bounds, status));
    TRY(fit_rows(rows, 0, &bounds, status));
    int64_t total = 0;
    for (int64_t i = 0; i < rows->count; i++)
        total += backlog_at(rows, i)[0]->count;
    if (!(parts[0] = tensor_new(DT_INT64, SHAPE(total, bounds.rank + 1), status)) ||
        !(parts[1] = tensor_new(rows->structure->types[0], SHAPE(total), status)) ||
        !(parts[2] = tensor_new(DT_INT64, SHAPE(bounds.rank + 1), status)))
        return -1;
    int64_t *index = parts[0]->data, *dense_shape = parts[2]->data;
    char *values = parts[1]->data;
    dense_shape[0] = rows->count;
    memcpy(dense_shape + 1, bounds.dims, bounds.rank * sizeof(int64_t));
    for (int64_t i = 0; i < rows->count; i++) {
        const Tensor *row = backlog_at(rows, i)[0];
        values = mempcpy(values, row->data, tensor_bytes(row));
        for (int64_t j = 0; j < row->count; j++, index += bounds.rank + 1) {
            index[0] = i;
            for (int64_t axis = bounds.rank, rest = j; axis > 0; rest /= row->shape.dims[--axis])
                index[axis] = rest % row->shape.dims[axis - 1];
        }
    }
    return 0;
}

static int serialize_sparse(const Batching *batching, Tensor **out, Status *status) {
    ITEMS(parts);
    TRY(items_resize(&parts, 3, status));
    TRY(make_sparse(batching, parts.at, status));
    return (*out = sparse_component(parts.at, status)) ? 1 : -1;
}

static int sparse_next(Iterator *iterator, Tensor **out, Status *status) {
    Batching *batching = (Batching *)iterator;
    int result = gather(batching, status);
    result = result > 0 ? serialize_sparse(batching, out, status) : result;
    backlog_drop(&batching->rows, INT64_MAX);
    return result;
}

#define BATCHING ITERATOR(Batching), .open = batch_open, .close = batch_close
static const DatasetKind plain = {"Batch", true, true, batch_prepare, BATCHING, .next = batch_next},
                         padded = {"Batch", true, true, padded_prepare, BATCHING, .next = batch_next},
                         mapped = {"Batch", .prepare = mapped_prepare, BATCHING, .over = &map_kind, .next = batch_next},
                         sparse = {"SparseBatch", false, true, sparse_prepare, BATCHING, .next = sparse_next};

#define PADDED SOURCE ", batch_size: int64, padded_shapes: N * int64, padding_values: Toutput_types[]"
#define PARALLEL_COPY "parallel_copy: bool = false;"

OP_TABLE(DATASET("BatchDataset", SOURCE ", batch_size: int64", ELEMENTS METADATA, plain),
         DATASET("BatchDatasetV2", SOURCE ", batch_size: int64, drop_remainder: bool", PARALLEL_COPY ELEMENTS METADATA,
                 plain),
         DATASET("ParallelBatchDataset", SOURCE ", batch_size: int64, num_parallel_calls: int64, drop_remainder: bool",
                 PARALLEL_COPY DETERMINISTIC ELEMENTS METADATA, plain),
         DATASET("PaddedBatchDataset", PADDED, "output_shapes: list(shape);" METADATA, padded),
         DATASET("PaddedBatchDatasetV2", PADDED ", drop_remainder: bool",
                 PARALLEL_COPY "output_shapes: list(shape);" METADATA, padded),
         DATASET("MapAndBatchDataset",
                 SOURCE_AND_CAPTURED ", batch_size: int64, num_parallel_calls: int64, drop_remainder: bool",
                 "f: func; preserve_cardinality: bool = false;" ELEMENTS METADATA, mapped),
         DATASET("DenseToSparseBatchDataset", SOURCE ", batch_size: int64, row_shape: int64", ELEMENTS, sparse));
