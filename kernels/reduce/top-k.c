/* The ops that rank the elements of each row. Of equal elements the first ranks higher. */
#include <string.h>

#include "kernels/parallel.h"
#include "kernels/reduce/fold.h"
#include "kernels/reduce/keys.h"
#include "kernels/reduce/loops.h"

/* Up to here, keeping the best so far beats a search. */
#define FEW_RANKS 4

typedef struct Candidate {
    int64_t key, index;
} Candidate;

/* Finds ranks [k - kept, k) of each row. */
typedef struct Ranking {
    const Tensor *input;
    bool lowest_first;
    int64_t k, kept;
    Tensor *values;
    int64_t *indices; /* May be NULL. */

    int64_t rows, length, workers;
    int64_t capacity;      /* The candidates that a row collects before it drops all but the best k. */
    Candidate *candidates; /* Twice the capacity for each worker. */
} Ranking;

static void merge(Candidate *out, const Candidate *left, const Candidate *middle, const Candidate *end) {
    const Candidate *right = middle;
    while (left < middle && right < end) {
        bool from_right = right->key > left->key;
        *out++ = *(from_right ? right : left);
        right += from_right;
        left += !from_right;
    }
    while (left < middle)
        *out++ = *left++;
    while (right < end)
        *out++ = *right++;
}

/* Highest first and stable. Unlike qsort() it allocates nothing and has no call per comparison. */
static void sort_candidates(Candidate *candidates, Candidate *spare, int64_t count) {
    Candidate *from = candidates, *to = spare;
    for (int64_t run = 1; run < count; run *= 2) {
        for (int64_t i = 0; i < count; i += 2 * run)
            merge(to + i, from + i, from + MIN(i + run, count), from + MIN(i + 2 * run, count));
        Candidate *sorted = to;
        to = from;
        from = sorted;
    }
    if (from != candidates)
        memcpy(candidates, from, count * sizeof *from);
}

static void find_highest(const Ranking *ranking, KeyWindow *window, int64_t row, Candidate *best) {
    *best = (Candidate){INT64_MIN, 0};
    for (int64_t done = 0; done < ranking->length; done += KEYS_AT_ONCE) {
        int64_t count = MIN(KEYS_AT_ONCE, ranking->length - done);
        const int64_t *keys = keys_at(window, row * ranking->length + done, count);
        ISA_PICK(reduce_loops).track_highest(&best->key, &best->index, keys, done, count, 1);
    }
}

static void rank_row(const Ranking *ranking, KeyWindow *window, int64_t row, Candidate *candidates) {
    int64_t held = 0, bar = 0, capacity = ranking->capacity;
    bool has_bar = false;
    for (int64_t done = 0; done < ranking->length; done += KEYS_AT_ONCE) {
        int64_t count = MIN(KEYS_AT_ONCE, ranking->length - done);
        const int64_t *keys = keys_at(window, row * ranking->length + done, count);
        for (int64_t i = 0; i < count; i++) {
            if (G_LIKELY(keys[i] <= bar && has_bar))
                continue;
            if (held == capacity) {
                sort_candidates(candidates, candidates + capacity, held);
                held = ranking->k;
                bar = candidates[held - 1].key;
                has_bar = true;
            }
            candidates[held++] = (Candidate){keys[i], done + i};
        }
    }
    sort_candidates(candidates, candidates + capacity, held);
}

