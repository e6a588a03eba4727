#include "kernels/gpu/copy.h"

#include "kernels/gpu/map.h"

/* As in transpose.cu. */
#define TILE_SIZE 32

enum { TO, FROM };

static DType bits_type(DType dtype) {
    size_t size = dtype_size(dtype);
    return size == 1 ? DT_UINT8 : size == 2 ? DT_UINT16 : size == 4 ? DT_UINT32 : DT_UINT64;
}

static Tensor as_bits(const Tensor *tensor) {
    return (Tensor){.dtype = bits_type(tensor->dtype),
                    .count = tensor->count,
                    .data = tensor->data,
                    .gpu = tensor->gpu,
                    .shape = *SHAPE(tensor->count)};
}

static char *source_for(DType dtype, const char *file) {
    return g_strconcat("#define ITEM ", device_type_name(bits_type(dtype)), "\n#include \"kernels/gpu/device/", file,
                       "\"\n", NULL);
}

/* The axis along which the source is contiguous, if the target is along another and tiles would be well filled. */
static int transposed_axis(const MapWalk *walk) {
    if (walk->rank < 2 || walk->rank > 3 || walk->axes[0].strides[TO] != 1 || walk->axes[0].strides[FROM] <= 1 ||
        walk->axes[0].size < TILE_SIZE / 2)
        return 0;
    for (int axis = 1; axis < walk->rank; axis++)
        if (walk->axes[axis].strides[FROM] == 1 && walk->axes[axis].size >= TILE_SIZE / 2)
            return axis;
    return 0;
}

static void transpose(const Tensor *to, const Tensor *from, const MapWalk *walk, int axis) {
    int outer = walk->rank == 3 ? 3 - axis : 0;
    Launch launch;
    launch_begin(&launch, to->gpu);
    launch_write(&launch, to);
    launch_read(&launch, from);
    const int64_t words[] = {walk->offsets[TO],
                             walk->offsets[FROM],
                             walk->axes[axis].size,
                             walk->axes[0].size,
                             walk->axes[axis].strides[TO],
                             walk->axes[0].strides[FROM],
                             walk->axes[outer].strides[TO],
                             walk->axes[outer].strides[FROM]};
    for (size_t i = 0; i < G_N_ELEMENTS(words); i++)
        launch_integer(&launch, words[i]);
    g_autofree char *source = source_for(to->dtype, "transpose.cu");
    launch_kernel(&launch, source,
                  blocks_for(walk->axes[axis].size, TILE_SIZE) * blocks_for(walk->axes[0].size, TILE_SIZE) *
                      (outer ? walk->axes[outer].size : 1));
}

/* With `from_axes` NULL, the one element is repeated. */
static void copy(const Region *to, const Tensor *from, int64_t offset, const Axis *from_axes) {
    MapWalk walk;
    walk.rank = 0;
    walk.offsets[TO] = to->offset;
    walk.offsets[FROM] = offset;
    for (int i = to->rank; i-- > 0;)
        walk_extend(&walk, to->axes[i].size, (int64_t[]){to->axes[i].stride, from_axes ? from_axes[i].stride : 0}, 2);
    Tensor target = as_bits(to->tensor), source = as_bits(from);
    int axis = transposed_axis(&walk);
    if (axis)
        transpose(&target, &source, &walk, axis);
    else
        gpu_map_walk(target.gpu, "v0 = v1;",
                     (MapOperand[]){{&target, MAP_WRITE, target.dtype}, {&source, MAP_READ, target.dtype}}, 2, &walk);
}

void gpu_copy(const Region *to, const Region *from) {
    copy(to, from->tensor, from->offset, from->axes);
}

void gpu_fill(const Region *to, const void *element) {
    copy(to, &(Tensor){.dtype = to->tensor->dtype, .count = 1, .data = (void *)element}, 0, NULL);
}

void gpu_gather(Tensor *to, const Tensor *from, const Rows *rows, int64_t batches, int64_t repeats, int64_t limit) {
    Launch launch;
    launch_begin(&launch, to->gpu);
    launch_write(&launch, to);
    launch_read(&launch, from);
    launch_bytes(&launch, rows->picked, rows->count * sizeof *rows->picked);
    const int64_t words[] = {to->count, rows->width, rows->count / batches, repeats, limit};
    for (size_t i = 0; i < G_N_ELEMENTS(words); i++)
        launch_integer(&launch, words[i]);
    g_autofree char *source = source_for(to->dtype, "gather.cu");
    launch_kernel(&launch, source, blocks_for(to->count, GPU_BLOCK_THREADS));
}
