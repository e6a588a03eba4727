/* The ops that fold the rows of each segment: unsorted, sorted, and sorted with a choice of rows. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/array/region.h"
#include "kernels/gpu/map.h"
#include "kernels/reduce/fold-segments.h"

typedef enum Divisor { BY_NOTHING, BY_SIZE, BY_ROOT_OF_SIZE } Divisor;

typedef struct SegmentRule {
    Formula fold;
    Divisor divisor;
} SegmentRule;

static int check_range(Call *call, const char *what, const int64_t *values, int64_t count, int64_t end) {
    for (int64_t i = 0; i < count; i++)
        if (values[i] < 0 || values[i] >= end)
            return call_invalid(call, "%s %" PRId64 " out of range [0, %" PRId64 ") at position %" PRId64, what,
                                values[i], end, i);
    return 0;
}

static int read_row_count(Call *call, const Tensor *tensor, const char *what, int64_t *ret) {
    TRY(read_integer_scalar(call, tensor, what, ret));
    return *ret < 0 ? call_invalid(call, "%s is %" PRId64 ", but must not be negative", what, *ret) : 0;
}

static const int64_t *read_vector(Call *call, const Tensor *tensor, const char *what, int64_t length) {
    if (tensor_check_rank(tensor, 1, what, call->status) < 0)
        return NULL;
    if (tensor->count == length)
        return read_integers(call, tensor, what);
    call_invalid(call, "%s should be the same size as what it goes with, %" PRId64 ", but has %" PRId64 " entries",
                 what, length, tensor->count);
    return NULL;
}

static int check_has_rows(Call *call) {
    return call->in[0]->shape.rank > 0 ? 0 : call_invalid(call, "The data must be at least rank 1, but is a scalar");
}

/* The number of segments that sorted ids reach. */
static int64_t count_sorted_segments(Call *call, const int64_t *ids, int64_t count) {
    if (count == 0)
        return 0;
    int64_t lower_end = MIN(ids[0], ids[count - 1]);
    if (lower_end < 0)
        return call_invalid(call, "The segment ids must be >= 0, but one is %" PRId64, lower_end);
    for (int64_t i = 1; i < count; i++)
        if (ids[i] < ids[i - 1])
            return call_invalid(call, "The segment ids are not increasing: %" PRId64 " follows %" PRId64, ids[i],
                                ids[i - 1]);
    TRY(check_range(call, "Segment id", ids, count, INT64_MAX));
    return ids[count - 1] + 1;
}

static int64_t *segment_sizes(Call *call, const int64_t *ids, int64_t count, int64_t segments) {
    int64_t *sizes = call_scratch(call, segments, sizeof *sizes);
    if (!sizes)
        return NULL;
    memset(sizes, 0, segments * sizeof *sizes);
    for (int64_t i = 0; i < count; i++)
        sizes[ids[i]]++;
    return sizes;
}

/* Divides each row by a function of the number of times that `ids` names it. */
static int divide_rows(Call *call, const SegmentFold *job, void *data, int64_t rows, const int64_t *ids) {
    const SegmentRule *rule = call->kernel->op->variant;
    const int64_t *sizes = segment_sizes(call, ids, job->count, rows);
    if (!sizes)
        return -1;
    for (int64_t row = 0; row < rows; row++)
        if (sizes[row] > 1)
            fold_divide(job->dtype, elements_at(data, job->dtype, row * job->width), job->width,
                        rule->divisor == BY_SIZE ? (double)sizes[row] : sqrt((double)sizes[row]));
    return 0;
}

/* The same for a tensor on a GPU, into another or itself. */
static int divide_rows_on_gpu(Call *call, const SegmentFold *job, Tensor *to, const Tensor *from, const int64_t *ids) {
    const SegmentRule *rule = call->kernel->op->variant;
    int64_t rows = from->shape.dims[0];
    const int64_t *sizes = segment_sizes(call, ids, job->count, rows);
    _cleanup_(tensor_unrefp) Tensor *divisors = sizes ? tensor_new(DT_DOUBLE, SHAPE(rows, 1), call->status) : NULL;
    if (!divisors)
        return -1;
    for (int64_t row = 0; row < rows; row++) {
        double size = (double)MAX(sizes[row], 1);
        ((double *)divisors->data)[row] = rule->divisor == BY_SIZE ? size : sqrt(size);
    }
    const Shape *matrix = SHAPE(rows, job->width);
    MAP(to->gpu, "v0 = v1 / v2;", {to, MAP_WRITE, .shape = matrix}, {from, MAP_READ, .shape = matrix},
        {divisors, MAP_READ, job->dtype});
    return 0;
}

