/* Ops that report, compute or change shapes without touching elements. */
#include "kernels/array/access.h"

static int set_size(Call *call, Tensor *out, int64_t index, int64_t size) {
    if (out->dtype == DT_INT32 && size > INT32_MAX)
        return call_invalid(call, "The size %" PRId64 " does not fit in int32; ask for int64", size);
    tensor_set_index(out, index, size);
    return 0;
}

static int output_dims(Call *call, int index, const Shape *shape) {
    Tensor *out = call_output(call, index, SHAPE(shape->rank));
    if (!out)
        return -1;
    for (int i = 0; i < shape->rank; i++)
        TRY(set_size(call, out, i, shape->dims[i]));
    return 0;
}

static int shape_cpu(Call *call) {
    for (int i = 0; i < call->n_in; i++)
        TRY(output_dims(call, i, &call->in[i]->shape));
    return 0;
}

static int size_cpu(Call *call) {
    Tensor *out = call_output(call, 0, SHAPE());
    return out ? set_size(call, out, 0, call->in[0]->count) : -1;
}

static int rank_cpu(Call *call) {
    Tensor *out = call_output(call, 0, SHAPE());
    return out ? set_size(call, out, 0, call->in[0]->shape.rank) : -1;
}

static int reshape_cpu(Call *call) {
    Tensor *input = call->in[0], *sizes = call->in[1];
    if (sizes->shape.rank > 1)
        return tensor_check_rank(sizes, 1, "shape", call->status);
    Shape shape = {0};
    int inferred = -1;
    bool has_zero = false;
    for (int i = 0; i < sizes->count; i++) {
        int64_t size = tensor_index(sizes, i);
        if (size == -1 && inferred >= 0)
            return call_invalid(call, "Only one input size may be -1, not both %d and %d", inferred, i);
        if (size == -1)
            inferred = i;
        has_zero |= size == 0;
        TRY(shape_append(&shape, size == -1 ? 1 : size, call->status));
    }
    int64_t count = shape_count(&shape, call->status);
    TRY(count);
    if (inferred >= 0) {
        /* If the new shape has a zero, the missing size comes from the non-zero sizes of both. */
        int64_t have = 1, known = 1;
        for (int i = 0; i < input->shape.rank; i++)
            have *= has_zero ? MAX(input->shape.dims[i], 1) : input->shape.dims[i];
        for (int i = 0; i < shape.rank; i++)
            known *= MAX(shape.dims[i], 1);
        if (have % known != 0)
            return call_invalid(call,
                                "Input to reshape is a tensor with %" PRId64
                                " values, but the requested shape needs a multiple of %" PRId64,
                                have, known);
        count *= shape.dims[inferred] = have / known;
    }
    if (count != input->count)
        return call_invalid(
            call, "Input to reshape is a tensor with %" PRId64 " values, but the requested shape has %" PRId64 ": %s",
            input->count, count, SHAPE_TEXT(&shape));
    return call_output_view(call, 0, input, &shape, 0);
}

static int expand_dims_cpu(Call *call) {
    if (call->in[1]->count != 1)
        return call_invalid(call, "dim must be a single value, but has shape %s", SHAPE_TEXT(&call->in[1]->shape));
    Shape shape = call->in[0]->shape;
    int axis = shape_axis(tensor_index(call->in[1], 0), shape.rank + 1, call->status);
    TRY(axis);
    TRY(shape_insert(&shape, axis, 1, call->status));
    return call_output_view(call, 0, call->in[0], &shape, 0);
}

/* Bit SHAPE_MAX_RANK + axis is set for each listed axis. */
static int squeeze_init(const OpNode *node, void *state, Status *status) {
    const AttrList *axes = attr_list(node, "squeeze_dims");
    for (size_t i = 0; i < axes->n_i; i++) {
        TRY(shape_axis(axes->i[i], SHAPE_MAX_RANK, status));
        *(uint64_t *)state |= (uint64_t)1 << (SHAPE_MAX_RANK + axes->i[i]);
    }
    return 0;
}

