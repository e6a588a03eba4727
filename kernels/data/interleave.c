/* Datasets whose function makes a dataset of each element. A flat map is a cycle of one. The parallel versions read
 * ahead in each inner dataset and open the next ones early. Their order is the same, unless they may pass over an inner
 * dataset that is not ready. */
#include "common/memory.h"
#include "kernels/data/pump.h"

#define CYCLE_MAX_LENGTH (1 << 20)
/* TensorFlow's choice, which the order of the elements depends on. */
#define CORES_PER_AUTO_CYCLE_ELEMENT 3

typedef struct Inner {
    STAILQ_ENTRY(Inner) link;
    Status failure; /* Of reading or opening it, in place of all below. */
    Iterator *iterator;
    Pump *pump;
    Tensor *arguments[];
} Inner;

typedef struct Interleave {
    Iterator base; /* Its position is that in the cycle. */
    int64_t cycle_length, block_length, within_block, n_open;
    Inner **cycle;
    bool parallel, unordered;
    Crew crew;
    STAILQ_HEAD(, Inner) upcoming;
    int64_t n_upcoming;
} Interleave;

static size_t inner_size(const Interleave *interleave) {
    return sizeof(Inner) + interleave->base.n_pulled * sizeof(Tensor *);
}

static Inner *inner_new(const Interleave *interleave, Status *status) {
    Inner *inner = memory_alloc(inner_size(interleave), status);
    return inner ? memset(inner, 0, inner_size(interleave)) : NULL;
}

static void inner_free(const Interleave *interleave, Inner *inner) {
    if (!inner)
        return;
    pump_free(inner->pump);
    iterator_free(inner->iterator);
    element_clear(inner->arguments, interleave->base.n_pulled);
    status_clear(&inner->failure);
    memory_free(inner, inner_size(interleave));
}

static int inner_open(Interleave *interleave, Inner *inner, Status *status) {
    const Iterator *outer = &interleave->base;
    if (!(inner->iterator = iterator_open_result(outer, 0, inner->arguments, outer->n_pulled, status)))
        return -1;
    if (!interleave->parallel)
        return 0;
    bool observable = inner->iterator->dataset->traits & DATASET_OBSERVABLE;
    int64_t room = observable || interleave->block_length > 1 ? 2 * MIN(interleave->block_length, 1024) : AUTOTUNE;
    PumpSpec spec = {inner->iterator, 1, room, !observable, true, .crew = &interleave->crew};
    return (inner->pump = pump_new(&spec, status)) ? 0 : -1;
}

static void add_upcoming(Interleave *interleave, Inner *inner) {
    STAILQ_INSERT_TAIL(&interleave->upcoming, inner, link);
    interleave->n_upcoming++;
}

static int open_ahead(Interleave *interleave, int64_t count, Status *status) {
    Iterator *input = interleave->base.input;
    while (interleave->n_upcoming < count && !input->ended) {
        TRY(strand_check(status));
        Inner *inner = inner_new(interleave, status);
        if (!inner)
            return -1;
        int result = iterator_next(input, inner->arguments, &inner->failure);
        if (result > 0 && inner_open(interleave, inner, &inner->failure) == 0 && inner->pump)
            pump_prime(inner->pump);
        if (result == 0)
            inner_free(interleave, inner);
        else
            add_upcoming(interleave, inner);
    }
    return 0;
}

/* Leaves the place in the cycle empty if the input has ended. */
static int fill_place(Interleave *interleave, Status *status) {
    TRY(open_ahead(interleave, interleave->parallel ? interleave->cycle_length - interleave->n_open + 1 : 1, status));
    Inner *inner = STAILQ_FIRST(&interleave->upcoming);
    if (!inner)
        return 0;
    STAILQ_REMOVE_HEAD(&interleave->upcoming, link);
    interleave->n_upcoming--;
    if (inner->failure.code) {
        status_copy(status, &inner->failure);
        inner_free(interleave, inner);
        return -1;
    }
    interleave->cycle[interleave->base.position] = inner;
    interleave->n_open++;
    return 0;
}

