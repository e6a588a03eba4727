/* Joining tensors along an axis, and cutting them apart. */
#include "kernels/array/region.h"

/* Sees a tensor as a matrix whose rows hold everything from `axis` on. Each piece is then a range of columns. */
static void region_init_rows(Region *region, Tensor *tensor, int axis) {
    const Shape *shape = &tensor->shape;
    region_init_as(region, tensor, SHAPE(shape_product(shape, 0, axis), shape_product(shape, axis, shape->rank)));
}

static int join(Call *call, Tensor **pieces, int count, const Shape *shape, int axis) {
    if (count == 1)
        return call_output_view(call, 0, pieces[0], shape, 0);
    Tensor *out = call_output(call, 0, shape);
    if (!out)
        return -1;
    Region columns;
    region_init_rows(&columns, out, axis);
    for (int i = 0; i < count; i++) {
        columns.axes[1].size = shape_product(&pieces[i]->shape, axis, pieces[i]->shape.rank);
        region_unpack(&columns, pieces[i]);
        columns.offset += columns.axes[1].size;
    }
    return 0;
}

static int concat(Call *call, Tensor **pieces, int axis_input) {
    int count = call->n_in - 1;
    if (count == 0)
        return call_invalid(call, "There is nothing to concatenate");
    Shape shape = pieces[0]->shape;
    if (shape.rank == 0)
        return call_invalid(call, "Can't concatenate scalars (use tf.stack instead)");
    int axis = call_axis(call, axis_input, shape.rank);
    TRY(axis);
    int64_t total = 0;
    for (int i = 0; i < count; i++) {
        shape.dims[axis] = pieces[i]->shape.dims[axis];
        if (!shape_equal(&shape, &pieces[i]->shape))
            return call_invalid(call, "Shapes must match except along axis %d, but input 0 is %s and input %d is %s",
                                axis, SHAPE_TEXT(&pieces[0]->shape), i, SHAPE_TEXT(&pieces[i]->shape));
        if (__builtin_add_overflow(total, shape.dims[axis], &total))
            return call_invalid(call, "The size of axis %d would overflow", axis);
    }
    shape.dims[axis] = total;
    return join(call, pieces, count, &shape, axis);
}

static int concat_cpu(Call *call) {
    return concat(call, call->in + 1, 0);
}

static int concat_v2_cpu(Call *call) {
    return concat(call, call->in, call->n_in - 1);
}

static int axis_init(const OpNode *node, void *state, Status *status) {
    *(int64_t *)state = attr_int(node, "axis");
    return 0;
}

static int pack_cpu(Call *call) {
    if (call->n_in == 0)
        return call_invalid(call, "There is nothing to stack");
    Shape shape = call->in[0]->shape;
    int axis = shape_axis(*(int64_t *)call->state, shape.rank + 1, call->status);
    TRY(axis);
    for (int i = 1; i < call->n_in; i++)
        if (!shape_equal(&shape, &call->in[i]->shape))
            return call_invalid(call, "Shapes of all inputs must match, but input 0 is %s and input %d is %s",
                                SHAPE_TEXT(&shape), i, SHAPE_TEXT(&call->in[i]->shape));
    TRY(shape_insert(&shape, axis, call->n_in, call->status));
    return join(call, call->in, call->n_in, &shape, axis);
}

/* Each piece is one row of the result. */
static int parallel_concat_cpu(Call *call) {
    for (int i = 0; i < call->n_in; i++)
        if (call->in[i]->shape.rank == 0 || call->in[i]->shape.dims[0] != 1 ||
            !shape_equal(&call->in[i]->shape, &call->in[0]->shape))
            return call_invalid(call, "Input %d has shape %s, but all must have one shape that starts with 1", i,
                                SHAPE_TEXT(&call->in[i]->shape));
    if (call->n_in == 0)
        return call_invalid(call, "There is nothing to concatenate");
    Shape shape = call->in[0]->shape;
    shape.dims[0] = call->n_in;
    return join(call, call->in, call->n_in, &shape, 0);
}

