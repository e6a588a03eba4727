/* See rows_gather_blocks(). The host has checked the picks. */
#include "kernels/gpu/device/kernel.cuh"

struct Arguments {
    ITEM *to;
    const ITEM *from;
    const int64_t *picked;
    int64_t count, width, picks, repeats, limit;
};

KERNEL(Arguments a) {
    int64_t i = thread_number();
    if (i >= a.count)
        return;
    int64_t row = i / a.width, block = row / a.picks;
    int64_t picked = a.picked[block / a.repeats * a.picks + (row - block * a.picks)];
    a.to[i] = picked < 0 ? 0 : a.from[(block * a.limit + picked) * a.width + (i - row * a.width)];
}
