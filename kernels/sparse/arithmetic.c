/* Elementwise arithmetic between a sparse tensor and another, sparse or dense, and writing one over a dense one. */
#include <complex.h>
#include <math.h>

#include "kernels/array/region.h"
#include "kernels/array/scatter.h"
#include "kernels/reduce/fold.h"
#include "kernels/sparse/sparse.h"

static Formula formula_of(const Call *call) {
    return *(const Formula *)call->kernel->op->variant;
}

/* For each entry of either of two ordered lists, its number in each, or ROW_NONE. */
typedef struct Union {
    int64_t count, *sources[2];
} Union;

static int unite(Call *call, const Sparse *a, const Sparse *b, Union *ret) {
    int64_t *in_a = call_scratch(call, a->count + b->count, 2 * sizeof *in_a), count = 0;
    if (!in_a)
        return -1;
    int64_t *in_b = in_a + a->count + b->count;
    for (int64_t i = 0, j = 0; i < a->count || j < b->count; count++) {
        int order = i == a->count   ? 1
                    : j == b->count ? -1
                                    : compare_coordinates(sparse_entry(a, i), sparse_entry(b, j), a->shape.rank);
        in_a[count] = order <= 0 ? i++ : ROW_NONE;
        in_b[count] = order >= 0 ? j++ : ROW_NONE;
    }
    *ret = (Union){count, {in_a, in_b}};
    return 0;
}

static int output_combined(Call *call, const Sparse *a, const Sparse *b, const Union *both) {
    TRY(call_output_picked(call, 1, a->values, both->sources[0], both->count));
    Tensor *out = call->out[1];
    _cleanup_(tensor_unrefp) Tensor *other = tensor_new(out->dtype, &out->shape, call->status);
    if (!other)
        return -1;
    rows_gather(other, b->values, &(Rows){both->sources[1], both->count, 1});
    elements_apply(formula_of(call), out->dtype, out->data, out->data, other->data, out->count);
    return 0;
}

/* Drops the sums of two entries whose magnitude is below the threshold. Like TensorFlow, it counts NaN as below. */
static int drop_small_sums(Call *call, Union *both) {
    const Tensor *given = call->in[6];
    Tensor *sums = call->out[1];
    double threshold;
    TRY(tensor_check_rank(given, 0, "thresh", call->status));
    if (!dtype_in(given->dtype, TYPES_REAL))
        return call_invalid(call, "thresh must be real, not %s", dtype_name(given->dtype));
    elements_convert(DT_DOUBLE, &threshold, given->dtype, given->data, 1);
    bool is_complex = dtype_in(sums->dtype, TYPES_COMPLEX);
    DType wide_type = is_complex ? DT_COMPLEX128 : DT_DOUBLE;
    void *wide = call_scratch(call, both->count, dtype_size(wide_type));
    if (!wide)
        return -1;
    elements_convert(wide_type, wide, sums->dtype, sums->data, both->count);
    int64_t kept = 0;
    for (int64_t i = 0; i < both->count; i++) {
        double magnitude = is_complex ? cabs(((double complex *)wide)[i]) : fabs(((double *)wide)[i]);
        if (!(magnitude >= threshold) && both->sources[0][i] != ROW_NONE && both->sources[1][i] != ROW_NONE)
            continue;
        if (kept < i) {
            both->sources[0][kept] = both->sources[0][i];
            both->sources[1][kept] = both->sources[1][i];
            copy_item(element_at(sums, kept), element_at(sums, i), dtype_size(sums->dtype));
        }
        kept++;
    }
    both->count = sums->count = sums->shape.dims[0] = kept;
    return 0;
}

static int sparse_sparse_cpu(Call *call) {
    Sparse a, b;
    Union both;
    TRY(sparse_read(call, call->in, &a));
    TRY(sparse_read(call, call->in + 3, &b));
    int rank = a.shape.rank;
    if (!shape_equal(&a.shape, &b.shape))
        return call_invalid(call, "%s: they are %s and %s",
                            rank == b.shape.rank ? "Operands' shapes do not match"
                                                 : "Operands do not have the same ranks",
                            SHAPE_TEXT(&a.shape), SHAPE_TEXT(&b.shape));
    if (rank == 0)
        return call_invalid(call, "The operands must not be scalars");
    TRY(unite(call, &a, &b, &both));
    TRY(output_combined(call, &a, &b, &both));
    if (formula_of(call) == FORMULA_ADD) {
        TRY(drop_small_sums(call, &both));
        call_forward(call, 2, call->in[2]);
    }
    int64_t *indices = call_output_indices(call, 0, both.count, rank);
    for (int64_t i = 0; indices && i < both.count; i++) {
        bool from_b = both.sources[0][i] == ROW_NONE;
        copy_coordinates(indices + i * rank, sparse_entry(from_b ? &b : &a, both.sources[from_b][i]), rank);
    }
    return indices ? 0 : -1;
}

