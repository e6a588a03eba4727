/* The CTC loss and its gradient, in logarithms of type double. A path goes through *states*: the labels, with a blank
 * before, between and after them. */
#include "kernels/collections/arithmetic.h"
#include "kernels/nn/ctc.h"
#include "kernels/parallel.h"
#include "kernels/sparse/sparse.h"

typedef struct LossOp {
    bool collapse, merge, ignore_longer;
} LossOp;

typedef struct Target {
    const int32_t *classes; /* Of each state. */
    int64_t states, frames; /* It is skipped if there are no frames. */
} Target;

typedef struct Loss {
    const Call *call;
    const Target *targets;
    int shares;
    double *scratch;
    int64_t scratch_each;
} Loss;

static int loss_init(const OpNode *node, void *state, Status *status) {
    *(LossOp *)state = (LossOp){attr_bool(node, "preprocess_collapse_repeated"), attr_bool(node, "ctc_merge_repeated"),
                                attr_bool(node, "ignore_longer_outputs_than_inputs")};
    return 0;
}

/* Labels from the blank upwards are padding. */
static int read_target(Call *call, int64_t member, const int32_t *labels, int64_t count, int32_t *classes,
                       Target *ret) {
    const LossOp *op = call->state;
    int64_t frames = tensor_index(call->in[3], member), states = 0;
    int32_t blank = classes[states++] = (int32_t)call->in[0]->shape.dims[2] - 1;
    if (count == 0)
        return call_invalid(call, "Labels length is zero in batch %" PRId64, member);
    if (count > frames && !op->ignore_longer)
        return call_invalid(call,
                            "Not enough time for the %" PRId64 " labels of batch member %" PRId64
                            "; ignore_longer_outputs_than_inputs would skip it",
                            count, member);
    for (int64_t i = 0; i < count; i++) {
        if (labels[i] < 0 || (labels[i] < blank && i > 0 && labels[i - 1] >= blank))
            return call_invalid(call, "Label %d of batch member %" PRId64 " is negative or follows a blank", labels[i],
                                member);
        if (labels[i] < blank && !(op->collapse && i > 0 && labels[i] == labels[i - 1])) {
            classes[states++] = labels[i];
            classes[states++] = blank;
        }
    }
    *ret = (Target){classes, states, count > frames ? 0 : frames};
    return 0;
}

/* `paths` has a row of states for each frame. It gets the chance of all ways to reach each from the start, or from the
 * end with `step` -1, not counting the frame's own class. `work` has room for three rows. */
static void sum_paths(const Target *target, bool merge, const double *emitted, double *paths, int step, double *work) {
    int64_t states = target->states, first = step > 0 ? 0 : states - 1;
    double *reached = work, *advanced = work + states, *skipped = work + 2 * states;
    int64_t row = step > 0 ? 0 : (target->frames - 1) * states;
    for (int64_t s = 0; s < states; s++)
        paths[row + s] = ABS(s - first) < 2 ? 0 : -INFINITY;
    for (int64_t frame = 1; frame < target->frames; frame++) {
        elements_apply(FORMULA_ADD, DT_DOUBLE, reached, paths + row, emitted + row, states);
        row += step * states;
        double *stayed = paths + row;
        for (int64_t s = 0; s < states; s++) {
            bool label = s % 2, may_skip = label && ABS(s - first) > 1 &&
                                           !(merge && target->classes[s] == target->classes[s - 2 * step]);
            stayed[s] = merge || !label ? reached[s] : -INFINITY;
            advanced[s] = s != first ? reached[s - step] : -INFINITY;
            skipped[s] = may_skip ? reached[s - 2 * step] : -INFINITY;
        }
        elements_apply(FORMULA_LOG_ADD_EXP, DT_DOUBLE, stayed, stayed, advanced, states);
        elements_apply(FORMULA_LOG_ADD_EXP, DT_DOUBLE, stayed, stayed, skipped, states);
    }
}

