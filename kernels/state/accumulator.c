#include "kernels/state/accumulator.h"

#include <stdio.h>

#include "kernels/collections/arithmetic.h"
#include "kernels/math/elements.h"

static int mismatch(Call *call, const Shape *expected, const Shape *given) {
    return call_invalid(call, "Shape mismatch: expected %s, got %s", SHAPE_TEXT(expected), SHAPE_TEXT(given));
}

static int add_dense(Accumulator *accumulator, Call *call) {
    const Shape *expected = accumulator->sum.values ? &accumulator->sum.values->shape : &accumulator->spec.shape;
    if (!shape_compatible(expected, &call->in[2]->shape))
        return mismatch(call, expected, &call->in[2]->shape);
    return tensor_accumulate(&accumulator->sum.values, call->in[2], call->status);
}

/* The declared shape may name only the leading dimensions of a sparse gradient. */
static bool begins_like(Shape shape, const Shape *declared) {
    shape.rank = MIN(shape.rank, declared->rank);
    return shape_compatible(&shape, declared);
}

static int add_sparse(Accumulator *accumulator, Call *call) {
    const Tensor *indices = call->in[2], *values = call->in[3];
    const Shape *declared = &accumulator->spec.shape;
    TRY(tensor_check_rank(indices, 1, "gradient_indices", call->status));
    if (values->shape.rank == 0 || values->shape.dims[0] != indices->count)
        return call_invalid(call, "There are %" PRId64 " indices for values of shape %s", indices->count,
                            SHAPE_TEXT(&values->shape));
    Shape shape;
    if (*(bool *)call->state) {
        TRY(tensor_to_shape(call->in[4], &shape, call->status));
        if (!begins_like(shape, declared))
            return mismatch(call, declared, &shape);
    }
    shape = values->shape;
    shape.dims[0] = SHAPE_UNKNOWN;
    const Tensor *sum = accumulator->sum.values;
    if (sum ? !shape_compatible(&sum->shape, &shape) : !begins_like(shape, declared))
        return mismatch(call, sum ? &sum->shape : declared, &shape);
    return sparse_sum_add(&accumulator->sum, indices, values, call->status);
}

static void divide(Tensor *out, const Tensor *in, int64_t begin, int64_t end, int64_t count) {
    DType dtype = in->dtype;
    Tile divisor, divisors;
    int64_t step = MIN(elements_per_tile(dtype), end - begin);
    elements_convert(dtype, &divisor, DT_INT64, &count, 1);
    elements_fill(&divisors, &divisor, dtype_size(dtype), step);
    for (int64_t at = begin; at < end; at += step)
        elements_apply(FORMULA_DIV, dtype, elements_at(out->data, dtype, at), elements_at(in->data, dtype, at),
                       &divisors, MIN(step, end - at));
}

/* This is the last thing that can fail in a take, since it may overwrite the sum. */
static int output_values(const Accumulator *accumulator, Call *call, int index) {
    const GradientSum *sum = &accumulator->sum;
    if (!accumulator->spec.averages || accumulator->count == 1)
        return call_forward(call, index, sum->values);
    if (tensor_exclusive(sum->values))
        call_forward(call, index, sum->values);
    else if (!call_output(call, index, &sum->values->shape))
        return -1;
    int64_t rows = sum->counts ? sum->counts->count : 1, width = sum->values->count / MAX(rows, 1);
    for (int64_t i = 0; i < rows; i++)
        divide(call->out[index], sum->values, i * width, (i + 1) * width,
               sum->counts ? tensor_index(sum->counts, i) : accumulator->count);
    return 0;
}

static int output_sparse(const Accumulator *accumulator, Call *call) {
    const Shape *shape = &accumulator->sum.values->shape, *declared = &accumulator->spec.shape;
    if (!call_output(call, 2, SHAPE(shape->rank)))
        return -1;
    tensor_set_index(call->out[2], 0, declared->rank > 0 ? declared->dims[0] : SHAPE_UNKNOWN);
    for (int i = 1; i < shape->rank; i++)
        tensor_set_index(call->out[2], i, shape->dims[i]);
    call_forward(call, 0, accumulator->sum.indices);
    return output_values(accumulator, call, 1);
}

static int try_take(Waitable *waitable, Call *call) {
    Accumulator *accumulator = (Accumulator *)waitable;
    if (!waitable_is_next(waitable, call) || accumulator->count < tensor_index(call->in[1], 0))
        return CALL_PARKED;
    TRY(accumulator->spec.sparse ? output_sparse(accumulator, call) : output_values(accumulator, call, 0));
    gradient_sum_clear(&accumulator->sum);
    accumulator->count = 0;
    accumulator->global_step += accumulator->global_step < INT64_MAX;
    return 0;
}

int accumulator_take(Accumulator *accumulator, Call *call) {
    RESOURCE_LOCKED(&accumulator->waitable.resource);
    return waitable_attempt(&accumulator->waitable, call, try_take);
}

int accumulator_apply(Accumulator *accumulator, Call *call) {
    RESOURCE_LOCKED(&accumulator->waitable.resource);
    if (tensor_index(call->in[1], 0) < accumulator->global_step)
        return 0;
    TRY(accumulator->spec.sparse ? add_sparse(accumulator, call) : add_dense(accumulator, call));
    accumulator->count++;
    waitable_retry(&accumulator->waitable);
    return 0;
}

void accumulator_setup(Accumulator *accumulator, const AccumulatorSpec *spec) {
    accumulator->spec = *spec;
    waitable_setup(&accumulator->waitable, "TakeGrad", "gradients in accumulator");
}

static void accumulator_clear(Resource *resource) {
    Accumulator *accumulator = (Accumulator *)resource;
    gradient_sum_clear(&accumulator->sum);
    accumulator->count = 0;
    waitable_evict(&accumulator->waitable);
}

static void accumulator_describe(Resource *resource, ResourceInfo *info) {
    const Accumulator *accumulator = (Accumulator *)resource;
    info->dtype = accumulator->spec.dtype;
    info->shape = accumulator->spec.shape;
    info->bytes = accumulator->sum.values ? (int64_t)tensor_bytes(accumulator->sum.values) : 0;
    snprintf(info->state, sizeof info->state, "%" PRId64 " gradients for step %" PRId64, accumulator->count,
             accumulator->global_step);
}

const ResourceKind accumulator_kind = {"accumulator", sizeof(Accumulator), accumulator_clear, waitable_finalize,
                                       accumulator_describe};
