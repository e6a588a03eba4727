/* Datasets that run a function on each element, and prefetching, which is a map without one. */
#include "kernels/data/map.h"

int pumped_next(Iterator *iterator, Tensor **out, Status *status) {
    return pump_next(((Pumped *)iterator)->pump, out, status);
}

void pumped_close(Iterator *iterator) {
    pump_free(((Pumped *)iterator)->pump);
}

int pumped_archive(Iterator *iterator, Archive *archive) {
    return pump_archive(((Pumped *)iterator)->pump, archive);
}

static int prefetch_prepare(Dataset *dataset, Status *status) {
    int64_t size = dataset_int(dataset, "buffer_size", 0);
    return size >= AUTOTUNE ? 0 : status_invalid(status, "buffer_size must be >= 0 or AUTOTUNE, but is %" PRId64, size);
}

static int prefetch_open(Iterator *iterator, Status *status) {
    int64_t size = dataset_int(iterator->dataset, "buffer_size", 0);
    PumpSpec spec = {iterator->input, size != 0, size, !(iterator->dataset->traits & DATASET_OBSERVABLE), true};
    return (((Pumped *)iterator)->pump = pump_new(&spec, status)) ? 0 : -1;
}

const DatasetKind prefetch_kind = {"Prefetch", true, true, prefetch_prepare, PUMPED, .open = prefetch_open};

/* Without `preserve_cardinality`, a function ends the sequence by failing with OUT_OF_RANGE. */
static int function_failed(const Iterator *iterator, Status *status) {
    if (status->code != STATUS_OUT_OF_RANGE)
        return -1;
    if (dataset_flag(iterator->dataset, "preserve_cardinality"))
        return status_invalid(status, "The function failed with OutOfRangeError: %s", status->message);
    status_clear(status);
    return 0;
}

static int map_prepare(Dataset *dataset, Status *status) {
    if (dataset_flag(dataset, "preserve_cardinality"))
        dataset->cardinality = dataset_source(dataset, 0)->cardinality;
    return dataset_check_returns_element(dataset, 0, status);
}

static int apply(Iterator *iterator, Tensor **in, Tensor **out, Status *status) {
    return iterator_call(iterator, 0, in, iterator->n_pulled, out, status) < 0 ? function_failed(iterator, status) : 1;
}

int map_open_with(Iterator *iterator, MapTransform transform, Status *status) {
    const Dataset *dataset = iterator->dataset;
    bool observable = dataset->traits & DATASET_OBSERVABLE;
    int64_t asked = dataset_int(dataset, "num_parallel_calls", 0), strands = asked;
    if (asked == AUTOTUNE || (asked == 0 && iterator->scope.options.may_parallelize_maps && !observable &&
                              !dataset->node->traits && !dataset_flag(dataset, "force_synchronous")))
        strands = strands_cores();
    PumpSpec spec = {iterator->input,
                     strands,
                     observable ? strands : AUTOTUNE,
                     !observable,
                     asked != 0,
                     iterator_may_reorder(iterator),
                     .transform = transform,
                     iterator};
    return (((Pumped *)iterator)->pump = pump_new(&spec, status)) ? 0 : -1;
}

static int map_open(Iterator *iterator, Status *status) {
    return map_open_with(iterator, apply, status);
}

const DatasetKind map_kind = {"Map", .prepare = map_prepare, PUMPED, .open = map_open};

static int predicate_prepare(Dataset *dataset, Status *status) {
    return dataset_check_returns(dataset, 0, DT_BOOL, status);
}

static int next_with_verdict(Iterator *iterator, Tensor **out, int64_t *verdict, Status *status) {
    element_clear(out, iterator->width);
    TRY_NEXT(iterator_next(iterator->input, out, status));
    return iterator_call_for_number(iterator, 0, out, iterator->width, verdict, status) < 0 ? -1 : 1;
}

static int filter_next(Iterator *iterator, Tensor **out, Status *status) {
    for (int64_t wanted = false; !wanted;)
        TRY_NEXT(next_with_verdict(iterator, out, &wanted, status));
    return 1;
}

static int take_while_next(Iterator *iterator, Tensor **out, Status *status) {
    int64_t wanted;
    TRY_NEXT(next_with_verdict(iterator, out, &wanted, status));
    return wanted != 0;
}

static const DatasetKind filter = {"Filter", true, .prepare = predicate_prepare, .next = filter_next},
                         take_while = {"TakeWhile", true, .prepare = predicate_prepare, .next = take_while_next};

