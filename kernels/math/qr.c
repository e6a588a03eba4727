/* QR by Householder reflections, in double. Other decompositions are out of scope, but orthogonal initialisers, the
 * default in recurrent layers, need this one. Matrices are held by columns. */
#include <cblas.h>
#include <math.h>

#include "kernels/array/access.h"
#include "kernels/array/strided-copy.h"
#include "kernels/parallel.h"
#include "kernels/reduce/fold.h"

/* So many reflections stay in the cache while they are applied to column after column. */
#define PANEL 16

typedef struct Sweep {
    int rows;
    const double *vectors; /* Below the diagonal; on it, 1 is implied. */
    const double *weights;
    int first, count, step; /* The reflections. */
    double *columns;
} Sweep;

static void reflect_columns(void *context, int64_t begin, int64_t end) {
    const Sweep *sweep = context;
    for (double *column = sweep->columns + begin * sweep->rows; begin < end; begin++, column += sweep->rows)
        for (int i = 0, k = sweep->first; i < sweep->count; i++, k += sweep->step) {
            const double *tail = sweep->vectors + (int64_t)k * sweep->rows + k + 1;
            int length = sweep->rows - k - 1;
            double amount = sweep->weights[k] * (column[k] + cblas_ddot(length, tail, 1, column + k + 1, 1));
            column[k] -= amount;
            cblas_daxpy(length, -amount, tail, 1, column + k + 1, 1);
        }
}

static void reflect(Sweep sweep, int first, int count, double *columns, int n_columns) {
    sweep.first = sweep.step > 0 ? first : first + count - 1;
    sweep.count = count;
    sweep.columns = columns;
    parallel_for(n_columns, count * (100 + 0.4 * (sweep.rows - first)), reflect_columns, &sweep);
}

/* Finds the reflection that zeroes all but the head, leaves its vector in the tail, and returns its weight. */
static double eliminate(double *head, int length) {
    double rest = cblas_dnrm2(length - 1, head + 1, 1), before = *head;
    if (rest == 0)
        return 0;
    *head = before >= 0 ? -hypot(before, rest) : hypot(before, rest);
    for (int i = 1; i < length; i++)
        head[i] /= before - *head;
    return (*head - before) / *head;
}

/* Leaves R in the upper triangle of `a`. */
static void decompose(double *a, int rows, int columns, double *q, int q_columns, double *weights) {
    int rank = MIN(rows, columns);
    int64_t stride = rows;
    Sweep sweep = {rows, a, weights, .step = 1};
    for (int first = 0; first < rank; first += PANEL) {
        int end = MIN(first + PANEL, rank);
        for (int k = first; k < end; k++) {
            reflect(sweep, first, k - first, a + k * stride, 1);
            weights[k] = eliminate(a + k * stride + k, rows - k);
        }
        reflect(sweep, first, end - first, a + end * stride, columns - end);
    }
    memset(q, 0, q_columns * stride * sizeof *q);
    for (int i = 0; i < q_columns; i++)
        q[i * stride + i] = 1;
    sweep.step = -1;
    for (int first = (rank - 1) / PANEL * PANEL; first >= 0; first -= PANEL)
        reflect(sweep, first, MIN(PANEL, rank - first), q + first * stride, q_columns - first);
}

/* to[i][j] = from[j][i], where the rows of `from` are `stride` apart. */
static void transpose(double *to, int64_t rows, int64_t columns, const double *from, int64_t stride) {
    const int64_t size = sizeof *to;
    if (rows > 0 && columns > 0)
        strided_copy(to, from, (CopyAxis[]){{rows, columns * size, size}, {columns, size, stride * size}}, 2, size,
                     false);
}

static int qr_init(const OpNode *node, void *state, Status *status) {
    *(bool *)state = attr_bool(node, "full_matrices");
    return 0;
}

static int qr_cpu(Call *call) {
    TRY(check_min_rank(call->in[0], 2, "input", call->status));
    Shape q_shape = call->in[0]->shape, r_shape = q_shape;
    int last = q_shape.rank - 1;
    int64_t rows = q_shape.dims[last - 1], columns = q_shape.dims[last];
    int64_t inner = q_shape.dims[last] = r_shape.dims[last - 1] = *(bool *)call->state ? rows : MIN(rows, columns);
    if (!call_output(call, 0, &q_shape) || !call_output(call, 1, &r_shape))
        return -1;
    if (call->out[0]->count == 0)
        return 0;
    if (MAX(rows, columns) > INT32_MAX - PANEL)
        return call_invalid(call, "A matrix of shape %s is too large", SHAPE_TEXT(&call->in[0]->shape));
    const double *in = fold_input(call, call->in[0], DT_DOUBLE);
    double *q = fold_buffer(call, call->out[0], DT_DOUBLE), *r = fold_buffer(call, call->out[1], DT_DOUBLE);
    double *work = call_scratch(call, rows * (columns + inner + 1), sizeof *work);
    if (!in || !q || !r || !work)
        return -1;
    double *q_by_columns = work + rows * columns, *weights = q_by_columns + rows * inner;
    for (int64_t i = 0; i < shape_product(&q_shape, 0, last - 1); i++) {
        transpose(work, columns, rows, in + i * rows * columns, columns);
        decompose(work, (int)rows, (int)columns, q_by_columns, (int)inner, weights);
        transpose(q + i * rows * inner, rows, inner, q_by_columns, rows);
        transpose(r + i * inner * columns, inner, columns, work, rows);
        for (int64_t row = 1; row < inner; row++)
            memset(r + (i * inner + row) * columns, 0, MIN(row, columns) * sizeof *r);
    }
    fold_store(call->out[0], DT_DOUBLE, q);
    fold_store(call->out[1], DT_DOUBLE, r);
    return 0;
}

OP_TABLE({"Qr", "input: T -> q: T, r: T", "full_matrices: bool = false", .types = TYPES_FLOAT, OP_STATE(bool, qr_init),
          .cpu = qr_cpu}, );
