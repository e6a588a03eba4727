/* One row-major matrix product. float goes to oneDNN or, with AVX2, mostly to gemm-tiles.c. double and complex go to
 * BLIS, and integers to a plain loop. */
#pragma once

#include "common/dtype.h"

/* The libraries take sizes as int. */
#define GEMM_MAX_SIZE INT32_MAX

typedef enum Orientation { AS_STORED, TRANSPOSED, ADJOINT } Orientation;

typedef struct GemmOperand {
    const void *data;
    int64_t row_stride; /* In elements, between the rows as they are stored. */
    Orientation orientation;
} GemmOperand;

/* c[m, n] = a[m, k] b[k, n], with each size in [1, GEMM_MAX_SIZE]. */
typedef struct Gemm {
    DType dtype; /* float, double, complex64, complex128, int32 or int64. */
    int64_t m, n, k;
    GemmOperand a, b;
    void *c;
    int64_t c_row_stride;
    bool accumulate; /* Add to c. */
} Gemm;

/* The type in which products of `dtype` are computed. */
DType gemm_type(DType dtype);
double gemm_nanoseconds(const Gemm *gemm);
/* Stays on the calling thread, which may be a member of a team. */
void gemm_serial(const Gemm *gemm);
void gemm_parallel(const Gemm *gemm);
