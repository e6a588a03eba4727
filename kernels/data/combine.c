/* Datasets with several sources. */
#include "common/memory.h"
#include "kernels/data/iterator.h"

typedef struct Several {
    Iterator base;
    Iterator **sources;
    int count;
} Several;

static int several_open(Iterator *iterator, Status *status) {
    Several *several = (Several *)iterator;
    int count = iterator->dataset->node->n_sources;
    if (!(several->sources = memory_alloc(count * sizeof(Iterator *), status)))
        return -1;
    for (; several->count < count; several->count++)
        if (!(several->sources[several->count] =
                  iterator_open(dataset_source(iterator->dataset, several->count), &iterator->scope, status)))
            return -1;
    return 0;
}

static void several_close(Iterator *iterator) {
    Several *several = (Several *)iterator;
    for (int i = 0; i < several->count; i++)
        iterator_free(several->sources[i]);
    memory_free(several->sources, iterator->dataset->node->n_sources * sizeof(Iterator *));
}

static int several_archive(Iterator *iterator, Archive *archive) {
    Several *several = (Several *)iterator;
    for (int i = 0; i < several->count; i++)
        TRY(iterator_archive(several->sources[i], archive));
    return 0;
}

static int zip_prepare(Dataset *dataset, Status *status) {
    const Structure *whole = dataset->structure;
    int used = 0;
    bool unknown = false;
    uint64_t shortest = CARDINALITY_INFINITE;
    for (int i = 0; i < dataset->node->n_sources; i++) {
        const Dataset *source = dataset_source(dataset, i);
        int width = MIN(source->structure->width, whole->width - used);
        TRY(structure_check_types(source->structure, whole->types + used, width, status));
        used += width;
        unknown |= source->cardinality == CARDINALITY_UNKNOWN;
        shortest = MIN(shortest, (uint64_t)source->cardinality);
    }
    dataset->cardinality = unknown ? CARDINALITY_UNKNOWN : (int64_t)shortest;
    return structure_check_types(whole, whole->types, used, status);
}

/* Each source moves on even if another has failed, so that they stay in step. */
static int zip_next(Iterator *iterator, Tensor **out, Status *status) {
    Several *several = (Several *)iterator;
    STATUS(later);
    bool failed = false;
    for (int i = 0; i < several->count; out += several->sources[i++]->width) {
        int result = iterator_next(several->sources[i], out, failed ? &later : status);
        if (result == 0)
            return failed ? -1 : 0;
        failed |= result < 0;
    }
    return failed ? -1 : 1;
}

static int check_source_types(const Dataset *dataset, int index, Status *status) {
    const Structure *source = dataset_source(dataset, index)->structure;
    return structure_check_types(dataset->structure, source->types, source->width, status);
}

static int concatenate_prepare(Dataset *dataset, Status *status) {
    int64_t first = dataset_source(dataset, 0)->cardinality, second = dataset_source(dataset, 1)->cardinality;
    if (first == CARDINALITY_INFINITE || second == CARDINALITY_INFINITE)
        dataset->cardinality = CARDINALITY_INFINITE;
    else if (first >= 0 && second >= 0 && first <= INT64_MAX - second)
        dataset->cardinality = first + second;
    return check_source_types(dataset, 1, status);
}

static int concatenate_next(Iterator *iterator, Tensor **out, Status *status) {
    Iterator **sources = ((Several *)iterator)->sources;
    return iterator_next(sources[0], out, status) ?: iterator_next(sources[1], out, status);
}

static int directed_prepare(Dataset *dataset, Status *status) {
    TRY(structure_check_types(dataset_source(dataset, 0)->structure, (DType[]){DT_INT64}, 1, status));
    for (int i = 1; i < dataset->node->n_sources; i++) {
        TRY(check_source_types(dataset, i, status));
        if (dataset_source(dataset, i)->cardinality == CARDINALITY_INFINITE)
            dataset->cardinality = CARDINALITY_INFINITE;
    }
    return 0;
}

/* The first source says from which of the others each element comes. `position` counts those that have ended. */
static int directed_next(Iterator *iterator, Tensor **out, Status *status) {
    Several *several = (Several *)iterator;
    while (iterator->position < several->count - 1) {
        _cleanup_(tensor_unrefp) Tensor *selector = NULL;
        TRY_NEXT(iterator_next(several->sources[0], &selector, status));
        TRY(tensor_check_rank(selector, 0, "The selector", status));
        int64_t choice = tensor_index(selector, 0);
        if (choice < 0 || choice >= several->count - 1)
            return status_invalid(status, "The selector %" PRId64 " is out of range for %d datasets", choice,
                                  several->count - 1);
        if (several->sources[choice + 1]->ended)
            continue;
        int result = iterator_next(several->sources[choice + 1], out, status);
        if (result != 0 || dataset_flag(iterator->dataset, "stop_on_empty_dataset"))
            return result;
        iterator->position++;
    }
    return 0;
}

#define SEVERAL \
    ITERATOR(Several), .opens_sources = true, .open = several_open, .close = several_close, .archive = several_archive
static const DatasetKind zip = {"Zip", .prepare = zip_prepare, SEVERAL, .next = zip_next},
                         concatenate = {"Concatenate", true, .prepare = concatenate_prepare, SEVERAL,
                                        .next = concatenate_next},
                         directed = {"DirectedInterleave", .prepare = directed_prepare, SEVERAL, .next = directed_next};

OP_TABLE(DATASET("ZipDataset", "input_datasets: N * variant", ELEMENTS METADATA, zip),
         DATASET("ConcatenateDataset", SOURCE ", another_dataset: variant", ELEMENTS METADATA, concatenate),
         DATASET("DirectedInterleaveDataset", "selector_input_dataset: variant, data_input_datasets: N * variant",
                 ELEMENTS "stop_on_empty_dataset: bool = false", directed));
