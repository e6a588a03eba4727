/* The skeleton of every gather, scatter and sparse update: a tensor is seen as equal rows, and indices pick some. All
 * indices are checked before any element moves, so a bad one changes nothing. */
#pragma once

#include "kernels/array/access.h"

/* In place of an index that is out of range and that the op ignores. */
#define ROW_NONE (-1)

typedef struct Rows {
    const int64_t *picked; /* Valid until the call ends. */
    int64_t count;
    int64_t width; /* Elements in a row. */
} Rows;

/* Each index picks along `axis` of `shape`. */
int rows_from_indices(Call *call, const Tensor *indices, const Shape *shape, int axis, Rows *ret);
/* Each innermost vector of `indices` picks along the leading axes of `shape`. `ret_shape` is that of the picked rows.
 */
int rows_from_coordinates(Call *call, const Tensor *indices, const Shape *shape, bool ignore_bad, Rows *ret,
                          Shape *ret_shape);
/* The `init` of ops with a bad_indices_policy. Their state is the bool `ignore_bad`. */
int bad_indices_policy_init(const OpNode *node, void *state, Status *status);

/* `from` is `batches` x `repeats` blocks of `limit` rows. Each batch has its own share of the picks, which applies to
 * all of its blocks. ROW_NONE gives zeros. */
void rows_gather_blocks(Tensor *to, const Tensor *from, const Rows *rows, int64_t batches, int64_t repeats,
                        int64_t limit);

static inline void rows_gather(Tensor *to, const Tensor *from, const Rows *rows) {
    rows_gather_blocks(to, from, rows, 1, 1, 0);
}

/* Calls `visit` with the offsets, in elements, of each picked row and of the row that goes with it in a dense list.
 * Picks of one row are visited in order on one thread, so the result does not depend on the number of threads. The
 * rows of `targets` are fetched into the cache ahead of time. */
typedef void (*RowVisit)(void *context, int64_t picked_offset, int64_t list_offset, int64_t width);
void rows_visit(const Rows *rows, Tensor *const *targets, int n_targets, double nanoseconds_per_element, RowVisit visit,
                void *context);
