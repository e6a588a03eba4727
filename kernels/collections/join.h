/* Cutting a tensor into items and joining items into a tensor, for lists and tensor arrays alike. */
#pragma once

#include "kernels/collections/items.h"
#include "kernels/kernel.h"

bool shape_fully_known(const Shape *shape);
/* Adds what `other` knows to a partly known shape. Fails if they disagree. */
int shape_refine(Shape *shape, const Shape *other, Status *status);
/* All but the first dimension. The rank must not be 0; an unknown one stays unknown. */
Shape shape_tail(const Shape *shape);

/* These append views of `source`: one per row, or one per run of rows. */
int items_unstack(Items *items, Tensor *source, Status *status);
int items_split(Items *items, Tensor *source, const Tensor *lengths, Status *status);
/* Checks that there is one index for each row of `source`, and none negative. Returns the highest plus one. */
int64_t scatter_extent(const Tensor *indices, const Tensor *source, Status *status);

/* Sets output 0 to the items stacked. They have its type; `element` must be fully known and the shape of each. */
int call_output_stacked(Call *call, const Items *items, const Shape *element);
/* Sets output 0 to the items concatenated and output 1 to their lengths. None is NULL, and `tail` is fully known. */
int call_output_concatenated(Call *call, const Items *items, const Shape *tail);
/* Sets an int32 or int64 scalar output. */
int call_output_count(Call *call, int64_t count);
/* Checks that input `index` is a scalar. */
int call_input_index(Call *call, int index, const char *what, int64_t *ret);
