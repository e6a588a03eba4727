/* Non-maximum suppression: taking boxes by falling score, and dropping or demoting those that overlap one taken. */
#include <math.h>

#include "kernels/collections/arithmetic.h"
#include "kernels/image/images.h"
#include "kernels/io/file-op.h"
#include "kernels/parallel.h"
#include "kernels/reduce/fold.h"

typedef struct Candidate {
    float score;
    int32_t box;
    int32_t compared; /* With how many of those taken. Between classes, the class. */
} Candidate;

typedef struct Rule {
    int64_t limit;
    float max_overlap, min_score;
    float sigma; /* If positive, overlap lowers a score and drops nothing by itself. */
} Rule;

/* The strides count floats. */
typedef struct Boxes {
    int64_t count, box_stride, score_stride;
    const float *corners, *scores;
    const float *overlaps; /* A matrix, in place of the corners. */
} Boxes;

static float overlap(const Boxes *boxes, int64_t first, int64_t second) {
    if (boxes->overlaps)
        return boxes->overlaps[first * boxes->count + second];
    const float *a = boxes->corners + first * boxes->box_stride, *b = boxes->corners + second * boxes->box_stride;
    float shared = 1;
    for (int i = 0; i < 2; i++) {
        float extent = MIN(MAX(a[i], a[i + 2]), MAX(b[i], b[i + 2])) - MAX(MIN(a[i], a[i + 2]), MIN(b[i], b[i + 2]));
        shared *= MAX(extent, 0);
    }
    float areas = fabsf((a[2] - a[0]) * (a[3] - a[1])) + fabsf((b[2] - b[0]) * (b[3] - b[1]));
    return shared > 0 ? shared / (areas - shared) : 0;
}

static inline bool precedes(Candidate a, Candidate b) {
    return a.score > b.score || (a.score == b.score && a.box < b.box);
}

