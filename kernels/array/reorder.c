/* Ops that permute, reverse or repeat a tensor's elements. */
#include "kernels/array/region.h"
#include "kernels/array/rows.h"
#include "kernels/parallel.h"

static int read_transposed(Call *call, Region *region, Shape *shape) {
    const Shape *before = &call->in[0]->shape;
    TRY(check_shape(call->in[1], SHAPE(before->rank), "perm", call->status));
    int order[SHAPE_MAX_RANK];
    unsigned seen = 0;
    shape->rank = before->rank;
    for (int i = 0; i < before->rank; i++) {
        TRY(order[i] = shape_axis(tensor_index(call->in[1], i), before->rank, call->status));
        seen |= 1U << order[i];
        shape->dims[i] = before->dims[order[i]];
    }
    if (__builtin_popcount(seen) < before->rank)
        return call_invalid(call, "Axis %d is missing from perm, which lists another twice", __builtin_ctz(~seen));
    region_init(region, call->in[0]);
    region_permute(region, order);
    return 0;
}

static int transpose_cpu(Call *call) {
    Region region;
    Shape shape;
    TRY(read_transposed(call, &region, &shape));
    return call_output_region(call, 0, &shape, &region);
}

static int conjugate_transpose_cpu(Call *call) {
    if (!dtype_in(call->in[0]->dtype, TYPES_COMPLEX))
        return transpose_cpu(call);
    Region region;
    Shape shape;
    TRY(read_transposed(call, &region, &shape));
    Tensor *out = call_output(call, 0, &shape);
    if (!out)
        return -1;
    region_pack(out, &region);
    for (int64_t i = 0; i < out->count; i++)
        if (out->dtype == DT_COMPLEX64)
            ((float *)out->data)[2 * i + 1] *= -1;
        else
            ((double *)out->data)[2 * i + 1] *= -1;
    return 0;
}

static int invert_permutation_cpu(Call *call) {
    const Tensor *forward = call->in[0];
    TRY(tensor_check_rank(forward, 1, "x", call->status));
    Tensor *out = call_output(call, 0, &forward->shape);
    if (!out)
        return -1;
    memset(out->data, 0xff, tensor_bytes(out));
    for (int64_t i = 0; i < forward->count; i++) {
        int64_t value = tensor_index(forward, i);
        if (value < 0 || value >= forward->count)
            return call_invalid(call, "%" PRId64 " is not between 0 and %" PRId64, value, forward->count);
        if (tensor_index(out, value) != -1)
            return call_invalid(call, "%" PRId64 " is duplicated in the permutation", value);
        tensor_set_index(out, value, i);
    }
    return 0;
}

static int reverse_axes(Call *call, unsigned axes) {
    Region region;
    region_init(&region, call->in[0]);
    for (int i = 0; i < region.rank; i++)
        if (axes >> i & 1)
            region_narrow(&region, i, region.axes[i].size - 1, region.axes[i].size, -1);
    return call_output_region(call, 0, &call->in[0]->shape, &region);
}

static int reverse_cpu(Call *call) {
    TRY(check_shape(call->in[1], SHAPE(call->in[0]->shape.rank), "dims", call->status));
    unsigned axes = 0;
    for (int i = 0; i < call->in[1]->count; i++)
        axes |= (element_bits(call->in[1], i) != 0) << i;
    return reverse_axes(call, axes);
}

static int reverse_v2_cpu(Call *call) {
    if (call->in[0]->count == 0 || call->in[0]->shape.rank == 0)
        return call_forward(call, 0, call->in[0]);
    TRY(tensor_check_rank(call->in[1], 1, "axis", call->status));
    unsigned axes = 0;
    for (int64_t i = 0; i < call->in[1]->count; i++) {
        int axis = shape_axis(tensor_index(call->in[1], i), call->in[0]->shape.rank, call->status);
        TRY(axis);
        if (axes >> axis & 1)
            return call_invalid(call, "axis %d specified more than once", axis);
        axes |= 1U << axis;
    }
    return reverse_axes(call, axes);
}

typedef struct SequenceAxes {
    int64_t batch, sequence;
} SequenceAxes;

