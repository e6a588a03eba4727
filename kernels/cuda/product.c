/* Matrix products by cuBLASLt. Its matrices are column-major, where a row-major one reads as its transpose. So it is
 * asked for c' = b' a', and its bias, with one element for each row of c', falls on the columns of c. */
#include "kernels/cuda/library.h"

/* The most that cuBLAS recommends for any card. */
#define WORKSPACE_MAX ((size_t)32 << 20)

enum { A, B, C, BIAS, ARRAYS };

typedef struct Product {
    LibraryRoutine head;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layouts[BIAS];
    cublasLtMatmulPreference_t preference;
    cublasLtMatmulAlgo_t algorithms[LIBRARY_CANDIDATES];
} Product;

static int blas_check(cublasStatus_t result, const char *call, Status *status) {
    if (result == CUBLAS_STATUS_SUCCESS)
        return 0;
    return status_set(status, result == CUBLAS_STATUS_ALLOC_FAILED ? STATUS_RESOURCE_EXHAUSTED : STATUS_UNIMPLEMENTED,
                      "%s: %s", call, cublasLtGetStatusString(result));
}
#define BLAS(function, ...) blas_check(function(__VA_ARGS__), #function, status)
/* Each attribute has a documented C type. */
#define SET(function, object, attribute, type, value) BLAS(function, object, attribute, &(type){value}, sizeof(type))

static cudaDataType_t data_type(DType dtype) {
    switch (dtype) {
    case DT_DOUBLE: return CUDA_R_64F;
    case DT_HALF: return CUDA_R_16F;
    case DT_BFLOAT16: return CUDA_R_16BF;
    default: return CUDA_R_32F;
    }
}

static int set_bias(Product *product, const void *bias, Status *status) {
    return SET(cublasLtMatmulDescSetAttribute, product->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, const void *,
               bias);
}

static int describe_operation(Product *product, Status *status) {
    const GpuLibraryCall *call = &product->head.call;
    cublasComputeType_t compute = call->dtype == DT_DOUBLE                ? CUBLAS_COMPUTE_64F
                                  : call->dtype == DT_FLOAT && call->tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                          : CUBLAS_COMPUTE_32F;
    TRY(BLAS(cublasLtMatmulDescCreate, &product->operation, compute,
             call->dtype == DT_DOUBLE ? CUDA_R_64F : CUDA_R_32F));
    TRY(SET(cublasLtMatmulDescSetAttribute, product->operation, CUBLASLT_MATMUL_DESC_TRANSA, int32_t,
            call->product.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N));
    TRY(SET(cublasLtMatmulDescSetAttribute, product->operation, CUBLASLT_MATMUL_DESC_TRANSB, int32_t,
            call->product.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N));
    if (!call->product.bias)
        return 0;

    product->head.array_sizes[BIAS] = call->product.n * dtype_size(call->dtype);
    TRY(SET(cublasLtMatmulDescSetAttribute, product->operation, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t,
            call->product.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS));
    /* The heuristic looks only at how this address is aligned. */
    return set_bias(product, (const void *)GPU_LIBRARY_ALIGNMENT, status);
}

static int describe_matrix(Product *product, int array, int64_t rows, int64_t columns, bool transposed, bool shared,
                           Status *status) {
    /* cuBLASLt's A is our b. */
    static const cublasLtMatmulPreferenceAttributes_t alignments[] = {
        [A] = CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        [B] = CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
        [C] = CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
    };
    const GpuLibraryCall *call = &product->head.call;
    int64_t adjacent = transposed ? rows : columns, lines = transposed ? columns : rows;
    int64_t batch = call->product.batch, stride = shared || batch == 1 ? 0 : rows * columns;
    size_t element = dtype_size(call->dtype);
    product->head.array_sizes[array] = (rows * columns + stride * (batch - 1)) * element;

    cublasLtMatrixLayout_t *layout = &product->layouts[array];
    TRY(BLAS(cublasLtMatrixLayoutCreate, layout, data_type(call->dtype), adjacent, lines, adjacent));
    TRY(SET(cublasLtMatrixLayoutSetAttribute, *layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t, batch));
    TRY(SET(cublasLtMatrixLayoutSetAttribute, *layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t, stride));

    /* That of every matrix in the batch. */
    uint32_t alignment = 1U << __builtin_ctzll(stride * element | GPU_LIBRARY_ALIGNMENT);
    if (array == C)
        TRY(SET(cublasLtMatmulPreferenceSetAttribute, product->preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
                uint32_t, alignment));
    return SET(cublasLtMatmulPreferenceSetAttribute, product->preference, alignments[array], uint32_t, alignment);
}

