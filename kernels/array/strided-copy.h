/* The one loop behind every rearrangement of a tensor. It is blocked for the cache and parallel. */
#pragma once

#include "common/macros.h"

/* The strides count bytes. */
typedef struct CopyAxis {
    int64_t size, to, from;
} CopyAxis;

/* No axis may be empty, and `axes` is overwritten. With `counted`, the elements are Objects that the target holds
 * references to. */
void strided_copy(void *to, const void *from, CopyAxis *axes, int rank, int64_t element_size, bool counted);
