/* Stacks the elements that a dequeue takes, with zeros around those that are smaller than the rest. */
#include "kernels/state/queue.h"

/* Returns the end of what it read. */
static const char *copy_padded(char *to, const Shape *outer, const char *from, const Shape *inner, int axis,
                               size_t element_size) {
    size_t stride = shape_product(outer, axis + 1, outer->rank) * element_size;
    if (shape_product(inner, axis + 1, inner->rank) * element_size == stride) {
        memcpy(to, from, inner->dims[axis] * stride);
        return from + inner->dims[axis] * stride;
    }
    for (int64_t i = 0; i < inner->dims[axis]; i++)
        from = copy_padded(to + i * stride, outer, from, inner, axis + 1, element_size);
    return from;
}

int queue_output_batch(const Queue *queue, Call *call, int component, int64_t count) {
    Shape row = queue->spec.shapes[component], shape = *SHAPE(count);
    for (int axis = 0; axis < row.rank; axis++)
        if (row.dims[axis] == SHAPE_UNKNOWN) {
            row.dims[axis] = 0;
            for (int64_t i = 0; i < count; i++)
                row.dims[axis] = MAX(row.dims[axis], queue_next(queue, i)[component]->shape.dims[axis]);
        }
    TRY(shape_extend(&shape, &row, 0, row.rank, call->status));
    Tensor *out = call_output(call, component, &shape);
    if (!out)
        return -1;
    for (int64_t i = 0; i < count; i++) {
        const Tensor *element = queue_next(queue, i)[component];
        size_t bytes = tensor_bytes(out) / count;
        char *to = (char *)out->data + i * bytes;
        if (tensor_bytes(element) == bytes) {
            memcpy(to, element->data, bytes);
            continue;
        }
        memset(to, 0, bytes);
        if (element->count > 0)
            copy_padded(to, &row, element->data, &element->shape, 0, dtype_size(out->dtype));
    }
    tensor_own_elements(out);
    return 0;
}
