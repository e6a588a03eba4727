/* Margins around a tensor. */
#pragma once

#include "kernels/array/region.h"

typedef struct Margins {
    int64_t before[SHAPE_MAX_RANK], after[SHAPE_MAX_RANK];
} Margins;

/* Reads a [count, 2] matrix as the margins of the axes from `first` on. The other axes get none. */
int margins_read(const Tensor *matrix, int first, int count, Margins *ret, Status *status);
/* Adds the margins to a shape, or takes them away. */
int margins_grow(const Margins *margins, Shape *shape, Status *status);
int margins_shrink(const Margins *margins, Shape *shape, Status *status);
/* Leaves out the margins of the first `axes` axes of `padded`. */
void region_init_inside(Region *region, Tensor *padded, const Margins *margins, int axes);

/* A new reference to `input` with margins of `element`, or of zeros if that is NULL. */
Tensor *tensor_pad(Tensor *input, const Margins *margins, const void *element, Status *status);

/* The `init` of ops that mirror. It sets an int to how many elements at the edge are not mirrored. */
int mirror_init(const OpNode *node, void *state, Status *status);
/* Sets `ret` to a new reference, also if it fails later. */
int tensor_mirror_pad(Tensor *input, const Tensor *paddings, int skipped, Tensor **ret, Status *status);
