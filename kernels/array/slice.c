/* Slice, and reading or writing what a NumPy-style subscript selects. */
#include "kernels/array/target.h"

static int slice_cpu(Call *call) {
    Shape shape = call->in[0]->shape;
    TRY(check_shape(call->in[1], SHAPE(shape.rank), "begin", call->status));
    TRY(check_shape(call->in[2], SHAPE(shape.rank), "size", call->status));
    Region region;
    region_init(&region, call->in[0]);
    for (int i = 0; i < shape.rank; i++) {
        int64_t begin = tensor_index(call->in[1], i), size = tensor_index(call->in[2], i), limit = shape.dims[i];
        if (begin < 0 || begin > limit)
            return call_invalid(call, "Expected begin[%d] in [0, %" PRId64 "], but got %" PRId64, i, limit, begin);
        if (size < -1 || size > limit - begin)
            return call_invalid(call, "Expected size[%d] in [0, %" PRId64 "], but got %" PRId64, i, limit - begin,
                                size);
        shape.dims[i] = size == -1 ? limit - begin : size;
        region_narrow(&region, i, begin, shape.dims[i], 1);
    }
    return call_output_region(call, 0, &shape, &region);
}

/* Bit i of a mask is about entry i of the subscript. */
typedef struct Masks {
    uint32_t begin, end, ellipsis, new_axis, shrink;
} Masks;

#define MAX_ENTRIES 31

static int masks_init(const OpNode *node, void *state, Status *status) {
    Masks *masks = state;
    *masks = (Masks){attr_int(node, "begin_mask"), attr_int(node, "end_mask"), attr_int(node, "ellipsis_mask"),
                     attr_int(node, "new_axis_mask"), attr_int(node, "shrink_axis_mask")};
    if (masks->ellipsis & (masks->ellipsis - 1))
        return status_invalid(status, "Multiple ellipses in one subscript");
    masks->new_axis &= ~masks->ellipsis;
    return 0;
}

/* Going backwards, -1 is the position before the first. */
static int64_t clamp_bound(int64_t bound, int64_t size, int64_t step) {
    return CLAMP(bound < 0 ? bound + size : bound, step > 0 ? 0 : -1, step > 0 ? size : size - 1);
}

/* Applies entry `i`, a single index or a range, to an axis. */
static int apply_entry(Call *call, int i, Region *region, int axis) {
    const Masks *masks = call->state;
    int64_t size = region->axes[axis].size, begin = element_integer(call->in[1], i);
    int64_t end = element_integer(call->in[2], i), step = element_integer(call->in[3], i);
    if (step == 0)
        return call_invalid(call, "strides[%d] must be non-zero", i);
    if (masks->shrink >> i & 1) {
        if (step < 0)
            return call_invalid(call, "strides[%d] must be positive, as the entry is a single index", i);
        if (begin < -size || begin >= size)
            return call_invalid(call, "slice index %" PRId64 " of dimension %d out of bounds.", begin, axis);
        region_narrow(region, axis, begin < 0 ? begin + size : begin, 1, 1);
        return 0;
    }
    begin = masks->begin >> i & 1 ? (step > 0 ? 0 : size - 1) : clamp_bound(begin, size, step);
    end = masks->end >> i & 1 ? (step > 0 ? size : -1) : clamp_bound(end, size, step);
    int64_t count =
        step > 0 ? (end > begin ? (end - begin - 1) / step + 1 : 0) : (end < begin ? (end - begin + 1) / step + 1 : 0);
    region_narrow(region, axis, begin, count, step);
    return 0;
}