static int squeeze_cpu(Call *call) {
    const Shape *before = &call->in[0]->shape;
    uint64_t listed = *(uint64_t *)call->state, chosen = 0;
    for (uint64_t rest = listed; rest; rest &= rest - 1) {
        int axis = shape_axis(__builtin_ctzll(rest) - SHAPE_MAX_RANK, before->rank, call->status);
        TRY(axis);
        if (before->dims[axis] != 1)
            return call_invalid(call, "Can not squeeze dim[%d] of shape %s: its size is not 1", axis,
                                SHAPE_TEXT(before));
        chosen |= (uint64_t)1 << axis;
    }
    Shape shape = {0};
    for (int i = 0; i < before->rank; i++)
        if (listed ? !(chosen >> i & 1) : before->dims[i] != 1)
            shape.dims[shape.rank++] = before->dims[i];
    return call_output_view(call, 0, call->in[0], &shape, 0);
}

static int bitcast_cpu(Call *call) {
    Tensor *input = call->in[0];
    DType dtype = call->kernel->output_types[0];
    if (!dtype_in(dtype, TYPES_NUMBER | TYPES_COMPACT))
        return call_invalid(call, "Cannot bitcast to %s", dtype_name(dtype));
    int64_t from = (int64_t)dtype_size(input->dtype), to = (int64_t)dtype_size(dtype);
    Shape shape = input->shape;
    if (from > to)
        TRY(shape_append(&shape, from / to, call->status));
    else if (from < to && (shape.rank == 0 || shape.dims[--shape.rank] != to / from))
        return call_invalid(call, "Cannot bitcast %s to %s: shape %s does not end in %" PRId64,
                            dtype_name(input->dtype), dtype_name(dtype), SHAPE_TEXT(&input->shape), to / from);
    if ((uintptr_t)input->data % to == 0)
        call->out[0] = tensor_view(input, dtype, &shape, 0, call->status);
    else if (call_output(call, 0, &shape))
        memcpy(call->out[0]->data, input->data, tensor_bytes(input));
    return call->out[0] ? 0 : -1;
}

static int ensure_shape_init(const OpNode *node, void *state, Status *status) {
    return attr_shape(node, "shape", state, status);
}

static int ensure_shape_cpu(Call *call) {
    if (!shape_compatible(&call->in[0]->shape, call->state))
        return call_invalid(call, "Shape of tensor %s is not compatible with expected shape %s",
                            SHAPE_TEXT(&call->in[0]->shape), SHAPE_TEXT(call->state));
    return call_forward(call, 0, call->in[0]);
}

/* Reads both inputs as shapes, pads the shorter with ones, and checks that they broadcast. */
static int read_aligned(Call *call, Shape shapes[2]) {
    for (int i = 0; i < 2; i++)
        TRY(tensor_to_shape(call->in[i], &shapes[i], call->status));
    Shape a = shapes[0], b = shapes[1];
    while (shapes[0].rank != shapes[1].rank)
        TRY(shape_insert(&shapes[shapes[1].rank < shapes[0].rank], 0, 1, call->status));
    for (int i = 0; i < shapes[0].rank; i++)
        if (shapes[0].dims[i] != shapes[1].dims[i] && shapes[0].dims[i] != 1 && shapes[1].dims[i] != 1)
            return call_invalid(call, "Incompatible shapes: %s vs. %s", SHAPE_TEXT(&a), SHAPE_TEXT(&b));
    return 0;
}

static int broadcast_args_cpu(Call *call) {
    Shape shapes[2];
    TRY(read_aligned(call, shapes));
    for (int i = 0; i < shapes[0].rank; i++)
        if (shapes[0].dims[i] == 1)
            shapes[0].dims[i] = shapes[1].dims[i];
    return output_dims(call, 0, &shapes[0]);
}

static int broadcast_gradient_args_cpu(Call *call) {
    Shape shapes[2];
    TRY(read_aligned(call, shapes));
    bool same = call->in[0]->count == call->in[1]->count && shape_equal(&shapes[0], &shapes[1]);
    for (int side = 0; side < 2; side++) {
        Shape axes = {0};
        for (int i = 0; !same && i < shapes[side].rank; i++)
            if (shapes[side].dims[i] == 1)
                axes.dims[axes.rank++] = i;
        TRY(output_dims(call, side, &axes));
    }
    return 0;
}

