/* Makes the elements of a string tensor on several threads. */
#pragma once

#include "kernels/kernel.h"
#include "kernels/strings/span.h"

/* Unlike a ParallelRange, it may allocate strings and fail. `call` is the kernel's but for its status, and must not be
 * asked for outputs or scratch. */
typedef int (*FillRange)(Call *call, const void *context, int64_t begin, int64_t end);

/* Calls `range` on pieces of [0, count), which set different elements of the new tensor `strings`. The first piece's
 * error counts. */
int strings_fill(Call *call, Tensor *strings, int64_t count, double nanoseconds_each, FillRange range,
                 const void *context);

/* For a FillRange, which sets each element once. */
static inline int strings_put(Tensor *strings, int64_t index, Span span, Status *status) {
    return span.size == 0 || (((String **)strings->data)[index] = string_new(span.data, span.size, status)) ? 0 : -1;
}

/* A guess, from the first element, at the time to make a string from one of these. */
static inline double strings_nanoseconds_each(const Tensor *strings) {
    return 15 + (strings->count > 0 ? (double)string_size(tensor_object(strings, 0)) / 2 : 0);
}
