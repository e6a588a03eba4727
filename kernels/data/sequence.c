/* Datasets that pass on some of their source's elements unchanged. */
#include "kernels/data/sequence.h"

#include "kernels/data/shuffle.h"

/* The op's second input, which is the first parameter in each of these. */
static int64_t parameter(const Dataset *dataset) {
    return tensor_index(dataset->inputs.at[1], 0);
}

static int take_prepare(Dataset *dataset, Status *status) {
    int64_t count = parameter(dataset), available = dataset->cardinality;
    if (count >= 0 && available != CARDINALITY_UNKNOWN)
        dataset->cardinality = available == CARDINALITY_INFINITE ? count : MIN(count, available);
    return 0;
}

static int take_next(Iterator *iterator, Tensor **out, Status *status) {
    if ((uint64_t)iterator->position >= (uint64_t)parameter(iterator->dataset)) /* A negative count takes all. */
        return 0;
    TRY_NEXT(iterator_next(iterator->input, out, status));
    iterator->position++;
    return 1;
}

static int skip_prepare(Dataset *dataset, Status *status) {
    int64_t count = parameter(dataset);
    if (dataset->cardinality >= 0)
        dataset->cardinality = count < 0 ? 0 : MAX(dataset->cardinality - count, 0);
    return 0;
}

static int skip_next(Iterator *iterator, Tensor **out, Status *status) {
    int64_t count = parameter(iterator->dataset);
    for (; iterator->position < count; iterator->position++)
        TRY_NEXT(iterator_pull(iterator, status));
    return count < 0 ? 0 : iterator_next(iterator->input, out, status);
}

#define SHARD_BY_HINT (-1)

static int shard_prepare(Dataset *dataset, Status *status) {
    int64_t shards = parameter(dataset), index = dataset_int(dataset, "index", 0), available = dataset->cardinality;
    if (shards == SHARD_BY_HINT)
        return 0;
    if (shards <= 0 || index < 0 || index >= shards)
        return status_invalid(status,
                              "There is no shard %" PRId64 " of %" PRId64 ": the number of shards must be "
                              "greater than zero, and the index must be between 0 and that",
                              index, shards);
    if (available >= 0)
        dataset->cardinality = available / shards + (index < available % shards);
    return 0;
}

static int shard_open(Iterator *iterator, Status *status) {
    if (parameter(iterator->dataset) != SHARD_BY_HINT)
        return 0;
    return status_set(status, STATUS_FAILED_PRECONDITION,
                      "A dataset with shard(SHARD_HINT, ...) must be auto-sharded with the policy HINT");
}

static int shard_next(Iterator *iterator, Tensor **out, Status *status) {
    int64_t shards = parameter(iterator->dataset), index = tensor_index(iterator->dataset->inputs.at[2], 0);
    for (; iterator->position % shards != index; iterator->position++)
        TRY_NEXT(iterator_pull(iterator, status));
    TRY_NEXT(iterator_next(iterator->input, out, status));
    if (++iterator->position >= shards || !dataset_flag(iterator->dataset, "require_non_empty"))
        return 1;
    for (int result; iterator->position < shards; iterator->position++) {
        TRY(result = iterator_pull(iterator, status));
        if (result == 0)
            return status_invalid(status,
                                  "The dataset only has %" PRId64
                                  " file(s) or elements, which is not enough for %" PRId64
                                  " workers. To share files between workers, set auto_shard_policy to DATA",
                                  iterator->position, shards);
    }
    return 1;
}

int repeat_prepare(Dataset *dataset, Status *status) {
    int64_t count = dataset_int(dataset, "count", 0), once = dataset->cardinality;
    if (count == 0 || once == 0)
        dataset->cardinality = 0;
    else if (count < 0)
        dataset->cardinality = CARDINALITY_INFINITE;
    else if (once > 0 && __builtin_mul_overflow(once, count, &dataset->cardinality))
        dataset->cardinality = CARDINALITY_UNKNOWN;
    return 0;
}

