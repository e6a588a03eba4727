#include "kernels/dnn/gemm.h"

#include <cblas.h>
#include <omp.h>
#include <oneapi/dnnl/dnnl.h>

#include "kernels/dnn/loops.h"
#include "kernels/parallel.h"

/* Up to this many multiplications, a library spends longer on setting up than the plain loop on the whole product. */
#define TINY_PRODUCT 512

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

static bool run_onednn(const Gemm *g, int threads) {
    omp_set_num_threads(threads);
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

void gemm_serial(const Gemm *g) {
    bool tiny = multiplications(g) <= TINY_PRODUCT;
    if (dtype_in(g->dtype, TYPES_COMPLEX) || (g->dtype == DT_DOUBLE && !tiny))
        run_blas(g);
    /* oneDNN fails only for want of packing space, which the plain loop does not need. */
    else if (g->dtype != DT_FLOAT || tiny || !run_onednn(g, 1))
        ISA_PICK(dnn_loops).gemm[g->dtype](g);
}

/* Takes a band of the longer side of c. */
static void run_band(void *context, int64_t begin, int64_t end) {
    Gemm band = *(const Gemm *)context;
    int64_t skip = begin * (int64_t)dtype_size(band.dtype);
    if (band.m >= band.n) {
        band.m = end - begin;
        band.a.data = (const char *)band.a.data + skip * (band.a.orientation ? 1 : band.a.row_stride);
        band.c = (char *)band.c + skip * band.c_row_stride;
    } else {
        band.n = end - begin;
        band.b.data = (const char *)band.b.data + skip * (band.b.orientation ? band.b.row_stride : 1);
        band.c = (char *)band.c + skip;
    }
    gemm_serial(&band);
}

void gemm_parallel(const Gemm *g) {
    double nanoseconds = gemm_nanoseconds(g);
    int threads = parallel_threads(nanoseconds);
    if (threads > 1 && g->dtype == DT_FLOAT && run_onednn(g, threads))
        return;
    int64_t side = MAX(g->m, g->n);
    parallel_for(side, nanoseconds / (double)side, run_band, (void *)g);
}
