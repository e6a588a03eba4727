/* The candidate samplers, which pick the classes that a sampled loss looks at. */
#include <float.h>

#include "kernels/io/file-op.h"
#include "kernels/io/file.h"
#include "kernels/random/classes.h"
#include "kernels/sparse/groups.h"
#include "kernels/sparse/sparse.h"

/* How the weights of a CLASSES_FIXED come from a list of words' counts. */
typedef struct Vocabulary {
    char *path; /* It is read by the first call, and may be empty. */
    float distortion, *weights;
    int64_t reserved, shards, shard, words, kept;
} Vocabulary;

typedef struct CandidateOp {
    Generator generator;
    int64_t n_true, n_sampled;
    bool unique;
    GMutex lock;
    Classes classes;
    Vocabulary vocabulary;
} CandidateOp;

static void add_word(CandidateOp *op, float count) {
    Vocabulary *vocabulary = &op->vocabulary;
    if (vocabulary->words++ % vocabulary->shards == vocabulary->shard && vocabulary->kept++ < op->classes.range)
        vocabulary->weights[vocabulary->kept - 1] = powf(count, vocabulary->distortion);
}

/* Reserved ids have no weight. As in TensorFlow, the words are numbered on from how many of those this shard has. */
static void start_words(Vocabulary *vocabulary) {
    int64_t reserved = vocabulary->reserved;
    vocabulary->words = vocabulary->kept =
        reserved / vocabulary->shards + (vocabulary->shard < reserved % vocabulary->shards);
}

static int finish_words(CandidateOp *op, Status *status) {
    if (op->vocabulary.kept != op->classes.range)
        return status_invalid(status, "range_max is %" PRId64 ", but there are %" PRId64 " weights", op->classes.range,
                              op->vocabulary.kept);
    return classes_set_weights(&op->classes, op->vocabulary.weights, status);
}

/* A word's count is the last of the comma-separated fields of its line. */
static int read_vocabulary(CandidateOp *op, Status *status) {
    _unref_ String *text = file_read_all(op->vocabulary.path, status);
    if (!text)
        return -1;
    start_words(&op->vocabulary);
    const char *line = text->data, *end = line + text->size;
    for (int64_t number = 1; line < end; number++) {
        const char *stop = memchr(line, '\n', end - line) ?: end, *comma = memrchr(line, ',', stop - line);
        const char *field = comma ? comma + 1 : line;
        if (line + strspn(line, "\r") < stop) {
            char *rest;
            add_word(op, (float)g_ascii_strtod(field, &rest));
            if (rest == field || rest + strspn(rest, " \t\r") != stop)
                return status_invalid(status, "Line %" PRId64 " of %s does not end with a number", number,
                                      op->vocabulary.path);
        }
        line = stop + 1;
    }
    return finish_words(op, status);
}

static int vocabulary_init(const OpNode *node, CandidateOp *op, Status *status) {
    Vocabulary *vocabulary = &op->vocabulary;
    *vocabulary =
        (Vocabulary){attr_string(node, "vocab_file"),    attr_float(node, "distortion"), NULL,
                     attr_int(node, "num_reserved_ids"), attr_int(node, "num_shards"),   attr_int(node, "shard")};
    const AttrList *counts = attr_list(node, "unigrams");
    if (!*vocabulary->path == !counts->n_f)
        return status_invalid(status, "Give either vocab_file or unigrams");
    if (vocabulary->shard < 0 || vocabulary->shard >= vocabulary->shards || (uint64_t)vocabulary->reserved > INT32_MAX)
        return status_invalid(status, "shard must be in [0, num_shards), and num_reserved_ids in [0, 2^31)");
    if (!(vocabulary->weights = arena_new(&op->classes.arena, float, op->classes.range, status)))
        return -1;
    start_words(vocabulary);
    for (size_t i = 0; i < counts->n_f; i++)
        add_word(op, counts->f[i]);
    return counts->n_f ? finish_words(op, status) : 0;
}

