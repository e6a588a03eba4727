/* Defines F(gemm), the plain matrix product for the type T. A template. */

static void F(gemm)(const Gemm *g) {
    int64_t n = g->n, k = g->k, b_stride = g->b.row_stride;
    int64_t a_down = g->a.orientation ? 1 : g->a.row_stride, a_across = g->a.orientation ? g->a.row_stride : 1;
    const T *b = g->b.data;
    for (int64_t i = 0; i < g->m; i++) {
        const T *a = (const T *)g->a.data + i * a_down;
        T *restrict c = (T *)g->c + i * g->c_row_stride;
        if (!g->accumulate)
            memset(c, 0, n * sizeof(T));
        /* The innermost loop runs along b as it is stored. */
        if (g->b.orientation == AS_STORED) {
            for (int64_t p = 0; p < k; p++)
                for (int64_t j = 0; j < n; j++)
                    c[j] += a[p * a_across] * b[p * b_stride + j];
        } else {
            for (int64_t j = 0; j < n; j++)
                for (int64_t p = 0; p < k; p++)
                    c[j] += a[p * a_across] * b[j * b_stride + p];
        }
    }
}