/* Output 0 is on a GPU. */
static void fold_on_gpu(Call *call, const SegmentFold *job, const Tensor *data) {
    Tensor *output = call->out[0];
    Tile identity;
    fold_fill_identity(job->fold, true, output->dtype, &identity, 1);
    tensor_fill(output, &identity);
    g_autofree char *statement = statement_combine(job->fold, output->dtype);
    gpu_map_rows(output->gpu, statement, (MapOperand[]){{output, MAP_UPDATE}, {data, MAP_READ}}, 2,
                 &(RowList){job->targets, job->sources, job->count, job->width});
}

/* Allocates output 0, with rows shaped like the axes of input 0 from `first_axis` on, and completes the job. */
static int prepare(Call *call, SegmentFold *job, int first_axis) {
    const Tensor *data = call->in[0];
    Shape shape = {1, {job->out_rows}};
    TRY(shape_extend(&shape, &data->shape, first_axis, data->shape.rank, call->status));
    job->fold = ((const SegmentRule *)call->kernel->op->variant)->fold;
    job->dtype = elements_working_type(data->dtype);
    job->width = shape_product(&shape, 1, shape.rank);
    if (!call_output(call, 0, &shape))
        return -1;
    if (!data->gpu &&
        (!(job->in = fold_input(call, data, job->dtype)) || !(job->out = fold_buffer(call, call->out[0], job->dtype))))
        return -1;
    return 0;
}

static int unsorted_segment_cpu(Call *call) {
    const Shape *shape = &call->in[0]->shape, *ids_shape = &call->in[1]->shape;
    SegmentFold job = {.count = call->in[1]->count};
    TRY(read_row_count(call, call->in[2], "num_segments", &job.out_rows));
    if (ids_shape->rank > shape->rank || memcmp(shape->dims, ids_shape->dims, ids_shape->rank * sizeof(int64_t)) != 0)
        return call_invalid(call, "The data's shape %s does not start with that of segment_ids, %s", SHAPE_TEXT(shape),
                            SHAPE_TEXT(ids_shape));
    if (!(job.targets = read_integers(call, call->in[1], "segment_ids")))
        return -1;
    for (int64_t i = 0; i < job.count; i++)
        if (job.targets[i] >= job.out_rows)
            return call_invalid(call, "segment_ids%s = %" PRId64 " is out of range [0, %" PRId64 ")",
                                shape_format_position(ids_shape, ids_shape->rank, i).text, job.targets[i],
                                job.out_rows);
    TRY(prepare(call, &job, ids_shape->rank));
    if (call->out[0]->gpu) {
        fold_on_gpu(call, &job, call->in[0]);
        return 0;
    }

    /* An empty segment gets the furthest value of the output's own type, not of the working type. */
    Tensor *output = call->out[0];
    fold_fill_identity(job.fold, true, output->dtype, output->data, output->count);
    if (job.out != output->data)
        elements_convert(job.dtype, job.out, output->dtype, output->data, output->count);
    fold_segments(&job);
    fold_store(output, job.dtype, job.out);
    return 0;
}

static int fold_sorted(Call *call, SegmentFold *job) {
    const SegmentRule *rule = call->kernel->op->variant;
    TRY(prepare(call, job, 1));
    Tensor *output = call->out[0];
    if (output->count == 0)
        return 0;
    if (output->gpu) {
        fold_on_gpu(call, job, call->in[0]);
        return rule->divisor == BY_NOTHING ? 0 : divide_rows_on_gpu(call, job, output, output, job->targets);
    }
    /* The minimum or maximum of an empty segment is 0. */
    bool orders = job->fold == FORMULA_MIN || job->fold == FORMULA_MAX;
    fold_fill_identity(orders ? FORMULA_ADD : job->fold, false, job->dtype, job->out, output->count);
    for (int64_t i = 0; orders && i < job->count; i++)
        if (i == 0 || job->targets[i] != job->targets[i - 1])
            fold_fill_identity(job->fold, false, job->dtype,
                               elements_at(job->out, job->dtype, job->targets[i] * job->width), job->width);
    fold_segments(job);
    if (rule->divisor != BY_NOTHING)
        TRY(divide_rows(call, job, job->out, job->out_rows, job->targets));
    fold_store(output, job->dtype, job->out);
    return 0;
}

static int segment_cpu(Call *call) {
    TRY(check_has_rows(call));
    SegmentFold job = {.count = call->in[0]->shape.dims[0]};
    if (!(job.targets = read_vector(call, call->in[1], "segment_ids", job.count)))
        return -1;
    TRY(job.out_rows = count_sorted_segments(call, job.targets, job.count));
    return fold_sorted(call, &job);
}

