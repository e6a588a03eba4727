/* Datasets that need neither another dataset nor a file. */
#include "kernels/data/iterator.h"
#include "kernels/math/elements.h"

/* The inputs are the components of one element after another. */
static int list_prepare(Dataset *dataset, Status *status) {
    const Structure *structure = dataset->structure;
    if (dataset->inputs.count % structure->width != 0)
        return status_invalid(status, "%" PRId64 " tensors do not make elements of %d components",
                              dataset->inputs.count, structure->width);
    dataset->cardinality = dataset->inputs.count / structure->width;
    for (int64_t i = 0; i < dataset->inputs.count; i += structure->width) {
        TRY(structure_check_types(structure, dataset->kernel->input_types + i, structure->width, status));
        TRY(structure_check_shapes(structure, dataset->inputs.at + i, status));
    }
    return 0;
}

static int list_next(Iterator *iterator, Tensor **out, Status *status) {
    if (iterator->position >= iterator->dataset->cardinality)
        return 0;
    element_share(out, iterator->dataset->inputs.at + iterator->position++ * iterator->width, iterator->width);
    return 1;
}

static int slices_prepare(Dataset *dataset, Status *status) {
    for (int64_t i = 0; i < dataset->inputs.count; i++) {
        const Shape *shape = &dataset->inputs.at[i]->shape;
        if (shape->rank == 0)
            return status_invalid(status, "All components must be at least 1-dimensional");
        if (i > 0 && shape->dims[0] != dataset->cardinality)
            return status_invalid(status, "All components must have the same size in the 0th dimension");
        dataset->cardinality = shape->dims[0];
    }
    return 0;
}

static int slices_next(Iterator *iterator, Tensor **out, Status *status) {
    if (iterator->position >= iterator->dataset->cardinality)
        return 0;
    for (int i = 0; i < iterator->width; i++)
        if (!(out[i] = tensor_row(iterator->dataset->inputs.at[i], iterator->position, status)))
            return -1;
    iterator->position++;
    return 1;
}

static int sparse_prepare(Dataset *dataset, Status *status) {
    const Tensor *indices = dataset->inputs.at[0], *values = dataset->inputs.at[1], *shape = dataset->inputs.at[2];
    if (!shape_equal(&indices->shape, SHAPE(values->count, shape->count)) || values->shape.rank != 1 ||
        shape->shape.rank != 1 || shape->count == 0 || tensor_index(shape, 0) < 0)
        return status_invalid(status,
                              "Indices of shape %s, values of shape %s and a dense shape of %" PRId64
                              " dimensions are not a sparse tensor with rows",
                              SHAPE_TEXT(&indices->shape), SHAPE_TEXT(&values->shape), shape->count);
    dataset->cardinality = tensor_index(shape, 0);
    for (int64_t i = 0, previous = 0; i < values->count; i++) {
        int64_t row = tensor_index(indices, i * shape->count);
        if (row < 0 || row >= dataset->cardinality)
            return status_invalid(status, "Index %" PRId64 " is in row %" PRId64 ", which is out of bounds", i, row);
        if (row < previous)
            return status_set(status, STATUS_UNIMPLEMENTED, "The sparse tensor must be ordered in its first dimension");
        previous = row;
    }
    return 0;
}

