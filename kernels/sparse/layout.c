/* The ops that move the entries of sparse tensors, whatever their values are. */
#include "kernels/sparse/groups.h"
#include "kernels/sparse/sparse.h"

static int output_in_order(Call *call, const Sparse *sparse) {
    const int64_t *order = sort_rows(call, sparse->indices, sparse->count, sparse->shape.rank);
    return order && call_output_entries(call, 0, 1, sparse, order, sparse->count) ? 0 : -1;
}

static int reorder_cpu(Call *call) {
    Sparse sparse;
    TRY(sparse_read(call, call->in, &sparse));
    for (int64_t i = 1; i < sparse.count; i++)
        if (compare_coordinates(sparse_entry(&sparse, i - 1), sparse_entry(&sparse, i), sparse.shape.rank) > 0)
            return output_in_order(call, &sparse);
    call_forward(call, 0, call->in[0]);
    return call_forward(call, 1, call->in[1]);
}

static int complete_shape(Shape *shape, int64_t count, Status *status) {
    int unknown = -1;
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] == SHAPE_UNKNOWN) {
            if (unknown >= 0)
                return status_invalid(status, "In a reshape, only one output dimension may be -1");
            shape->dims[unknown = i] = 1;
        }
    int64_t known = shape_count(shape, status);
    TRY(known);
    if (unknown < 0 && known != count)
        return status_invalid(status, "Input to reshape is a tensor with %" PRId64 " dense values, which %s is not",
                              count, SHAPE_TEXT(shape));
    if (unknown < 0)
        return 0;
    if (known == 0 || count % known != 0)
        return status_invalid(status,
                              "There are %" PRId64 " dense values; the requested shape requires a multiple of %" PRId64
                              ", and no size of 0 beside the -1",
                              count, known);
    shape->dims[unknown] = count / known;
    return 0;
}

static int reshape_cpu(Call *call) {
    const Tensor *indices = call->in[0];
    Shape from, to;
    TRY(tensor_check_rank(indices, 2, "input_indices", call->status));
    TRY(tensor_to_shape(call->in[1], &from, call->status));
    TRY(tensor_to_shape(call->in[2], &to, call->status));
    int64_t count = indices->shape.dims[0], dense_count = shape_count(&from, call->status);
    TRY(dense_count);
    TRY(complete_shape(&to, dense_count, call->status));
    TRY(call_output_dense_shape(call, 1, &to));
    if (shape_equal(&from, &to))
        return call_forward(call, 0, call->in[0]);
    if (count > 0)
        TRY(check_shape(indices, SHAPE(count, from.rank), "input_indices", call->status));
    if (count > 0 && dense_count == 0)
        return call_invalid(call, "A sparse tensor of shape %s cannot have entries", SHAPE_TEXT(&from));
    int64_t *out = call_output_indices(call, 0, count, to.rank);
    if (!out)
        return -1;
    const int64_t *in = indices->data;
    for (int64_t i = 0; to.rank > 0 && i < count; i++, in += from.rank, out += to.rank) {
        int64_t position = 0;
        for (int axis = 0; axis < from.rank; axis++)
            position = position * from.dims[axis] + in[axis];
        for (int axis = to.rank - 1; axis > 0; position /= to.dims[axis--])
            out[axis] = position % to.dims[axis];
        out[0] = position;
    }
    return 0;
}

static int concat_init(const OpNode *node, void *state, Status *status) {
    *(int64_t *)state = attr_int(node, "concat_dim");
    return node->n_inputs > 0 ? 0 : status_invalid(status, "There is nothing to concatenate");
}

static int read_term(Call *call, int term, Sparse *ret) {
    int terms = call->n_in / 3;
    return sparse_read(call, (Tensor *[]){call->in[term], call->in[terms + term], call->in[2 * terms + term]}, ret);
}

