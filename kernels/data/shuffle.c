#include "kernels/data/shuffle.h"

#include "kernels/data/backlog.h"
#include "kernels/data/sequence.h"
#include "kernels/random/stream.h"

#define BLOCKS_AT_ONCE 16
#define WORDS_AT_ONCE (4 * BLOCKS_AT_ONCE)

typedef struct Words {
    int64_t seed, seed2, drawn;
    bool filled;
    uint32_t ahead[WORDS_AT_ONCE];
} Words;

static uint32_t draw(Words *words) {
    int64_t within = words->drawn % WORDS_AT_ONCE;
    if (within == 0 || !words->filled) {
        Stream start = {(unsigned __int128)words->seed2 << 64, words->seed};
        ISA_PICK(stream_loops).blocks(stream_skip(start, (words->drawn - within) / 4), 1, words->ahead, BLOCKS_AT_ONCE);
        words->filled = true;
    }
    words->drawn++;
    return words->ahead[within];
}

static int words_archive(Words *words, Archive *archive) {
    words->filled &= !archive->restoring;
    TRY(archive_number(archive, &words->seed));
    TRY(archive_number(archive, &words->seed2));
    return archive_count(archive, &words->drawn, INT64_MAX / 2);
}

/* A dataset's `shared`. It gives each pass its seeds. */
typedef struct Seeds {
    Object object;
    bool vary;
    GMutex lock;
    Words words;
} Seeds;

static void seeds_destroy(Object *object) {
    g_free(object);
}

static void add_seeds(Dataset *dataset, bool vary) {
    Words words = {dataset_int(dataset, "seed", 0), dataset_int(dataset, "seed2", 0)};
    if (!words.seed && !words.seed2) {
        arc4random_buf(&words.seed, sizeof words.seed);
        arc4random_buf(&words.seed2, sizeof words.seed2);
    }
    dataset->shared = g_memdup2(&(Seeds){{1, seeds_destroy}, vary, .words = words}, sizeof(Seeds));
}

int seeds_archive(const Dataset *dataset, Archive *archive) {
    TRY(strand_check(archive->status));
    for (int i = 0; i < dataset->node->n_sources; i++)
        TRY(seeds_archive(dataset_source(dataset, i), archive));
    Seeds *seeds = dataset->shared;
    if (!seeds || seeds->object.destroy != seeds_destroy)
        return 0;
    LOCKED(&seeds->lock);
    return words_archive(&seeds->words, archive);
}

typedef struct Drawing {
    Iterator base;
    Words words;
    Backlog buffer; /* Of a shuffle. */
    uint64_t size;
} Drawing;

static int drawing_open(Iterator *iterator, Status *status) {
    Drawing *drawing = (Drawing *)iterator;
    Seeds *seeds = iterator->dataset->shared;
    drawing->buffer.structure = iterator->dataset->structure;
    drawing->size = dataset_int(iterator->dataset, "buffer_size", 0); /* CARDINALITY_UNKNOWN becomes no limit. */
    LOCKED(&seeds->lock);
    drawing->words.seed = seeds->vary ? draw(&seeds->words) : seeds->words.seed;
    drawing->words.seed2 = seeds->vary ? draw(&seeds->words) : seeds->words.seed2;
    return 0;
}

static void drawing_close(Iterator *iterator) {
    backlog_clear(&((Drawing *)iterator)->buffer);
}

static int drawing_archive(Iterator *iterator, Archive *archive) {
    TRY(words_archive(&((Drawing *)iterator)->words, archive));
    return backlog_archive(&((Drawing *)iterator)->buffer, archive);
}

#define DRAWING ITERATOR(Drawing), .open = drawing_open, .close = drawing_close, .archive = drawing_archive

static int shuffle_prepare(Dataset *dataset, Status *status) {
    int64_t size = dataset_int(dataset, "buffer_size", 0);
    if (size <= 0 && size != CARDINALITY_UNKNOWN)
        return status_invalid(status, "buffer_size must be greater than zero or UNKNOWN_CARDINALITY, but is %" PRId64,
                              size);
    add_seeds(dataset, !dataset_tensor(dataset, "seed") || dataset_flag(dataset, "reshuffle_each_iteration"));
    return 0;
}

static int shuffle_next(Iterator *iterator, Tensor **out, Status *status) {
    Drawing *drawing = (Drawing *)iterator;
    Backlog *buffer = &drawing->buffer;
    while ((uint64_t)buffer->count < drawing->size && !iterator->input->ended)
        TRY(backlog_pull(buffer, iterator->input, status));
    if (buffer->count == 0)
        return 0;
    Tensor **drawn = backlog_at(buffer, draw(&drawing->words) % buffer->count);
    element_move(out, drawn, iterator->width);
    if (drawn != backlog_at(buffer, 0))
        element_move(drawn, backlog_at(buffer, 0), iterator->width);
    backlog_drop(buffer, 1);
    return 1;
}

const DatasetKind shuffle_kind = {"Shuffle", true, true, shuffle_prepare, DRAWING, .next = shuffle_next};

static int repeated_prepare(Dataset *dataset, Status *status) {
    int64_t count = dataset_int(dataset, "count", 0);
    if (count == 0 || count < -1)
        return status_invalid(status, "count must be greater than zero or equal to -1, but is %" PRId64, count);
    TRY(shuffle_prepare(dataset, status));
    return repeat_prepare(dataset, status);
}

static int random_prepare(Dataset *dataset, Status *status) {
    dataset->cardinality = CARDINALITY_INFINITE;
    add_seeds(dataset, dataset_flag(dataset, "rerandomize_each_iteration"));
    return structure_check_types(dataset->structure, (DType[]){DT_INT64}, 1, status);
}

static int random_next(Iterator *iterator, Tensor **out, Status *status) {
    return (out[0] = scalar_new(DT_INT64, draw(&((Drawing *)iterator)->words), status)) ? 1 : -1;
}

static const DatasetKind repeated = {"Repeat",
                                     true,
                                     true,
                                     repeated_prepare,
                                     .over = &shuffle_kind,
                                     .next = repeat_next,
                                     .archive = repeat_archive},
                         numbers = {"Random", .prepare = random_prepare, DRAWING, .next = random_next};

#define SEEDED SOURCE ", buffer_size: int64, seed: int64, seed2: int64"
#define RESHUFFLE "reshuffle_each_iteration: bool = true;" ELEMENTS METADATA

OP_TABLE(DATASET("ShuffleDataset", SEEDED, RESHUFFLE, shuffle_kind),
         DATASET("ShuffleDatasetV2", SOURCE ", buffer_size: int64, seed_generator: resource", ELEMENTS METADATA,
                 shuffle_kind),
         DATASET("ShuffleDatasetV3", SEEDED ", seed_generator: resource", RESHUFFLE, shuffle_kind),
         DATASET("ShuffleAndRepeatDataset", SEEDED ", count: int64", RESHUFFLE, repeated),
         DATASET("ShuffleAndRepeatDatasetV2", SEEDED ", count: int64, seed_generator: resource", RESHUFFLE, repeated),
         DATASET("RandomDataset", "seed: int64, seed2: int64", ELEMENTS METADATA, numbers),
         DATASET("RandomDatasetV2", "seed: int64, seed2: int64, seed_generator: resource",
                 ELEMENTS METADATA "rerandomize_each_iteration: bool = false", numbers));
