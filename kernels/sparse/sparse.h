/* A sparse tensor is three dense ones: the coordinates of its entries, their values, and its shape. */
#pragma once

#include "kernels/array/rows.h"

typedef struct Sparse {
    int64_t count;
    const int64_t *indices; /* shape.rank coordinates for each entry. */
    Tensor *values;
    Shape shape; /* No size is negative, but their product may overflow. */
} Sparse;

/* Checks that three adjacent tensors fit together. It does not look at the coordinates. */
int sparse_read(Call *call, Tensor *const *parts, Sparse *ret);
int sparse_check_bounds(const Sparse *sparse, Status *status);
/* In bounds, in row-major order, and without repeats. */
int sparse_check_canonical(const Sparse *sparse, Status *status);

static inline const int64_t *sparse_entry(const Sparse *sparse, int64_t entry) {
    return sparse->indices + entry * sparse->shape.rank;
}

static inline int compare_coordinates(const int64_t *a, const int64_t *b, int rank) {
    for (int i = 0; i < rank; i++)
        if (a[i] != b[i])
            return a[i] < b[i] ? -1 : 1;
    return 0;
}

static inline void copy_coordinates(int64_t *to, const int64_t *from, int rank) {
    for (int i = 0; i < rank; i++)
        to[i] = from[i];
}

/* Allocates an output for the coordinates of `count` entries. */
static inline int64_t *call_output_indices(Call *call, int index, int64_t count, int rank) {
    return call_output(call, index, SHAPE(count, rank)) ? call->out[index]->data : NULL;
}

int call_output_dense_shape(Call *call, int index, const Shape *shape);
/* Makes an output of the picked elements of a vector. ROW_NONE gives zero. */
int call_output_picked(Call *call, int index, const Tensor *vector, const int64_t *picked, int64_t count);
/* Makes two outputs of the coordinates and values of the picked entries, and returns the coordinates. */
int64_t *call_output_entries(Call *call, int indices_index, int values_index, const Sparse *sparse,
                             const int64_t *picked, int64_t count);
