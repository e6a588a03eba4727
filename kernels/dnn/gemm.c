#include "kernels/dnn/gemm.h"

#include <cblas.h>
#include <oneapi/dnnl/dnnl.h>
#include <string.h>

#include "kernels/dnn/loops.h"
#include "kernels/parallel.h"

/* Up to this many multiplications, a library spends longer on setting up than the plain loop on the whole product. */
#define TINY_PRODUCT 512
/* Rows that are a multiple of so many floats apart compete for a few sets of the cache. */
#define CROWDED_STRIDE 256
#define CACHE_LINE_FLOATS 16
#define STAGE_DEPTH 128
#define STAGE_WIDTH 256
/* With fewer uses of each element a copy does not pay. With more rows and columns, oneDNN makes its own. */
#define STAGE_MIN_USES 16
#define STAGE_MAX_SIDE 512
#define BLOCK_UNIT 16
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
    if (g->dtype == DT_DOUBLE)
        cblas_dgemm(CblasRowMajor, a, b, m, n, k, 1, g->a.data, lda, g->b.data, ldb, g->accumulate, g->c, ldc);
    else if (g->dtype == DT_COMPLEX64)
        cblas_cgemm(CblasRowMajor, a, b, m, n, k, (float[2]){1}, g->a.data, lda, g->b.data, ldb,
                    (float[2]){g->accumulate}, g->c, ldc);
    else
        cblas_zgemm(CblasRowMajor, a, b, m, n, k, (double[2]){1}, g->a.data, lda, g->b.data, ldb,
                    (double[2]){g->accumulate}, g->c, ldc);
}

static void run_library(const Gemm *g) {
    bool tiny = multiplications(g) <= TINY_PRODUCT;
    if (dtype_in(g->dtype, TYPES_COMPLEX) || (g->dtype == DT_DOUBLE && !tiny))
        run_blas(g);
    /* oneDNN fails only for want of packing space, which the plain loop does not need. */
    else if (g->dtype != DT_FLOAT || tiny || !run_onednn(g, false))
        ISA_PICK(dnn_loops).gemm[g->dtype](g);
}

/* The part of a product from row `top`, column `left` and term `first` on. */
static Gemm part_of(const Gemm *g, int64_t top, int64_t left, int64_t first) {
    int64_t size = (int64_t)dtype_size(g->dtype), a_stride = g->a.row_stride, b_stride = g->b.row_stride;
    Gemm part = *g;
    part.m -= top;
    part.n -= left;
    part.k -= first;
    part.a.data = (const char *)g->a.data + size * (g->a.orientation ? first * a_stride + top : top * a_stride + first);
    part.b.data =
        (const char *)g->b.data + size * (g->b.orientation ? left * b_stride + first : first * b_stride + left);
    part.c = (char *)g->c + size * (top * g->c_row_stride + left);
    part.accumulate |= first > 0;
    return part;
}

typedef struct Stage {
    _Alignas(64) float elements[STAGE_DEPTH * (STAGE_WIDTH + CACHE_LINE_FLOATS)];
} Stage;

/* Copies rows to an odd number of cache lines apart. */
static GemmOperand spread_out(GemmOperand operand, int64_t rows, int64_t columns, Stage *stage) {
    int64_t stride = ((columns + CACHE_LINE_FLOATS - 1) / CACHE_LINE_FLOATS | 1) * CACHE_LINE_FLOATS;
    for (int64_t i = 0; i < rows; i++)
        memcpy(stage->elements + i * stride, (const float *)operand.data + i * operand.row_stride,
               columns * sizeof(float));
    return (GemmOperand){stage->elements, stride, operand.orientation};
}

static G_GNUC_NO_INLINE void run_staged(const Gemm *g, bool stage_a, bool stage_b) {
    Stage a, b;
    int64_t passes = (g->k + STAGE_DEPTH - 1) / STAGE_DEPTH, depth = (g->k + passes - 1) / passes;
    int64_t rows = stage_a ? STAGE_WIDTH : g->m, columns = stage_b ? STAGE_WIDTH : g->n;
    for (int64_t first = 0; first < g->k; first += depth)
        for (int64_t top = 0; top < g->m; top += rows) {
            Gemm band = part_of(g, top, 0, first);
            band.m = MIN(band.m, rows);
            band.k = MIN(band.k, depth);
            if (stage_a)
                band.a = spread_out(band.a, band.k, band.m, &a);
            for (int64_t left = 0; left < g->n; left += columns) {
                Gemm block = part_of(&band, 0, left, 0);
                block.n = MIN(block.n, columns);
                if (stage_b)
                    block.b = spread_out(block.b, block.k, block.n, &b);
                run_library(&block);
            }
        }
}

/* Without AVX-512, oneDNN walks down the rows of small operands where they lie, whatever their stride. Layers whose
 * width is a power of two then run at half to two thirds of the usual rate. */
void gemm_serial(const Gemm *g) {
    bool in_place = g->dtype == DT_FLOAT && isa_current == ISA_AVX2 && MIN(g->m, g->n) <= STAGE_MAX_SIDE;
    bool crowded_a = g->a.orientation && g->a.row_stride % CROWDED_STRIDE == 0 && g->n >= STAGE_MIN_USES;
    bool crowded_b = !g->b.orientation && g->b.row_stride % CROWDED_STRIDE == 0 && g->m >= STAGE_MIN_USES;
    if (in_place && (crowded_a || crowded_b))
        run_staged(g, crowded_a, crowded_b);
    else
        run_library(g);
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

void gemm_parallel(const Gemm *g) {
    double nanoseconds = gemm_nanoseconds(g);
    int threads = parallel_threads(nanoseconds);
    if (threads == 1) {
        gemm_serial(g);
        return;
    }
    /* oneDNN can also divide k, and shares what it packs among its threads. */
    bool lacks_blocks = g->m * g->n < (int64_t)threads * BLOCK_UNIT * BLOCK_UNIT;
    bool is_large = MIN(g->m, g->n) > STAGE_MAX_SIDE && nanoseconds / threads > LONG_BLOCK_NS;
    if (g->dtype == DT_FLOAT && (lacks_blocks || is_large) && run_onednn(g, true))
        return;
    Grid grid = choose_grid(g, threads);
    parallel_for(threads, nanoseconds / threads, run_blocks, &grid);
}