static int reverse_sequence_init(const OpNode *node, void *state, Status *status) {
    SequenceAxes *axes = state;
    *axes = (SequenceAxes){attr_int(node, "batch_dim"), attr_int(node, "seq_dim")};
    if (axes->batch < 0 || axes->sequence < 0 || axes->batch == axes->sequence)
        return status_invalid(status, "batch_dim and seq_dim must be two different axes >= 0");
    return 0;
}

static void reverse_sequences(void *context, int64_t begin, int64_t end) {
    const Call *call = context;
    const SequenceAxes *axes = call->state;
    int sequence = (int)axes->sequence;
    for (int64_t i = begin; i < end; i++)
        for (int head = 0; head < 2; head++) {
            int64_t length = tensor_index(call->in[1], i);
            Region from;
            region_init(&from, call->in[0]);
            region_narrow(&from, (int)axes->batch, i, 1, 1);
            region_narrow(&from, sequence, head ? 0 : length, head ? length : from.axes[sequence].size - length, 1);
            Region to = from;
            to.tensor = call->out[0];
            if (head)
                region_narrow(&from, sequence, length - 1, length, -1);
            region_copy(&to, &from);
        }
}

/* One kernel, where the copies above would be two for each sequence. */
static int reverse_sequences_on_gpu(Call *call) {
    const SequenceAxes *axes = call->state;
    const Shape *shape = &call->in[0]->shape;
    int past = (int)MAX(axes->batch, axes->sequence) + 1;
    int64_t count = shape_product(shape, 0, past), *picked = call_scratch(call, count, sizeof *picked);
    if (!picked)
        return -1;
    int64_t per_sequence = shape_product(shape, (int)axes->batch + 1, past);
    int64_t per_position = shape_product(shape, (int)axes->sequence + 1, past);
    for (int64_t row = 0; row < count; row++) {
        int64_t length = tensor_index(call->in[1], row / per_sequence % shape->dims[axes->batch]);
        int64_t position = row / per_position % shape->dims[axes->sequence];
        picked[row] = position < length ? row + (length - 1 - 2 * position) * per_position : row;
    }
    rows_gather(call->out[0], call->in[0], &(Rows){picked, count, shape_product(shape, past, shape->rank)});
    return 0;
}

static int reverse_sequence_cpu(Call *call) {
    const SequenceAxes *axes = call->state;
    const Shape *shape = &call->in[0]->shape;
    const Tensor *lengths = call->in[1];
    TRY(shape_axis(MAX(axes->batch, axes->sequence), shape->rank, call->status));
    TRY(check_shape(lengths, SHAPE(shape->dims[axes->batch]), "seq_lengths", call->status));
    for (int64_t i = 0; i < lengths->count; i++)
        if ((uint64_t)tensor_index(lengths, i) > (uint64_t)shape->dims[axes->sequence])
            return call_invalid(call, "seq_lengths[%" PRId64 "] = %" PRId64 " is not in [0, %" PRId64 "]", i,
                                tensor_index(lengths, i), shape->dims[axes->sequence]);
    if (!call_output(call, 0, shape))
        return -1;
    if (call->out[0]->gpu)
        return call->out[0]->count > 0 ? reverse_sequences_on_gpu(call) : 0;
    double sequence_bytes = (double)tensor_bytes(call->in[0]) / (double)MAX(lengths->count, 1);
    parallel_for(lengths->count, 100 + 0.1 * sequence_bytes, reverse_sequences, call);
    return 0;
}

/* Each shifted axis has two pieces that change places. */
static void roll_pieces(const Region *to, const Region *from, const int64_t *shifts, int axis) {
    while (axis < from->rank && shifts[axis] == 0)
        axis++;
    if (axis == from->rank) {
        region_copy(to, from);
        return;
    }
    int64_t shift = shifts[axis], rest = from->axes[axis].size - shift;
    for (int wraps = 0; wraps < 2; wraps++) {
        Region target = *to, source = *from;
        region_narrow(&target, axis, wraps ? 0 : shift, wraps ? shift : rest, 1);
        region_narrow(&source, axis, wraps ? rest : 0, wraps ? shift : rest, 1);
        roll_pieces(&target, &source, shifts, axis + 1);
    }
}

