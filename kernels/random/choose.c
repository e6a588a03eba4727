/* Random choices among given things: an order for rows, or classes by their logits. A row's `variant` is its Source. */
#include <math.h>

#include "kernels/array/rows.h"
#include "kernels/math/elements.h"
#include "kernels/parallel.h"
#include "kernels/random/stream.h"

/* The first `count` words of the op's stream, until the call ends. */
static const uint32_t *random_words(Call *call, int input, int64_t count, uint64_t blocks_used) {
    Stream stream;
    if (call_stream(call, *(const Source *)call->kernel->op->variant, input, blocks_used, &stream) < 0)
        return NULL;
    uint32_t *words = call_scratch(call, (count + 3) / 4, 4 * sizeof *words);
    if (words)
        ISA_PICK(stream_loops).blocks(stream, 1, words, (count + 3) / 4);
    return words;
}

static int shuffle_cpu(Call *call) {
    Tensor *input = call->in[0];
    int64_t count = input->count > 1 ? input->shape.dims[0] : 1;
    const uint32_t *words = random_words(call, 1, count - 1, (count + 2) / 4);
    if (!words)
        return -1;
    if (count == 1)
        return call_forward(call, 0, input);
    int64_t *order = call_scratch(call, count, sizeof *order);
    if (!order || !call_output(call, 0, &input->shape))
        return -1;
    for (int64_t i = 0; i < count; i++)
        order[i] = i;
    for (int64_t i = 0; i < count - 1; i++) {
        int64_t other = i + words[i] % (count - i), displaced = order[i];
        order[i] = order[other];
        order[other] = displaced;
    }
    rows_gather(call->out[0], input, &(Rows){order, count, input->count / count});
    return 0;
}

typedef struct Multinomial {
    const Tensor *logits;
    Tensor *out;
    const uint32_t *words;
    double *totals; /* Room for one row in each share. */
    int shares;
} Multinomial;

/* Turns logits into running totals of weights. A logit that is not finite has none. */
static void accumulate_weights(double *values, int64_t classes) {
    double largest = -INFINITY, total = 0;
    for (int64_t i = 0; i < classes; i++)
        largest = isfinite(values[i]) && values[i] > largest ? values[i] : largest;
    for (int64_t i = 0; i < classes; i++)
        values[i] = isfinite(values[i]) ? values[i] - largest : -INFINITY;
    elements_apply(FORMULA_EXP, DT_DOUBLE, values, values, values, classes);
    for (int64_t i = 0; i < classes; i++)
        values[i] = total += values[i];
}

/* How many of the totals are at most `value`. */
static int64_t count_up_to(const double *totals, int64_t classes, double value) {
    int64_t low = 0;
    for (; classes > 1; classes -= classes / 2)
        low += totals[low + classes / 2 - 1] <= value ? classes / 2 : 0;
    return low + (totals[low] <= value);
}

static void sample_shares(void *context, int64_t begin, int64_t end) {
    const Multinomial *job = context;
    int64_t rows = job->out->shape.dims[0], samples = job->out->shape.dims[1], classes = job->logits->shape.dims[1];
    double *totals = job->totals + begin * classes;
    for (int64_t row = rows * begin / job->shares; row < rows * end / job->shares; row++) {
        elements_convert(DT_DOUBLE, totals, job->logits->dtype, element_at(job->logits, row * classes), classes);
        accumulate_weights(totals, classes);
        for (int64_t i = row * samples; i < (row + 1) * samples; i++)
            tensor_set_index(job->out, i,
                             count_up_to(totals, classes, uniform_double(job->words + 2 * i) * totals[classes - 1]));
    }
}

static int multinomial_cpu(Call *call) {
    Multinomial job = {call->in[0]};
    TRY(tensor_check_rank(job.logits, 2, "logits", call->status));
    TRY(tensor_check_rank(call->in[1], 0, "num_samples", call->status));
    int64_t rows = job.logits->shape.dims[0], classes = job.logits->shape.dims[1];
    int64_t samples = tensor_index(call->in[1], 0);
    if (classes == 0 || classes > INT32_MAX)
        return call_invalid(call, "num_classes should be positive and fit in int32, but is %" PRId64, classes);
    if (!(job.out = call_output(call, 0, SHAPE(rows, samples))))
        return -1;
    if (job.out->count == 0)
        return 0;
    double nanoseconds = 4 * (double)job.logits->count + 20 * (double)job.out->count;
    job.shares = (int)MIN(parallel_threads(nanoseconds), rows);
    uint64_t blocks_used = rows * ((samples + 3) / 4 * 4) * 2 * STREAM_BLOCKS_PER_VALUE;
    if (!(job.words = random_words(call, 2, 2 * job.out->count, blocks_used)) ||
        !(job.totals = call_scratch(call, job.shares * classes, sizeof(double))))
        return -1;
    parallel_for(job.shares, nanoseconds, sample_shares, &job);
    return 0;
}

#define FROM(source) \
    .variant = &(const Source) { \
        SOURCE_##source \
    }

OP_TABLE({"RandomShuffle", "value: T -> output: T", GENERATOR, FROM(ATTRIBUTES), .cpu = shuffle_cpu},
         {"StatelessShuffle", "value: T, key: uint64, counter: uint64, alg: int32 -> output: T", FROM(KEY),
          .cpu = shuffle_cpu},
         {"Multinomial", "logits: T, num_samples: int32 -> output: output_dtype",
          "output_dtype: index = int64; " GENERATOR, .types = TYPES_REAL, FROM(ATTRIBUTES), .cpu = multinomial_cpu},
         {"StatelessMultinomial", "logits: T, num_samples: int32, seed: Tseed -> output: output_dtype",
          "Tseed: index = int64; output_dtype: index = int64", .types = TYPES_REAL, FROM(SEED),
          .cpu = multinomial_cpu}, );
