/* Datasets that are made of the elements of a backlog. */
#pragma once

#include "kernels/data/backlog.h"

/* A dataset of `count` elements, `stride` apart, with the components from `first` on that `structure` describes.
 * `kernel` holds NULL or a reference, and saves work in the next call with that structure. */
Tensor *window_new(const Backlog *backlog, int64_t count, int64_t stride, const Structure *structure, int first,
                   Kernel **kernel, Status *status);