static int read_indices(Call *call, int index, Sparse *ret) {
    const Tensor *indices = call->in[index];
    TRY(tensor_check_rank(indices, 2, "indices", call->status));
    int64_t rank = indices->shape.dims[1];
    if (rank < 1 || rank > SHAPE_MAX_RANK || rank != call->in[1]->shape.dims[1])
        return call_invalid(call, "All indices need the same number of coordinates, from 1 to %d", SHAPE_MAX_RANK);
    *ret = (Sparse){indices->shape.dims[0], indices->data, .shape = {(int)rank}};
    return 0;
}

static int add_grad_cpu(Call *call) {
    Sparse operands[2], sum;
    TRY(read_indices(call, 1, &operands[0]));
    TRY(read_indices(call, 2, &operands[1]));
    TRY(read_indices(call, 3, &sum));
    TRY(check_shape(call->in[0], SHAPE(sum.count), "backprop_val_grad", call->status));
    for (int i = 0; i < 2; i++) {
        Union both;
        TRY(unite(call, &operands[i], &sum, &both));
        for (int64_t j = 0; j < both.count; j++)
            if (both.sources[0][j] != ROW_NONE)
                both.sources[1][both.sources[0][j]] = both.sources[1][j];
        TRY(call_output_picked(call, i, call->in[0], both.sources[1], operands[i].count));
    }
    return 0;
}

/* Where each entry lies in a dense tensor that broadcasts to the sparse one's shape. */
static const int64_t *dense_positions(Call *call, const Sparse *sparse, const Shape *dense) {
    int64_t *positions = call_scratch(call, sparse->count, sizeof *positions), strides[SHAPE_MAX_RANK] = {0};
    if (!positions)
        return NULL;
    if (sparse_check_bounds(sparse, call->status) < 0) {
        status_prefix(call->status, "The sparse operand has an invalid index");
        return NULL;
    }
    int rank = sparse->shape.rank, missing = rank - dense->rank;
    for (int axis = 0; axis < dense->rank; axis++)
        strides[missing + axis] = dense->dims[axis] == 1 ? 0 : shape_product(dense, axis + 1, dense->rank);
    for (int64_t i = 0; i < sparse->count; i++) {
        int64_t position = 0;
        for (int axis = 0; axis < rank; axis++)
            position += sparse_entry(sparse, i)[axis] * strides[axis];
        positions[i] = position;
    }
    return positions;
}

static int sparse_dense_cpu(Call *call) {
    Sparse sparse;
    TRY(sparse_read(call, call->in, &sparse));
    const Tensor *dense = call->in[3];
    int missing = sparse.shape.rank - dense->shape.rank;
    bool fits = missing >= 0 && sparse.shape.rank > 0;
    for (int axis = 0; fits && axis < dense->shape.rank; axis++)
        fits = dense->shape.dims[axis] == sparse.shape.dims[missing + axis] ||
               (dense->shape.dims[axis] == 1 && sparse.shape.dims[missing + axis] > 0);
    if (!fits)
        return call_invalid(call, "This op broadcasts dense to sparse only; got incompatible shapes %s and %s",
                            SHAPE_TEXT(&sparse.shape), SHAPE_TEXT(&dense->shape));
    const int64_t *positions = dense_positions(call, &sparse, &dense->shape);
    if (!positions)
        return -1;
    TRY(call_output_picked(call, 0, dense, positions, sparse.count));
    Tensor *out = call->out[0];
    if (formula_of(call) == FORMULA_DIV && dtype_in(out->dtype, TYPES_INTEGER) &&
        elements_any_zero(out->dtype, out->data, out->count))
        return call_invalid(call, "Integer division by zero");
    elements_apply(formula_of(call), out->dtype, out->data, sparse.values->data, out->data, out->count);
    return 0;
}

static int add_to_dense_cpu(Call *call) {
    Sparse sparse;
    TRY(sparse_read(call, call->in, &sparse));
    Tensor *dense = call->in[3];
    TRY(check_shape(dense, &sparse.shape, "The dense operand", call->status));
    const int64_t *positions = dense_positions(call, &sparse, &dense->shape);
    bool repeated = dense == call->in[0] || dense == call->in[1];
    Tensor *out = positions ? call_output_in_place(call, 0, &dense->shape, repeated ? 0 : 1U << 3) : NULL;
    if (!out)
        return -1;
    if (out != dense) {
        Region all;
        region_init(&all, dense);
        region_pack(out, &all);
    }
    return scatter_rows(call, out, &(Rows){positions, sparse.count, 1}, sparse.values);
}

