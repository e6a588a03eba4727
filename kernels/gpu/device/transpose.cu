/* A block takes one tile of one plane through shared memory, so that both its reads and its writes are contiguous. */
#include "kernels/gpu/device/kernel.cuh"

#define TILE 32

/* The target is contiguous along the columns, and the source along the rows. */
struct Arguments {
    ITEM *to;
    const ITEM *from;
    int64_t to_offset, from_offset, rows, columns, to_row_stride, from_column_stride, to_plane_stride,
        from_plane_stride;
};

KERNEL(Arguments a) {
    __shared__ ITEM tile[TILE][TILE + 1]; /* The extra column spreads a column over the banks. */
    int64_t across = (a.columns + TILE - 1) / TILE, down = (a.rows + TILE - 1) / TILE;
    int64_t column = blockIdx.x % across * TILE, row = blockIdx.x / across % down * TILE,
            plane = blockIdx.x / across / down;
    const ITEM *from = a.from + a.from_offset + plane * a.from_plane_stride;
    ITEM *to = a.to + a.to_offset + plane * a.to_plane_stride;
    int fast = threadIdx.x % TILE;
    for (int slow = threadIdx.x / TILE; slow < TILE; slow += BLOCK_THREADS / TILE)
        if (row + fast < a.rows && column + slow < a.columns)
            tile[slow][fast] = from[(column + slow) * a.from_column_stride + row + fast];
    __syncthreads();
    for (int slow = threadIdx.x / TILE; slow < TILE; slow += BLOCK_THREADS / TILE)
        if (row + slow < a.rows && column + fast < a.columns)
            to[(row + slow) * a.to_row_stride + column + fast] = tile[fast][slow];
}