static int sampler_init(const OpNode *node, void *state, Status *status) {
    CandidateOp *op = state;
    ClassesKind kind = *(const ClassesKind *)node->op->variant;
    g_mutex_init(&op->lock);
    op->n_true = attr_int(node, "num_true");
    op->n_sampled = attr_int(node, "num_sampled");
    op->unique = attr_bool(node, "unique");
    TRY(generator_init(node, &op->generator, status));
    TRY(classes_init(&op->classes, kind, kind == CLASSES_ALL ? op->n_sampled : attr_int(node, "range_max"), status));
    return kind == CLASSES_FIXED ? vocabulary_init(node, op, status) : 0;
}

static void sampler_destroy(void *state) {
    CandidateOp *op = state;
    g_mutex_clear(&op->lock);
    g_free(op->vocabulary.path);
    arena_clear(&op->classes.arena);
}

static int check_true_classes(Call *call, int64_t n_true) {
    TRY(tensor_check_rank(call->in[0], 2, "true_classes", call->status));
    return check_shape(call->in[0], SHAPE(call->in[0]->shape.dims[0], n_true), "true_classes", call->status);
}

/* Returns how many draws it took. */
static int64_t draw_distinct(Call *call, Sampler *sampler, int64_t *drawn) {
    const CandidateOp *op = call->state;
    if (op->n_sampled > op->classes.possible)
        return call_invalid(call, "The sampler's range is too small for %" PRId64 " different classes", op->n_sampled);
    int64_t slots = 2 * op->n_sampled + 1, *seen = call_scratch(call, slots, sizeof *seen), tries = 0;
    if (!seen)
        return -1;
    memset(seen, -1, slots * sizeof *seen);
    for (int64_t count = 0; count < op->n_sampled;) {
        if (++tries % 65536 == 0)
            TRY(call_check_wanted(call));
        int64_t id = classes_draw(&op->classes, sampler);
        int64_t slot = (int64_t)((unsigned __int128)(id * 0x9e3779b97f4a7c15) * slots >> 64);
        while (seen[slot] >= 0 && seen[slot] != id)
            slot = slot + 1 < slots ? slot + 1 : 0;
        if (seen[slot] < 0)
            seen[slot] = drawn[count++] = id;
    }
    return tries;
}

static void expect_counts(const CandidateOp *op, int64_t tries, const Tensor *ids, Tensor *out) {
    for (int64_t i = 0; i < ids->count; i++) {
        float p = classes_probability(&op->classes, tensor_index(ids, i));
        ((float *)out->data)[i] = op->classes.kind == CLASSES_ALL ? 1
                                  : tries == op->n_sampled        ? p * (float)tries
                                                                  : -expm1f((float)tries * log1pf(-p));
    }
}

static int sampler_cpu(Call *call) {
    CandidateOp *op = call->state;
    const Tensor *truth = call->in[0];
    TRY(check_true_classes(call, op->n_true));
    for (int64_t i = 0; i < truth->count; i++)
        if ((uint64_t)tensor_index(truth, i) >= (uint64_t)op->classes.range)
            return call_invalid(call, "True class %" PRId64 " is out of range [0, %" PRId64 ")", tensor_index(truth, i),
                                op->classes.range);
    if (!call_output(call, 0, SHAPE(op->n_sampled)) || !call_output(call, 1, &truth->shape) ||
        !call_output(call, 2, SHAPE(op->n_sampled)))
        return -1;
    LOCKED(&op->lock);
    if (op->classes.kind == CLASSES_FIXED && !op->classes.aliases)
        TRY(read_vocabulary(op, call->status));
    Sampler sampler = {0};
    TRY(call_stream(call, SOURCE_ATTRIBUTES, 0, 2 * STREAM_BLOCKS_PER_VALUE * op->n_sampled, &sampler.stream));
    int64_t *drawn = call->out[0]->data, tries = op->n_sampled;
    if (op->unique && op->classes.kind != CLASSES_ALL)
        TRY(tries = draw_distinct(call, &sampler, drawn));
    else
        for (int64_t i = 0; i < op->n_sampled; i++)
            drawn[i] = op->classes.kind == CLASSES_ALL ? i : classes_draw(&op->classes, &sampler);
    expect_counts(op, tries, truth, call->out[1]);
    expect_counts(op, tries, call->out[0], call->out[2]);
    for (int64_t i = 0; op->classes.kind == CLASSES_LEARNED && i < truth->count; i++)
        classes_observe(&op->classes, tensor_index(truth, i));
    return 0;
}

