/* The likeliest labels for CTC logits: frame by frame, or by a beam search over prefixes. */
#include "kernels/io/file-op.h"
#include "kernels/nn/ctc.h"
#include "kernels/parallel.h"
#include "kernels/sparse/sparse.h"
#include "kernels/strings/buffer.h"

typedef struct DecodeOp {
    bool merge;
    int64_t blank, width;
} DecodeOp;

static int decode_init(const OpNode *node, void *state, Status *status) {
    bool beam = attr_declared(node, "beam_width");
    DecodeOp *op = state;
    *op = (DecodeOp){attr_bool(node, "merge_repeated"), beam ? -1 : attr_int(node, "blank_index"),
                     beam ? attr_int(node, "beam_width") : 1};
    if (node->n_outputs < 4 || node->n_outputs / 3 > op->width)
        return status_invalid(
            status, "There must be 1 path or more, but the op requested more paths than the beam width, or none");
    return 0;
}

/* For each path of each member of the batch, a row of `frames` that holds its labels and then -1 if there is room. */
typedef struct Decoded {
    const Call *call;
    int64_t batch, frames, paths;
    int32_t *labels;
} Decoded;

static int32_t *labels_of(const Decoded *decoded, int64_t path, int64_t member) {
    return decoded->labels + (path * decoded->batch + member) * decoded->frames;
}

static int decoded_init(Call *call, Decoded *decoded) {
    TRY(ctc_check_inputs(call, STATUS_FAILED_PRECONDITION));
    *decoded = (Decoded){call, call->in[0]->shape.dims[1], call->in[0]->shape.dims[0], call->n_out / 3};
    size_t bytes = decoded->batch * decoded->frames * sizeof(int32_t);
    if (!(decoded->labels = call_scratch(call, decoded->paths, bytes)) ||
        !call_output(call, call->n_out - 1, SHAPE(decoded->batch, decoded->paths)))
        return -1;
    memset(decoded->labels, -1, decoded->paths * bytes);
    return 0;
}

static void set_score(const Decoded *decoded, int64_t path, int64_t member, double score) {
    const Tensor *scores = decoded->call->out[3 * decoded->paths];
    elements_convert(scores->dtype, element_at(scores, member * decoded->paths + path), DT_DOUBLE, &score, 1);
}

static int output_paths(Call *call, const Decoded *decoded) {
    for (int path = 0, paths = (int)decoded->paths; path < paths; path++) {
        const int32_t *labels = labels_of(decoded, path, 0);
        int64_t count = 0, longest = 0;
        for (int64_t i = 0; i < decoded->batch * decoded->frames; i++)
            count += labels[i] >= 0;
        int64_t *indices = call_output_indices(call, path, count, 2);
        if (!indices || !call_output(call, paths + path, SHAPE(count)))
            return -1;
        int64_t *values = call->out[paths + path]->data;
        for (int64_t member = 0; member < decoded->batch; member++, labels += decoded->frames)
            for (int64_t i = 0; i < decoded->frames && labels[i] >= 0; i++) {
                *indices++ = member;
                *indices++ = i;
                *values++ = labels[i];
                longest = MAX(longest, i + 1);
            }
        TRY(call_output_dense_shape(call, 2 * paths + path, SHAPE(decoded->batch, longest)));
    }
    return 0;
}

#define BEST_RUN 32

/* The first of the greatest. Finding its value, then its run and then its place lets the long passes be vectorised. */
#define DEFINE_BEST(T) \
    static int32_t best_##T(const T *frame, int64_t classes, double *ret_logit) { \
        T top = frame[0]; \
        _Pragma("omp simd reduction(max : top) simdlen(16)") for (int64_t i = 0; i < classes; i++) top = \
            frame[i] > top ? frame[i] : top; \
        int32_t best = 0; \
        for (int found = 0; best + BEST_RUN <= classes; best += BEST_RUN) { \
            _Pragma("omp simd reduction(| : found)") for (int i = 0; i < BEST_RUN; i++) found |= \
                -(frame[best + i] == top); \
            if (found) \
                break; \
        } \
        while (best < classes && frame[best] != top) \
            best++; \
        *ret_logit = top; \
        return best < classes ? best : 0; \
    }

DEFINE_BEST(float)
DEFINE_BEST(double)

