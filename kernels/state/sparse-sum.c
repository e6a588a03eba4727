#include <stdlib.h>

#include "common/arena.h"
#include "kernels/math/elements.h"
#include "kernels/state/accumulator.h"

typedef struct Row {
    int64_t index, position;
} Row;

static int compare_rows(const void *a, const void *b) {
    const Row *left = a, *right = b;
    return left->index != right->index ? (left->index > right->index) - (left->index < right->index)
                                       : (left->position > right->position) - (left->position < right->position);
}

void gradient_sum_clear(GradientSum *sum) {
    tensor_unref(sum->values);
    tensor_unref(sum->indices);
    tensor_unref(sum->counts);
    *sum = (GradientSum){0};
}

/* Returns the number of distinct indices, and fills in `out` unless that is NULL. */
static int64_t merge(const GradientSum *old, const Row *rows, const Tensor *values, GradientSum *out) {
    int64_t n_old = old->indices ? old->indices->count : 0, n_new = values->shape.dims[0], n_out = 0;
    int64_t width = shape_product(&values->shape, 1, values->shape.rank);
    DType dtype = values->dtype;
    for (int64_t i = 0, j = 0; i < n_old || j < n_new; n_out++) {
        bool in_old = i < n_old && (j == n_new || tensor_index(old->indices, i) <= rows[j].index);
        int64_t index = in_old ? tensor_index(old->indices, i) : rows[j].index, first_new = j;
        while (j < n_new && rows[j].index == index)
            j++;
        if (out) {
            tensor_set_index(out->indices, n_out, index);
            tensor_set_index(out->counts, n_out, (in_old ? tensor_index(old->counts, i) : 0) + (j > first_new));
            void *target = elements_at(out->values->data, dtype, n_out * width);
            memcpy(target,
                   in_old ? elements_at(old->values->data, dtype, i * width)
                          : elements_at(values->data, dtype, rows[first_new++].position * width),
                   width * dtype_size(dtype));
            for (; first_new < j; first_new++)
                elements_apply(FORMULA_ADD, dtype, target, target,
                               elements_at(values->data, dtype, rows[first_new].position * width), width);
        }
        i += in_old;
    }
    return n_out;
}

int sparse_sum_add(GradientSum *sum, const Tensor *indices, const Tensor *values, Status *status) {
    ARENA(arena);
    Row *rows = arena_new(&arena, Row, indices->count, status);
    if (!rows)
        return -1;
    for (int64_t i = 0; i < indices->count; i++)
        rows[i] = (Row){tensor_index(indices, i), i};
    qsort(rows, indices->count, sizeof *rows, compare_rows);

    Shape shape = values->shape;
    shape.dims[0] = merge(sum, rows, values, NULL);
    _cleanup_(gradient_sum_clear) GradientSum merged = {0};
    if (!(merged.values = tensor_new(values->dtype, &shape, status)) ||
        !(merged.indices = tensor_new(DT_INT64, SHAPE(shape.dims[0]), status)) ||
        !(merged.counts = tensor_new(DT_INT64, SHAPE(shape.dims[0]), status)))
        return -1;
    merge(sum, rows, values, &merged);
    GradientSum old = *sum;
    *sum = merged;
    merged = old;
    return 0;
}