static int describe(Product *product, Status *status) {
    const GpuProduct *p = &product->head.call.product;
    TRY(describe_operation(product, status));
    TRY(BLAS(cublasLtMatmulPreferenceCreate, &product->preference));
    TRY(SET(cublasLtMatmulPreferenceSetAttribute, product->preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
            uint64_t, WORKSPACE_MAX));
    /* The other schemes round partial sums to the result's type. */
    if (dtype_size(product->head.call.dtype) < sizeof(float))
        TRY(SET(cublasLtMatmulPreferenceSetAttribute, product->preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                uint32_t, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
    TRY(describe_matrix(product, A, p->m, p->k, p->transpose_a, p->shared_a, status));
    TRY(describe_matrix(product, B, p->k, p->n, p->transpose_b, p->shared_b, status));
    return describe_matrix(product, C, p->m, p->n, false, false, status);
}

static int product_set_up(GpuContext *context, LibraryRoutine *routine, Status *status) {
    Product *product = container_of(routine, Product, head);
    routine->n_arrays = ARRAYS;
    TRY(describe(product, status));
    if (!context->blas) {
        cublasLtHandle_t handle;
        TRY(BLAS(cublasLtCreate, &handle));
        context->blas = handle;
    }

    cublasLtMatmulHeuristicResult_t results[LIBRARY_CANDIDATES];
    int count = 0;
    TRY(BLAS(cublasLtMatmulAlgoGetHeuristic, context->blas, product->operation, product->layouts[B],
             product->layouts[A], product->layouts[C], product->layouts[C], product->preference, LIBRARY_CANDIDATES,
             results, &count));
    for (int i = 0; i < count; i++) {
        if (results[i].state != CUBLAS_STATUS_SUCCESS)
            continue;
        product->algorithms[routine->n_candidates] = results[i].algo;
        routine->workspaces[routine->n_candidates++] = results[i].workspaceSize;
    }
    return 0;
}

static int product_call(GpuContext *context, LibraryRoutine *routine, void *const *arrays, void *workspace,
                        Status *status) {
    Product *product = container_of(routine, Product, head);
    const GpuLibraryCall *call = &routine->call;
    if (call->product.bias)
        TRY(set_bias(product, arrays[BIAS], status));
    return BLAS(cublasLtMatmul, context->blas, product->operation, library_factor(call->dtype, true), arrays[B],
                product->layouts[B], arrays[A], product->layouts[A],
                library_factor(call->dtype, call->product.accumulate), arrays[C], product->layouts[C], arrays[C],
                product->layouts[C], &product->algorithms[routine->chosen], workspace,
                routine->workspaces[routine->chosen], context->stream);
}

static void product_clear(LibraryRoutine *routine) {
    Product *product = container_of(routine, Product, head);
    for (size_t i = 0; i < G_N_ELEMENTS(product->layouts); i++)
        if (product->layouts[i])
            cublasLtMatrixLayoutDestroy(product->layouts[i]);
    if (product->preference)
        cublasLtMatmulPreferenceDestroy(product->preference);
    if (product->operation)
        cublasLtMatmulDescDestroy(product->operation);
}

const LibraryKind product_kind = {sizeof(Product), product_set_up, product_call, product_clear};
