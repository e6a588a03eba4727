#include "kernels/dnn/gemm.h"

#include <cblas.h>
#include <oneapi/dnnl/dnnl.h>

#include "common/memory.h"
#include "kernels/dnn/loops.h"
#include "kernels/math/elements.h"
#include "kernels/parallel.h"

/* Up to this many multiplications, a library spends longer on setting up than the plain loop on the whole product. */
#define TINY_PRODUCT 512
/* Narrower products would leave most of a register tile empty. */
#define TILED_MIN_ROWS 4
#define TILED_MIN_COLUMNS 9
/* With more rows and columns, what oneDNN packs is used often enough. */
#define LARGE_SIDE 512
#define LARGE_PRODUCT 8e7
#define CROWDED_STRIDE 256
#define BLOCK_UNIT 16
#define SHARE_MIN_DEPTH 128
/* Beside this much work for each thread, waiting for a late member of an OpenMP team matters little. */
#define LONG_BLOCK_NS 5e6

DType gemm_type(DType dtype) {
    if (dtype_in(dtype, TYPES_INTEGER))
        return dtype_size(dtype) == sizeof(int64_t) ? DT_INT64 : DT_INT32;
    return dtype == DT_HALF || dtype == DT_BFLOAT16 ? DT_FLOAT : dtype;
}

static double multiplications(const Gemm *g) {
    return (double)g->m * (double)g->n * (double)g->k;
}

double gemm_nanoseconds(const Gemm *g) {
    double each = g->dtype == DT_FLOAT ? 0.02 : g->dtype == DT_DOUBLE ? 0.04 : 0.15;
    double touched = (double)g->k * (double)(g->m + g->n) + (double)g->m * (double)g->n;
    return 20 + multiplications(g) * each + touched * 0.1;
}

static bool run_onednn(const Gemm *g, bool in_parallel) {
    parallel_use_openmp(in_parallel ? gemm_nanoseconds(g) : 0);
    return dnnl_sgemm(g->a.orientation ? 'T' : 'N', g->b.orientation ? 'T' : 'N', g->m, g->n, g->k, 1, g->a.data,
                      g->a.row_stride, g->b.data, g->b.row_stride, g->accumulate, g->c,
                      g->c_row_stride) == dnnl_success;
}

static void run_blas(const Gemm *g) {
    static const enum CBLAS_TRANSPOSE orientations[] = {CblasNoTrans, CblasTrans, CblasConjTrans};
    enum CBLAS_TRANSPOSE a = orientations[g->a.orientation], b = orientations[g->b.orientation];
    int m = (int)g->m, n = (int)g->n, k = (int)g->k;
    int lda = (int)g->a.row_stride, ldb = (int)g->b.row_stride, ldc = (int)g->c_row_stride;
    if (g->dtype == DT_FLOAT)
        cblas_sgemm(CblasRowMajor, a, b, m, n, k, 1, g->a.data, lda, g->b.data, ldb, g->accumulate, g->c, ldc);
    else if (g->dtype == DT_DOUBLE)
        cblas_dgemm(CblasRowMajor, a, b, m, n, k, 1, g->a.data, lda, g->b.data, ldb, g->accumulate, g->c, ldc);
    else if (g->dtype == DT_COMPLEX64)
        cblas_cgemm(CblasRowMajor, a, b, m, n, k, (float[2]){1}, g->a.data, lda, g->b.data, ldb,
                    (float[2]){g->accumulate}, g->c, ldc);
    else
        cblas_zgemm(CblasRowMajor, a, b, m, n, k, (double[2]){1}, g->a.data, lda, g->b.data, ldb,
                    (double[2]){g->accumulate}, g->c, ldc);
}

/* Once a product is large, oneDNN overtakes the tiles, unless it would walk down rows that share the cache's sets. */
static bool suits_onednn(const Gemm *g) {
    return MIN(g->m, g->n) >= LARGE_SIDE / 2 && multiplications(g) >= LARGE_PRODUCT &&
           (!g->a.orientation || g->a.row_stride % CROWDED_STRIDE != 0) &&
           (g->b.orientation || g->b.row_stride % CROWDED_STRIDE != 0);
}

void gemm_serial(const Gemm *g) {
    bool tiny = multiplications(g) <= TINY_PRODUCT;
    bool has_tiles = g->dtype == DT_FLOAT && ISA_PICK(gemm_tiles).multiply && !suits_onednn(g);
    if (has_tiles && g->m >= TILED_MIN_ROWS && g->n >= TILED_MIN_COLUMNS)
        ISA_PICK(gemm_tiles).multiply(g);
    /* With AVX2, BLIS is as fast at narrow products as oneDNN, which spends 15 ms on generating code for its first. */
    else if (dtype_in(g->dtype, TYPES_COMPLEX) || ((g->dtype == DT_DOUBLE || has_tiles) && !tiny))
        run_blas(g);
    /* oneDNN fails only for want of packing space, which the plain loop does not need. */
    else if (g->dtype != DT_FLOAT || tiny || !run_onednn(g, false))
        ISA_PICK(dnn_loops).gemm[g->dtype](g);
}