static int hits_init(const OpNode *node, void *state, Status *status) {
    *(int64_t *)state = attr_int(node, "num_true");
    return 0;
}

static int64_t last_position(const Tensor *sampled, const int64_t *order, int64_t id) {
    const int64_t *ids = sampled->data;
    int64_t low = 0;
    for (int64_t high = sampled->count; low < high;) {
        int64_t middle = (low + high) / 2;
        if (ids[order[middle]] <= id)
            low = middle + 1;
        else
            high = middle;
    }
    return low > 0 && ids[order[low - 1]] == id ? order[low - 1] : ROW_NONE;
}

static int hits_cpu(Call *call) {
    const Tensor *truth = call->in[0], *sampled = call->in[1];
    TRY(check_true_classes(call, *(int64_t *)call->state));
    TRY(tensor_check_rank(sampled, 1, "sampled_candidates", call->status));
    const int64_t *order = sort_rows(call, sampled->data, sampled->count, 1);
    int64_t *positions = order ? call_scratch(call, truth->count, sizeof *positions) : NULL, count = 0;
    if (!positions)
        return -1;
    for (int64_t i = 0; i < truth->count; i++)
        count += (positions[i] = last_position(sampled, order, tensor_index(truth, i))) != ROW_NONE;
    for (int i = 0; i < call->n_out; i++)
        if (!call_output(call, i, SHAPE(count)))
            return -1;
    for (int64_t i = 0, hit = 0; i < truth->count; i++)
        if (positions[i] != ROW_NONE) {
            tensor_set_index(call->out[0], hit, i / truth->shape.dims[1]);
            tensor_set_index(call->out[1], hit, positions[i]);
            ((float *)call->out[2]->data)[hit++] = -FLT_MAX;
        }
    return 0;
}

/* clang-format off */
#define SAMPLER(kind, attrs) \
    "true_classes: int64 -> sampled_candidates: int64, true_expected_count: float, sampled_expected_count: float", \
    "num_true: int; num_sampled: int; unique: bool; " attrs SEEDS, .flags = OP_STATEFUL | OP_SLOW, \
    .variant = &(const ClassesKind){CLASSES_##kind}, OP_STATE(CandidateOp, sampler_init), .destroy = sampler_destroy, \
    .cpu = sampler_cpu
#define RANGE "range_max: int; "

OP_TABLE(
    {"UniformCandidateSampler", SAMPLER(UNIFORM, RANGE)},
    {"LogUniformCandidateSampler", SAMPLER(LOG_UNIFORM, RANGE)},
    {"LearnedUnigramCandidateSampler", SAMPLER(LEARNED, RANGE)},
    {"ThreadUnsafeUnigramCandidateSampler", SAMPLER(LEARNED, RANGE)},
    {"FixedUnigramCandidateSampler", SAMPLER(FIXED, RANGE "vocab_file: string = ''; distortion: float = 1; "
     "num_reserved_ids: int = 0; num_shards: int = 1; shard: int = 0; unigrams: list(float) = []; ")},
    {"AllCandidateSampler", SAMPLER(ALL, "")},
    {"ComputeAccidentalHits", "true_classes: int64, sampled_candidates: int64 -> indices: int32, ids: int64, "
     "weights: float", "num_true: int; " SEEDS, OP_STATE(int64_t, hits_init), .cpu = hits_cpu},
);
/* clang-format on */
