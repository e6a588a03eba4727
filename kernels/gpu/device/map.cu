/* Runs a statement at each position of RANK axes. RANK is 0 if no operand needs strides. */
#include "kernels/gpu/device/values.cuh"

/* A thread loads for this many positions before it stores, which keeps enough requests on their way to memory. */
#define PER_THREAD 4

#if INDEX_BITS == 32
typedef uint32_t Position;
typedef int32_t Offset;
#else
typedef uint64_t Position;
typedef int64_t Offset;
#endif

struct Arguments {
    void *data[COUNT];
    int64_t offsets[COUNT], count;
#if RANK > 0
    struct {
        int64_t size, strides[COUNT];
    } axes[RANK];
#endif
};

static inline void locate(const Arguments &arguments, Position position, Offset *at) {
#define START(number, Stored, Working, layout, access) \
    at[number] = (Offset)arguments.offsets[number] + (layout == DENSE ? (Offset)position : 0);
    OPERANDS(START)
#if RANK > 0
#pragma unroll
    for (int axis = 0; axis < RANK; axis++) {
        Position size = (Position)arguments.axes[axis].size, rest = axis == RANK - 1 ? 0 : position / size;
        Offset along = (Offset)(position - rest * size);
        position = rest;
#define ADVANCE(number, Stored, Working, layout, access) \
    at[number] += layout == STRIDED ? along * (Offset)arguments.axes[axis].strides[number] : 0;
        OPERANDS(ADVANCE)
    }
#endif
}

#define LOAD(number, Stored, Working, layout, access) \
    if (access & READS) \
        values[i].v##number = (Working)((const Stored *)arguments.data[number])[at[i][number]];
#define STORE(number, Stored, Working, layout, access) \
    if (access & WRITES) \
        ((Stored *)arguments.data[number])[at[i][number]] = (Stored)values[i].v##number;

KERNEL(Arguments arguments) {
    Position first = (Position)blockIdx.x * (PER_THREAD * BLOCK_THREADS) + threadIdx.x;
    Values values[PER_THREAD];
    Offset at[PER_THREAD][COUNT];
#pragma unroll
    for (int i = 0; i < PER_THREAD; i++)
        if (first + i * BLOCK_THREADS < (Position)arguments.count) {
            locate(arguments, first + i * BLOCK_THREADS, at[i]);
            OPERANDS(LOAD)
        }
#pragma unroll
    for (int i = 0; i < PER_THREAD; i++)
        if (first + i * BLOCK_THREADS < (Position)arguments.count) {
            values[i].compute();
            OPERANDS(STORE)
        }
}
