#include "kernels/sparse/matmul.h"

#include <complex.h>
#include <string.h>

/* Each thread reads the whole list and takes the entries for its own rows. */
#define PRODUCT_LOOP(name, T) \
    static void name(void *context, int64_t begin, int64_t end) { \
        const SparseProduct job = *(SparseProduct *)context; \
        memset((T *)job.result + begin * job.width, 0, (end - begin) * job.width * sizeof(T)); \
        for (int64_t i = 0; i < job.count; i++) { \
            if (job.rows[2 * i] < begin || job.rows[2 * i] >= end) \
                continue; \
            T *restrict row = (T *)job.result + job.rows[2 * i] * job.width, value = ((const T *)job.values)[i]; \
            const T *restrict term = (const T *)job.dense + job.columns[2 * i] * job.width; \
            for (int64_t j = 0; j < job.width; j++) \
                row[j] += value * term[j]; \
        } \
    }

PRODUCT_LOOP(product_float, float)
PRODUCT_LOOP(product_double, double)
PRODUCT_LOOP(product_int32, int32_t)
PRODUCT_LOOP(product_complex64, float complex)
PRODUCT_LOOP(product_complex128, double complex)

ISA_DEFINE(SparseProductLoops, sparse_product_loops) = {{
    [DT_FLOAT] = product_float,
    [DT_DOUBLE] = product_double,
    [DT_INT32] = product_int32,
    [DT_COMPLEX64] = product_complex64,
    [DT_COMPLEX128] = product_complex128,
}};
