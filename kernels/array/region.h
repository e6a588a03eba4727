/* A strided selection of a tensor's elements. Slicing, transposing, tiling, padding and their kin all describe what
 * they want as regions, and leave the moving to one copy. Nothing here checks bounds: the caller has. */
#pragma once

#include "kernels/array/access.h"

/* Room to split every axis of a tensor in two. */
#define REGION_MAX_RANK (2 * SHAPE_MAX_RANK)

typedef struct Axis {
    int64_t size, stride;
} Axis;

/* The offset and strides count elements. */
typedef struct Region {
    Tensor *tensor;
    int64_t offset;
    int rank;
    Axis axes[REGION_MAX_RANK];
} Region;

/* All of `tensor`, seen with `shape`. */
void region_init_as(Region *region, Tensor *tensor, const Shape *shape);

static inline void region_init(Region *region, Tensor *tensor) {
    region_init_as(region, tensor, &tensor->shape);
}

/* Keeps `size` positions of an axis: start, start + step, and so on. */
static inline void region_narrow(Region *region, int axis, int64_t start, int64_t size, int64_t step) {
    region->offset += start * region->axes[axis].stride;
    region->axes[axis] = (Axis){size, region->axes[axis].stride * step};
}

void region_insert(Region *region, int axis, Axis inserted);
/* Turns one axis into two of the given sizes. */
void region_split(Region *region, int axis, int64_t outer, int64_t inner);
/* Axis i becomes what axis order[i] was. */
void region_permute(Region *region, const int *order);
/* Repeats elements as NumPy does, or fails if that cannot give `shape`. */
int region_broadcast(Region *region, const Shape *shape, Status *status);

/* The regions have the same sizes and do not overlap. If the target owns its objects, their counts are kept right. */
void region_copy(const Region *to, const Region *from);
/* Copies the region, in row-major order, over all of a tensor with as many elements; or back. */
void region_pack(Tensor *to, const Region *from);
void region_unpack(const Region *to, Tensor *from);
/* With `element` NULL, fills with zeros. */
void region_fill(const Region *to, const void *element);
void tensor_fill(Tensor *to, const void *element);

/* Makes the region's elements output `index`, with a shape that has as many: a view if they are contiguous. */
int call_output_region(Call *call, int index, const Shape *shape, const Region *from);