/* Makes the next columns of `source` output `index`. */
static int cut(Call *call, int index, Region *source, const Shape *shape, int axis) {
    source->axes[1].size = shape_product(shape, axis, shape->rank);
    TRY(call_output_region(call, index, shape, source));
    source->offset += source->axes[1].size;
    return 0;
}

static int cut_evenly(Call *call, Tensor *input, const Shape *shape, int axis) {
    Region source;
    region_init_rows(&source, input, axis);
    for (int i = 0; i < call->n_out; i++)
        TRY(cut(call, i, &source, shape, axis));
    return 0;
}

static int unpack_cpu(Call *call) {
    const Shape *whole = &call->in[0]->shape;
    int axis = shape_axis(*(int64_t *)call->state, whole->rank, call->status);
    TRY(axis);
    if (whole->dims[axis] != call->n_out)
        return call_invalid(call, "Cannot unstack axis %d of shape %s into %d", axis, SHAPE_TEXT(whole), call->n_out);
    Shape shape = *whole;
    memmove(shape.dims + axis, shape.dims + axis + 1, (--shape.rank - axis) * sizeof *shape.dims);
    return cut_evenly(call, call->in[0], &shape, axis);
}

static int split_cpu(Call *call) {
    Shape shape = call->in[1]->shape;
    int axis = call_axis(call, 0, shape.rank);
    TRY(axis);
    if (call->n_out == 0 || shape.dims[axis] % call->n_out != 0)
        return call_invalid(call, "Cannot evenly divide axis %d of shape %s into %d", axis, SHAPE_TEXT(&shape),
                            call->n_out);
    shape.dims[axis] /= call->n_out;
    return cut_evenly(call, call->in[1], &shape, axis);
}

static int split_v_cpu(Call *call) {
    const Tensor *sizes = call->in[1];
    Shape shape = call->in[0]->shape;
    int axis = call_axis(call, 2, shape.rank);
    TRY(axis);
    TRY(check_integers(sizes, "size_splits", call->status));
    TRY(check_shape(sizes, SHAPE(call->n_out), "size_splits", call->status));
    int64_t rest = shape.dims[axis];
    int inferred = -1;
    for (int i = 0; i < call->n_out && rest >= 0; i++) {
        int64_t size = element_integer(sizes, i);
        if (size == -1 && inferred < 0)
            inferred = i;
        else if (size < 0)
            return call_invalid(call, "size_splits[%d] is %" PRId64 ", but all except one -1 must be >= 0", i, size);
        else
            rest -= size;
    }
    if (rest < 0 || (rest > 0 && inferred < 0))
        return call_invalid(call, "size_splits do not add up to axis %d of shape %s", axis, SHAPE_TEXT(&shape));
    Region source;
    region_init_rows(&source, call->in[0], axis);
    for (int i = 0; i < call->n_out; i++) {
        shape.dims[axis] = i == inferred ? rest : element_integer(sizes, i);
        TRY(cut(call, i, &source, &shape, axis));
    }
    return 0;
}

OP_TABLE({"Concat", "concat_dim: int32, values: N * T -> output: T", .cpu = concat_cpu, .gpu = GPU_COMPUTES},
         {"ConcatV2", "values: N * T, axis: Tidx -> output: T", "Tidx: index = int32", .cpu = concat_v2_cpu,
          .gpu = GPU_COMPUTES},
         {"Pack", "values: N * T -> output: T", "axis: int = 0", OP_STATE(int64_t, axis_init), .cpu = pack_cpu,
          .gpu = GPU_COMPUTES},
         {"ParallelConcat", "values: N * T -> output: T", "shape: shape", .cpu = parallel_concat_cpu},
         {"Unpack", "value: T -> output: num * T", "axis: int = 0", OP_STATE(int64_t, axis_init), .cpu = unpack_cpu,
          .gpu = GPU_COMPUTES},
         {"Split", "split_dim: int32, value: T -> output: num_split * T", .cpu = split_cpu, .gpu = GPU_COMPUTES},
         {"SplitV", "value: T, size_splits: Tlen, split_dim: int32 -> output: num_split * T", "Tlen: type = int64",
          .cpu = split_v_cpu, .gpu = GPU_COMPUTES}, );