static void move_on(Interleave *interleave) {
    interleave->within_block = 0;
    if (++interleave->base.position == interleave->cycle_length)
        interleave->base.position = 0;
}

static int interleave_next(Iterator *iterator, Tensor **out, Status *status) {
    Interleave *interleave = (Interleave *)iterator;
    int64_t passed_over = 0;
    for (; interleave->n_open + interleave->n_upcoming > 0 || !iterator->input->ended; move_on(interleave)) {
        Inner **place = &interleave->cycle[iterator->position];
        if (!*place)
            TRY(fill_place(interleave, status));
        if (!*place)
            continue;
        if (interleave->unordered && pump_is_busy((*place)->pump)) {
            if (++passed_over % interleave->n_open == 0)
                TRY(crew_wait(&interleave->crew, status));
            continue;
        }
        passed_over = 0;
        int result =
            (*place)->pump ? pump_next((*place)->pump, out, status) : iterator_next((*place)->iterator, out, status);
        if ((result > 0 || (result < 0 && interleave->parallel)) &&
            ++interleave->within_block == interleave->block_length)
            move_on(interleave);
        if (result != 0)
            return result;
        inner_free(interleave, g_steal_pointer(place));
        interleave->n_open--;
    }
    return 0;
}

static int interleave_prepare(Dataset *dataset, Status *status) {
    int64_t cycle = dataset_int(dataset, "cycle_length", 1), calls = dataset_int(dataset, "num_parallel_calls", 0);
    if (cycle > CYCLE_MAX_LENGTH)
        return status_invalid(status, "cycle_length can be at most %d, but is %" PRId64, CYCLE_MAX_LENGTH, cycle);
    if (cycle != AUTOTUNE && calls > cycle)
        return status_invalid(status, "num_parallel_calls is %" PRId64 ", but cannot exceed cycle_length, %" PRId64,
                              calls, cycle);
    return dataset_check_returns(dataset, 0, DT_VARIANT, status);
}

static int interleave_open(Iterator *iterator, Status *status) {
    Interleave *interleave = (Interleave *)iterator;
    const Dataset *dataset = iterator->dataset;
    int64_t cycle = dataset_int(dataset, "cycle_length", 1), cores = strands_cores();
    int64_t calls = dataset_int(dataset, "num_parallel_calls", 0);
    if (cycle == AUTOTUNE)
        cycle = calls == AUTOTUNE ? (cores - 1) / CORES_PER_AUTO_CYCLE_ELEMENT + 1 : MIN(calls ?: cores, cores);
    interleave->block_length = dataset_int(dataset, "block_length", 1);
    interleave->parallel = calls != 0 || dataset_tensor(dataset, "buffer_output_elements");
    interleave->unordered = iterator_may_reorder(iterator);
    interleave->crew.permits = calls > 0 ? calls : cycle + 1;
    STAILQ_INIT(&interleave->upcoming);
    if (!(interleave->cycle = memory_alloc(cycle * sizeof(Inner *), status)))
        return -1;
    memset(interleave->cycle, 0, cycle * sizeof(Inner *));
    interleave->cycle_length = cycle;
    return 0;
}

static void interleave_close(Iterator *iterator) {
    Interleave *interleave = (Interleave *)iterator;
    for (int64_t i = 0; i < interleave->cycle_length; i++)
        inner_free(interleave, interleave->cycle[i]);
    for (Inner *inner; (inner = STAILQ_FIRST(&interleave->upcoming));) {
        STAILQ_REMOVE_HEAD(&interleave->upcoming, link);
        inner_free(interleave, inner);
    }
    memory_free(interleave->cycle, interleave->cycle_length * sizeof(Inner *));
}

