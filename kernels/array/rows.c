#include "kernels/array/rows.h"

#include "kernels/gpu/copy.h"
#include "kernels/math/elements.h"
#include "kernels/parallel.h"

#define CACHE_LINE 64
/* Rows of a large table are scattered over memory, so waiting for each in turn would cost more than the work. */
#define PREFETCH_AHEAD 8

static const int64_t *widen(Call *call, const Tensor *indices) {
    if (check_integers(indices, "indices", call->status) < 0)
        return NULL;
    if (indices->dtype == DT_INT64)
        return indices->data;
    int64_t *wide = call_scratch(call, indices->count, sizeof *wide);
    if (wide)
        elements_convert(DT_INT64, wide, indices->dtype, indices->data, indices->count);
    return wide;
}

int rows_from_indices(Call *call, const Tensor *indices, const Shape *shape, int axis, Rows *ret) {
    const int64_t *picked = widen(call, indices);
    if (!picked)
        return -1;
    for (int64_t i = 0; i < indices->count; i++)
        if ((uint64_t)picked[i] >= (uint64_t)shape->dims[axis])
            return call_invalid(call, "indices%s = %" PRId64 " is not in [0, %" PRId64 ")",
                                shape_format_position(&indices->shape, indices->shape.rank, i).text, picked[i],
                                shape->dims[axis]);
    *ret = (Rows){picked, indices->count, shape_product(shape, axis + 1, shape->rank)};
    return 0;
}

static int bad_coordinates(Call *call, const Tensor *indices, int64_t row, int depth, const Shape *shape) {
    g_autoptr(GString) values = g_string_new("");
    for (int i = 0; i < depth; i++)
        g_string_append_printf(values, "%s%" PRId64, i ? ", " : "", element_integer(indices, row * depth + i));
    /* Callers match on these words, which name the argument if the op is a gather. */
    const char *argument = strstr(call->kernel->op->name, "Gather") ? "param " : "";
    return call_invalid(call, "indices%s = [%s] does not index into %sshape %s",
                        shape_format_position(&indices->shape, indices->shape.rank - 1, row).text, values->str,
                        argument, SHAPE_TEXT(shape));
}

typedef struct Locating {
    const Tensor *indices;
    const Shape *shape;
    int depth;
    int64_t *picked;
    atomic_bool any_outside;
} Locating;

static void locate(void *context, int64_t begin, int64_t end) {
    Locating *job = context;
    const Shape shape = *job->shape;
    int64_t *picked = job->picked, depth = job->depth;
    bool all_inside = true;
    for (int64_t i = begin; i < end; i++) {
        int64_t row = 0;
        bool inside = true;
        for (int j = 0; j < depth; j++) {
            int64_t coordinate = element_integer(job->indices, i * depth + j);
            inside &= (uint64_t)coordinate < (uint64_t)shape.dims[j];
            row = row * shape.dims[j] + coordinate;
        }
        picked[i] = inside ? row : ROW_NONE;
        all_inside &= inside;
    }
    if (!all_inside)
        job->any_outside = true;
}

int rows_from_coordinates(Call *call, const Tensor *indices, const Shape *shape, bool ignore_bad, Rows *ret,
                          Shape *ret_shape) {
    TRY(check_integers(indices, "indices", call->status));
    TRY(check_min_rank(indices, 1, "indices", call->status));
    Shape list = indices->shape;
    if (list.dims[--list.rank] > shape->rank)
        return call_invalid(call, "indices of shape %s have more coordinates than shape %s has dimensions",
                            SHAPE_TEXT(&indices->shape), SHAPE_TEXT(shape));
    int depth = (int)list.dims[list.rank];
    int64_t count = shape_product(&list, 0, list.rank);
    TRY(shape_extend(&list, shape, depth, shape->rank, call->status));
    int64_t *picked = call_scratch(call, count, sizeof *picked);
    if (!picked)
        return -1;
    Locating locating = {indices, shape, depth, picked};
    parallel_for(count, depth, locate, &locating);
    for (int64_t i = 0; locating.any_outside && !ignore_bad && i < count; i++)
        if (picked[i] == ROW_NONE)
            return bad_coordinates(call, indices, i, depth, shape);
    *ret = (Rows){picked, count, shape_product(shape, depth, shape->rank)};
    *ret_shape = list;
    return 0;
}