/* The number of entries before `row`. */
static int64_t entries_before(const Tensor *indices, int64_t row) {
    int64_t low = 0, high = indices->shape.dims[0];
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (tensor_index(indices, middle * indices->shape.dims[1]) < row)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static int sparse_next(Iterator *iterator, Tensor **out, Status *status) {
    if (iterator->position >= iterator->dataset->cardinality)
        return 0;
    Tensor **in = iterator->dataset->inputs.at;
    int64_t rank = in[2]->count, first = entries_before(in[0], iterator->position);
    int64_t count = entries_before(in[0], iterator->position + 1) - first;
    if (!(out[0] = tensor_new(DT_INT64, SHAPE(count, rank - 1), status)) ||
        !(out[1] = tensor_rows(in[1], first, count, status)) || !(out[2] = tensor_rows(in[2], 1, rank - 1, status)))
        return -1;
    for (int64_t i = 0; i < count; i++)
        memcpy((int64_t *)out[0]->data + i * (rank - 1), (int64_t *)in[0]->data + (first + i) * rank + 1,
               (rank - 1) * sizeof(int64_t));
    iterator->position++;
    return 1;
}

typedef struct Range {
    Iterator base;
    int64_t start, step;
    uint64_t count;
} Range;

static uint64_t range_count(const Dataset *dataset) {
    Tensor **in = dataset->inputs.at;
    int64_t start = tensor_index(in[0], 0), stop = tensor_index(in[1], 0), step = tensor_index(in[2], 0);
    if (step > 0 ? start >= stop : start <= stop)
        return 0;
    return (step > 0 ? ((uint64_t)stop - start - 1) / step : ((uint64_t)start - stop - 1) / -(uint64_t)step) + 1;
}

static int range_prepare(Dataset *dataset, Status *status) {
    int64_t stop = dataset_int(dataset, "stop", 0), step = dataset_int(dataset, "step", 0);
    if (step == 0)
        return status_invalid(status, "step must be a non-zero integer");
    if (dataset->structure->width != 1 || !dtype_in(dataset->structure->types[0], TYPES_NUMBER | TYPE(DT_BOOL)))
        return status_invalid(status, "The elements of a range are single numbers");
    /* That is how enumerate() and counter() ask for no end. */
    bool endless = (stop == INT64_MAX && step > 0) || (stop == INT64_MIN && step < 0);
    dataset->cardinality = endless ? CARDINALITY_INFINITE : (int64_t)MIN(range_count(dataset), INT64_MAX);
    return 0;
}

static int range_open(Iterator *iterator, Status *status) {
    Range *range = (Range *)iterator;
    range->start = dataset_int(iterator->dataset, "start", 0);
    range->step = dataset_int(iterator->dataset, "step", 0);
    range->count = range_count(iterator->dataset);
    return 0;
}

static int range_next(Iterator *iterator, Tensor **out, Status *status) {
    const Range *range = (Range *)iterator;
    DType dtype = iterator->dataset->structure->types[0];
    if ((uint64_t)iterator->position >= range->count)
        return 0;
    if (!(out[0] = tensor_new(dtype, SHAPE(), status)))
        return -1;
    int64_t value = range->start + iterator->position++ * range->step;
    if (dtype == DT_INT64)
        *(int64_t *)out[0]->data = value;
    else
        elements_convert(dtype, out[0]->data, DT_INT64, &value, 1);
    return 1;
}

enum { GENERATOR_INIT, GENERATOR_NEXT, GENERATOR_FINALIZE };

typedef struct Generating {
    Iterator base;
    Items state; /* What the first function has returned, while `position` is 1. */
} Generating;

static int generator_prepare(Dataset *dataset, Status *status) {
    return dataset_check_returns_element(dataset, GENERATOR_NEXT, status);
}

static int n_results(const Iterator *iterator, int index) {
    return iterator->dataset->node->functions[index]->bound.n_outputs;
}

static int finalize(Iterator *iterator, Status *status) {
    const Items *state = &((Generating *)iterator)->state;
    iterator->position = 2;
    ITEMS(ignored);
    TRY(items_resize(&ignored, n_results(iterator, GENERATOR_FINALIZE), status));
    return iterator_call_borrowing(iterator, GENERATOR_FINALIZE, state->at, (int)state->count, ignored.at, status);
}

static int generator_next(Iterator *iterator, Tensor **out, Status *status) {
    Items *state = &((Generating *)iterator)->state;
    if (iterator->position == 0) {
        TRY(items_resize(state, n_results(iterator, GENERATOR_INIT), status));
        TRY(iterator_call(iterator, GENERATOR_INIT, NULL, 0, state->at, status));
        iterator->position = 1;
    }
    if (iterator->position > 1)
        return 0;
    if (iterator_call_borrowing(iterator, GENERATOR_NEXT, state->at, (int)state->count, out, status) == 0)
        return 1;
    if (status->code != STATUS_OUT_OF_RANGE)
        return -1;
    status_clear(status);
    return finalize(iterator, status);
}

static void generator_close(Iterator *iterator) {
    STATUS(nobody_to_tell);
    if (iterator->position == 1)
        finalize(iterator, &nobody_to_tell);
    items_clear(&((Generating *)iterator)->state);
}

static int generator_archive(Iterator *iterator, Archive *archive) {
    if (archive->restoring)
        iterator->position = 0;
    return status_set(archive->status, STATUS_UNIMPLEMENTED, "The iterator of a GeneratorDataset cannot be saved");
}

static const DatasetKind list = {"Tensors", .prepare = list_prepare, .next = list_next},
                         slices = {"TensorSlices", .prepare = slices_prepare, .next = slices_next},
                         sparse = {"SparseTensorSlices", .prepare = sparse_prepare, .next = sparse_next},
                         range = {"Range", .prepare = range_prepare, ITERATOR(Range), .open = range_open, range_next},
                         generator = {"Generator",          .prepare = generator_prepare,
                                      ITERATOR(Generating), .next = generator_next,
                                      generator_close,      generator_archive};

OP_TABLE(DATASET("TensorDataset", "components: Toutput_types[]", "output_shapes: list(shape);" METADATA, list),
         DATASET("ListDataset", "tensors: Tinput_types[]", ELEMENTS METADATA, list),
         DATASET("WindowOp", "inputs: Tinputs[]", ELEMENTS, list),
         DATASET("TensorSliceDataset", "components: Toutput_types[]",
                 "output_shapes: list(shape); is_files: bool = false; replicate_on_split: bool = false;" METADATA,
                 slices),
         DATASET("SparseTensorSliceDataset", "indices: int64, values: Tvalues, dense_shape: int64", "", sparse),
         DATASET("RangeDataset", "start: int64, stop: int64, step: int64",
                 ELEMENTS METADATA "replicate_on_split: bool = false", range),
         DATASET("GeneratorDataset",
                 "init_func_other_args: Tinit_func_args[], next_func_other_args: Tnext_func_args[],"
                 "finalize_func_other_args: Tfinalize_func_args[]",
                 "init_func: func; next_func: func; finalize_func: func;" ELEMENTS METADATA, generator));