/* The part of a product from row `top`, column `left` and term `first` on. */
static Gemm part_of(const Gemm *g, int64_t top, int64_t left, int64_t first) {
    int64_t size = (int64_t)dtype_size(g->dtype), a_stride = g->a.row_stride, b_stride = g->b.row_stride;
    Gemm part = *g;
    part.a.data = (const char *)g->a.data + size * (g->a.orientation ? first * a_stride + top : top * a_stride + first);
    part.b.data =
        (const char *)g->b.data + size * (g->b.orientation ? left * b_stride + first : first * b_stride + left);
    part.c = (char *)g->c + size * (top * g->c_row_stride + left);
    return part;
}

/* c cut into one block for each thread. */
typedef struct Grid {
    const Gemm *gemm;
    int down, across;
} Grid;

/* Blocks start at multiples of the libraries' register tiles. */
static int64_t cut(int64_t size, int64_t part, int parts) {
    return part == parts ? size : MIN((size * part / parts + BLOCK_UNIT / 2) / BLOCK_UNIT * BLOCK_UNIT, size);
}

static void run_blocks(void *context, int64_t begin, int64_t end) {
    const Grid *grid = context;
    for (int64_t i = begin; i < end; i++) {
        const Gemm *g = grid->gemm;
        int64_t top = cut(g->m, i / grid->across, grid->down), left = cut(g->n, i % grid->across, grid->across);
        Gemm block = part_of(g, top, left, 0);
        block.m = cut(g->m, i / grid->across + 1, grid->down) - top;
        block.n = cut(g->n, i % grid->across + 1, grid->across) - left;
        if (block.m > 0 && block.n > 0)
            gemm_serial(&block);
    }
}

/* The squarer a block, the less of the operands it reads. Ties go to rows, as elementwise ops share out a matrix. */
static Grid choose_grid(const Gemm *g, int blocks) {
    Grid best = {g, blocks, 1};
    for (int across = 2; across <= blocks; across++)
        if (blocks % across == 0 && g->m * across / blocks + g->n / across < g->m / best.down + g->n / best.across)
            best = (Grid){g, blocks / across, across};
    return best;
}

/* The terms cut into one share for each thread. The first share goes into c. */
typedef struct Shares {
    const Gemm *gemm;
    int count;
    float *sums;
} Shares;

static void run_shares(void *context, int64_t begin, int64_t end) {
    const Shares *shares = context;
    const Gemm *g = shares->gemm;
    for (int64_t i = begin; i < end; i++) {
        int64_t first = cut(g->k, i, shares->count);
        Gemm share = part_of(g, 0, 0, first);
        share.k = cut(g->k, i + 1, shares->count) - first;
        if (i > 0)
            share = (Gemm){DT_FLOAT, g->m, g->n, share.k, share.a, share.b, shares->sums + (i - 1) * g->m * g->n, g->n};
        gemm_serial(&share);
    }
}

static void add_shares(void *context, int64_t begin, int64_t end) {
    const Shares *shares = context;
    const Gemm *g = shares->gemm;
    float *c = (float *)g->c + begin;
    for (int i = 0; i < shares->count - 1; i++)
        elements_apply(FORMULA_ADD, DT_FLOAT, c, c, shares->sums + i * g->m * g->n + begin, end - begin);
}

/* For a long sum with a small result, such as the gradient of a layer's weights. Each thread then reads only its own
 * examples, which it has in its cache. */
static bool share_terms(const Gemm *g, int threads) {
    if (g->dtype != DT_FLOAT || g->c_row_stride != g->n || g->k / threads < MAX(MAX(g->m, g->n), SHARE_MIN_DEPTH))
        return false;
    STATUS(blocks_need_no_memory);
    size_t bytes = (threads - 1) * g->m * g->n * sizeof(float);
    Shares shares = {g, threads, memory_alloc(bytes, &blocks_need_no_memory)};
    if (!shares.sums)
        return false;
    parallel_for(threads, gemm_nanoseconds(g) / threads, run_shares, &shares);
    parallel_for(g->m * g->n, 0.2 * threads, add_shares, &shares);
    memory_free(shares.sums, bytes);
    return true;
}

void gemm_parallel(const Gemm *g) {
    double nanoseconds = gemm_nanoseconds(g);
    int threads = parallel_threads(nanoseconds);
    if (threads == 1) {
        gemm_serial(g);
        return;
    }
    /* oneDNN shares what it packs among its threads. One of them can run out of memory after the others have added to
     * c, which could not be undone. */
    bool is_large = MIN(g->m, g->n) > LARGE_SIDE && nanoseconds / threads > LONG_BLOCK_NS;
    if (g->dtype == DT_FLOAT && is_large && !g->accumulate && run_onednn(g, true))
        return;
    if (share_terms(g, threads))
        return;
    Grid grid = choose_grid(g, threads);
    parallel_for(threads, nanoseconds / threads, run_blocks, &grid);
}
