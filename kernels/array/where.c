/* The coordinates of a tensor's non-zero elements. Blocks are counted first, so that each knows where to write. */
#include "kernels/array/access.h"
#include "kernels/parallel.h"

#define BLOCK 4096

typedef struct Where {
    const Tensor *input;
    int64_t *starts, *coordinates;
} Where;

/* Lists the block's non-zero elements, without a branch that the data decides. */
static int find_in_block(const Tensor *input, int64_t block, uint16_t found[BLOCK]) {
    int size = (int)MIN(BLOCK, input->count - block * BLOCK), count = 0;
    const Tensor part = {.dtype = input->dtype, .data = element_at(input, block * BLOCK)};
    for (int i = 0; i < size; i++) {
        found[count] = i;
        count += part.dtype == DT_BOOL ? ((uint8_t *)part.data)[i] != 0 : element_bits(&part, i) != 0;
    }
    return count;
}

static void count_blocks(void *context, int64_t begin, int64_t end) {
    const Where *where = context;
    uint16_t found[BLOCK];
    for (int64_t block = begin; block < end; block++)
        where->starts[block + 1] = find_in_block(where->input, block, found);
}

static void write_blocks(void *context, int64_t begin, int64_t end) {
    const Where *where = context;
    const Shape shape = where->input->shape;
    int last = shape.rank - 1;
    uint16_t found[BLOCK];
    int64_t *out = where->coordinates + where->starts[begin] * shape.rank, position[SHAPE_MAX_RANK] = {0}, previous = 0;
    for (int64_t block = begin; block < end; block++)
        for (int i = 0, count = find_in_block(where->input, block, found); i < count; i++) {
            position[last] += block * BLOCK + found[i] - previous;
            previous = block * BLOCK + found[i];
            for (int axis = last; axis > 0 && position[axis] >= shape.dims[axis]; axis--) {
                position[axis - 1] += position[axis] / shape.dims[axis];
                position[axis] %= shape.dims[axis];
            }
            for (int axis = 0; axis <= last; axis++)
                *out++ = position[axis];
        }
}

static int where_cpu(Call *call) {
    const Tensor *input = call->in[0];
    int64_t blocks = (input->count + BLOCK - 1) / BLOCK;
    Where where = {input, call_scratch(call, blocks + 1, sizeof(int64_t))};
    if (!where.starts)
        return -1;
    where.starts[0] = 0;
    parallel_for(blocks, BLOCK * 0.5, count_blocks, &where);
    for (int64_t i = 0; i < blocks; i++)
        where.starts[i + 1] += where.starts[i];
    Tensor *out = call_output(call, 0, SHAPE(where.starts[blocks], input->shape.rank));
    if (!out)
        return -1;
    where.coordinates = out->data;
    if (out->count > 0)
        parallel_for(blocks, BLOCK, write_blocks, &where);
    return 0;
}

OP_TABLE({"Where", "input: T -> index: int64", "T: type = bool", .types = TYPES_REAL | TYPE(DT_BOOL),
          .cpu = where_cpu}, );