static int concat_cpu(Call *call) {
    Sparse all, term;
    TRY(read_term(call, 0, &all));
    int rank = all.shape.rank, axis = shape_axis(*(int64_t *)call->state, rank, call->status);
    TRY(axis);
    for (int i = 1; i < call->n_in / 3; i++) {
        TRY(read_term(call, i, &term));
        Shape expected = all.shape;
        expected.dims[axis] = SHAPE_UNKNOWN;
        if (!shape_compatible(&term.shape, &expected))
            return call_invalid(call, "Input shapes must match %s, but number %d is %s", SHAPE_TEXT(&expected), i,
                                SHAPE_TEXT(&term.shape));
        if (__builtin_add_overflow(all.shape.dims[axis], term.shape.dims[axis], &all.shape.dims[axis]))
            return call_invalid(call, "The concatenated size would overflow");
        all.count += term.count;
    }
    TRY(shape_count(&all.shape, call->status));
    int64_t *indices = call_scratch(call, all.count, rank * sizeof *indices);
    _cleanup_(tensor_unrefp) Tensor *values =
        indices ? tensor_new(all.values->dtype, SHAPE(all.count), call->status) : NULL;
    if (!values)
        return -1;
    for (int64_t i = 0, done = 0, offset = 0; i < call->n_in / 3; i++) {
        TRY(read_term(call, (int)i, &term));
        memcpy(indices + done * rank, term.indices, term.count * rank * sizeof *indices);
        memcpy(element_at(values, done), term.values->data, tensor_bytes(term.values));
        for (int64_t end = done + term.count; done < end; done++)
            indices[done * rank + axis] += offset;
        offset += term.shape.dims[axis];
    }
    all.indices = indices;
    all.values = values;
    TRY(output_in_order(call, &all));
    return call_output_dense_shape(call, 2, &all.shape);
}

/* The first `longer` pieces have one position more than `size`. */
static int64_t piece_of(int64_t position, int64_t size, int64_t longer) {
    return position < longer * (size + 1) ? position / (size + 1) : (position - longer) / size;
}

static int split_cpu(Call *call) {
    Sparse sparse;
    if (call->in[0]->shape.rank != 0)
        return call_invalid(call, "The axis should be a scalar, but has shape %s", SHAPE_TEXT(&call->in[0]->shape));
    TRY(sparse_read(call, call->in + 1, &sparse));
    TRY(sparse_check_bounds(&sparse, call->status));
    int rank = sparse.shape.rank, pieces = call->n_out / 3;
    int64_t axis = tensor_index(call->in[0], 0);
    if (axis < -rank || axis >= rank)
        return call_invalid(call, "The axis should be in range [%d, %d), but is %" PRId64, -rank, rank, axis);
    axis += axis < 0 ? rank : 0;
    if (pieces < 1 || pieces > sparse.shape.dims[axis])
        return call_invalid(call, "Cannot split a dimension of size %" PRId64 " in %d", sparse.shape.dims[axis],
                            pieces);
    int64_t size = sparse.shape.dims[axis] / pieces, longer = sparse.shape.dims[axis] % pieces;
    int64_t *owners = call_scratch(call, 2 * sparse.count + pieces + 1, sizeof *owners);
    if (!owners)
        return -1;
    int64_t *order = owners + sparse.count, *ends = memset(order + sparse.count, 0, (pieces + 1) * sizeof *ends);
    for (int64_t i = 0; i < sparse.count; i++)
        ends[(owners[i] = piece_of(sparse_entry(&sparse, i)[axis], size, longer)) + 1]++;
    for (int piece = 1; piece < pieces; piece++)
        ends[piece] += ends[piece - 1];
    for (int64_t i = 0; i < sparse.count; i++)
        order[ends[owners[i]]++] = i;

    for (int piece = 0; piece < pieces; piece++) {
        int64_t begin = piece ? ends[piece - 1] : 0, count = ends[piece] - begin;
        int64_t *indices = call_output_entries(call, piece, pieces + piece, &sparse, order + begin, count);
        if (!indices)
            return -1;
        for (int64_t i = 0; i < count; i++)
            indices[i * rank + axis] -= piece * size + MIN(piece, longer);
        sparse.shape.dims[axis] = size + (piece < longer);
        TRY(call_output_dense_shape(call, 2 * pieces + piece, &sparse.shape));
    }
    return 0;
}

