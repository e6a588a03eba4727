/* Moving elements within a card, by their size and not by their type. The target is on the card. */
#pragma once

#include "kernels/array/region.h"
#include "kernels/array/rows.h"

/* As region_copy(), region_fill() and rows_gather_blocks(), for a target that is not empty. */
void gpu_copy(const Region *to, const Region *from);
void gpu_fill(const Region *to, const void *element);
void gpu_gather(Tensor *to, const Tensor *from, const Rows *rows, int64_t batches, int64_t repeats, int64_t limit);