/* Only rank k - 1, by a radix search: each round keeps the candidates in one of 256 equal parts of their range. */
static Candidate select_in_row(const Ranking *ranking, KeyWindow *window, int64_t row, Candidate *candidates) {
    int64_t held = 0, skipped = ranking->k - 1, low = INT64_MAX, high = INT64_MIN;
    while (held < ranking->length) {
        int64_t count = MIN(KEYS_AT_ONCE, ranking->length - held);
        const int64_t *keys = keys_at(window, row * ranking->length + held, count);
        for (int64_t i = 0; i < count; i++, held++) {
            candidates[held] = (Candidate){keys[i], held};
            low = MIN(low, keys[i]);
            high = MAX(high, keys[i]);
        }
    }
    while (low < high) {
        int shift = MAX((int)g_bit_storage((uint64_t)high - low) - 8, 0);
        int64_t sizes[256] = {0}, kept = 0;
        for (int64_t i = 0; i < held; i++)
            sizes[((uint64_t)high - candidates[i].key) >> shift]++;
        uint64_t part = 0;
        while (skipped >= sizes[part])
            skipped -= sizes[part++];
        for (int64_t i = 0; i < held; i++) {
            Candidate candidate = candidates[kept] = candidates[i];
            kept += ((uint64_t)high - candidate.key) >> shift == part;
        }
        low = high = candidates[0].key;
        for (held = 0; held < kept; held++) {
            low = MIN(low, candidates[held].key);
            high = MAX(high, candidates[held].key);
        }
    }
    return candidates[skipped];
}

static bool selects(const Ranking *ranking) {
    return ranking->kept == 1 && ranking->k > FEW_RANKS;
}

static void rank_rows(void *context, int64_t first_worker, int64_t end_worker) {
    const Ranking *ranking = context;
    const Tensor *input = ranking->input;
    Candidate *candidates = ranking->candidates + first_worker * 2 * ranking->capacity;
    int64_t share = (ranking->rows + ranking->workers - 1) / ranking->workers;
    KeyWindow window;
    keys_open(&window, input, ranking->lowest_first);
    for (int64_t row = first_worker * share; row < MIN(end_worker * share, ranking->rows); row++) {
        if (ranking->k == 1)
            find_highest(ranking, &window, row, candidates);
        else if (selects(ranking))
            candidates[ranking->k - 1] = select_in_row(ranking, &window, row, candidates);
        else
            rank_row(ranking, &window, row, candidates);
        for (int64_t i = 0; i < ranking->kept; i++) {
            int64_t index = candidates[ranking->k - ranking->kept + i].index, place = row * ranking->kept + i;
            memcpy(elements_at(ranking->values->data, input->dtype, place),
                   elements_at(input->data, input->dtype, row * ranking->length + index), dtype_size(input->dtype));
            if (ranking->indices)
                ranking->indices[place] = index;
        }
    }
}

static int run_ranking(Call *call, Ranking *ranking) {
    const Tensor *input = ranking->input;
    if (ranking->values->count == 0)
        return 0;
    ranking->length = input->shape.dims[input->shape.rank - 1];
    ranking->rows = input->count / ranking->length;
    double nanoseconds = (double)input->count + 30 * (double)(ranking->rows * ranking->k);
    ranking->workers = MIN(parallel_threads(nanoseconds), ranking->rows);
    ranking->capacity = selects(ranking) ? ranking->length / 2 + 1 : MIN(2 * ranking->k, ranking->length);
    ranking->candidates = call_scratch(call, ranking->workers * 2 * ranking->capacity, sizeof(Candidate));
    if (!ranking->candidates)
        return -1;
    parallel_for(ranking->workers, nanoseconds, rank_rows, ranking);
    return 0;
}

/* The older ops have k as an attribute, and the newer as their last input. */
static int k_init(const OpNode *node, void *k, Status *status) {
    *(int64_t *)k = attr_int(node, "k");
    return 0;
}

static int read_k(Call *call, int64_t *ret) {
    if (call->kernel->op->init != k_init)
        return read_integer_scalar(call, call->in[call->n_in - 1], "k", ret);
    *ret = *(int64_t *)call->state;
    return 0;
}