static int unravel_index_cpu(Call *call) {
    const Tensor *indices = call->in[0], *dims = call->in[1];
    if (indices->shape.rank > 1 || indices->count == 0)
        return call_invalid(call, "indices must be a scalar or a vector that is not empty, but have shape %s",
                            SHAPE_TEXT(&indices->shape));
    TRY(tensor_check_rank(dims, 1, "dims", call->status));
    int64_t total = 1;
    for (int64_t axis = 0; axis < dims->count; axis++) {
        if (tensor_index(dims, axis) <= 0)
            return call_invalid(call, "dims cannot contain a dim of zero or less, but one is %" PRId64,
                                tensor_index(dims, axis));
        if (__builtin_mul_overflow(total, tensor_index(dims, axis), &total) ||
            (dims->dtype == DT_INT32 && total > INT32_MAX))
            return call_invalid(call, "The product of dims does not fit in %s", dtype_name(dims->dtype));
    }
    Tensor *out = call_output(call, 0, indices->shape.rank ? SHAPE(dims->count, indices->count) : &dims->shape);
    if (!out)
        return -1;
    for (int64_t i = 0; i < indices->count; i++) {
        int64_t rest = tensor_index(indices, i);
        if (rest >= total)
            return call_invalid(call, "index is out of bound: %" PRId64 " for %" PRId64 " elements", rest, total);
        if (rest < 0)
            rest = rest % total + total;
        for (int64_t axis = dims->count; axis-- > 0;) {
            int64_t size = tensor_index(dims, axis), coordinate = rest % size;
            rest /= size;
            tensor_set_index(out, axis * indices->count + i, coordinate);
        }
    }
    return 0;
}

static int concat_offset_cpu(Call *call) {
    Shape first = {0}, offset = {0};
    for (int i = 1; i < call->n_in; i++)
        if (call->in[i]->shape.rank != 1 || call->in[i]->count != call->in[1]->count)
            return call_invalid(
                call, "Input %d should be a vector, and should contain %" PRId64 " elements, but has shape %s", i - 1,
                call->in[1]->count, SHAPE_TEXT(&call->in[i]->shape));
    if (call->n_in > 1)
        TRY(tensor_to_shape(call->in[1], &first, call->status));
    int axis = call_axis(call, 0, offset.rank = first.rank);
    TRY(axis);
    for (int i = 1; i < call->n_in; i++) {
        Shape shape;
        TRY(tensor_to_shape(call->in[i], &shape, call->status));
        first.dims[axis] = shape.dims[axis];
        if (!shape_equal(&shape, &first))
            return call_invalid(call, "Shapes must match except along axis %d, but input %d is %s and not %s", axis,
                                i - 1, SHAPE_TEXT(&shape), SHAPE_TEXT(&first));
        TRY(output_dims(call, i - 1, &offset));
        offset.dims[axis] += shape.dims[axis];
    }
    return 0;
}

OP_TABLE({"Shape", "input: T -> output: out_type", "out_type: index = int32", .cpu = shape_cpu, .gpu = GPU_PASSES},
         {"ShapeN", "input: N * T -> output: N * out_type", "out_type: index = int32", .cpu = shape_cpu,
          .gpu = GPU_PASSES},
         {"Size", "input: T -> output: out_type", "out_type: index = int32", .cpu = size_cpu, .gpu = GPU_PASSES},
         {"Rank", "input: T -> output: int32", .cpu = rank_cpu, .gpu = GPU_PASSES},
         {"Reshape", "tensor: T, shape: Tshape -> output: T", "Tshape: index = int32", .cpu = reshape_cpu,
          .gpu = GPU_PASSES},
         {"ExpandDims", "input: T, dim: Tdim -> output: T", "Tdim: index = int32", .cpu = expand_dims_cpu,
          .gpu = GPU_PASSES},
         {"Squeeze", "input: T -> output: T", "squeeze_dims: list(int) = []", OP_STATE(uint64_t, squeeze_init),
          .cpu = squeeze_cpu, .gpu = GPU_PASSES},
         {"Bitcast", "input: T -> output: type", .types = TYPES_NUMBER | TYPES_COMPACT, .cpu = bitcast_cpu},
         {"EnsureShape", "input: T -> output: T", "shape: shape", OP_STATE(Shape, ensure_shape_init),
          .cpu = ensure_shape_cpu, .gpu = GPU_PASSES},
         {"BroadcastArgs", "s0: T, s1: T -> r0: T", "T: index = int32", .cpu = broadcast_args_cpu},
         {"BroadcastGradientArgs", "s0: T, s1: T -> r0: T, r1: T", "T: index = int32",
          .cpu = broadcast_gradient_args_cpu},
         {"UnravelIndex", "indices: Tidx, dims: Tidx -> output: Tidx", "Tidx: index = int32", .cpu = unravel_index_cpu},
         {"ConcatOffset", "concat_dim: int32, shape: N * shape_type -> offset: N * shape_type",
          "shape_type: index = int32", .cpu = concat_offset_cpu}, );