static void decode_greedily(void *context, int64_t begin, int64_t end) {
    const Decoded *decoded = context;
    const DecodeOp *op = decoded->call->state;
    const Tensor *logits = decoded->call->in[0];
    int64_t classes = logits->shape.dims[2], blank = op->blank + (op->blank < 0 ? classes : 0);
    for (int64_t member = begin; member < end; member++) {
        int32_t *next = labels_of(decoded, 0, member), best = -1;
        double score = 0, logit = 0;
        for (int64_t time = 0; time < tensor_index(decoded->call->in[1], member); time++) {
            const void *frame = ctc_frame(logits, time, member);
            int32_t previous = best;
            best = logits->dtype == DT_FLOAT ? best_float(frame, classes, &logit) : best_double(frame, classes, &logit);
            score -= logit;
            if (best != blank && !(op->merge && best == previous))
                *next++ = best;
        }
        set_score(decoded, 0, member, score);
    }
}

static int greedy_cpu(Call *call) {
    Decoded decoded;
    TRY(decoded_init(call, &decoded));
    int64_t classes = call->in[0]->shape.dims[2], blank = ((DecodeOp *)call->state)->blank;
    if (blank < -classes || blank >= classes)
        return call_invalid(call, "blank_index is %" PRId64 ", but there are %" PRId64 " classes", blank, classes);
    parallel_for(decoded.batch, (double)(decoded.frames * classes), decode_greedily, &decoded);
    return output_paths(call, &decoded);
}

/* The logarithms of the chances that the frames so far spell a prefix: ending in a blank, in its last label, or either.
 */
typedef struct Chances {
    double blank, label, total;
} Chances;

static const Chances impossible = {-INFINITY, -INFINITY, -INFINITY};

/* A node of the tree of prefixes. Number 0 is the empty one, so 0 also ends a list of children. */
typedef struct Prefix {
    int32_t parent, first_child, sibling, label;
    Chances before, now; /* `now` is impossible outside the beam. */
} Prefix;

typedef struct Search {
    Buffer tree;
    int64_t width, count, classes;
    int32_t *beam; /* A heap, with the least likely first. */
    int32_t *ranked, *children;
    double *logs;
} Search;

static Prefix *prefix_at(const Search *search, int32_t number) {
    return (Prefix *)search->tree.data + number;
}

static double chance_in_beam(const Search *search, int64_t place) {
    return prefix_at(search, search->beam[place])->now.total;
}

static void beam_push(Search *search, int32_t number) {
    int64_t place = search->count++;
    for (; place > 0 && chance_in_beam(search, (place - 1) / 2) > prefix_at(search, number)->now.total;
         place = (place - 1) / 2)
        search->beam[place] = search->beam[(place - 1) / 2];
    search->beam[place] = number;
}

static int32_t beam_pop(Search *search) {
    int32_t least = search->beam[0];
    int64_t place = 0, last = --search->count;
    for (int64_t child; (child = 2 * place + 1) < last; place = child) {
        child += child + 1 < last && chance_in_beam(search, child + 1) < chance_in_beam(search, child);
        if (!(chance_in_beam(search, child) < chance_in_beam(search, last)))
            break;
        search->beam[place] = search->beam[child];
    }
    search->beam[place] = search->beam[last];
    return least;
}

/* Empties the beam into `ranked`, likeliest first. */
static int64_t rank_beam(Search *search) {
    int64_t count = search->count;
    for (int64_t i = count; i-- > 0;)
        search->ranked[i] = beam_pop(search);
    return count;
}

static bool would_enter(const Search *search, double chance) {
    return chance > (search->count < search->width ? -INFINITY : chance_in_beam(search, 0));
}

static double log_add(double a, double b) {
    return MIN(a, b) == -INFINITY ? MAX(a, b) : MAX(a, b) + log1p(exp(-fabs(a - b)));
}

/* A label repeats only across a blank. */
static double chance_to_append(const Prefix *prefix, int32_t label) {
    return label == prefix->label ? prefix->before.blank : prefix->before.total;
}

static int extend(Search *search, int32_t number) {
    memset(search->children, 0, search->classes * sizeof *search->children);
    for (int32_t child = prefix_at(search, number)->first_child; child; child = prefix_at(search, child)->sibling)
        search->children[prefix_at(search, child)->label] = child;
    for (int32_t label = 0; label < search->classes - 1; label++) {
        int32_t child = search->children[label];
        double chance = search->logs[label] + chance_to_append(prefix_at(search, number), label);
        if (child && prefix_at(search, child)->now.total > -INFINITY)
            continue;
        if (!would_enter(search, chance)) {
            /* As in TensorFlow, one that has just left the beam is then not extended either. */
            if (child)
                prefix_at(search, child)->before = impossible;
            continue;
        }
        if (!child) {
            child = (int32_t)(search->tree.size / sizeof(Prefix));
            buffer_append(&search->tree,
                          &(Prefix){number, 0, prefix_at(search, number)->first_child, label, impossible},
                          sizeof(Prefix));
            if (search->tree.failed)
                return -1;
            prefix_at(search, number)->first_child = child;
        }
        if (search->count == search->width)
            prefix_at(search, beam_pop(search))->now = impossible;
        prefix_at(search, child)->now = (Chances){-INFINITY, chance, chance};
        beam_push(search, child);
    }
    return 0;
}

