/* Moving blocks of an image into the batch or the depth, and back. Each pair of ops describes the image's side as one
 * region, which one op packs and the other unpacks. */
#include "kernels/array/pad.h"

typedef struct Blocks {
    int64_t size; /* 0 if input 1 gives the sizes. */
    bool channels_first;
} Blocks;

static int blocks_init(const OpNode *node, void *state, Status *status) {
    Blocks *blocks = state;
    blocks->size = attr_int(node, "block_size");
    if (blocks->size < 2 || blocks->size > INT32_MAX)
        return status_invalid(status, "block_size is %" PRId64 ", but must be in [2, %d]", blocks->size, INT32_MAX);
    return 0;
}

static int depth_init(const OpNode *node, void *state, Status *status) {
    int format = attr_choice(node, "data_format", "NHWC|NCHW", status);
    TRY(format);
    ((Blocks *)state)->channels_first = format == 1;
    return blocks_init(node, state, status);
}

static int divide_axis(Call *call, Shape *shape, int axis, int64_t divisor) {
    if (shape->dims[axis] % divisor != 0)
        return call_invalid(call, "The size %" PRId64 " of axis %d is not divisible by %" PRId64, shape->dims[axis],
                            axis, divisor);
    shape->dims[axis] /= divisor;
    return 0;
}

static int multiply_axis(Call *call, Shape *shape, int axis, int64_t factor) {
    if (__builtin_mul_overflow(shape->dims[axis], factor, &shape->dims[axis]))
        return call_invalid(call, "The size of axis %d would overflow", axis);
    return 0;
}

/* Returns the number of positions in a block. */
static int64_t read_blocks(Call *call, Shape *block, Margins *margins) {
    const Blocks *fixed = call->state;
    if (fixed) {
        TRY(tensor_check_rank(call->in[0], 4, "input", call->status));
        *block = *SHAPE(fixed->size, fixed->size);
    } else {
        TRY(tensor_to_shape(call->in[1], block, call->status));
    }
    TRY(check_min_rank(call->in[0], 1 + block->rank, "input", call->status));
    TRY(margins_read(call->in[call->n_in - 1], 1, block->rank, margins, call->status));
    int64_t positions = shape_count(block, call->status);
    return positions == 0 ? call_invalid(call, "block_shape %s must be positive", SHAPE_TEXT(block)) : positions;
}

/* The image in the order of the batch form: position in the block first. */
static void region_init_batched(Region *region, Tensor *image, const Shape *block) {
    region_init(region, image);
    Axis within[SHAPE_MAX_RANK];
    for (int i = 0; i < block->rank; i++) {
        within[i] = (Axis){block->dims[i], region->axes[1 + i].stride};
        region_narrow(region, 1 + i, 0, region->axes[1 + i].size / block->dims[i], block->dims[i]);
    }
    for (int i = 0; i < block->rank; i++)
        region_insert(region, i, within[i]);
}

static int space_to_batch_cpu(Call *call) {
    Shape block, shape = call->in[0]->shape;
    Margins margins;
    int64_t positions = read_blocks(call, &block, &margins);
    TRY(positions);
    TRY(margins_grow(&margins, &shape, call->status));
    for (int i = 0; i < block.rank; i++)
        TRY(divide_axis(call, &shape, 1 + i, block.dims[i]));
    TRY(multiply_axis(call, &shape, 0, positions));
    _cleanup_(tensor_unrefp) Tensor *image = tensor_pad(call->in[0], &margins, NULL, call->status);
    if (!image)
        return -1;
    Region region;
    region_init_batched(&region, image, &block);
    return call_output_region(call, 0, &shape, &region);
}

static int batch_to_space_cpu(Call *call) {
    Shape block, shape = call->in[0]->shape;
    Margins margins;
    int64_t positions = read_blocks(call, &block, &margins);
    TRY(positions);
    TRY(divide_axis(call, &shape, 0, positions));
    for (int i = 0; i < block.rank; i++)
        TRY(multiply_axis(call, &shape, 1 + i, block.dims[i]));
    _cleanup_(tensor_unrefp) Tensor *image = tensor_new(call->in[0]->dtype, &shape, call->status);
    if (!image)
        return -1;
    TRY(margins_shrink(&margins, &shape, call->status));
    Region region;
    region_init_batched(&region, image, &block);
    region_unpack(&region, call->in[0]);
    region_init_inside(&region, image, &margins, shape.rank);
    return call_output_region(call, 0, &shape, &region);
}

/* The image in the order of the depth form, where the position in the block comes just before the channel. */
static void region_init_deep(Region *region, Tensor *image, const Blocks *blocks) {
    int height = blocks->channels_first ? 2 : 1;
    region_init(region, image);
    for (int axis = height + 1; axis >= height; axis--)
        region_split(region, axis, image->shape.dims[axis] / blocks->size, blocks->size);
    region_permute(region, blocks->channels_first ? (int[]){0, 3, 5, 1, 2, 4} : (int[]){0, 1, 3, 2, 4, 5});
}

typedef int (*Rescale)(Call *call, Shape *shape, int axis, int64_t factor);

static Tensor *output_rescaled(Call *call, Rescale space, Rescale depth) {
    const Blocks *blocks = call->state;
    Shape shape = call->in[0]->shape;
    int height = blocks->channels_first ? 2 : 1;
    if (tensor_check_rank(call->in[0], 4, "input", call->status) < 0 || space(call, &shape, height, blocks->size) < 0 ||
        space(call, &shape, height + 1, blocks->size) < 0 ||
        depth(call, &shape, blocks->channels_first ? 1 : 3, blocks->size * blocks->size) < 0)
        return NULL;
    return call_output(call, 0, &shape);
}

static int space_to_depth_cpu(Call *call) {
    if (!output_rescaled(call, divide_axis, multiply_axis))
        return -1;
    Region region;
    region_init_deep(&region, call->in[0], call->state);
    region_pack(call->out[0], &region);
    return 0;
}

static int depth_to_space_cpu(Call *call) {
    if (!output_rescaled(call, multiply_axis, divide_axis))
        return -1;
    Region region;
    region_init_deep(&region, call->out[0], call->state);
    region_unpack(&region, call->in[0]);
    return 0;
}

#define DEPTH "input: T -> output: T", "block_size: int; data_format: string = 'NHWC'", OP_STATE(Blocks, depth_init)

OP_TABLE({"SpaceToBatchND", "input: T, block_shape: Tblock_shape, paddings: Tpaddings -> output: T",
          "Tblock_shape: index = int32; Tpaddings: index = int32", .types = TYPES_WITH_ZERO, .cpu = space_to_batch_cpu},
         {"BatchToSpaceND", "input: T, block_shape: Tblock_shape, crops: Tcrops -> output: T",
          "Tblock_shape: index = int32; Tcrops: index = int32", .cpu = batch_to_space_cpu},
         {"SpaceToBatch", "input: T, paddings: Tpaddings -> output: T", "Tpaddings: index = int32; block_size: int",
          .types = TYPES_WITH_ZERO, OP_STATE(Blocks, blocks_init), .cpu = space_to_batch_cpu},
         {"BatchToSpace", "input: T, crops: Tidx -> output: T", "block_size: int; Tidx: index = int32",
          OP_STATE(Blocks, blocks_init), .cpu = batch_to_space_cpu},
         {"SpaceToDepth", DEPTH, .cpu = space_to_depth_cpu}, {"DepthToSpace", DEPTH, .cpu = depth_to_space_cpu}, );
