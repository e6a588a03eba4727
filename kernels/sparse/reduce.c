/* Sums, maxima and softmax over the entries of a sparse tensor. Absent entries take no part. */
#include <math.h>

#include "kernels/array/scatter.h"
#include "kernels/reduce/fold-segments.h"
#include "kernels/sparse/groups.h"
#include "kernels/sparse/sparse.h"

static int reduce_init(const OpNode *node, void *state, Status *status) {
    *(bool *)state = attr_bool(node, "keep_dims");
    return 0;
}

/* Gives each entry the coordinates, and the tensor the shape, that it has in the result. */
static int project(Call *call, Sparse *sparse) {
    const Tensor *axes = call->in[3];
    int rank = sparse->shape.rank, sources[SHAPE_MAX_RANK] = {0};
    if (axes->shape.rank > 1)
        return tensor_check_rank(axes, 1, "reduction_axes", call->status);
    unsigned reduced = 0;
    for (int64_t i = 0; i < axes->count; i++) {
        int64_t axis = tensor_index(axes, i);
        if (axis < -rank || axis >= rank)
            return call_invalid(call, "Invalid reduction dimension %" PRId64 " for a rank of %d", axis, rank);
        reduced |= 1U << (axis < 0 ? axis + rank : axis);
    }
    Shape shape = {0};
    for (int axis = 0; axis < rank; axis++) {
        bool kept = !(reduced >> axis & 1);
        sources[shape.rank] = kept ? axis : -1;
        shape.dims[shape.rank] = kept ? sparse->shape.dims[axis] : 1;
        shape.rank += kept || *(bool *)call->state;
    }
    int64_t *indices = call_scratch(call, sparse->count, shape.rank * sizeof *indices);
    if (!indices)
        return -1;
    for (int64_t i = 0; i < sparse->count; i++)
        for (int axis = 0; axis < shape.rank; axis++)
            indices[i * shape.rank + axis] = sources[axis] < 0 ? 0 : sparse_entry(sparse, i)[sources[axis]];
    sparse->indices = indices;
    sparse->shape = shape;
    return 0;
}

/* An element that no entry reaches is 0. */
static int fold_into(Call *call, Tensor *out, const Tensor *values, const int64_t *targets) {
    SegmentFold job = {*(const Formula *)call->kernel->op->variant,
                       elements_working_type(out->dtype),
                       1,
                       values->count,
                       .targets = targets,
                       .out_rows = out->count};
    if (!(job.in = fold_input(call, values, job.dtype)) || !(job.out = fold_buffer(call, out, job.dtype)))
        return -1;
    size_t size = dtype_size(job.dtype);
    memset(job.out, 0, out->count * size);
    for (int64_t i = 0; job.fold == FORMULA_MAX && i < job.count; i++)
        copy_item(elements_at(job.out, job.dtype, targets[i]), elements_at(job.in, job.dtype, i), size);
    fold_segments(&job);
    fold_store(out, job.dtype, job.out);
    return 0;
}

static int reduce_to_dense(Call *call, const Sparse *sparse) {
    int64_t *targets = call_scratch(call, sparse->count, sizeof *targets);
    if (!targets || !call_output(call, 0, &sparse->shape))
        return -1;
    if (sparse_check_bounds(sparse, call->status) < 0) {
        call->status->code = STATUS_INTERNAL; /* As in TensorFlow. */
        return -1;
    }
    for (int64_t i = 0; i < sparse->count; i++) {
        targets[i] = 0;
        for (int axis = 0; axis < sparse->shape.rank; axis++)
            targets[i] = targets[i] * sparse->shape.dims[axis] + sparse_entry(sparse, i)[axis];
    }
    return fold_into(call, call->out[0], sparse->values, targets);
}

static int reduce_cpu(Call *call) {
    Sparse sparse;
    TRY(sparse_read(call, call->in, &sparse));
    TRY(shape_count(&sparse.shape, call->status));
    TRY(project(call, &sparse));
    if (call->n_out == 1)
        return reduce_to_dense(call, &sparse);
    Groups groups;
    int rank = sparse.shape.rank;
    TRY(group_rows(call, sparse.indices, sparse.count, rank, rank, &groups));
    const int64_t *targets = groups_of_rows(call, &groups);
    int64_t *indices = targets ? call_output_indices(call, 0, groups.count, rank) : NULL;
    if (!indices || !call_output(call, 1, SHAPE(groups.count)))
        return -1;
    for (int64_t i = 0; i < groups.count; i++)
        copy_coordinates(indices + i * rank, sparse_entry(&sparse, groups.order[groups.starts[i]]), rank);
    TRY(fold_into(call, call->out[1], sparse.values, targets));
    return call_output_dense_shape(call, 2, &sparse.shape);
}

/* As in TensorFlow, the results are in row-major order even if the entries are not. */
static int softmax_cpu(Call *call) {
    Sparse sparse;
    Groups rows;
    TRY(sparse_read(call, call->in, &sparse));
    TRY(shape_count(&sparse.shape, call->status));
    if (sparse.shape.rank < 2)
        return call_invalid(call, "The input needs rank >= 2, but has shape %s", SHAPE_TEXT(&sparse.shape));
    TRY(group_rows(call, sparse.indices, sparse.count, sparse.shape.rank, sparse.shape.rank - 1, &rows));
    TRY(call_output_picked(call, 0, sparse.values, rows.order, sparse.count));
    double *values = (double *)fold_input(call, call->out[0], DT_DOUBLE);
    if (!values)
        return -1;
    for (const int64_t *row = rows.starts; row < rows.starts + rows.count; row++) {
        double largest = -INFINITY;
        for (int64_t i = row[0]; i < row[1]; i++)
            largest = MAX(largest, values[i]);
        for (int64_t i = row[0]; i < row[1]; i++)
            values[i] -= largest;
    }
    elements_apply(FORMULA_EXP, DT_DOUBLE, values, values, values, sparse.count);
    for (const int64_t *row = rows.starts; row < rows.starts + rows.count; row++) {
        double sum = 0;
        for (int64_t i = row[0]; i < row[1]; i++)
            sum += values[i];
        for (int64_t i = row[0]; i < row[1]; i++)
            values[i] /= sum;
    }
    fold_store(call->out[0], DT_DOUBLE, values);
    return 0;
}

/* clang-format off */
#define REDUCE(formula, allowed, outputs) \
    "input_indices: int64, input_values: T, input_shape: int64, reduction_axes: int32 -> " outputs, \
    "keep_dims: bool = false", allowed, .variant = COMBINE(formula), OP_STATE(bool, reduce_init), .cpu = reduce_cpu
#define SPARSE_RESULT "output_indices: int64, output_values: T, output_shape: int64"

OP_TABLE(
    {"SparseReduceSum", REDUCE(ADD, TYPES_NUMBER, "output: T")},
    {"SparseReduceMax", REDUCE(MAX, TYPES_REAL, "output: T")},
    {"SparseReduceSumSparse", REDUCE(ADD, TYPES_NUMBER, SPARSE_RESULT)},
    {"SparseReduceMaxSparse", REDUCE(MAX, TYPES_REAL, SPARSE_RESULT)},
    {"SparseSoftmax", "sp_indices: int64, sp_values: T, sp_shape: int64 -> output: T", .types = TYPES_FLOAT,
     .cpu = softmax_cpu},
);
/* clang-format on */
