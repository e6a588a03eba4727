#include "kernels/sparse/sparse.h"

#include "kernels/reduce/fold.h"

static int check_sizes(int64_t a, int64_t b, const char *what, Status *status) {
    if (a != b)
        return status_invalid(status, "%s do not match. Dimensions %" PRId64 " and %" PRId64 " are not compatible",
                              what, a, b);
    return 0;
}

int sparse_read(Call *call, Tensor *const *parts, Sparse *ret) {
    const Tensor *indices = parts[0];
    Sparse sparse = {.values = parts[1]};
    TRY(tensor_check_rank(indices, 2, "The indices of a sparse tensor", call->status));
    TRY(tensor_check_rank(sparse.values, 1, "The values of a sparse tensor", call->status));
    TRY(tensor_to_shape(parts[2], &sparse.shape, call->status));
    sparse.count = indices->shape.dims[0];
    TRY(check_sizes(sparse.count, sparse.values->count, "Number of elements in indices and values", call->status));
    TRY(check_sizes(indices->shape.dims[1], sparse.shape.rank, "Index rank (columns) and shape rank (entries)",
                    call->status));
    for (int i = 0; i < sparse.shape.rank; i++)
        if (sparse.shape.dims[i] < 0)
            return call_invalid(call, "Dimension %" PRId64 " of a sparse tensor must be >= 0", sparse.shape.dims[i]);
    if (!(sparse.indices = read_integers(call, indices, "indices")))
        return -1;
    *ret = sparse;
    return 0;
}

static int bad_entry(const Sparse *sparse, int64_t entry, const char *problem, const char *detail, Status *status) {
    g_autoptr(GString) text = g_string_new("");
    for (int axis = 0; axis < sparse->shape.rank; axis++)
        g_string_append_printf(text, "%s%" PRId64, axis ? "," : "", sparse_entry(sparse, entry)[axis]);
    return status_invalid(status, "indices[%" PRId64 "] = [%s] is %s%s", entry, text->str, problem, detail);
}

int sparse_check_bounds(const Sparse *sparse, Status *status) {
    for (int64_t i = 0; i < sparse->count; i++)
        for (int axis = 0; axis < sparse->shape.rank; axis++)
            if ((uint64_t)sparse_entry(sparse, i)[axis] >= (uint64_t)sparse->shape.dims[axis])
                return bad_entry(sparse, i, "out of bounds: need 0 <= index < ", SHAPE_TEXT(&sparse->shape), status);
    return 0;
}

int sparse_check_canonical(const Sparse *sparse, Status *status) {
    TRY(sparse_check_bounds(sparse, status));
    for (int64_t i = 1; i < sparse->count; i++) {
        int order = compare_coordinates(sparse_entry(sparse, i - 1), sparse_entry(sparse, i), sparse->shape.rank);
        if (order >= 0)
            return bad_entry(sparse, i, order ? "out of order" : "repeated",
                             order ? "; tf.sparse.reorder sorts them" : "", status);
    }
    return 0;
}

int call_output_dense_shape(Call *call, int index, const Shape *shape) {
    if (!call_output(call, index, SHAPE(shape->rank)))
        return -1;
    copy_coordinates(call->out[index]->data, shape->dims, shape->rank);
    return 0;
}

int call_output_picked(Call *call, int index, const Tensor *vector, const int64_t *picked, int64_t count) {
    if (!call_output(call, index, SHAPE(count)))
        return -1;
    rows_gather(call->out[index], vector, &(Rows){picked, count, 1});
    return 0;
}

int64_t *call_output_entries(Call *call, int indices_index, int values_index, const Sparse *sparse,
                             const int64_t *picked, int64_t count) {
    int rank = sparse->shape.rank;
    int64_t *indices = call_output_indices(call, indices_index, count, rank);
    if (!indices || call_output_picked(call, values_index, sparse->values, picked, count) < 0)
        return NULL;
    for (int64_t i = 0; i < count; i++)
        copy_coordinates(indices + i * rank, sparse_entry(sparse, picked[i]), rank);
    return indices;
}
