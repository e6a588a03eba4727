/* The types and shapes of an element's components. The types hold for every element. The shapes are only what the graph
 * claims, so nothing may rely on them. */
#pragma once

#include "kernels/kernel.h"

#define STRUCTURE_MAX_WIDTH 65536

/* Starts as {0}. */
typedef struct Structure {
    int width;
    DType *types;
    Shape *shapes;
} Structure;

/* From the attributes `output_shapes` and `output_types` or `Toutput_types`. The width may be 0. */
int structure_read(const OpNode *node, Structure *structure, Status *status);
/* The shapes are unknown. */
int structure_init(Structure *structure, const DType *types, int width, Status *status);
int structure_copy(Structure *to, const Structure *from, Status *status);
void structure_clear(Structure *structure);

int structure_check_types(const Structure *expected, const DType *types, int width, Status *status);
int structure_check_compatible(const Structure *expected, const Structure *given, Status *status);
int structure_check_shapes(const Structure *expected, Tensor *const *element, Status *status);

/* An element is an array of references, one for each component. This leaves NULLs. */
static inline void element_clear(Tensor **element, int width) {
    for (int i = 0; i < width; i++)
        tensor_unref(g_steal_pointer(&element[i]));
}

static inline void element_move(Tensor **to, Tensor **from, int width) {
    for (int i = 0; i < width; i++)
        to[i] = g_steal_pointer(&from[i]);
}

static inline void element_share(Tensor **to, Tensor *const *from, int width) {
    for (int i = 0; i < width; i++)
        to[i] = tensor_ref(from[i]);
}

size_t element_bytes(Tensor *const *element, int width);
/* Of an int32, int64 or bool. */
Tensor *scalar_new(DType dtype, int64_t value, Status *status);
/* Takes the reference to `object`, even if it fails. */
Tensor *scalar_of_object(DType dtype, void *object, Status *status);
/* The variants that stand for a sparse tensor, from its indices, values and shape, and for a ragged one. */
Tensor *sparse_component(Tensor *const parts[3], Status *status);
Tensor *ragged_component(Tensor *splits, Tensor *values, Status *status);
/* Views of one row, and of `count` rows. The caller has checked that they are there. */
Tensor *tensor_row(Tensor *tensor, int64_t row, Status *status);
Tensor *tensor_rows(Tensor *tensor, int64_t first, int64_t count, Status *status);
