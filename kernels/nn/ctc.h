/* Connectionist temporal classification (Graves and others, 2006). Its logits have the shape [time, batch, classes],
 * and the last class is the blank. */
#pragma once

#include <math.h>

#include "kernels/array/access.h"
#include "kernels/math/elements.h"

/* Checks input 0, and the lengths that are the last input. TensorFlow's ops differ in the code for bad lengths. */
static inline int ctc_check_inputs(Call *call, StatusCode code) {
    const Tensor *logits = call->in[0], *lengths = call->in[call->n_in - 1];
    TRY(tensor_check_rank(logits, 3, "inputs", call->status));
    TRY(tensor_check_rank(lengths, 1, "sequence_length", call->status));
    if (logits->count == 0 || logits->shape.dims[2] > INT32_MAX)
        return call_invalid(call, "%s must not be 0, and there must be fewer than 2^31 classes, but the shape is %s",
                            logits->shape.dims[1] ? "The time and the classes" : "batch_size",
                            SHAPE_TEXT(&logits->shape));
    bool valid = lengths->count == logits->shape.dims[1];
    for (int64_t i = 0; i < lengths->count; i++)
        valid &= tensor_index(lengths, i) >= 0 && tensor_index(lengths, i) <= logits->shape.dims[0];
    if (!valid)
        return status_set(call->status, code,
                          "Inputs of shape %s need a sequence_length in [0, time] for each of the batch",
                          SHAPE_TEXT(&logits->shape));
    return 0;
}

static inline char *ctc_frame(const Tensor *tensor, int64_t time, int64_t member) {
    return element_at(tensor, (time * tensor->shape.dims[1] + member) * tensor->shape.dims[2]);
}

/* The softmax of one frame, and its logarithm. */
static inline void ctc_softmax(const Tensor *logits, int64_t time, int64_t member, double *chances, double *logs) {
    int64_t classes = logits->shape.dims[2];
    double largest = -INFINITY, sum = 0;
    elements_convert(DT_DOUBLE, logs, logits->dtype, ctc_frame(logits, time, member), classes);
#pragma omp simd reduction(max : largest)
    for (int64_t i = 0; i < classes; i++)
        largest = MAX(largest, logs[i]);
    for (int64_t i = 0; i < classes; i++)
        logs[i] -= largest;
    elements_apply(FORMULA_EXP, DT_DOUBLE, chances, logs, logs, classes);
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < classes; i++)
        sum += chances[i];
    double log_sum = log(sum), share = 1 / sum;
#pragma omp simd
    for (int64_t i = 0; i < classes; i++) {
        chances[i] *= share;
        logs[i] -= log_sum;
    }
}