int bad_indices_policy_init(const OpNode *node, void *state, Status *status) {
    int policy = attr_choice(node, "bad_indices_policy", "IGNORE|ERROR|DEFAULT|", status);
    *(bool *)state = policy == 0;
    return MIN(policy, 0);
}

static inline void prefetch_row(const char *rows, int64_t row, size_t bytes) {
    /* Past the first lines, the processor sees the pattern by itself. */
    for (size_t i = 0; row != ROW_NONE && i < MIN(bytes, 4 * CACHE_LINE); i += CACHE_LINE)
        __builtin_prefetch(rows + row * bytes + i);
}

typedef struct Gather {
    char *to;
    const char *from;
    const int64_t *picked;
    int64_t picks, repeats, limit;
    size_t bytes;
} Gather;

static void gather_range(void *context, int64_t begin, int64_t end) {
    const Gather gather = *(Gather *)context;
    char *to = gather.to + begin * gather.bytes;
    for (int64_t block = begin / gather.picks; block * gather.picks < end; block++) {
        const int64_t *picked = gather.picked + block / gather.repeats * gather.picks;
        const char *from = gather.from + block * gather.limit * gather.bytes;
        int64_t last = MIN(end - block * gather.picks, gather.picks);
        for (int64_t i = MAX(begin - block * gather.picks, 0); i < last; i++, to += gather.bytes) {
            if (gather.bytes > 8 && i + PREFETCH_AHEAD < last)
                prefetch_row(from, picked[i + PREFETCH_AHEAD], gather.bytes);
            if (picked[i] == ROW_NONE)
                memset(to, 0, gather.bytes);
            else
                copy_item(to, from + picked[i] * gather.bytes, gather.bytes);
        }
    }
}

void rows_gather_blocks(Tensor *to, const Tensor *from, const Rows *rows, int64_t batches, int64_t repeats,
                        int64_t limit) {
    if (to->count == 0)
        return;
    if (to->gpu) {
        gpu_gather(to, from, rows, batches, repeats, limit);
        return;
    }
    size_t bytes = rows->width * dtype_size(to->dtype);
    Gather gather = {to->data, from->data, rows->picked, rows->count / batches, repeats, limit, bytes};
    parallel_for(rows->count * repeats, 2 + 0.08 * (double)bytes, gather_range, &gather);
}

typedef struct Visit {
    const Rows *rows;
    Tensor *const *targets;
    int n_targets, shares;
    RowVisit visit;
    void *context;
} Visit;

/* Hashed, because the hot rows of an embedding table are usually its first. */
static bool in_shares(int64_t row, int shares, int64_t begin, int64_t end) {
    int64_t share = (int64_t)(((uint64_t)row * 0x9e3779b97f4a7c15 >> 32) * shares >> 32);
    return row != ROW_NONE && share >= begin && share < end;
}

static void visit_shares(void *context, int64_t begin, int64_t end) {
    const Visit visit = *(Visit *)context;
    const Rows rows = *visit.rows;
    size_t bytes = rows.width * dtype_size(visit.targets[0]->dtype);
    for (int64_t i = 0; i < rows.count; i++) {
        if (i + PREFETCH_AHEAD < rows.count && in_shares(rows.picked[i + PREFETCH_AHEAD], visit.shares, begin, end))
            for (int j = 0; j < visit.n_targets; j++)
                prefetch_row(visit.targets[j]->data, rows.picked[i + PREFETCH_AHEAD], bytes);
        if (in_shares(rows.picked[i], visit.shares, begin, end))
            visit.visit(visit.context, rows.picked[i] * rows.width, i * rows.width, rows.width);
    }
}

void rows_visit(const Rows *rows, Tensor *const *targets, int n_targets, double nanoseconds_per_element, RowVisit visit,
                void *context) {
    if (rows->width == 0)
        return;
    /* Threads would fight over the cache lines that narrow rows share. */
    bool narrow = rows->width * dtype_size(targets[0]->dtype) < CACHE_LINE;
    double nanoseconds = (double)rows->count * (10 + (double)rows->width * nanoseconds_per_element);
    Visit job = {rows, targets, n_targets, narrow ? 1 : parallel_threads(nanoseconds), visit, context};
    parallel_for(job.shares, nanoseconds, visit_shares, &job);
}
