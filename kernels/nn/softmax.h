/* Softmax along the rows of a matrix, and the losses that are built on it. */
#pragma once

#include "kernels/isa.h"
#include "kernels/tensor.h"

typedef enum SoftmaxKind { SOFTMAX, SOFTMAX_LOG, SOFTMAX_DENSE_LOSS, SOFTMAX_SPARSE_LOSS } SoftmaxKind;

typedef struct Softmax {
    SoftmaxKind kind;
    int64_t classes;
    const void *logits;
    const void *dense_labels;
    const Tensor *sparse_labels; /* All within range. */
    void *result;                /* The gradient, for a loss. Only plain SOFTMAX can overwrite the logits. */
    void *losses;
} Softmax;

/* Each takes a Softmax and a range of rows. */
typedef struct SoftmaxLoops {
    void (*for_float)(void *softmax, int64_t begin, int64_t end);
    void (*for_double)(void *softmax, int64_t begin, int64_t end);
} SoftmaxLoops;

ISA_DECLARE(SoftmaxLoops, softmax_loops);