/* `position` counts finished passes. Opening a pass draws the seeds of any shuffle in it, so to keep to TensorFlow's
 * order this opens one more than it needs, as that does unless it has fused the two ops. */
static int next_pass(Iterator *iterator, int64_t count, Status *status) {
    bool fused = iterator->input->kind == &shuffle_kind;
    if (++iterator->position != count || !fused)
        return iterator_reopen_input(iterator, status);
    return 0;
}

int repeat_next(Iterator *iterator, Tensor **out, Status *status) {
    int64_t count = tensor_index(iterator->dataset->inputs.at[iterator->kind->over ? 4 : 1], 0);
    if (!iterator->input)
        TRY(iterator_reopen_input(iterator, status));
    for (bool fresh = false; count < 0 || iterator->position < count; fresh = true) {
        int result = iterator_next(iterator->input, out, status);
        if (result != 0 || (fresh && count < 0))
            return result;
        TRY(next_pass(iterator, count, status));
    }
    return 0;
}

int repeat_archive(Iterator *iterator, Archive *archive) {
    return iterator->input ? 0
                           : status_set(archive->status, STATUS_FAILED_PRECONDITION,
                                        "The iterator cannot be saved after failing to repeat its dataset");
}

static int ignore_errors_next(Iterator *iterator, Tensor **out, Status *status) {
    for (;; status_clear(status)) {
        int result = iterator_next(iterator->input, out, status);
        if (result >= 0 || status->code == STATUS_CANCELLED)
            return result;
    }
}

static int assert_prepare(Dataset *dataset, Status *status) {
    dataset->cardinality = MAX(parameter(dataset), CARDINALITY_UNKNOWN);
    return 0;
}

static int assert_next(Iterator *iterator, Tensor **out, Status *status) {
    int64_t expected = iterator->dataset->cardinality;
    int result = iterator_next(iterator->input, out, status);
    TRY(result);
    int64_t seen = iterator->position += result;
    if (result ? seen <= expected || expected == CARDINALITY_INFINITE : seen == expected)
        return result;
    return status_set(status, STATUS_FAILED_PRECONDITION,
                      "Input dataset was expected to contain %" PRId64 " element%s but contained %s %" PRId64
                      " element%s.",
                      expected, expected == 1 ? "" : "s", result ? "at least" : "only", seen, seen == 1 ? "" : "s");
}

static int sleep_next(Iterator *iterator, Tensor **out, Status *status) {
    TRY(strand_sleep_for(parameter(iterator->dataset), status));
    return iterator_next(iterator->input, out, status);
}

static const DatasetKind take = {"Take", true, true, take_prepare, .next = take_next},
                         skip = {"Skip", true, true, skip_prepare, .next = skip_next},
                         shard = {"Shard", true, true, shard_prepare, .open = shard_open, shard_next},
                         repeat =
                             {"Repeat", true, true, repeat_prepare, .next = repeat_next, .archive = repeat_archive},
                         ignore_errors = {"IgnoreErrors", true, .next = ignore_errors_next},
                         assertion = {"AssertCardinality", true, .prepare = assert_prepare, .next = assert_next},
                         sleeper = {"Sleep", true, true, .next = sleep_next};

OP_TABLE(DATASET("TakeDataset", SOURCE ", count: int64", ELEMENTS METADATA, take),
         DATASET("SkipDataset", SOURCE ", count: int64", ELEMENTS METADATA, skip),
         DATASET("RepeatDataset", SOURCE ", count: int64", ELEMENTS METADATA, repeat),
         DATASET("ShardDataset", SOURCE ", num_shards: int64, index: int64",
                 ELEMENTS METADATA "require_non_empty: bool = false", shard),
         DATASET("IgnoreErrorsDataset", SOURCE, ELEMENTS "log_warning: bool = false", ignore_errors),
         DATASET("AssertCardinalityDataset", SOURCE ", cardinality: int64", ELEMENTS, assertion),
         DATASET("SleepDataset", SOURCE ", sleep_microseconds: int64", ELEMENTS, sleeper));
