#include "kernels/array/region.h"

#include "kernels/array/strided-copy.h"
#include "kernels/gpu/copy.h"

void region_init_as(Region *region, Tensor *tensor, const Shape *shape) {
    region->tensor = tensor;
    region->offset = 0;
    region->rank = shape->rank;
    int64_t stride = 1;
    for (int i = shape->rank; i-- > 0; stride *= shape->dims[i])
        region->axes[i] = (Axis){shape->dims[i], stride};
}

void region_insert(Region *region, int axis, Axis inserted) {
    for (int i = region->rank++; i > axis; i--)
        region->axes[i] = region->axes[i - 1];
    region->axes[axis] = inserted;
}

void region_split(Region *region, int axis, int64_t outer, int64_t inner) {
    region->axes[axis].size = inner;
    region_insert(region, axis, (Axis){outer, inner * region->axes[axis].stride});
}

void region_permute(Region *region, const int *order) {
    Axis before[REGION_MAX_RANK];
    memcpy(before, region->axes, region->rank * sizeof *before);
    for (int i = 0; i < region->rank; i++)
        region->axes[i] = before[order[i]];
}

int region_broadcast(Region *region, const Shape *shape, Status *status) {
    while (region->rank < shape->rank)
        region_insert(region, 0, (Axis){1, 0});
    bool fits = region->rank == shape->rank;
    for (int i = 0; fits && i < shape->rank; i++)
        if (region->axes[i].size == 1)
            region->axes[i] = (Axis){shape->dims[i], 0};
        else
            fits = region->axes[i].size == shape->dims[i];
    if (!fits)
        return status_invalid(status, "Incompatible shapes: cannot broadcast %s to %s",
                              SHAPE_TEXT(&region->tensor->shape), SHAPE_TEXT(shape));
    return 0;
}

static bool region_is_empty(const Region *region) {
    for (int i = 0; i < region->rank; i++)
        if (region->axes[i].size == 0)
            return true;
    return false;
}

static bool region_is_contiguous(const Region *region) {
    int64_t stride = 1;
    for (int i = region->rank; i-- > 0; stride *= region->axes[i].size)
        if (region->axes[i].size != 1 && region->axes[i].stride != stride)
            return false;
    return true;
}

/* With `from_axes` NULL, the one element at `from` is repeated. */
static void transfer(const Region *to, const void *from, const Axis *from_axes) {
    int64_t size = (int64_t)dtype_size(to->tensor->dtype);
    CopyAxis axes[REGION_MAX_RANK];
    for (int i = 0; i < to->rank; i++)
        axes[i] = (CopyAxis){to->axes[i].size, to->axes[i].stride * size, from_axes ? from_axes[i].stride * size : 0};
    bool counted = dtype_in(to->tensor->dtype, TYPES_OBJECT) && !to->tensor->borrows_elements;
    strided_copy(element_at(to->tensor, to->offset), from, axes, to->rank, size, counted);
}

void region_copy(const Region *to, const Region *from) {
    if (region_is_empty(to))
        return;
    if (to->tensor->gpu)
        gpu_copy(to, from);
    else
        transfer(to, element_at(from->tensor, from->offset), from->axes);
}

static void region_init_like(Region *region, Tensor *tensor, const Region *model) {
    region->tensor = tensor;
    region->offset = 0;
    region->rank = model->rank;
    int64_t stride = 1;
    for (int i = model->rank; i-- > 0; stride *= model->axes[i].size)
        region->axes[i] = (Axis){model->axes[i].size, stride};
}

void region_pack(Tensor *to, const Region *from) {
    Region dense;
    region_init_like(&dense, to, from);
    region_copy(&dense, from);
}

void region_unpack(const Region *to, Tensor *from) {
    Region dense;
    region_init_like(&dense, from, to);
    region_copy(to, &dense);
}

void region_fill(const Region *to, const void *element) {
    static const uint64_t zero[2];
    if (region_is_empty(to))
        return;
    if (to->tensor->gpu)
        gpu_fill(to, element ?: zero);
    else
        transfer(to, element ?: zero, NULL);
}

void tensor_fill(Tensor *to, const void *element) {
    Region all;
    region_init(&all, to);
    region_fill(&all, element);
}

int call_output_region(Call *call, int index, const Shape *shape, const Region *from) {
    if (!region_is_empty(from) && region_is_contiguous(from))
        return call_output_view(call, index, from->tensor, shape, from->offset);
    Tensor *out = call_output(call, index, shape);
    if (!out)
        return -1;
    region_pack(out, from);
    return 0;
}