static int search_frame(Search *search) {
    int64_t count = rank_beam(search);
    for (int64_t i = 0; i < count; i++)
        prefix_at(search, search->ranked[i])->before = prefix_at(search, search->ranked[i])->now;
    for (int64_t i = 0; i < count; i++) {
        Prefix *prefix = prefix_at(search, search->ranked[i]), *parent = prefix_at(search, prefix->parent);
        if (prefix != parent) {
            double appended = parent->now.total > -INFINITY ? chance_to_append(parent, prefix->label) : -INFINITY;
            prefix->now.label = log_add(prefix->now.label, appended) + search->logs[prefix->label];
        }
        prefix->now.blank = prefix->before.total + search->logs[search->classes - 1];
        prefix->now.total = log_add(prefix->now.blank, prefix->now.label);
        if (prefix->now.total > -INFINITY)
            beam_push(search, search->ranked[i]);
    }
    for (int64_t i = 0; i < count; i++)
        if (would_enter(search, prefix_at(search, search->ranked[i])->before.total))
            TRY(extend(search, search->ranked[i]));
    return 0;
}

static void spell(const Search *search, int32_t number, bool merge, int32_t *labels) {
    int64_t length = 0;
    for (const Prefix *prefix = prefix_at(search, number); prefix->label >= 0;
         prefix = prefix_at(search, prefix->parent))
        if (!merge || length == 0 || labels[length - 1] != prefix->label)
            labels[length++] = prefix->label;
    for (int64_t i = 0; i < length / 2; i++) {
        int32_t last = labels[length - 1 - i];
        labels[length - 1 - i] = labels[i];
        labels[i] = last;
    }
}

static int search_member(Call *call, Search *search, const Decoded *decoded, int64_t member) {
    search->tree.size = 0;
    buffer_append(&search->tree, &(Prefix){.label = -1, .now = {0, -INFINITY, 0}}, sizeof(Prefix));
    if (search->tree.failed)
        return -1;
    beam_push(search, 0);
    for (int64_t time = 0; time < tensor_index(call->in[1], member); time++) {
        TRY(call_check_wanted(call));
        ctc_softmax(call->in[0], time, member, search->logs + search->classes, search->logs);
        TRY(search_frame(search));
    }
    if (rank_beam(search) < decoded->paths)
        return call_invalid(call, "Batch member %" PRId64 " has fewer possible paths than top_paths", member);
    for (int64_t path = 0; path < decoded->paths; path++) {
        spell(search, search->ranked[path], ((DecodeOp *)call->state)->merge, labels_of(decoded, path, member));
        set_score(decoded, path, member, prefix_at(search, search->ranked[path])->now.total);
    }
    return 0;
}

static int beam_cpu(Call *call) {
    Decoded decoded;
    TRY(decoded_init(call, &decoded));
    Search search = {{call->status}, ((DecodeOp *)call->state)->width, .classes = call->in[0]->shape.dims[2]};
    if (!(search.beam = call_scratch(call, search.width, sizeof(int32_t))) ||
        !(search.ranked = call_scratch(call, search.width, sizeof(int32_t))) ||
        !(search.children = call_scratch(call, search.classes, sizeof(int32_t))) ||
        !(search.logs = call_scratch(call, search.classes, 2 * sizeof(double))))
        return -1;
    int result = 0;
    for (int64_t member = 0; member < decoded.batch && result == 0; member++)
        result = search_member(call, &search, &decoded, member);
    buffer_clear(&search.tree);
    return result < 0 ? -1 : output_paths(call, &decoded);
}

/* clang-format off */
#define DECODER(each) "inputs: T, sequence_length: int32 -> decoded_indices: " each "int64, decoded_values: " each \
    "int64, decoded_shape: " each "int64, log_probability: T"
#define RUNS(function) .types = TYPE(DT_FLOAT) | TYPE(DT_DOUBLE), OP_STATE(DecodeOp, decode_init), .cpu = (function)

OP_TABLE(
    {"CTCGreedyDecoder", DECODER(""), "merge_repeated: bool = false; blank_index: int = -1; T: type = float",
     RUNS(greedy_cpu)},
    {"CTCBeamSearchDecoder", DECODER("top_paths * "), "beam_width: int; merge_repeated: bool = true; T: type = float",
     .flags = OP_SLOW, RUNS(beam_cpu)},
);
/* clang-format on */
