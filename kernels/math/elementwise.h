/* Runs a function of plain arrays over operands that broadcast against each other. It cuts the result into tiles, and
 * expands or converts only those operands that the function cannot read where they lie. */
#pragma once

#include "kernels/tensor.h"

#define ELEMENTWISE_MAX_OPERANDS 16

typedef struct Operand {
    const Tensor *tensor;
    const Shape *shape; /* The tensor's, or another with as many elements. */
    DType read_as;
} Operand;

typedef struct Elementwise {
    int n_operands;
    Operand operands[ELEMENTWISE_MAX_OPERANDS];
    /* Gets at least three operands, with in[0] in place of those that there are not. `out` may be one of `in`. */
    void (*function)(void *context, void *out, const void *const *in, int64_t count);
    void *context;
    DType writes;
    double nanoseconds;    /* For one element. 0 keeps the function on the calling thread. */
    const char *statement; /* For a GPU: sets v0 from the operands, v1 on. See kernels/gpu/map.h. */
} Elementwise;

static inline Operand operand_as(const Tensor *tensor, DType read_as) {
    return (Operand){tensor, &tensor->shape, read_as};
}

/* The shape that the operands broadcast to. */
int elementwise_shape(const Elementwise *job, Shape *ret, Status *status);
/* Every operand must broadcast to the shape of `output`. */
void elementwise_run(const Elementwise *job, Tensor *output);