static int read_sparse_list(Call *call, const int64_t **indices, const int64_t **ids) {
    int64_t count = call->in[1]->count;
    TRY(check_has_rows(call));
    if (!(*indices = read_vector(call, call->in[1], "indices", count)) ||
        !(*ids = read_vector(call, call->in[2], "segment_ids", count)))
        return -1;
    return 0;
}

static int sparse_segment_cpu(Call *call) {
    SegmentFold job = {.count = call->in[1]->count};
    TRY(read_sparse_list(call, &job.sources, &job.targets));
    for (int64_t i = 0, rows = call->in[0]->shape.dims[0]; i < job.count; i++)
        if (job.sources[i] < 0 || job.sources[i] >= rows)
            return call_invalid(call, "indices[%" PRId64 "] == %" PRId64 " out of range [0, %" PRId64 ")", i,
                                job.sources[i], rows);
    TRY(job.out_rows = count_sorted_segments(call, job.targets, job.count));
    if (call->n_in > 3) {
        TRY(read_row_count(call, call->in[3], "num_segments", &job.out_rows));
        if (check_range(call, "Segment id", job.targets, job.count, job.out_rows) < 0)
            return status_prefix(call->status, "The segment ids must be < num_segments");
    }
    return fold_sorted(call, &job);
}