/* What inputs 1 to 3 select of `tensor`. The region's sizes are those of `shape`. */
static int select_subscript(Call *call, Tensor *tensor, Region *region, Shape *shape) {
    const Masks *masks = call->state;
    TRY(check_integers(call->in[1], "begin", call->status));
    TRY(tensor_check_rank(call->in[1], 1, "begin", call->status));
    TRY(check_shape(call->in[2], &call->in[1]->shape, "end", call->status));
    TRY(check_shape(call->in[3], &call->in[1]->shape, "strides", call->status));
    if (call->in[1]->count > MAX_ENTRIES)
        return call_invalid(call, "A subscript can have at most %d entries", MAX_ENTRIES);
    int entries = (int)call->in[1]->count, rank = tensor->shape.rank;
    int skipped = rank - __builtin_popcount(~(masks->new_axis | masks->ellipsis) & ((1U << entries) - 1));
    if (skipped < 0)
        return call_invalid(call, "Index out of range: the subscript has too many entries for shape %s",
                            SHAPE_TEXT(&tensor->shape));

    region_init(region, tensor);
    Axis kept[MAX_ENTRIES + SHAPE_MAX_RANK];
    int axis = 0, n_kept = 0;
    for (int i = 0; i < entries; i++)
        if (masks->ellipsis >> i & 1) {
            for (int j = 0; j < skipped; j++)
                kept[n_kept++] = region->axes[axis++];
        } else if (masks->new_axis >> i & 1) {
            kept[n_kept++] = (Axis){1, 0};
        } else {
            TRY(apply_entry(call, i, region, axis));
            if (!(masks->shrink >> i & 1))
                kept[n_kept++] = region->axes[axis];
            axis++;
        }
    while (axis < rank)
        kept[n_kept++] = region->axes[axis++];

    shape->rank = 0;
    for (int i = 0; i < n_kept; i++) {
        TRY(shape_append(shape, kept[i].size, call->status));
        region->axes[i] = kept[i];
    }
    region->rank = n_kept;
    return 0;
}

static int strided_slice_cpu(Call *call) {
    Region region;
    Shape shape;
    TRY(select_subscript(call, call->in[0], &region, &shape));
    return call_output_region(call, 0, &shape, &region);
}

static int strided_slice_grad_cpu(Call *call) {
    Region region;
    Shape shape;
    TRY(tensor_to_shape(call->in[0], &shape, call->status));
    Tensor *out = call_output(call, 0, &shape), *gradient = call->in[4];
    if (!out)
        return -1;
    TRY(select_subscript(call, out, &region, &shape));
    TRY(check_shape(gradient, &shape, "dy", call->status));
    if (gradient->count < out->count)
        tensor_fill(out, NULL);
    region_unpack(&region, gradient);
    return 0;
}

static int strided_slice_assign_cpu(Call *call) {
    VARIABLE_ACCESS(access);
    Tensor *target = call_target(call, call->in[4]->dtype, &access);
    if (!target)
        return -1;
    Region to, from;
    Shape shape;
    TRY(select_subscript(call, target, &to, &shape));
    if (shape_product(&shape, 0, shape.rank) == 0)
        return 0;
    region_init(&from, call->in[4]);
    TRY(region_broadcast(&from, &shape, call->status));
    region_copy(&to, &from);
    return 0;
}

#define SUBSCRIPT "begin: Index, end: Index, strides: Index"
#define MASKS \
    "begin_mask: int = 0; end_mask: int = 0; ellipsis_mask: int = 0; new_axis_mask: int = 0; " \
    "shrink_axis_mask: int = 0", \
        OP_STATE(Masks, masks_init)

OP_TABLE({"Slice", "input: T, begin: Index, size: Index -> output: T", "Index: index", .cpu = slice_cpu,
          .gpu = GPU_COMPUTES},
         {"StridedSlice", "input: T, " SUBSCRIPT " -> output: T", MASKS, .cpu = strided_slice_cpu, .gpu = GPU_COMPUTES},
         {"StridedSliceGrad", "shape: Index, " SUBSCRIPT ", dy: T -> output: T", "Index: index; " MASKS,
          .cpu = strided_slice_grad_cpu, .gpu = GPU_COMPUTES},
         {"TensorStridedSliceUpdate", "input: T, " SUBSCRIPT ", value: T -> output: T", "Index: index; " MASKS,
          .cpu = strided_slice_assign_cpu, .gpu = GPU_COMPUTES},
         {"StridedSliceAssign", "ref: ref T, " SUBSCRIPT ", value: T -> output_ref: ref T", "Index: index; " MASKS,
          .flags = OP_WRITES | OP_STATEFUL, .cpu = strided_slice_assign_cpu, .gpu = GPU_COMPUTES},
         {"ResourceStridedSliceAssign", "ref: resource, " SUBSCRIPT ", value: T ->", "Index: index; " MASKS,
          .flags = OP_WRITES | OP_STATEFUL, .cpu = strided_slice_assign_cpu, .gpu = GPU_COMPUTES}, );