typedef struct Scan {
    Iterator base;
    int n_state;
    Items arguments; /* The state, and then room for an input element. */
    Items results;   /* The next state and an output element. */
} Scan;

static int scan_prepare(Dataset *dataset, Status *status) {
    Items state = dataset_list(dataset, "initial_state");
    const Structure *structure = dataset->structure;
    ARENA(arena);
    DType *types = arena_new(&arena, DType, state.count + structure->width, status);
    if (!types)
        return -1;
    for (int64_t i = 0; i < state.count + structure->width; i++)
        types[i] = i < state.count ? state.at[i]->dtype : structure->types[i - state.count];
    if (dataset_flag(dataset, "preserve_cardinality"))
        dataset->cardinality = dataset_source(dataset, 0)->cardinality;
    return function_check_results(dataset->node->functions[0], types, (int)state.count + structure->width, status);
}

static int scan_open(Iterator *iterator, Status *status) {
    Scan *scan = (Scan *)iterator;
    Items state = dataset_list(iterator->dataset, "initial_state");
    scan->n_state = (int)state.count;
    TRY(items_extend(&scan->arguments, &state, status));
    TRY(items_resize(&scan->arguments, state.count + iterator->n_pulled, status));
    return items_resize(&scan->results, state.count + iterator->width, status);
}

static int scan_next(Iterator *iterator, Tensor **out, Status *status) {
    Scan *scan = (Scan *)iterator;
    Tensor **arguments = scan->arguments.at, **results = scan->results.at;
    TRY_NEXT(iterator_next(iterator->input, arguments + scan->n_state, status));
    int result = iterator_call_borrowing(iterator, 0, arguments, (int)scan->arguments.count, results, status);
    element_clear(arguments + scan->n_state, iterator->n_pulled);
    if (result < 0)
        return function_failed(iterator, status);
    element_clear(arguments, scan->n_state);
    element_move(arguments, results, scan->n_state);
    element_move(out, results + scan->n_state, iterator->width);
    return structure_check_shapes(iterator->dataset->structure, out, status) < 0 ? -1 : 1;
}

static void scan_close(Iterator *iterator) {
    items_clear(&((Scan *)iterator)->arguments);
    items_clear(&((Scan *)iterator)->results);
}

static int scan_archive(Iterator *iterator, Archive *archive) {
    Scan *scan = (Scan *)iterator;
    for (int i = 0; i < scan->n_state; i++)
        TRY(archive_tensor(archive, &scan->arguments.at[i], scan->arguments.at[i]->dtype));
    return 0;
}

static const DatasetKind scan = {
    "Scan", .prepare = scan_prepare, ITERATOR(Scan), .open = scan_open, scan_next, scan_close, scan_archive};

#define UNNAMED_MAP "f: func; use_inter_op_parallelism: bool = true; preserve_cardinality: bool = false;" ELEMENTS
#define MAP UNNAMED_MAP METADATA
#define PREDICATE "predicate: func;" ELEMENTS METADATA

OP_TABLE(DATASET("PrefetchDataset", SOURCE ", buffer_size: int64",
                 ELEMENTS METADATA "slack_period: int = 0; legacy_autotune: bool = true; buffer_size_min: int = 0",
                 prefetch_kind),
         DATASET("MapDataset", SOURCE_AND_CAPTURED, MAP "force_synchronous: bool = false", map_kind),
         DATASET("ExperimentalMapDataset", SOURCE_AND_CAPTURED, UNNAMED_MAP "force_synchronous: bool = false",
                 map_kind),
         DATASET("ParallelMapDataset", SOURCE_AND_CAPTURED ", num_parallel_calls: int32", MAP "sloppy: bool = false",
                 map_kind),
         DATASET("ParallelMapDatasetV2", SOURCE_AND_CAPTURED ", num_parallel_calls: int64",
                 MAP DETERMINISTIC "use_unbounded_threadpool: bool = false", map_kind),
         DATASET("FilterDataset", SOURCE_AND_CAPTURED, PREDICATE, filter),
         DATASET("ParallelFilterDataset", SOURCE_AND_CAPTURED ", num_parallel_calls: int64", PREDICATE DETERMINISTIC,
                 filter),
         DATASET("TakeWhileDataset", SOURCE_AND_CAPTURED, PREDICATE, take_while),
         DATASET("ScanDataset", SOURCE ", initial_state: Tstate[], other_arguments: Targuments[]",
                 "f: func; preserve_cardinality: bool = false; use_default_device: bool = true;" ELEMENTS METADATA,
                 scan));