static int compare_indices(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

/* Keeps only the output rows that the list names, and makes their numbers output 1. */
static int compact_targets(Call *call, SegmentFold *job) {
    int64_t *unique = call_scratch(call, job->count, 2 * sizeof *unique), n_unique = 0;
    if (!unique)
        return -1;
    memcpy(unique, job->targets, job->count * sizeof *unique);
    qsort(unique, job->count, sizeof *unique, compare_indices);
    for (int64_t i = 0; i < job->count; i++)
        if (i == 0 || unique[i] != unique[n_unique - 1])
            unique[n_unique++] = unique[i];
    int64_t *positions = unique + job->count;
    for (int64_t i = 0; i < job->count; i++)
        positions[i] = (int64_t *)bsearch(&job->targets[i], unique, n_unique, sizeof *unique, compare_indices) - unique;
    job->targets = positions;
    job->out_rows = n_unique;
    if (!call_output(call, 1, SHAPE(n_unique)))
        return -1;
    fold_store(call->out[1], DT_INT64, unique);
    return 0;
}

static int spread_on_gpu(Call *call, const SegmentFold *job) {
    Tensor *gradient = call->in[0];
    bool divides = ((const SegmentRule *)call->kernel->op->variant)->divisor != BY_NOTHING && gradient->count > 0;
    _cleanup_(tensor_unrefp) Tensor *shares =
        divides ? tensor_new_on(gradient->gpu, gradient->dtype, &gradient->shape, call->status) : tensor_ref(gradient);
    if (!shares || (divides && divide_rows_on_gpu(call, job, shares, gradient, job->sources) < 0))
        return -1;
    fold_on_gpu(call, job, shares);
    return 0;
}

/* The forward op with the roles of the indices and the ids swapped. */
static int sparse_segment_grad_cpu(Call *call) {
    const SegmentRule *rule = call->kernel->op->variant;
    const Tensor *gradient = call->in[0];
    SegmentFold job = {.count = call->in[1]->count};
    TRY(read_sparse_list(call, &job.targets, &job.sources));
    TRY(read_row_count(call, call->in[3], "output_dim0", &job.out_rows));
    TRY(check_range(call, "Index", job.targets, job.count, job.out_rows));
    if (check_range(call, "Segment id", job.sources, job.count, gradient->shape.dims[0]) < 0)
        return status_prefix(call->status, "Invalid number of segments in the gradient");
    if (call->n_out > 1)
        TRY(compact_targets(call, &job));
    TRY(prepare(call, &job, 1));
    if (gradient->gpu)
        return spread_on_gpu(call, &job);
    if (rule->divisor != BY_NOTHING && gradient->count > 0) {
        void *shares = call_scratch(call, gradient->count, dtype_size(job.dtype));
        if (!shares)
            return -1;
        job.in = memcpy(shares, job.in, gradient->count * dtype_size(job.dtype));
        TRY(divide_rows(call, &job, shares, gradient->shape.dims[0], job.sources));
    }
    fold_fill_identity(job.fold, false, job.dtype, job.out, call->out[0]->count);
    fold_segments(&job);
    fold_store(call->out[0], job.dtype, job.out);
    return 0;
}

/* clang-format off */
#define RULE(...) .variant = &(const SegmentRule){__VA_ARGS__}
#define SPARSE_LIST "indices: Tidx, segment_ids: Tsegmentids"
#define SPARSE_TYPES "Tidx: index = int32; Tsegmentids: index = int32"

#define UNSORTED "data: T, segment_ids: Tindices, num_segments: Tnumsegments -> output: T", \
    "Tnumsegments: index = int32", .cpu = unsorted_segment_cpu, .gpu = GPU_COMPUTES
#define SORTED "data: T, segment_ids: Tindices -> output: T", "Tindices: index", .cpu = segment_cpu
#define SPARSE "data: T, " SPARSE_LIST " -> output: T", SPARSE_TYPES "; sparse_gradient: bool = false", \
    .cpu = sparse_segment_cpu, .gpu = GPU_COMPUTES
#define SPARSE_COUNTED "data: T, " SPARSE_LIST ", num_segments: Tnumsegments -> output: T", \
    SPARSE_TYPES "; Tnumsegments: index = int32; sparse_gradient: bool = false", .cpu = sparse_segment_cpu, .gpu = GPU_COMPUTES
#define GRADIENT "grad: T, " SPARSE_LIST ", output_dim0: int32 -> output: T", SPARSE_TYPES, .types = TYPES_FLOAT, \
    .cpu = sparse_segment_grad_cpu, .gpu = GPU_COMPUTES
#define COMPACT_GRADIENT \
    "grad: T, " SPARSE_LIST ", dense_output_dim0: int32 -> output: T, sorted_unique_indices: Tidx", SPARSE_TYPES, \
    .types = TYPES_FLOAT, .cpu = sparse_segment_grad_cpu, .gpu = GPU_COMPUTES

OP_TABLE(
    {"UnsortedSegmentSum", UNSORTED, .types = TYPES_NUMBER, RULE(FORMULA_ADD)},
    {"UnsortedSegmentProd", UNSORTED, .types = TYPES_NUMBER, RULE(FORMULA_MUL)},
    {"UnsortedSegmentMin", UNSORTED, .types = TYPES_REAL, RULE(FORMULA_MIN)},
    {"UnsortedSegmentMax", UNSORTED, .types = TYPES_REAL, RULE(FORMULA_MAX)},

    {"SegmentSum", SORTED, .types = TYPES_NUMBER, RULE(FORMULA_ADD), .gpu = GPU_COMPUTES},
    {"SegmentMean", SORTED, .types = TYPES_NUMBER, RULE(FORMULA_ADD, BY_SIZE), .gpu = GPU_COMPUTES},
    {"SegmentProd", SORTED, .types = TYPES_NUMBER, RULE(FORMULA_MUL), .gpu = GPU_COMPUTES},
    {"SegmentMin", SORTED, .types = TYPES_REAL, RULE(FORMULA_MIN)},
    {"SegmentMax", SORTED, .types = TYPES_REAL, RULE(FORMULA_MAX)},

    {"SparseSegmentSum", SPARSE, .types = TYPES_REAL, RULE(FORMULA_ADD)},
    {"SparseSegmentMean", SPARSE, .types = TYPES_FLOAT, RULE(FORMULA_ADD, BY_SIZE)},
    {"SparseSegmentSqrtN", SPARSE, .types = TYPES_FLOAT, RULE(FORMULA_ADD, BY_ROOT_OF_SIZE)},
    {"SparseSegmentSumWithNumSegments", SPARSE_COUNTED, .types = TYPES_REAL, RULE(FORMULA_ADD)},
    {"SparseSegmentMeanWithNumSegments", SPARSE_COUNTED, .types = TYPES_FLOAT, RULE(FORMULA_ADD, BY_SIZE)},
    {"SparseSegmentSqrtNWithNumSegments", SPARSE_COUNTED, .types = TYPES_FLOAT, RULE(FORMULA_ADD, BY_ROOT_OF_SIZE)},

    {"SparseSegmentSumGrad", GRADIENT, RULE(FORMULA_ADD)},
    {"SparseSegmentMeanGrad", GRADIENT, RULE(FORMULA_ADD, BY_SIZE)},
    {"SparseSegmentSqrtNGrad", GRADIENT, RULE(FORMULA_ADD, BY_ROOT_OF_SIZE)},
    {"SparseSegmentSumGradV2", COMPACT_GRADIENT, RULE(FORMULA_ADD)},
    {"SparseSegmentMeanGradV2", COMPACT_GRADIENT, RULE(FORMULA_ADD, BY_SIZE)},
    {"SparseSegmentSqrtNGradV2", COMPACT_GRADIENT, RULE(FORMULA_ADD, BY_ROOT_OF_SIZE)},
);
/* clang-format on */