static int roll_cpu(Call *call) {
    const Shape *shape = &call->in[0]->shape;
    if (shape->rank == 0)
        return call_invalid(call, "input must be 1-D or higher");
    for (int i = 1; i <= 2; i++)
        if (call->in[i]->shape.rank > 1)
            return call_invalid(call, "%s must be a scalar or a 1-D vector", i == 1 ? "shift" : "axis");
    if (!shape_equal(&call->in[1]->shape, &call->in[2]->shape))
        return call_invalid(call, "shift and axis must have the same size");
    int64_t shifts[SHAPE_MAX_RANK] = {0};
    for (int64_t i = 0; i < call->in[1]->count; i++) {
        int axis = shape_axis(tensor_index(call->in[2], i), shape->rank, call->status);
        TRY(axis);
        int64_t size = MAX(shape->dims[axis], 1);
        shifts[axis] = (shifts[axis] + tensor_index(call->in[1], i) % size + size) % size;
    }
    if (!call_output(call, 0, shape))
        return -1;
    Region to, from;
    region_init(&to, call->out[0]);
    region_init(&from, call->in[0]);
    roll_pieces(&to, &from, shifts, 0);
    return 0;
}

static int tile_cpu(Call *call) {
    Shape shape = call->in[0]->shape;
    TRY(check_shape(call->in[1], SHAPE(shape.rank), "multiples", call->status));
    Region region;
    region_init(&region, call->in[0]);
    for (int i = 0; i < shape.rank; i++) {
        int64_t times = tensor_index(call->in[1], i);
        if (times < 0 || __builtin_mul_overflow(shape.dims[i], times, &shape.dims[i]))
            return call_invalid(call, "Cannot repeat axis %d of shape %s %" PRId64 " times", i,
                                SHAPE_TEXT(&call->in[0]->shape), times);
        region_insert(&region, 2 * i, (Axis){times, 0});
    }
    return call_output_region(call, 0, &shape, &region);
}

static int broadcast_to_cpu(Call *call) {
    Shape shape;
    TRY(tensor_to_shape(call->in[1], &shape, call->status));
    TRY(shape_count(&shape, call->status));
    Region region;
    region_init(&region, call->in[0]);
    TRY(region_broadcast(&region, &shape, call->status));
    return call_output_region(call, 0, &shape, &region);
}

OP_TABLE({"Transpose", "x: T, perm: Tperm -> y: T", "Tperm: index = int32", .cpu = transpose_cpu, .gpu = GPU_COMPUTES},
         {"ConjugateTranspose", "x: T, perm: Tperm -> y: T", "Tperm: index = int32", .cpu = conjugate_transpose_cpu,
          .gpu = GPU_COMPUTES},
         {"InvertPermutation", "x: T -> y: T", "T: index = int32", .cpu = invert_permutation_cpu},
         {"Reverse", "tensor: T, dims: bool -> output: T", .cpu = reverse_cpu},
         {"ReverseV2", "tensor: T, axis: Tidx -> output: T", "Tidx: index = int32", .cpu = reverse_v2_cpu,
          .gpu = GPU_COMPUTES},
         {"ReverseSequence", "input: T, seq_lengths: Tlen -> output: T",
          "seq_dim: int; batch_dim: int = 0; Tlen: index = int64", OP_STATE(SequenceAxes, reverse_sequence_init),
          .cpu = reverse_sequence_cpu, .gpu = GPU_COMPUTES},
         {"Roll", "input: T, shift: Tshift, axis: Taxis -> output: T", "Tshift: index; Taxis: index", .cpu = roll_cpu,
          .gpu = GPU_COMPUTES},
         {"Tile", "input: T, multiples: Tmultiples -> output: T", "Tmultiples: index = int32", .cpu = tile_cpu,
          .gpu = GPU_COMPUTES},
         {"BroadcastTo", "input: T, shape: Tidx -> output: T", "Tidx: index = int32", .cpu = broadcast_to_cpu,
          .gpu = GPU_COMPUTES}, );
