/* Local response normalisation across channels. oneDNN has a fast kernel for only one radius and exponent. */
#include "kernels/array/access.h"
#include "kernels/math/elements.h"
#include "kernels/nn/adapter.h"
#include "kernels/parallel.h"

typedef struct LrnOp {
    int64_t radius;
    float bias, alpha, beta;
    Adapter adapter;
} LrnOp;

typedef struct Lrn {
    const LrnOp *op;
    int64_t channels, pixels, parts;
    const float *x, *y, *dy; /* The last two only in the gradient. */
    float *result;
    float *rows; /* WORKING_ROWS for each part. */
} Lrn;

#define WORKING_ROWS 3

static int lrn_init(const OpNode *node, void *state, Status *status) {
    LrnOp *op = state;
    *op = (LrnOp){attr_int(node, "depth_radius"), attr_float(node, "bias"), attr_float(node, "alpha"),
                  attr_float(node, "beta"), adapter_for(node, DT_FLOAT, ADAPT_ALL, 1)};
    if (op->radius < 0 || op->radius > INT32_MAX)
        return status_invalid(status, "depth_radius must be in [0, 2^31), but is %" PRId64, op->radius);
    return 0;
}

static void sum_neighbours(float *sums, const float *values, int64_t channels, int64_t radius) {
    memcpy(sums, values, channels * sizeof(float));
    FormulaLoop loop = formula_loop(DT_FLOAT);
    for (int64_t distance = 1; distance <= MIN(radius, channels - 1); distance++) {
        loop(FORMULA_ADD, sums, sums, values + distance, sums, channels - distance, 0);
        loop(FORMULA_ADD, sums + distance, sums + distance, values, values, channels - distance, 0);
    }
}

static void normalise_pixel(const Lrn *lrn, int64_t offset, float *rows) {
    const LrnOp *op = lrn->op;
    int64_t channels = lrn->channels;
    const float *x = lrn->x + offset;
    float *result = lrn->result + offset, *terms = rows, *norms = rows + channels, *factors = norms + channels;
    elements_apply(FORMULA_SQUARE, DT_FLOAT, terms, x, x, channels);
    sum_neighbours(norms, terms, channels, op->radius);
#pragma omp simd
    for (int64_t c = 0; c < channels; c++) {
        norms[c] = op->bias + op->alpha * norms[c];
        factors[c] = -op->beta;
    }
    elements_apply(FORMULA_POW, DT_FLOAT, factors, norms, factors, channels);
    if (!lrn->dy) {
        elements_apply(FORMULA_MUL, DT_FLOAT, result, x, factors, channels);
        return;
    }

    const float *y = lrn->y + offset, *dy = lrn->dy + offset;
#pragma omp simd
    for (int64_t c = 0; c < channels; c++)
        terms[c] = dy[c] * y[c] / norms[c];
    sum_neighbours(result, terms, channels, op->radius);
#pragma omp simd
    for (int64_t c = 0; c < channels; c++)
        result[c] = dy[c] * factors[c] - 2 * op->alpha * op->beta * x[c] * result[c];
}

static void normalise_parts(void *context, int64_t begin, int64_t end) {
    const Lrn *lrn = context;
    for (int64_t pixel = lrn->pixels * begin / lrn->parts; pixel < lrn->pixels * end / lrn->parts; pixel++)
        normalise_pixel(lrn, pixel * lrn->channels, lrn->rows + begin * WORKING_ROWS * lrn->channels);
}

static int lrn_kernel(Call *call) {
    const Shape *shape = &call->in[0]->shape;
    TRY(tensor_check_rank(call->in[0], 4, "input", call->status));
    Lrn lrn = {call->state, shape->dims[3], shape_product(shape, 0, 3), .x = call->in[0]->data};
    if (call->n_in > 1) {
        TRY(check_shape(call->in[1], shape, "input_image", call->status));
        TRY(check_shape(call->in[2], shape, "output_image", call->status));
        lrn.dy = call->in[0]->data;
        lrn.x = call->in[1]->data;
        lrn.y = call->in[2]->data;
    }
    Tensor *result = call_output(call, 0, shape);
    if (!result)
        return -1;
    if (result->count == 0)
        return 0;
    lrn.result = result->data;
    double nanoseconds = 3 * (double)result->count;
    lrn.parts = parallel_threads(nanoseconds);
    if (!(lrn.rows = call_scratch(call, lrn.parts * WORKING_ROWS * lrn.channels, sizeof(float))))
        return -1;
    parallel_for(lrn.parts, nanoseconds / (double)lrn.parts, normalise_parts, &lrn);
    return 0;
}

static int lrn_cpu(Call *call) {
    return adapter_run(&((const LrnOp *)call->state)->adapter, call, lrn_kernel);
}

#define LRN \
    "depth_radius: int = 5; bias: float = 1; alpha: float = 1; beta: float = 0.5; T: type = float", \
        TYPES_FLOAT & ~TYPE(DT_DOUBLE), OP_STATE(LrnOp, lrn_init), .cpu = lrn_cpu

OP_TABLE({"LRN", "input: T -> output: T", LRN},
         {"LRNGrad", "input_grads: T, input_image: T, output_image: T -> output: T", LRN});
