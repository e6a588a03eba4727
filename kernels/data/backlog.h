/* Elements that an iterator holds, first in, first out. */
#pragma once

#include "kernels/data/iterator.h"

/* Starts with only `structure` set. */
typedef struct Backlog {
    const Structure *structure;
    Items items;
    int64_t first, count;
} Backlog;

static inline Tensor **backlog_at(const Backlog *backlog, int64_t index) {
    return backlog->items.at + (backlog->first + index) * backlog->structure->width;
}

/* Adds an element of NULLs for the caller to fill in. */
Tensor **backlog_add(Backlog *backlog, Status *status);
/* Adds the next element of `input`. Returns as iterator_next() does. */
int backlog_pull(Backlog *backlog, Iterator *input, Status *status);
/* Releases the first `count` elements, or all if there are fewer. */
void backlog_drop(Backlog *backlog, int64_t count);
void backlog_clear(Backlog *backlog);
/* An uninitialised tensor with a row of that shape for each element. */
Tensor *backlog_new_batch(const Backlog *rows, int component, const Shape *row, Status *status);
/* Stacks one component of all elements, of which there is at least one. A failure may leave `out` set. */
int backlog_stack(const Backlog *rows, int component, Tensor **out, Status *status);
/* A gap is an element of NULLs. */
int backlog_archive_with_gaps(Backlog *backlog, Archive *archive, bool may_have_gaps);
static inline int backlog_archive(Backlog *backlog, Archive *archive) {
    return backlog_archive_with_gaps(backlog, archive, false);
}
