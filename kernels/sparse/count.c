/* Counting the values in each row of a dense, sparse or ragged tensor, into dense bins or a sparse tensor. */
#include "kernels/parallel.h"
#include "kernels/ragged/ragged.h"
#include "kernels/reduce/fold-segments.h"
#include "kernels/sparse/groups.h"
#include "kernels/sparse/sparse.h"

typedef struct Counted {
    const Tensor *values;
    int64_t rows;
    const int64_t *row_ids; /* That of value i is at i * stride. NULL if the input is one vector. */
    int stride;
} Counted;

typedef int (*ReadCounted)(Call *call, Counted *ret);

typedef struct CountOp {
    bool binary;
    int64_t min_length, max_length;
} CountOp;

static int count_init(const OpNode *node, void *state, Status *status) {
    CountOp *op = state;
    op->binary = attr_bool(node, "binary_output");
    if (node->n_outputs == 1)
        return 0;
    op->min_length = attr_int(node, "minlength");
    op->max_length = attr_int(node, "maxlength");
    if (!dtype_in(node->output_types[1], TYPES_REAL))
        return status_invalid(status, "Counts cannot be of type %s", dtype_name(node->output_types[1]));
    return 0;
}

static int read_dense(Call *call, Counted *ret) {
    const Tensor *values = call->in[0];
    *ret = (Counted){values, 1};
    if (values->shape.rank == 1)
        return 0;
    if (values->shape.rank != 2 || values->shape.dims[0] == 0)
        return call_invalid(call, "The values must be a vector or a matrix with some rows, but have shape %s",
                            SHAPE_TEXT(&values->shape));
    int64_t *ids = call_scratch(call, values->count, sizeof *ids);
    for (int64_t i = 0; ids && i < values->count; i++)
        ids[i] = i / values->shape.dims[1];
    *ret = (Counted){values, values->shape.dims[0], ids, 1};
    return ids ? 0 : -1;
}

static int read_sparse(Call *call, Counted *ret) {
    Sparse sparse;
    TRY(sparse_read(call, call->in, &sparse));
    TRY(sparse_check_bounds(&sparse, call->status));
    int rank = sparse.shape.rank;
    *ret =
        rank == 1 ? (Counted){sparse.values, 1} : (Counted){sparse.values, sparse.shape.dims[0], sparse.indices, rank};
    return rank > 0 ? 0 : call_invalid(call, "The dense shape must have at least 1 dimension");
}

static int read_ragged(Call *call, Counted *ret) {
    const Tensor *values = call->in[1];
    const int64_t *splits = ragged_read_splits(call, call->in[0], values->count, SPLITS_COVER_ALL);
    int64_t *ids = splits ? call_scratch(call, values->count, sizeof *ids) : NULL;
    if (!ids)
        return -1;
    *ret = (Counted){values, call->in[0]->count - 1, ids, 1};
    for (int64_t row = 0; row < ret->rows; row++)
        for (int64_t i = splits[row]; i < splits[row + 1]; i++)
            ids[i] = row;
    return 0;
}

static int read_input(Call *call, Counted *ret) {
    TRY((*(const ReadCounted *)call->kernel->op->variant)(call, ret));
    const Tensor *values = ret->values, *weights = call->in[call->n_in - 1];
    /* As in TensorFlow, the bins of a sparse matrix pass over negative values, which often stand for padding. */
    bool allows_negative = call->n_out == 1 && ret->stride > 1;
    if (!allows_negative && elements_any_negative(values->dtype, values->data, values->count))
        return call_invalid(call, "The values to count must be non-negative");
    bool fits = weights->count == 0 || (call->n_out == 1 && weights->count == values->count);
    return fits ? 0 : check_shape(weights, &values->shape, "weights", call->status);
}

static int64_t row_of(const Counted *counted, int64_t index) {
    return counted->row_ids ? counted->row_ids[index * counted->stride] : 0;
}

/* `bins` has the element of `out` for each value, or ROW_NONE. */
static int tally(Call *call, Tensor *out, const int64_t *bins, int64_t count) {
    const Tensor *weights = call->in[call->n_in - 1];
    bool binary = ((CountOp *)call->state)->binary, weighted = weights->count > 0 && !binary;
    SegmentFold job = {FORMULA_ADD,           elements_working_type(out->dtype), 1, count, .targets = bins,
                       .out_rows = out->count};
    size_t size = dtype_size(job.dtype);
    if (!(job.in = weighted ? fold_input(call, weights, job.dtype) : call_scratch(call, count + 1, size)) ||
        !(job.out = fold_buffer(call, out, job.dtype)))
        return -1;
    memset(job.out, 0, out->count * size);
    if (!weighted)
        fold_fill_identity(FORMULA_MUL, false, job.dtype, (void *)job.in, count);
    for (int64_t i = 0; binary && i < count; i++)
        if (bins[i] != ROW_NONE)
            copy_item(elements_at(job.out, job.dtype, bins[i]), job.in, size);
    if (!binary)
        fold_segments(&job);
    fold_store(out, job.dtype, job.out);
    return 0;
}