static int slice_cpu(Call *call) {
    Sparse sparse;
    TRY(sparse_read(call, call->in, &sparse));
    int rank = sparse.shape.rank;
    TRY(check_shape(call->in[3], SHAPE(rank), "start", call->status));
    TRY(check_shape(call->in[4], SHAPE(rank), "size", call->status));
    const int64_t *start = call->in[3]->data, *size = call->in[4]->data;
    Shape shape = {rank};
    for (int axis = 0; axis < rank; axis++)
        shape.dims[axis] = (int64_t)MIN(size[axis], MAX((__int128)sparse.shape.dims[axis] - start[axis], 0));
    TRY(shape_count(&shape, call->status));
    int64_t *picked = call_scratch(call, sparse.count, sizeof *picked), count = 0;
    if (!picked)
        return -1;
    for (int64_t i = 0; i < sparse.count; i++) {
        bool inside = true;
        for (int axis = 0; axis < rank; axis++) {
            int64_t at = sparse_entry(&sparse, i)[axis];
            inside &= (at >= start[axis]) & ((uint64_t)(at - start[axis]) < (uint64_t)size[axis]);
        }
        picked[count] = i;
        count += inside;
    }
    int64_t *indices = call_output_entries(call, 0, 1, &sparse, picked, count);
    if (!indices)
        return -1;
    for (int64_t i = 0; i < count; i++)
        for (int axis = 0; axis < rank; axis++)
            indices[i * rank + axis] -= start[axis];
    return call_output_dense_shape(call, 2, &shape);
}

static int slice_grad_cpu(Call *call) {
    const Tensor *gradient = call->in[0], *all = call->in[1], *start = call->in[2], *kept = call->in[3];
    TRY(tensor_check_rank(gradient, 1, "backprop_val_grad", call->status));
    TRY(tensor_check_rank(all, 2, "input_indices", call->status));
    int64_t count = all->shape.dims[0], rank = all->shape.dims[1], found = 0;
    TRY(check_shape(start, SHAPE(rank), "input_start", call->status));
    TRY(check_shape(kept, SHAPE(gradient->count, rank), "output_indices", call->status));
    int64_t *picked = call_scratch(call, count, sizeof *picked);
    if (!picked)
        return -1;
    const int64_t *from = all->data, *to = kept->data, *offset = start->data;
    for (int64_t i = 0; i < count; i++) {
        bool same = found < gradient->count;
        for (int64_t axis = 0; same && axis < rank; axis++)
            same = from[i * rank + axis] == to[found * rank + axis] + offset[axis];
        picked[i] = same ? found++ : ROW_NONE;
    }
    if (found < gradient->count)
        return status_set(call->status, STATUS_INTERNAL, "Entry %" PRId64 " of the slice is not in its input", found);
    return call_output_picked(call, 0, gradient, picked, count);
}

#define RESULT "output_indices: int64, output_values: T, output_shape: int64"

/* clang-format off */
OP_TABLE(
    {"SparseReorder", "input_indices: int64, input_values: T, input_shape: int64 -> output_indices: int64, "
     "output_values: T", .cpu = reorder_cpu},
    {"SparseReshape", "input_indices: int64, input_shape: int64, new_shape: int64 -> output_indices: int64, "
     "output_shape: int64", .cpu = reshape_cpu},
    {"SparseConcat", "indices: N * int64, values: N * T, shapes: N * int64 -> " RESULT, "concat_dim: int",
     OP_STATE(int64_t, concat_init), .cpu = concat_cpu},
    {"SparseSplit", "split_dim: int64, indices: int64, values: T, shape: int64 -> output_indices: num_split * int64, "
     "output_values: num_split * T, output_shape: num_split * int64", .cpu = split_cpu},
    {"SparseSlice", "indices: int64, values: T, shape: int64, start: int64, size: int64 -> " RESULT, .cpu = slice_cpu},
    {"SparseSliceGrad", "backprop_val_grad: T, input_indices: int64, input_start: int64, output_indices: int64 -> "
     "val_grad: T", .types = TYPES_NUMBER, .cpu = slice_grad_cpu},
);
/* clang-format on */
