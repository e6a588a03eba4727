/* Defines F(fold_rows). A template with the parameters of kernels/math/scalar.h, which it undefines. */
#include "kernels/math/scalar.h"

/* Inlined with a constant fold and count, this is a few instructions on registers. */
ALWAYS_INLINE void F(fold_lanes)(Formula fold, T *lanes, const T *x, int count) {
#pragma GCC unroll 4
    for (int i = 0; i < count; i++)
        lanes[i] = fold == FORMULA_ADD   ? lanes[i] + x[i]
                   : fold == FORMULA_MIN ? F(min)(lanes[i], x[i])
                                         : F(max)(lanes[i], x[i]);
}

/* Independent lanes let the loop be vectorised without reordering by the compiler, and keep rounding errors small. */
ALWAYS_INLINE T F(fold_row)(Formula fold, const T *x, int64_t length) {
    T result = x[0];
    int64_t done = 1;
    if (length >= NARROW_LANES) {
        T narrow[NARROW_LANES];
        memcpy(narrow, x, sizeof narrow);
        done = NARROW_LANES;
        if (length >= NARROW_LANES + WIDE_LANES) {
            T wide[WIDE_LANES];
            memcpy(wide, x + done, sizeof wide);
            for (done += WIDE_LANES; done + WIDE_LANES <= length; done += WIDE_LANES)
                F(fold_lanes)(fold, wide, x + done, WIDE_LANES);
            for (int i = 0; i < WIDE_LANES; i += NARROW_LANES)
                F(fold_lanes)(fold, narrow, wide + i, NARROW_LANES);
        }
        for (; done + NARROW_LANES <= length; done += NARROW_LANES)
            F(fold_lanes)(fold, narrow, x + done, NARROW_LANES);
        F(fold_lanes)(fold, narrow, narrow + 4, 4);
        F(fold_lanes)(fold, narrow, narrow + 2, 2);
        F(fold_lanes)(fold, narrow, narrow + 1, 1);
        result = narrow[0];
    }
    for (; done < length; done++)
        F(fold_lanes)(fold, &result, x + done, 1);
    return result;
}

static void F(fold_rows)(Formula fold, void *out, const void *in, int64_t rows, int64_t length) {
    const T *x = in;
    for (int64_t row = 0; row < rows; row++, x += length)
        ((T *)out)[row] = fold == FORMULA_ADD   ? F(fold_row)(FORMULA_ADD, x, length)
                          : fold == FORMULA_MIN ? F(fold_row)(FORMULA_MIN, x, length)
                                                : F(fold_row)(FORMULA_MAX, x, length);
}

#undef T
#undef F
#undef T_IS_FLOAT
#undef T_IS_INTEGER
