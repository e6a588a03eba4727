/* The loops along a row, which the elementwise ones cannot stand in for, for one instruction set. */
#include <math.h>

#include "kernels/reduce/loops.h"

#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define IS_NAN(x) _Generic(x, float : isnan((float)(x)), double : isnan((double)(x)), default : 0)
#define NARROW_LANES 8
#define WIDE_LANES 32

#define T float
#define F(name) name##_float
#include "kernels/reduce/fold-rows.h"

#define T double
#define F(name) name##_double
#include "kernels/reduce/fold-rows.h"

#define T int32_t
#define F(name) name##_int32
#include "kernels/reduce/fold-rows.h"

#define T int64_t
#define F(name) name##_int64
#include "kernels/reduce/fold-rows.h"

#define DOUBLE_INFINITY_BITS 0x7ff0000000000000

static void make_keys(int64_t *keys, DType dtype, const void *in, int64_t count, bool reverse) {
    typedef int64_t __attribute__((may_alias)) Bits;
    const Bits *bits = in;
    int64_t flip = (reverse ? -1 : 0) ^ (dtype == DT_UINT64 ? INT64_MIN : 0);
    if (dtype == DT_DOUBLE) {
#pragma GCC ivdep
        for (int64_t i = 0; i < count; i++) {
            int64_t magnitude = bits[i] & INT64_MAX;
            keys[i] = magnitude > DOUBLE_INFINITY_BITS ? INT64_MIN : (bits[i] < 0 ? -magnitude : magnitude) ^ flip;
        }
    } else {
#pragma GCC ivdep
        for (int64_t i = 0; i < count; i++)
            keys[i] = bits[i] ^ flip;
    }
}

static void track_one_column(int64_t *best, int64_t *winner, const int64_t *keys, int64_t first_row, int64_t rows) {
    int64_t highest = *best, first = INT64_MAX;
    for (int64_t row = 0; row < rows; row++)
        highest = MAX(highest, keys[row]);
    if (highest == *best)
        return;
    for (int64_t row = 0; row < rows; row++) {
        int64_t candidate = row | (-(int64_t)(keys[row] != highest) & INT64_MAX);
        first = MIN(first, candidate);
    }
    *best = highest;
    *winner = first_row + first;
}

static void track_highest(int64_t *restrict best, int64_t *restrict winner, const int64_t *keys, int64_t first_row,
                          int64_t rows, int64_t columns) {
    if (columns == 1) {
        track_one_column(best, winner, keys, first_row, rows);
        return;
    }
    for (int64_t row = first_row; row < first_row + rows; row++, keys += columns)
        for (int64_t i = 0; i < columns; i++) {
            winner[i] = keys[i] > best[i] ? row : winner[i];
            best[i] = MAX(best[i], keys[i]);
        }
}

/* In runs, because counters as narrow as the values make whole vectors. */
static int64_t count_above(const float *values, int64_t count, float bar) {
    int64_t above = 0;
    for (int64_t done = 0; done < count; done += INT32_MAX) {
        int32_t run = (int32_t)MIN(count - done, INT32_MAX), in_run = 0, finite = 0;
        for (int32_t i = 0; i < run; i++) {
            in_run += values[done + i] > bar;
            finite += fabsf(values[done + i]) < INFINITY;
        }
        if (finite < run)
            return -1;
        above += in_run;
    }
    return above;
}

ISA_DEFINE(ReduceLoops, reduce_loops) = {
    .fold_rows =
        {
            [DT_FLOAT] = fold_rows_float,
            [DT_DOUBLE] = fold_rows_double,
            [DT_INT32] = fold_rows_int32,
            [DT_INT64] = fold_rows_int64,
        },
    .make_keys = make_keys,
    .track_highest = track_highest,
    .count_above = count_above,
};