static void sift_down(Candidate *heap, int64_t count, int64_t at) {
    Candidate moved = heap[at];
    for (int64_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && precedes(heap[child + 1], heap[child]);
        if (!precedes(heap[child], moved))
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
}

static void make_heap(Candidate *heap, int64_t count) {
    for (int64_t i = count / 2; i-- > 0;)
        sift_down(heap, count, i);
}

/* Returns whether the candidate is still in the running. */
static bool compare_with_taken(const Boxes *boxes, const Rule *rule, Candidate *next, const Candidate *taken,
                               int32_t count) {
    for (int32_t i = count; i-- > next->compared;) {
        float shared = overlap(boxes, next->box, taken[i].box);
        if (rule->sigma > 0 && shared != 0)
            next->score *= expf(-0.5F / rule->sigma * shared * shared);
        if (rule->sigma > 0 ? !(next->score > rule->min_score) : shared > rule->max_overlap)
            return false;
    }
    next->compared = count;
    return true;
}

/* `heap` has room for all boxes. Returns how many were taken. */
static int32_t suppress(const Call *call, const Boxes *boxes, const Rule *rule, Candidate *heap, Candidate *taken) {
    int32_t waiting = 0, count = 0;
    for (int32_t i = 0; i < boxes->count; i++)
        if (boxes->scores[i * boxes->score_stride] > rule->min_score)
            heap[waiting++] = (Candidate){boxes->scores[i * boxes->score_stride], i};
    make_heap(heap, waiting);
    while (waiting > 0 && count < rule->limit && !call_cancelled(call)) {
        float score = heap->score;
        bool alive = compare_with_taken(boxes, rule, heap, taken, count), demoted = alive && heap->score != score;
        if (alive && !demoted)
            taken[count++] = *heap;
        if (!demoted)
            *heap = heap[--waiting];
        sift_down(heap, waiting, 0);
    }
    return count;
}

typedef struct SuppressionOp {
    bool pad, clip;
    float max_overlap;
} SuppressionOp;

static int suppression_init(const OpNode *node, void *state, Status *status) {
    SuppressionOp *op = state;
    const char *pad = attr_declared(node, "clip_boxes") ? "pad_per_class" : "pad_to_max_output_size";
    op->pad = attr_declared(node, pad) && attr_bool(node, pad);
    op->clip = attr_declared(node, "clip_boxes") && attr_bool(node, "clip_boxes");
    op->max_overlap = attr_declared(node, "iou_threshold") ? attr_float(node, "iou_threshold") : 0;
    return 0;
}

/* The thresholds are the inputs from `first` on, as far as the op has them. */
static int read_rule(Call *call, int first, Rule *ret) {
    TRY(read_integer_scalar(call, call->in[2], "max_output_size", &ret->limit));
    *ret = (Rule){ret->limit, ((SuppressionOp *)call->state)->max_overlap, -INFINITY};
    const char *names[] = {"iou_threshold", "score_threshold", "soft_nms_sigma"};
    float *fields[] = {&ret->max_overlap, &ret->min_score, &ret->sigma};
    for (int i = 0; i < MIN(call->n_in - first, 3); i++)
        TRY(call_float(call, first + i, names[i], fields[i]));
    if (!call->kernel->op->variant && !(ret->max_overlap >= 0 && ret->max_overlap <= 1))
        return call_invalid(call, "iou_threshold must be in [0, 1]");
    if (ret->limit < 0 || !(ret->sigma >= 0))
        return call_invalid(call, "The output size and soft_nms_sigma must be non-negative");
    if (call->in[1]->count > INT32_MAX)
        return call_invalid(call, "There must be fewer than 2^31 scores");
    return 0;
}

static int suppression_cpu(Call *call) {
    bool by_matrix = call->kernel->op->variant;
    Rule rule;
    TRY(read_rule(call, 3, &rule));
    TRY(tensor_check_rank(call->in[1], 1, "scores", call->status));
    Boxes boxes = {call->in[1]->count, 4, 1};
    TRY(check_shape(call->in[0], SHAPE(boxes.count, by_matrix ? boxes.count : 4), by_matrix ? "overlaps" : "boxes",
                    call->status));
    Candidate *heap = call_scratch(call, boxes.count, 2 * sizeof *heap);
    if (!heap || !(boxes.corners = fold_input(call, call->in[0], DT_FLOAT)) ||
        !(boxes.scores = fold_input(call, call->in[1], DT_FLOAT)))
        return -1;
    boxes.overlaps = by_matrix ? boxes.corners : NULL;
    Candidate *taken = heap + boxes.count;
    int32_t count = suppress(call, &boxes, &rule, heap, taken);
    TRY(call_check_wanted(call));
    for (int i = 0; i < call->n_out; i++) {
        const Shape *shape =
            i > 0 && i == call->n_out - 1 ? SHAPE() : SHAPE(((SuppressionOp *)call->state)->pad ? rule.limit : count);
        if (!(call->out[i] = tensor_zeros(call->kernel->output_types[i], shape, call->status)))
            return -1;
    }
    for (int32_t i = 0; i < count; i++) {
        tensor_set_index(call->out[0], i, taken[i].box);
        if (call->n_out > 2)
            elements_convert(call->out[1]->dtype, element_at(call->out[1], i), DT_FLOAT, &taken[i].score, 1);
    }
    if (call->n_out > 1)
        tensor_set_index(call->out[call->n_out - 1], 0, count);
    return 0;
}

typedef struct Combined {
    const Call *call;
    Rule rule;
    int64_t boxes, classes, variants; /* A box has one set of corners, or one for each class. */
    Candidate *heaps, *taken;         /* For each class of each image: room for all boxes, and for the limit. */
    int32_t *counts;
} Combined;

static Boxes boxes_of(const Combined *job, int64_t image, int64_t label) {
    const float *corners = job->call->in[0]->data, *scores = job->call->in[1]->data;
    return (Boxes){job->boxes, 4 * job->variants, job->classes,
                   corners + 4 * (image * job->boxes * job->variants + (job->variants > 1 ? label : 0)),
                   scores + image * job->boxes * job->classes + label};
}

static void suppress_classes(void *context, int64_t begin, int64_t end) {
    const Combined *job = context;
    for (int64_t i = begin; i < end; i++) {
        Boxes boxes = boxes_of(job, i / job->classes, i % job->classes);
        job->counts[i] =
            suppress(job->call, &boxes, &job->rule, job->heaps + begin * job->boxes, job->taken + i * job->rule.limit);
    }
}

static void output_best(const Combined *job, int64_t image) {
    Tensor **out = job->call->out;
    Candidate *heap = job->heaps;
    int64_t waiting = 0, room = out[1]->shape.dims[1], count = 0;
    for (int32_t label = 0; label < job->classes; label++)
        for (int64_t list = image * job->classes + label, i = 0; i < job->counts[list]; i++) {
            heap[waiting] = job->taken[list * job->rule.limit + i];
            heap[waiting++].compared = label;
        }
    make_heap(heap, waiting);
    for (; waiting > 0 && count < room; count++) {
        int64_t slot = image * room + count;
        Boxes boxes = boxes_of(job, image, heap->compared);
        for (int i = 0; i < 4; i++) {
            float corner = boxes.corners[heap->box * boxes.box_stride + i];
            ((float *)out[0]->data)[4 * slot + i] =
                ((SuppressionOp *)job->call->state)->clip ? CLAMP(corner, 0, 1) : corner;
        }
        ((float *)out[1]->data)[slot] = heap->score;
        ((float *)out[2]->data)[slot] = (float)heap->compared;
        *heap = heap[--waiting];
        sift_down(heap, waiting, 0);
    }
    tensor_set_index(out[3], image, count);
}

static int combined_cpu(Call *call) {
    const Tensor *corners = call->in[0], *scores = call->in[1];
    Combined job = {call};
    int64_t room;
    TRY(tensor_check_rank(corners, 4, "boxes", call->status));
    TRY(tensor_check_rank(scores, 3, "scores", call->status));
    TRY(read_rule(call, 4, &job.rule));
    TRY(read_integer_scalar(call, call->in[3], "max_total_size", &room));
    if (job.rule.limit < 1 || room < 1)
        return call_invalid(call, "max_output_size_per_class and max_total_size must be positive");
    int64_t images = scores->shape.dims[0];
    job.boxes = scores->shape.dims[1];
    job.classes = scores->shape.dims[2];
    job.variants = corners->shape.dims[2] == 1 ? 1 : job.classes;
    TRY(check_shape(corners, SHAPE(images, job.boxes, job.variants, 4), "boxes", call->status));
    if (((SuppressionOp *)call->state)->pad)
        room = MIN(room, job.rule.limit * MIN(job.classes, INT32_MAX));
    const Shape *shapes[] = {SHAPE(images, room, 4), SHAPE(images, room), SHAPE(images, room), SHAPE(images)};
    for (int i = 0; i < 4; i++)
        if (!(call->out[i] = tensor_zeros(call->kernel->output_types[i], shapes[i], call->status)))
            return -1;
    if (scores->count == 0)
        return 0;
    job.rule.limit = MIN(job.rule.limit, job.boxes);
    int64_t lists = images * job.classes;
    if (!(job.heaps = call_scratch(call, scores->count, sizeof(Candidate))) ||
        !(job.taken = call_scratch(call, lists * job.rule.limit, sizeof(Candidate))) ||
        !(job.counts = call_scratch(call, lists, sizeof *job.counts)))
        return -1;
    parallel_for(lists, 20 * (double)job.boxes, suppress_classes, &job);
    TRY(call_check_wanted(call));
    for (int64_t image = 0; image < images; image++)
        output_best(&job, image);
    return 0;
}

/* clang-format off */
#define RUNS(function) .flags = OP_SLOW, OP_STATE(SuppressionOp, suppression_init), .cpu = (function)
#define TYPED TYPE(DT_FLOAT) | TYPE(DT_HALF), RUNS(suppression_cpu)
#define BOXES "boxes: T, scores: T, max_output_size: int32, "
#define THRESHOLDS BOXES "iou_threshold: T_threshold, score_threshold: T_threshold -> selected_indices: int32"
#define FLOATS "T: type = float; T_threshold: type = float"
#define PAD "; pad_to_max_output_size: bool = false"

OP_TABLE(
    {"NonMaxSuppression", "boxes: float, scores: float, max_output_size: int32 -> selected_indices: int32",
     "iou_threshold: float = 0.5", RUNS(suppression_cpu)},
    {"NonMaxSuppressionV2", BOXES "iou_threshold: T_threshold -> selected_indices: int32", FLOATS, TYPED},
    {"NonMaxSuppressionV3", THRESHOLDS, FLOATS, TYPED},
    {"NonMaxSuppressionV4", THRESHOLDS ", valid_outputs: int32", FLOATS PAD, TYPED},
    {"NonMaxSuppressionV5", BOXES "iou_threshold: T, score_threshold: T, soft_nms_sigma: T -> selected_indices: int32, "
     "selected_scores: T, valid_outputs: int32", "T: type = float" PAD, TYPED},
    {"NonMaxSuppressionWithOverlaps", "overlaps: float, scores: float, max_output_size: int32, "
     "overlap_threshold: float, score_threshold: float -> selected_indices: int32", .variant = "by matrix",
     RUNS(suppression_cpu)},
    {"CombinedNonMaxSuppression", "boxes: float, scores: float, max_output_size_per_class: int32, "
     "max_total_size: int32, iou_threshold: float, score_threshold: float -> nmsed_boxes: float, nmsed_scores: float, "
     "nmsed_classes: float, valid_detections: int32", "pad_per_class: bool = false; clip_boxes: bool = true",
     RUNS(combined_cpu)},
);
/* clang-format on */