typedef struct Binning {
    const Counted *counted;
    int64_t size, *bins;
} Binning;

static void find_bins(void *context, int64_t begin, int64_t end) {
    const Binning binning = *(Binning *)context;
    const Counted counted = *binning.counted;
    for (int64_t i = begin; i < end; i++) {
        int64_t value = tensor_index(counted.values, i);
        binning.bins[i] = value >= 0 && value < binning.size ? row_of(&counted, i) * binning.size + value : ROW_NONE;
    }
}

static int bincount_cpu(Call *call) {
    Counted counted;
    int64_t size;
    TRY(read_integer_scalar(call, call->in[call->n_in - 2], "size", &size));
    if (size < 0)
        return call_invalid(call, "size (%" PRId64 ") must be non-negative", size);
    TRY(read_input(call, &counted));
    int64_t count = counted.values->count;
    Binning binning = {&counted, size, call_scratch(call, count, sizeof(int64_t))};
    if (!binning.bins || !call_output(call, 0, counted.row_ids ? SHAPE(counted.rows, size) : SHAPE(size)))
        return -1;
    parallel_for(count, 1, find_bins, &binning);
    return tally(call, call->out[0], binning.bins, count);
}

static int count_cpu(Call *call) {
    const CountOp *op = call->state;
    Counted counted;
    TRY(read_input(call, &counted));
    if (counted.rows == 0)
        return call_invalid(call, "There must be at least 1 row to count in");
    int64_t count = counted.values->count, largest = 0, *pairs = call_scratch(call, count, 2 * sizeof *pairs);
    if (!pairs)
        return -1;
    bool any_dropped = false;
    for (int64_t i = 0; i < count; i++) {
        int64_t value = tensor_index(counted.values, i);
        bool dropped = op->max_length >= 0 && value >= op->max_length;
        /* The dropped values make one group, after all the others. */
        pairs[2 * i] = dropped ? counted.rows : row_of(&counted, i);
        pairs[2 * i + 1] = dropped ? 0 : value;
        largest = MAX(largest, value);
        any_dropped |= dropped;
    }
    Groups groups;
    TRY(group_rows(call, pairs, count, 2, 2, &groups));
    int rank = counted.row_ids ? 2 : 1;
    int64_t kept = groups.count - any_dropped, *bins = (int64_t *)groups_of_rows(call, &groups);
    int64_t *indices = bins ? call_output_indices(call, 0, kept, rank) : NULL;
    if (!indices || !call_output(call, 1, SHAPE(kept)))
        return -1;
    for (int64_t i = 0; i < kept; i++)
        copy_coordinates(indices + i * rank, pairs + 2 * groups.order[groups.starts[i]] + 2 - rank, rank);
    for (int64_t i = groups.starts[kept]; i < count; i++)
        bins[groups.order[i]] = ROW_NONE;
    TRY(tally(call, call->out[1], bins, count));
    int64_t length = op->max_length >= 0 ? op->max_length : MAX(largest + 1, op->min_length);
    return call_output_dense_shape(call, 2, rank == 2 ? SHAPE(counted.rows, length) : SHAPE(length));
}

/* clang-format off */
#define READS(reader) .variant = &(const ReadCounted){reader}, OP_STATE(CountOp, count_init)
#define BINS ", size: Tidx, weights: T -> output: T", "Tidx: index; binary_output: bool = false", TYPES_NUMBER, \
    .cpu = bincount_cpu
#define COUNTS ", weights: output_type -> output_indices: int64, output_values: output_type, " \
    "output_dense_shape: int64", "T: index; minlength: int = -1; maxlength: int = -1; binary_output: bool", \
    .cpu = count_cpu

OP_TABLE(
    {"SparseBincount", "indices: int64, values: Tidx, dense_shape: int64" BINS, READS(read_sparse)},
    {"RaggedBincount", "splits: int64, values: Tidx" BINS, READS(read_ragged)},
    {"DenseCountSparseOutput", "values: T" COUNTS, READS(read_dense)},
    {"SparseCountSparseOutput", "indices: int64, values: T, dense_shape: int64" COUNTS, READS(read_sparse)},
    {"RaggedCountSparseOutput", "splits: int64, values: T" COUNTS, READS(read_ragged)},
);
/* clang-format on */
