#include "kernels/collections/join.h"

#include "kernels/array/region.h"
#include "kernels/gpu/transfer.h"

bool shape_fully_known(const Shape *shape) {
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] < 0)
            return false;
    return shape->rank >= 0;
}

int shape_refine(Shape *shape, const Shape *other, Status *status) {
    if (shape->rank >= 0 && other->rank >= 0 && shape->rank != other->rank)
        return status_invalid(status, "Incompatible ranks during merge: %d vs. %d, of shapes %s and %s", shape->rank,
                              other->rank, SHAPE_TEXT(shape), SHAPE_TEXT(other));
    if (!shape_compatible(shape, other))
        return status_invalid(status, "Incompatible shapes during merge: %s vs. %s", SHAPE_TEXT(shape),
                              SHAPE_TEXT(other));
    if (shape->rank < 0)
        *shape = *other;
    for (int i = 0; i < other->rank; i++)
        shape->dims[i] = MAX(shape->dims[i], other->dims[i]);
    return 0;
}

Shape shape_tail(const Shape *shape) {
    Shape tail = {MAX(shape->rank - 1, SHAPE_UNKNOWN)};
    for (int i = 0; i < tail.rank; i++)
        tail.dims[i] = shape->dims[i + 1];
    return tail;
}

static int check_has_rows(const Tensor *tensor, Status *status) {
    return tensor->shape.rank > 0 ? 0 : status_invalid(status, "The tensor must be at least a vector, but is a scalar");
}

int items_unstack(Items *items, Tensor *source, Status *status) {
    TRY(check_has_rows(source, status));
    int64_t start = items->count, rows = source->shape.dims[0];
    TRY(items_resize(items, start + MIN(rows, INT64_MAX - start), status));
    Shape shape = shape_tail(&source->shape);
    for (int64_t i = 0; i < rows; i++)
        if (!(items->at[start + i] =
                  tensor_view(source, source->dtype, &shape, tensor_bytes(source) / rows * i, status)))
            return -1;
    return 0;
}

int items_split(Items *items, Tensor *source, const Tensor *lengths, Status *status) {
    TRY(check_has_rows(source, status));
    TRY(tensor_check_rank(lengths, 1, "lengths", status));
    int64_t rows = source->shape.dims[0], used = 0, i = 0;
    Shape shape = source->shape;
    for (; i < lengths->count; used += shape.dims[0], i++) {
        shape.dims[0] = tensor_index(lengths, i);
        if (shape.dims[0] < 0 || shape.dims[0] > rows - used)
            break;
        _cleanup_(tensor_unrefp) Tensor *part =
            tensor_view(source, source->dtype, &shape, tensor_bytes(source) / MAX(rows, 1) * used, status);
        if (!part)
            return -1;
        TRY(items_append(items, part, status));
    }
    if (i < lengths->count || used < rows)
        return status_invalid(status, "The lengths must be non-negative and add up to the first size of shape %s",
                              SHAPE_TEXT(&source->shape));
    return 0;
}

int64_t scatter_extent(const Tensor *indices, const Tensor *source, Status *status) {
    TRY(check_has_rows(source, status));
    TRY(tensor_check_rank(indices, 1, "indices", status));
    if (indices->count != source->shape.dims[0])
        return status_invalid(status, "There are %" PRId64 " indices for the rows of a tensor of shape %s",
                              indices->count, SHAPE_TEXT(&source->shape));
    int64_t extent = 0;
    for (int64_t i = 0; i < indices->count; i++) {
        if (tensor_index(indices, i) < 0)
            return status_invalid(status, "Indices must all be non-negative, but one is %" PRId64,
                                  tensor_index(indices, i));
        extent = MAX(extent, tensor_index(indices, i) + 1);
    }
    return extent;
}

static int output_joined(Call *call, const Items *items, int64_t rows, const Shape *tail) {
    Shape shape = *SHAPE(rows);
    TRY(shape_extend(&shape, tail, 0, tail->rank, call->status));
    Tensor *out = call_output(call, 0, &shape);
    if (!out)
        return -1;
    for (int64_t i = 0, next = 0; i < items->count; i++) {
        const Tensor *item = items->at[i];
        int64_t count = item ? item->count : out->count / rows;
        if (item)
            TRY(tensor_write(out, next * dtype_size(out->dtype), item, call->status));
        else
            region_fill(&(Region){out, next, 1, {{count, 1}}}, NULL);
        next += count;
    }
    tensor_own_elements(out); /* The caller may drop the items before the executor sees the output. */
    return 0;
}

static int inconsistent(Call *call, int64_t index, const Shape *found, const char *what, const Shape *expected) {
    return call_invalid(call, "Inconsistent shapes: element %" PRId64 " has shape %s, but %s %s", index,
                        SHAPE_TEXT(found), what, SHAPE_TEXT(expected));
}

int call_output_stacked(Call *call, const Items *items, const Shape *element) {
    for (int64_t i = 0; i < items->count; i++)
        if (items->at[i] && !shape_equal(&items->at[i]->shape, element))
            return inconsistent(call, i, &items->at[i]->shape, "all must have shape", element);
    return output_joined(call, items, items->count, element);
}

int call_output_concatenated(Call *call, const Items *items, const Shape *tail) {
    Tensor *lengths = call_output(call, 1, SHAPE(items->count));
    if (!lengths)
        return -1;
    int64_t rows = 0;
    for (int64_t i = 0; i < items->count; i++) {
        const Shape *shape = &items->at[i]->shape;
        Shape own_tail = shape_tail(shape);
        if (!shape_equal(&own_tail, tail))
            return inconsistent(call, i, shape, "the rows of all must have shape", tail);
        if (__builtin_add_overflow(rows, shape->dims[0], &rows))
            return call_invalid(call, "The elements have too many rows in all");
        tensor_set_index(lengths, i, shape->dims[0]);
    }
    return output_joined(call, items, rows, tail);
}

int call_output_count(Call *call, int64_t count) {
    if (!call_output(call, 0, SHAPE()))
        return -1;
    tensor_set_index(call->out[0], 0, count);
    return 0;
}

int call_input_index(Call *call, int index, const char *what, int64_t *ret) {
    TRY(tensor_check_rank(call->in[index], 0, what, call->status));
    *ret = tensor_index(call->in[index], 0);
    return 0;
}