static void member_loss(const Call *call, int64_t member, const Target *target, double *scratch) {
    const Tensor *logits = call->in[0];
    int64_t classes = logits->shape.dims[2], states = target->states, cells = target->frames * states;
    double *chances = scratch, *logs = chances + target->frames * classes, *work = logs + classes;
    double *emitted = work + 3 * states, *forward = emitted + cells, *backward = forward + cells;
    for (int64_t frame = 0; frame < target->frames; frame++) {
        ctc_softmax(logits, frame, member, chances + frame * classes, logs);
        for (int64_t s = 0; s < states; s++)
            emitted[frame * states + s] = logs[target->classes[s]];
    }
    bool merge = ((const LossOp *)call->state)->merge;
    sum_paths(target, merge, emitted, forward, 1, work);
    sum_paths(target, merge, emitted, backward, -1, work);
    double *through = forward, total = -INFINITY;
    for (int64_t i = 0; i < cells; i++)
        through[i] += emitted[i] + backward[i];
    for (int64_t s = 0; s < MIN(states, 2); s++)
        elements_apply(FORMULA_LOG_ADD_EXP, DT_DOUBLE, &total, &total, through + s, 1);
    elements_convert(logits->dtype, element_at(call->out[0], member), DT_DOUBLE, &(double){-total}, 1);

    /* The vectorised exponential is slow for results that underflow. */
    for (int64_t i = 0; i < cells; i++)
        through[i] = total == -INFINITY || through[i] - total < -700 ? -700 : through[i] - total;
    elements_apply(FORMULA_EXP, DT_DOUBLE, through, through, through, cells);
    for (int64_t frame = 0; frame < target->frames; frame++, chances += classes) {
        for (int64_t s = 0; s < states; s++)
            chances[target->classes[s]] -= through[frame * states + s];
        elements_convert(logits->dtype, ctc_frame(call->out[1], frame, member), DT_DOUBLE, chances, classes);
    }
}

static void loss_shares(void *context, int64_t begin, int64_t end) {
    const Loss *job = context;
    for (int64_t share = begin; share < end; share++)
        for (int64_t member = share; member < job->call->out[0]->count; member += job->shares)
            if (job->targets[member].frames > 0)
                member_loss(job->call, member, &job->targets[member], job->scratch + share * job->scratch_each);
}

static int loss_cpu(Call *call) {
    TRY(ctc_check_inputs(call, STATUS_INVALID_ARGUMENT));
    const Tensor *logits = call->in[0];
    int64_t batch = logits->shape.dims[1], classes = logits->shape.dims[2];
    Sparse labels = {call->in[2]->count, call->in[1]->data, call->in[2], {2, {batch, INT64_MAX}}};
    TRY(tensor_check_rank(labels.values, 1, "labels_values", call->status));
    TRY(check_shape(call->in[1], SHAPE(labels.count, 2), "labels_indices", call->status));
    TRY(sparse_check_canonical(&labels, call->status));
    Target *targets = call_scratch(call, batch, sizeof *targets);
    int32_t *states = targets ? call_scratch(call, 2 * labels.count + batch, sizeof *states) : NULL;
    if (!states)
        return -1;
    double work = 0, most = 0;
    for (int64_t member = 0, begin = 0, end = 0; member < batch; states += targets[member++].states, begin = end) {
        while (end < labels.count && *sparse_entry(&labels, end) == member)
            end++;
        TRY(read_target(call, member, (int32_t *)labels.values->data + begin, end - begin, states, &targets[member]));
        double doubles = (double)(targets[member].frames + 1) * (double)(classes + 3 * targets[member].states);
        most = MAX(most, doubles);
        work += 5 * doubles;
    }
    Loss job = {call, targets, (int)MIN(parallel_threads(work), batch), .scratch_each = (int64_t)MIN(most, 0x1p60)};
    if (!(job.scratch = call_scratch(call, job.scratch_each, job.shares * sizeof(double))) ||
        !(call->out[0] = tensor_zeros(logits->dtype, SHAPE(batch), call->status)) ||
        !(call->out[1] = tensor_zeros(logits->dtype, &logits->shape, call->status)))
        return -1;
    parallel_for(job.shares, work, loss_shares, &job);
    return 0;
}

OP_TABLE({"CTCLoss",
          "inputs: T, labels_indices: int64, labels_values: int32, sequence_length: int32 -> loss: T, gradient: T",
          "preprocess_collapse_repeated: bool = false; ctc_merge_repeated: bool = true; "
          "ignore_longer_outputs_than_inputs: bool = false; T: type = float",
          TYPE(DT_FLOAT) | TYPE(DT_DOUBLE), OP_STATE(LossOp, loss_init), .cpu = loss_cpu});
