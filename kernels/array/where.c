/* The coordinates of a tensor's non-zero elements. Blocks are counted first, so that each knows where to write. */
#include "kernels/array/access.h"
#include "kernels/math/elements.h"
#include "kernels/parallel.h"

#define BLOCK 4096

typedef struct Where {
    const Tensor *input;
    int64_t *starts, *coordinates;
} Where;

/* One byte for each element of a block, which is 0 for a zero. */
static const uint8_t *block_flags(const Tensor *input, int64_t block, uint8_t buffer[BLOCK], int *ret_size) {
    *ret_size = (int)MIN(BLOCK, input->count - block * BLOCK);
    return elements_as(DT_BOOL, buffer, input->dtype, element_at(input, block * BLOCK), *ret_size);
}

static void count_blocks(void *context, int64_t begin, int64_t end) {
    const Where *where = context;
    uint8_t buffer[BLOCK];
    for (int64_t block = begin; block < end; block++) {
        int size;
        const uint8_t *flags = block_flags(where->input, block, buffer, &size);
        uint16_t count = 0;
#pragma omp simd reduction(+ : count)
        for (int i = 0; i < size; i++)
            count += flags[i] != 0;
        where->starts[block + 1] = count;
    }
}

/* Lists the block's non-zero elements, without a branch that the data decides. */
static int find_in_block(const Tensor *input, int64_t block, uint16_t found[BLOCK]) {
    uint8_t buffer[BLOCK];
    int size, count = 0;
    const uint8_t *flags = block_flags(input, block, buffer, &size);
    for (int i = 0; i < size; i++) {
        found[count] = i;
        count += flags[i] != 0;
    }
    return count;
}

/* A column of the result at a time, so that only a change of the coordinate costs a division. */
static void write_blocks(void *context, int64_t begin, int64_t end) {
    const Where *where = context;
    const Shape *shape = &where->input->shape;
    uint16_t found[BLOCK];
    for (int64_t block = begin; block < end; block++) {
        int count = find_in_block(where->input, block, found), rank = shape->rank;
        for (int axis = 0; axis < rank; axis++) {
            int64_t *out = where->coordinates + where->starts[block] * rank + axis;
            int64_t size = shape->dims[axis], stride = shape_product(shape, axis + 1, rank);
            int64_t span = stride == 1 ? size : stride, past = 0, coordinate = 0;
            for (int i = 0; i < count; i++) {
                int64_t flat = block * BLOCK + found[i];
                if (flat >= past) {
                    past = (flat / span + 1) * span;
                    coordinate = flat / span % size;
                }
                out[i * rank] = stride == 1 ? flat - (past - span) : coordinate;
            }
        }
    }
}

static int where_cpu(Call *call) {
    const Tensor *input = call->in[0];
    int64_t blocks = (input->count + BLOCK - 1) / BLOCK;
    Where where = {input, call_scratch(call, blocks + 1, sizeof(int64_t))};
    if (!where.starts)
        return -1;
    where.starts[0] = 0;
    parallel_for(blocks, BLOCK * 0.1, count_blocks, &where);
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

OP_TABLE({"Where", "input: T -> index: int64", "T: type = bool", .types = TYPES_NUMBER | TYPE(DT_BOOL),
          .cpu = where_cpu}, );
