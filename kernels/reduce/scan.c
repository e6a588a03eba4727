/* Running folds along one axis. */
#include <string.h>

#include "kernels/parallel.h"
#include "kernels/reduce/fold.h"

typedef struct ScanOptions {
    bool exclusive, reverse;
} ScanOptions;

/* Over [outer, length, inner], in strips of `inner`. */
typedef struct Scan {
    ScanOptions options;
    Formula fold;
    DType dtype;
    const void *in;
    void *out;
    int64_t length, inner, strips;
} Scan;

#define STRIP_WIDTH 512

#define RUNNING_SUM(T) \
    { \
        T sum = *(const T *)in; \
        for (int64_t i = 1; i < rows; i++) \
            ((T *)out)[i * step] = sum += ((const T *)in)[i * step]; \
    }

/* The first row of `out` is done already. Rows are `step` elements apart. */
static void continue_scan(const Scan *scan, void *out, const void *in, int64_t rows, int64_t columns, int64_t step) {
    DType dtype = scan->dtype;
    /* A call for each element would cost several times the addition. */
    switch (columns == 1 && scan->fold == FORMULA_ADD ? dtype : DT_INVALID) {
    case DT_FLOAT: RUNNING_SUM(float) return;
    case DT_DOUBLE: RUNNING_SUM(double) return;
    case DT_INT32: RUNNING_SUM(int32_t) return;
    case DT_INT64: RUNNING_SUM(int64_t) return;
    default: break;
    }
    FormulaLoop loop = formula_loop(dtype);
    for (int64_t i = 1; i < rows; i++) {
        const void *before = elements_at(out, dtype, (i - 1) * step);
        loop(scan->fold, elements_at(out, dtype, i * step), before, elements_at(in, dtype, i * step), before, columns,
             0);
    }
}

static void scan_strips(void *context, int64_t begin, int64_t end) {
    const Scan *scan = context;
    DType dtype = scan->dtype;
    int64_t step = scan->options.reverse ? -scan->inner : scan->inner,
            first_row = scan->options.reverse ? scan->length - 1 : 0;
    int64_t rows = scan->length - scan->options.exclusive;
    for (int64_t task = begin; task < end; task++) {
        int64_t column = task % scan->strips * STRIP_WIDTH, columns = MIN(STRIP_WIDTH, scan->inner - column);
        int64_t offset = (task / scan->strips * scan->length + first_row) * scan->inner + column;
        if (scan->options.exclusive)
            fold_fill_identity(scan->fold, false, dtype, elements_at(scan->out, dtype, offset), columns);
        if (rows == 0)
            continue;
        const void *in = elements_at(scan->in, dtype, offset);
        void *out = elements_at(scan->out, dtype, offset + (scan->options.exclusive ? step : 0));
        memcpy(out, in, columns * dtype_size(dtype));
        continue_scan(scan, out, in, rows, columns, step);
    }
}

static int scan_init(const OpNode *node, void *state, Status *status) {
    *(ScanOptions *)state = (ScanOptions){attr_bool(node, "exclusive"), attr_bool(node, "reverse")};
    return 0;
}

static int scan_cpu(Call *call) {
    const Tensor *input = call->in[0];
    const Shape *shape = &input->shape;
    TRY(tensor_check_rank(call->in[1], 0, "axis", call->status));
    int axis = shape_axis(tensor_index(call->in[1], 0), shape->rank, call->status);
    if (axis < 0)
        return call_invalid(call, "Expected scan axis in the range [%d, %d), not %" PRId64, -shape->rank, shape->rank,
                            tensor_index(call->in[1], 0));
    Tensor *output = call_output(call, 0, shape);
    if (!output)
        return -1;
    if (output->count == 0)
        return 0;

    Scan scan = {*(ScanOptions *)call->state, *(const Formula *)call->kernel->op->variant,
                 elements_working_type(input->dtype)};
    if (!(scan.in = fold_input(call, input, scan.dtype)) || !(scan.out = fold_buffer(call, output, scan.dtype)))
        return -1;
    scan.length = shape->dims[axis];
    scan.inner = shape_product(shape, axis + 1, shape->rank);
    scan.strips = (scan.inner + STRIP_WIDTH - 1) / STRIP_WIDTH;
    double row_nanoseconds = 1 + (double)MIN(scan.inner, STRIP_WIDTH) * formula_nanoseconds(scan.fold, scan.dtype);
    parallel_for(shape_product(shape, 0, axis) * scan.strips, (double)scan.length * row_nanoseconds, scan_strips,
                 &scan);
    fold_store(output, scan.dtype, scan.out);
    return 0;
}

#define SCAN(fold) \
    "x: T, axis: Tidx -> out: T", "exclusive: bool = false; reverse: bool = false; Tidx: index = int32", \
        .variant = &(const Formula){fold}, OP_STATE(ScanOptions, scan_init), .cpu = scan_cpu

/* clang-format off */
OP_TABLE(
    {"Cumsum", SCAN(FORMULA_ADD), .types = TYPES_NUMBER},
    {"Cumprod", SCAN(FORMULA_MUL), .types = TYPES_NUMBER},
    {"CumulativeLogsumexp", SCAN(FORMULA_LOG_ADD_EXP), .types = TYPES_FLOAT},
);
/* clang-format on */