static int top_k_cpu(Call *call) {
    Shape shape = call->in[0]->shape;
    int64_t k;
    TRY(read_k(call, &k));
    if (k < 0)
        return call_invalid(call, "Need k >= 0, got %" PRId64, k);
    if (shape.rank == 0 || shape.dims[shape.rank - 1] < k)
        return call_invalid(call, "The input must have at least k columns, but k is %" PRId64 " and its shape is %s", k,
                            SHAPE_TEXT(&shape));
    TRY(keys_check_index_type(call->kernel->output_types[1], shape.dims[shape.rank - 1], call->status));
    shape.dims[shape.rank - 1] = k;
    if (!call_output(call, 0, &shape) || !call_output(call, 1, &shape))
        return -1;
    Ranking ranking = {call->in[0], false, k, k, call->out[0], fold_buffer(call, call->out[1], DT_INT64)};
    if (!ranking.indices)
        return -1;
    TRY(run_ranking(call, &ranking));
    fold_store(call->out[1], DT_INT64, ranking.indices);
    return 0;
}

static int nth_element_init(const OpNode *node, void *reverse, Status *status) {
    *(bool *)reverse = attr_bool(node, "reverse");
    return 0;
}

static int nth_element_cpu(Call *call) {
    Shape shape = call->in[0]->shape;
    int64_t n;
    TRY(read_integer_scalar(call, call->in[1], "n", &n));
    if (shape.rank == 0 || n < 0 || n >= shape.dims[shape.rank - 1])
        return call_invalid(call, "n is %" PRId64 ", but must be a position in the last axis of %s", n,
                            SHAPE_TEXT(&shape));
    shape.rank--;
    Ranking ranking = {call->in[0], !*(bool *)call->state, n + 1, 1, call_output(call, 0, &shape)};
    return ranking.values ? run_ranking(call, &ranking) : -1;
}

typedef struct InTopK {
    const Call *call;
    int64_t k;
} InTopK;

static void check_targets(void *context, int64_t begin, int64_t end) {
    const InTopK *job = context;
    const Tensor *predictions = job->call->in[0];
    int64_t classes = predictions->shape.dims[1];
    for (int64_t i = begin; i < end; i++) {
        const float *row = (float *)predictions->data + i * classes;
        int64_t target = tensor_index(job->call->in[1], i);
        int64_t above =
            target >= 0 && target < classes ? ISA_PICK(reduce_loops).count_above(row, classes, row[target]) : -1;
        ((bool *)job->call->out[0]->data)[i] = above >= 0 && above < job->k;
    }
}

static int in_top_k_cpu(Call *call) {
    const Tensor *predictions = call->in[0], *targets = call->in[1];
    int64_t k;
    TRY(read_k(call, &k));
    TRY(tensor_check_rank(predictions, 2, "predictions", call->status));
    TRY(tensor_check_rank(targets, 1, "targets", call->status));
    if (predictions->shape.dims[0] != targets->count)
        return call_invalid(call, "There are %" PRId64 " targets for predictions of shape %s", targets->count,
                            SHAPE_TEXT(&predictions->shape));
    Tensor *output = call_output(call, 0, &targets->shape);
    if (!output)
        return -1;
    parallel_for(targets->count, 0.2 * (double)predictions->shape.dims[1], check_targets, &(InTopK){call, k});
    return 0;
}

/* clang-format off */
OP_TABLE(
    {"TopK", "input: T -> values: T, indices: int32", "k: int; sorted: bool = true", .types = TYPES_REAL,
     OP_STATE(int64_t, k_init), .cpu = top_k_cpu},
    {"TopKV2", "input: T, k: Tk -> values: T, indices: index_type",
     "sorted: bool = true; Tk: type = int32; index_type: type = int32", .types = TYPES_REAL, .cpu = top_k_cpu},
    {"NthElement", "input: T, n: int32 -> values: T", "reverse: bool = false", .types = TYPES_REAL,
     OP_STATE(bool, nth_element_init), .cpu = nth_element_cpu},
    {"InTopK", "predictions: float, targets: T -> precision: bool", "k: int; T: index = int32",
     OP_STATE(int64_t, k_init), .cpu = in_top_k_cpu},
    {"InTopKV2", "predictions: float, targets: T, k: T -> precision: bool", "T: index = int32", .cpu = in_top_k_cpu},
);
/* clang-format on */
