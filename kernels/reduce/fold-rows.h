/* Defines F(fold_rows) for the type T. A template that undefines both parameters. */

/* Inlined with a constant fold and count, this is a few instructions on registers. The minimum and maximum are the
 * processor's own, which may drop a NaN. */
ALWAYS_INLINE void F(fold_lanes)(Formula fold, T *out, const T *x, const T *y, int count) {
#pragma GCC unroll 4
    for (int i = 0; i < count; i++)
        out[i] = fold == FORMULA_ADD ? x[i] + y[i] : fold == FORMULA_MIN ? MIN(x[i], y[i]) : MAX(x[i], y[i]);
}

/* Independent lanes let the loop be vectorised without reordering by the compiler, and keep rounding errors small. */
ALWAYS_INLINE T F(fold_row)(Formula fold, const T *x, int64_t length) {
    T result = x[0];
    int64_t done = 1;
    if (length >= 2 * NARROW_LANES) {
        T narrow[NARROW_LANES];
        F(fold_lanes)(fold, narrow, x, x + NARROW_LANES, NARROW_LANES);
        done = 2 * NARROW_LANES;
        if (length >= done + 2 * WIDE_LANES) {
            T wide[WIDE_LANES];
            F(fold_lanes)(fold, wide, x + done, x + done + WIDE_LANES, WIDE_LANES);
            for (done += 2 * WIDE_LANES; done + WIDE_LANES <= length; done += WIDE_LANES)
                F(fold_lanes)(fold, wide, wide, x + done, WIDE_LANES);
            for (int i = 0; i < WIDE_LANES; i += NARROW_LANES)
                F(fold_lanes)(fold, narrow, narrow, wide + i, NARROW_LANES);
        }
        for (; done + NARROW_LANES <= length; done += NARROW_LANES)
            F(fold_lanes)(fold, narrow, narrow, x + done, NARROW_LANES);
        F(fold_lanes)(fold, narrow, narrow, narrow + 4, 4);
        F(fold_lanes)(fold, narrow, narrow, narrow + 2, 2);
        F(fold_lanes)(fold, &result, narrow, narrow + 1, 1);
    }
    for (; done < length; done++)
        F(fold_lanes)(fold, &result, &result, x + done, 1);
    return result;
}

/* Looking for a NaN afterwards, in all rows at once, is cheaper than minding it in every comparison. */
static void F(restore_nans)(T *out, const T *x, int64_t rows, int64_t length) {
    int found = 0;
    for (int64_t i = 0; i < rows * length; i++)
        found |= -IS_NAN(x[i]);
    for (int64_t i = 0; found && i < rows * length; i++)
        if (IS_NAN(x[i]))
            out[i / length] = x[i];
}

static void F(fold_rows)(Formula fold, void *out, const void *in, int64_t rows, int64_t length) {
    const T *x = in;
    for (int64_t row = 0; row < rows; row++, x += length)
        ((T *)out)[row] = fold == FORMULA_ADD   ? F(fold_row)(FORMULA_ADD, x, length)
                          : fold == FORMULA_MIN ? F(fold_row)(FORMULA_MIN, x, length)
                                                : F(fold_row)(FORMULA_MAX, x, length);
    if (fold != FORMULA_ADD)
        F(restore_nans)(out, in, rows, length);
}

#undef T
#undef F
