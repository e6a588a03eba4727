/* The falling sequence nearest to each row, by pooling adjacent values that violate the order. */
#include "kernels/nn/adapter.h"
#include "kernels/parallel.h"

static int isotonic_init(const OpNode *node, void *state, Status *status) {
    *(Adapter *)state = adapter_for(node, DT_DOUBLE, 1, 1);
    return dtype_in(node->output_types[0], TYPES_FLOAT) ? 0
                                                        : status_invalid(status, "output_dtype must be a float type");
}

/* The sums and sizes of the pools are kept at the start of the row's outputs, and spread from the end. */
static void fit_rows(void *context, int64_t begin, int64_t end) {
    const Call *call = context;
    int64_t length = call->in[0]->shape.dims[call->in[0]->shape.rank - 1];
    for (int64_t row = begin; row < end; row++) {
        const double *given = (double *)call->in[0]->data + row * length;
        double *sums = (double *)call->out[0]->data + row * length;
        int32_t *sizes = (int32_t *)call->out[1]->data + row * length, last = -1;
        for (int64_t i = 0; i < length; i++) {
            sums[++last] = given[i];
            for (sizes[last] = 1; last > 0 && sums[last] * sizes[last - 1] > sums[last - 1] * sizes[last]; last--) {
                sums[last - 1] += sums[last];
                sizes[last - 1] += sizes[last];
            }
        }
        for (int64_t i = length; last >= 0; last--) {
            double mean = sums[last] / sizes[last];
            for (int32_t left = sizes[last]; left > 0; left--) {
                sums[--i] = mean;
                sizes[i] = last;
            }
        }
    }
}

static int fit(Call *call) {
    const Shape *shape = &call->in[0]->shape;
    if (shape->rank == 0 || shape->dims[shape->rank - 1] > INT32_MAX)
        return call_invalid(call, "The input needs rows of fewer than 2^31 values, but has shape %s",
                            SHAPE_TEXT(shape));
    if (!call_output(call, 0, shape) || !call_output(call, 1, shape))
        return -1;
    int64_t length = shape->dims[shape->rank - 1];
    parallel_for(call->in[0]->count / MAX(length, 1), 10 * (double)length, fit_rows, call);
    return 0;
}

static int isotonic_cpu(Call *call) {
    return adapter_run(call->state, call, fit);
}

OP_TABLE({"IsotonicRegression", "input: T -> output: output_dtype, segments: int32", "output_dtype: type = float",
          TYPES_REAL, OP_STATE(Adapter, isotonic_init), .cpu = isotonic_cpu});
