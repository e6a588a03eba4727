#include "kernels/sparse/batch.h"

#include "kernels/sparse/sparse.h"

/* Copies, since a view would keep the whole batch alive. */
static int copy_row(const Sparse *sparse, int64_t first, int64_t count, Tensor **parts, Status *status) {
    int rank = sparse->shape.rank - 1;
    if (!(parts[0] = tensor_new(DT_INT64, SHAPE(count, rank), status)) ||
        !(parts[1] = tensor_new(sparse->values->dtype, SHAPE(count), status)))
        return -1;
    for (int64_t i = 0; i < count; i++)
        copy_coordinates((int64_t *)parts[0]->data + i * rank, sparse_entry(sparse, first + i) + 1, rank);
    memcpy(parts[1]->data, element_at(sparse->values, first), tensor_bytes(parts[1]));
    tensor_own_elements(parts[1]);
    return 0;
}

int sparse_list_from_inputs(Call *call, bool by_row, Items *list) {
    Sparse sparse;
    TRY(sparse_read(call, call->in, &sparse));
    if (!by_row)
        return items_extend(list, &(Items){call->in, 3}, call->status);
    if (sparse.shape.rank < 2)
        return call_invalid(call, "A batch needs rank > 1, but has shape %s", SHAPE_TEXT(&sparse.shape));
    TRY(sparse_check_canonical(&sparse, call->status));
    int64_t rows = sparse.shape.dims[0];
    TRY(items_resize(list, 3 * MIN(rows, INT32_MAX), call->status));
    _cleanup_(tensor_unrefp) Tensor *shape =
        tensor_view(call->in[2], DT_INT64, SHAPE(sparse.shape.rank - 1), sizeof(int64_t), call->status);
    if (!shape)
        return -1;
    for (int64_t row = 0, begin = 0, end = 0; row < rows; row++, begin = end) {
        while (end < sparse.count && *sparse_entry(&sparse, end) == row)
            end++;
        TRY(copy_row(&sparse, begin, end - begin, list->at + 3 * row, call->status));
        items_set(list, 3 * row + 2, shape);
    }
    return 0;
}

/* For a pass through a long list, whose tensors lie apart in memory. */
static Tensor *items_in_turn(const Items *list, int64_t index) {
    const char *later = (const char *)list->at[MIN(index + 12, list->count - 1)];
    for (size_t offset = 0; offset < sizeof(Tensor) + 64; offset += 64)
        __builtin_prefetch(later + offset);
    return list->at[index];
}

static int read_member(Call *call, const Items *list, int64_t member, Sparse *ret) {
    Tensor *parts[3];
    for (int i = 0; i < 3; i++)
        parts[i] = items_in_turn(list, 3 * member + i);
    DType dtype = call->kernel->output_types[1];
    if (parts[0]->dtype != DT_INT64 || parts[2]->dtype != DT_INT64)
        return call_invalid(call, "The indices and shape of SparseTensor[%" PRId64 "] are not int64", member);
    if (parts[1]->dtype != dtype)
        return call_invalid(call, "SparseTensor[%" PRId64 "] has values of type %s, not %s", member,
                            dtype_name(parts[1]->dtype), dtype_name(dtype));
    return sparse_read(call, parts, ret);
}

int sparse_list_to_outputs(Call *call, const Items *list, const Shape *batch) {
    if (list->count == 0)
        return call_invalid(call, "There must be at least 1 sparse tensor");
    Sparse member;
    Shape shape = *batch;
    TRY(read_member(call, list, 0, &member));
    TRY(shape_extend(&shape, &member.shape, 0, member.shape.rank, call->status));
    if (batch->rank == 0) {
        for (int i = 0; i < 3; i++)
            call_forward(call, i, list->at[i]);
        return 0;
    }
    int rank = member.shape.rank;
    int64_t count = 0;
    for (int64_t i = 0; i < list->count / 3; i++, count += member.count) {
        TRY(read_member(call, list, i, &member));
        if (member.shape.rank != rank)
            return call_invalid(call, "Inconsistent rank across SparseTensors: number %" PRId64 " has %d, not %d", i,
                                member.shape.rank, rank);
        for (int axis = 0; axis < rank; axis++)
            shape.dims[batch->rank + axis] = MAX(shape.dims[batch->rank + axis], member.shape.dims[axis]);
    }
    int64_t *indices = call_output_indices(call, 0, count, shape.rank), position[SHAPE_MAX_RANK] = {0};
    if (!indices || !call_output(call, 1, SHAPE(count)))
        return -1;
    char *values = call->out[1]->data;
    for (int64_t first = 0; first < list->count; first += 3) {
        const Tensor *parts[] = {items_in_turn(list, first), items_in_turn(list, first + 1)};
        for (int64_t i = 0; i < parts[1]->count; i++, indices += shape.rank) {
            copy_coordinates(indices, position, batch->rank);
            copy_coordinates(indices + batch->rank, (int64_t *)parts[0]->data + i * rank, rank);
        }
        values = mempcpy(values, parts[1]->data, tensor_bytes(parts[1]));
        for (int axis = batch->rank - 1; axis >= 0 && ++position[axis] == batch->dims[axis]; axis--)
            position[axis] = 0;
    }
    tensor_own_elements(call->out[1]); /* The list may hold the only references to them. */
    return call_output_dense_shape(call, 2, &shape);
}
