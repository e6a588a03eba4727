/* Sorting and grouping the rows of an int64 matrix, in linear time. The results last until the call ends. */
#pragma once

#include "kernels/kernel.h"

/* The numbers of the rows in lexicographic order. Equal rows keep theirs. */
const int64_t *sort_rows(Call *call, const int64_t *rows, int64_t count, int width);

/* Group i is rows order[starts[i]] up to order[starts[i + 1] - 1]. */
typedef struct Groups {
    int64_t count;
    const int64_t *order, *starts;
} Groups;

/* Sorts the rows, and groups those that agree in their first `shared` columns. */
int group_rows(Call *call, const int64_t *rows, int64_t count, int width, int shared, Groups *ret);
/* The group of each row. */
const int64_t *groups_of_rows(Call *call, const Groups *groups);