/* An inner dataset is made again from its arguments. */
static int archive_inner(Interleave *interleave, Inner *inner, Archive *archive) {
    TRY(archive_status(archive, &inner->failure));
    if (inner->failure.code)
        return 0;
    TRY(archive_element(archive, inner->arguments, dataset_source(interleave->base.dataset, 0)->structure));
    if (archive->restoring)
        TRY(inner_open(interleave, inner, archive->status));
    if (inner->pump)
        TRY(pump_archive(inner->pump, archive));
    return iterator_archive(inner->iterator, archive);
}

/* An automatic length depends on the machine, so the saved one is taken over. */
static int archive_cycle(Interleave *interleave, Archive *archive) {
    int64_t length = interleave->cycle_length;
    TRY(archive_count(archive, &length, CYCLE_MAX_LENGTH));
    if (interleave->base.position >= length)
        return archive_damaged(archive);
    if (archive->restoring) {
        Inner **cycle = memory_alloc(length * sizeof(Inner *), archive->status);
        if (!cycle)
            return -1;
        memory_free(interleave->cycle, interleave->cycle_length * sizeof(Inner *));
        interleave->cycle = memset(cycle, 0, length * sizeof(Inner *));
        interleave->cycle_length = length;
    }
    for (Inner **place = interleave->cycle; place < interleave->cycle + length; place++) {
        bool open = *place;
        TRY(archive_flag(archive, &open));
        if (!open)
            continue;
        if (archive->restoring && !(*place = inner_new(interleave, archive->status)))
            return -1;
        interleave->n_open += archive->restoring;
        TRY(archive_inner(interleave, *place, archive));
        if ((*place)->failure.code)
            return archive_damaged(archive);
    }
    return 0;
}

static int interleave_archive(Iterator *iterator, Archive *archive) {
    Interleave *interleave = (Interleave *)iterator;
    int64_t n_upcoming = interleave->n_upcoming;
    TRY(archive_label(archive, interleave->parallel ? "parallel" : "sequential"));
    TRY(archive_count(archive, &interleave->within_block, interleave->block_length - 1));
    TRY(archive_cycle(interleave, archive));
    TRY(archive_count(archive, &n_upcoming, CYCLE_MAX_LENGTH + 1));
    for (Inner *inner; interleave->n_upcoming < n_upcoming; add_upcoming(interleave, inner))
        if (!(inner = inner_new(interleave, archive->status)))
            return -1;
    for (Inner *inner = STAILQ_FIRST(&interleave->upcoming); inner; inner = STAILQ_NEXT(inner, link))
        TRY(archive_inner(interleave, inner, archive));
    return 0;
}

static const DatasetKind kind = {"Interleave",         .prepare = interleave_prepare,
                                 ITERATOR(Interleave), .open = interleave_open,
                                 interleave_next,      interleave_close,
                                 interleave_archive};

#define CYCLE SOURCE_AND_CAPTURED ", cycle_length: int64, block_length: int64"
#define BUFFERS ", buffer_output_elements: int64, prefetch_input_elements: int64"
#define CALLS ", num_parallel_calls: int64"
#define FUNCTION "f: func;" ELEMENTS METADATA

OP_TABLE(DATASET("FlatMapDataset", SOURCE_AND_CAPTURED, FUNCTION, kind),
         DATASET("InterleaveDataset", CYCLE, FUNCTION, kind),
         DATASET("ParallelInterleaveDataset", CYCLE ", sloppy: bool" BUFFERS, FUNCTION, kind),
         DATASET("ParallelInterleaveDatasetV2", CYCLE CALLS, FUNCTION "sloppy: bool = false", kind),
         DATASET("ParallelInterleaveDatasetV3", CYCLE CALLS, FUNCTION DETERMINISTIC, kind),
         DATASET("ParallelInterleaveDatasetV4", CYCLE BUFFERS CALLS, FUNCTION DETERMINISTIC, kind),
         DATASET("LegacyParallelInterleaveDatasetV2", CYCLE BUFFERS, FUNCTION DETERMINISTIC, kind));
