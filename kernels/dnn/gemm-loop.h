/* Defines F(gemm), the plain matrix product for the type T. A template. */

#ifndef PANEL_ROWS
#define PANEL_ROWS 128
#define PANEL_BYTES 256
#endif
#define PANEL_WIDTH ((int64_t)(PANEL_BYTES / sizeof(T)))

/* The steps are between the rows and columns of the operands as they are multiplied. */
static void F(gemm_by_dots)(const Gemm *g, int64_t a_down, int64_t a_across, int64_t b_down, int64_t b_across) {
    for (int64_t i = 0; i < g->m; i++)
        for (int64_t j = 0; j < g->n; j++) {
            const T *a = (const T *)g->a.data + i * a_down, *b = (const T *)g->b.data + j * b_across;
            T *c = (T *)g->c + i * g->c_row_stride + j, sum = g->accumulate ? *c : 0;
            if (a_across == 1 && b_down == 1)
                for (int64_t p = 0; p < g->k; p++)
                    sum += a[p] * b[p];
            else
                for (int64_t p = 0; p < g->k; p++)
                    sum += a[p * a_across] * b[p * b_down];
            *c = sum;
        }
}

/* b is copied a panel at a time, which then stays in the cache while a row of sums stays in registers. */
static void F(gemm)(const Gemm *g) {
    int64_t a_down = g->a.orientation ? 1 : g->a.row_stride, a_across = g->a.orientation ? g->a.row_stride : 1;
    int64_t b_down = g->b.orientation ? 1 : g->b.row_stride, b_across = g->b.orientation ? g->b.row_stride : 1;
    if (g->n < 8 || (g->m < 8 && b_down == 1) || (double)g->m * (double)g->n * (double)g->k < 1024) {
        F(gemm_by_dots)(g, a_down, a_across, b_down, b_across);
        return;
    }
    _Alignas(64) T panel[PANEL_ROWS][PANEL_WIDTH];
    for (int64_t top = 0; top < g->k; top += PANEL_ROWS)
        for (int64_t left = 0; left < g->n; left += PANEL_WIDTH) {
            int64_t rows = MIN(PANEL_ROWS, g->k - top), width = MIN(PANEL_WIDTH, g->n - left);
            const T *b = (const T *)g->b.data + top * b_down + left * b_across;
            for (int64_t p = 0; p < rows; p++) {
                memset(panel[p], 0, PANEL_BYTES);
                for (int64_t j = 0; j < width; j++)
                    panel[p][j] = b[p * b_down + j * b_across];
            }
            for (int64_t i = 0; i < g->m; i++) {
                const T *a = (const T *)g->a.data + i * a_down + top * a_across;
                T sums[PANEL_WIDTH] = {0}, *c = (T *)g->c + i * g->c_row_stride + left;
                for (int64_t p = 0; p < rows; p++)
#pragma GCC unroll 8
                    for (int64_t j = 0; j < PANEL_WIDTH; j++)
                        sums[j] += a[p * a_across] * panel[p][j];
                bool adds = top > 0 || g->accumulate;
                for (int64_t j = 0; j < width; j++)
                    c[j] = sums[j] + (adds ? c[j] : 0);
            }
        }
}

#undef PANEL_WIDTH