static int to_dense_init(const OpNode *node, void *state, Status *status) {
    *(bool *)state = attr_bool(node, "validate_indices");
    return 0;
}

/* The indices may also be a vector or a scalar, and one value may serve for all. */
static int to_dense_cpu(Call *call) {
    const Tensor *indices = call->in[0];
    if (indices->shape.rank > 2)
        return tensor_check_rank(indices, 2, "sparse_indices", call->status);
    Sparse sparse = {indices->shape.rank > 0 ? indices->shape.dims[0] : 1, .values = call->in[2]};
    int64_t rank = indices->shape.rank > 1 ? indices->shape.dims[1] : 1;
    if (!shape_equal(&call->in[1]->shape, SHAPE(rank)))
        return call_invalid(call, "output_shape must be rank 1 with %" PRId64 " sizes, but has shape %s", rank,
                            SHAPE_TEXT(&call->in[1]->shape));
    if (sparse.values->shape.rank > 0 && !shape_equal(&sparse.values->shape, SHAPE(sparse.count)))
        return call_invalid(call, "sparse_values has incorrect shape %s, should be [] or [%" PRId64 "]",
                            SHAPE_TEXT(&sparse.values->shape), sparse.count);
    if (call->in[3]->shape.rank > 0)
        return call_invalid(call, "default_value should be a scalar, but has shape %s",
                            SHAPE_TEXT(&call->in[3]->shape));
    TRY(tensor_to_shape(call->in[1], &sparse.shape, call->status));
    if (!call_output(call, 0, &sparse.shape) || !(sparse.indices = read_integers(call, indices, "sparse_indices")))
        return -1;
    const int64_t *positions = dense_positions(call, &sparse, &sparse.shape);
    if (!positions)
        return -1;
    for (int64_t i = 1; *(bool *)call->state && i < sparse.count; i++)
        if (positions[i] <= positions[i - 1])
            TRY(sparse_check_canonical(&sparse, call->status));
    tensor_fill(call->out[0], call->in[3]->data);
    size_t size = dtype_size(sparse.values->dtype), step = sparse.values->shape.rank > 0 ? size : 0;
    char *dense = call->out[0]->data, *values = sparse.values->data;
    for (int64_t i = 0; i < sparse.count; i++)
        copy_item(dense + positions[i] * size, values + i * step, size);
    return 0;
}

#define TWO_SPARSE "a_indices: int64, a_values: T, a_shape: int64, b_indices: int64, b_values: T, b_shape: int64"
#define EXTREME(formula) \
    TWO_SPARSE " -> output_indices: int64, output_values: T", .types = TYPES_REAL, .variant = COMBINE(formula), \
                                                              .cpu = sparse_sparse_cpu
#define WITH_DENSE(formula) \
    "sp_indices: int64, sp_values: T, sp_shape: int64, dense: T -> output: T", \
        .types = TYPES_NUMBER, .variant = COMBINE(formula), .cpu = sparse_dense_cpu

/* clang-format off */
OP_TABLE(
    {"SparseAdd", TWO_SPARSE ", thresh: Treal -> sum_indices: int64, sum_values: T, sum_shape: int64",
     .types = TYPES_NUMBER, .variant = COMBINE(ADD), .cpu = sparse_sparse_cpu},
    {"SparseAddGrad", "backprop_val_grad: T, a_indices: int64, b_indices: int64, sum_indices: int64 -> a_val_grad: T, "
     "b_val_grad: T", .types = TYPES_NUMBER, .cpu = add_grad_cpu},
    {"SparseSparseMinimum", EXTREME(MIN)},
    {"SparseSparseMaximum", EXTREME(MAX)},
    {"SparseDenseCwiseAdd", WITH_DENSE(ADD)},
    {"SparseDenseCwiseMul", WITH_DENSE(MUL)},
    {"SparseDenseCwiseDiv", WITH_DENSE(DIV)},
    {"SparseTensorDenseAdd", "a_indices: Tindices, a_values: T, a_shape: Tindices, b: T -> output: T",
     "Tindices: index", .types = TYPES_NUMBER, .variant = COMBINE(ADD), .cpu = add_to_dense_cpu},
    {"SparseToDense", "sparse_indices: Tindices, output_shape: Tindices, sparse_values: T, default_value: T -> "
     "dense: T", "validate_indices: bool = true; Tindices: index", OP_STATE(bool, to_dense_init), .cpu = to_dense_cpu},
);
/* clang-format on */
