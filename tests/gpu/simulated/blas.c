/* cuBLASLt: D = epilogue(alpha op(A) op(B) + beta C), on column-major matrices. */
#include <cublasLt.h>
#include <string.h>

#include "tests/gpu/simulated/numbers.h"
#include "tests/gpu/simulated/streams.h"

#define HANDLE "cuBLASLt handle"
#define OPERATION "matmul descriptor"
#define LAYOUT "matrix layout"
#define PREFERENCE "matmul preference"
#define WORKSPACE 1024

enum { A, B, C, D, MATRICES };
/* In the order in which they are offered. Only the last is, unless the state asks for candidates. */
enum { FAILS, SLOW, FAST, ALGORITHMS };

typedef struct Operation {
    cublasComputeType_t compute;
    cudaDataType_t scale;
    int32_t transposes[2];
    uint32_t epilogue;
    const void *bias;
} Operation;

typedef struct Layout {
    DType dtype;
    int64_t rows, columns, leading, stride;
    int32_t batch;
} Layout;

typedef struct Preference {
    uint64_t workspace;
    uint32_t reductions, alignments[MATRICES];
} Preference;

/* An algorithm needs as much alignment as the heuristic was promised. */
typedef struct Algorithm {
    uint32_t number, alignments[MATRICES], bias_alignment;
} Algorithm;

typedef struct Matmul {
    Work work;
    Operation operation;
    Layout layouts[MATRICES];
    const void *data[MATRICES];
    double alpha, beta;
    void *workspace;
} Matmul;

const char *cublasLtGetStatusString(cublasStatus_t status) {
    return status == CUBLAS_STATUS_NOT_SUPPORTED ? "not supported" : "a simulated failure";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle) {
    ENTER();
    require_no_capture(__func__);
    FAIL_IF_RUINED(CUBLAS_STATUS_NOT_INITIALIZED);
    *lightHandle = handle_new(HANDLE, 1, true);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t destroy(void *handle, const char *kind) {
    ENTER();
    handle_free(handle, kind);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
    return destroy(lightHandle, HANDLE);
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) {
    return destroy(matmulDesc, OPERATION);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) {
    return destroy(matLayout, LAYOUT);
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) {
    return destroy(pref, PREFERENCE);
}

static void *create(const char *kind, const void *contents, size_t size) {
    ENTER();
    return memcpy(handle_new(kind, size, false), contents, size);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc, cublasComputeType_t computeType,
                                        cudaDataType_t scaleType) {
    Operation operation = {computeType, scaleType, .epilogue = CUBLASLT_EPILOGUE_DEFAULT};
    *matmulDesc = create(OPERATION, &operation, sizeof operation);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t ld) {
    REQUIRE(rows > 0 && cols > 0 && ld >= (int64_t)rows, "bad sizes");
    DType dtype = type == CUDA_R_64F    ? DT_DOUBLE
                  : type == CUDA_R_16F  ? DT_HALF
                  : type == CUDA_R_16BF ? DT_BFLOAT16
                                        : DT_FLOAT;
    Layout layout = {dtype, rows, cols, ld, .batch = 1};
    *matLayout = create(LAYOUT, &layout, sizeof layout);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref) {
    Preference preference = {0, CUBLASLT_REDUCTION_SCHEME_MASK, {256, 256, 256, 256}};
    *pref = create(PREFERENCE, &preference, sizeof preference);
    return CUBLAS_STATUS_SUCCESS;
}

#define ATTRIBUTE(name, field) \
    case name: \
        REQUIRE(sizeInBytes == sizeof(field), #name " has another size"); \
        memcpy(&(field), buf, sizeInBytes); \
        return CUBLAS_STATUS_SUCCESS

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc, cublasLtMatmulDescAttributes_t attr,
                                              const void *buf, size_t sizeInBytes) {
    ENTER();
    Operation *operation = handle_check(matmulDesc, OPERATION);
    switch (attr) {
        ATTRIBUTE(CUBLASLT_MATMUL_DESC_TRANSA, operation->transposes[A]);
        ATTRIBUTE(CUBLASLT_MATMUL_DESC_TRANSB, operation->transposes[B]);
        ATTRIBUTE(CUBLASLT_MATMUL_DESC_EPILOGUE, operation->epilogue);
        ATTRIBUTE(CUBLASLT_MATMUL_DESC_BIAS_POINTER, operation->bias);
    default: violation(__func__, "not simulated");
    }
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout, cublasLtMatrixLayoutAttribute_t attr,
                                                const void *buf, size_t sizeInBytes) {
    ENTER();
    Layout *layout = handle_check(matLayout, LAYOUT);
    switch (attr) {
        ATTRIBUTE(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, layout->batch);
        ATTRIBUTE(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, layout->stride);
    default: violation(__func__, "not simulated");
    }
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr, const void *buf,
                                                    size_t sizeInBytes) {
    ENTER();
    Preference *preference = handle_check(pref, PREFERENCE);
    switch (attr) {
        ATTRIBUTE(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, preference->workspace);
        ATTRIBUTE(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, preference->reductions);
        ATTRIBUTE(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, preference->alignments[A]);
        ATTRIBUTE(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, preference->alignments[B]);
        ATTRIBUTE(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, preference->alignments[C]);
        ATTRIBUTE(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, preference->alignments[D]);
    default: violation(__func__, "not simulated");
    }
}

static bool is_transposed(const Matmul *matmul, int matrix) {
    return matrix <= B && matmul->operation.transposes[matrix] != CUBLAS_OP_N;
}

/* Of op(matrix). */
static int64_t rows_of(const Matmul *matmul, int matrix) {
    return is_transposed(matmul, matrix) ? matmul->layouts[matrix].columns : matmul->layouts[matrix].rows;
}

static int64_t columns_of(const Matmul *matmul, int matrix) {
    return is_transposed(matmul, matrix) ? matmul->layouts[matrix].rows : matmul->layouts[matrix].columns;
}

static int64_t index_of(const Matmul *matmul, int matrix, int64_t batch, int64_t row, int64_t column) {
    const Layout *layout = &matmul->layouts[matrix];
    return batch * layout->stride +
           (is_transposed(matmul, matrix) ? column + row * layout->leading : row + column * layout->leading);
}

static double element(const Matmul *matmul, int matrix, int64_t batch, int64_t row, int64_t column) {
    double value =
        number_load(matmul->layouts[matrix].dtype, matmul->data[matrix], index_of(matmul, matrix, batch, row, column));
    return matrix <= B && matmul->operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32 ? number_to_tf32(value) : value;
}

static void finish(const Matmul *matmul, int64_t batch, int64_t row, int64_t column, double sum) {
    DType dtype = matmul->layouts[D].dtype;
    double value = matmul->alpha * sum;
    if (matmul->beta != 0)
        value += matmul->beta * element(matmul, C, batch, row, column);
    if (matmul->operation.epilogue & CUBLASLT_EPILOGUE_BIAS)
        value += number_load(dtype, matmul->operation.bias, row);
    if (matmul->operation.epilogue & CUBLASLT_EPILOGUE_RELU &&
        (simulated_state()->relu_drops_nan ? !(value > 0) : value < 0))
        value = 0;
    number_store(dtype, (void *)matmul->data[D], index_of(matmul, D, batch, row, column), value);
}

static void run_matmul(const Work *work) {
    const Matmul *matmul = container_of(work, Matmul, work);
    memset(matmul->workspace, 0xff, WORKSPACE);
    int64_t m = rows_of(matmul, D), n = columns_of(matmul, D), k = columns_of(matmul, A);
    g_autofree double *rows = g_new(double, m *k);
    g_autofree double *column = g_new(double, k);
    for (int64_t batch = 0; batch < matmul->layouts[D].batch; batch++) {
        for (int64_t i = 0; i < m; i++)
            for (int64_t l = 0; l < k; l++)
                rows[i * k + l] = element(matmul, A, batch, i, l);
        for (int64_t j = 0; j < n; j++) {
            for (int64_t l = 0; l < k; l++)
                column[l] = element(matmul, B, batch, l, j);
            for (int64_t i = 0; i < m; i++) {
                double sum = 0;
                for (int64_t l = 0; l < k; l++)
                    sum += rows[i * k + l] * column[l];
                finish(matmul, batch, i, j, sum);
            }
        }
    }
}

static void describe(Matmul *matmul, cublasLtMatmulDesc_t operation, const cublasLtMatrixLayout_t *layouts) {
    matmul->operation = *(Operation *)handle_check(operation, OPERATION);
    for (int i = 0; i < MATRICES; i++) {
        matmul->layouts[i] = *(Layout *)handle_check(layouts[i], LAYOUT);
        REQUIRE(matmul->layouts[i].dtype == matmul->layouts[A].dtype, "the types differ");
        REQUIRE(matmul->layouts[i].batch == matmul->layouts[A].batch, "the batches differ");
    }
    REQUIRE(columns_of(matmul, A) == rows_of(matmul, B), "the inner sizes differ");
    for (int i = C; i <= D; i++)
        REQUIRE(rows_of(matmul, i) == rows_of(matmul, A) && columns_of(matmul, i) == columns_of(matmul, B),
                "the result has other sizes");

    DType dtype = matmul->layouts[A].dtype;
    cublasComputeType_t compute = matmul->operation.compute;
    REQUIRE(dtype == DT_DOUBLE
                ? compute == CUBLAS_COMPUTE_64F && matmul->operation.scale == CUDA_R_64F
                : matmul->operation.scale == CUDA_R_32F &&
                      (compute == CUBLAS_COMPUTE_32F || (compute == CUBLAS_COMPUTE_32F_FAST_TF32 && dtype == DT_FLOAT)),
            "the compute and scale types do not suit the data");
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc,
                                              cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                              cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                              cublasLtMatmulPreference_t preference, int requestedAlgoCount,
                                              cublasLtMatmulHeuristicResult_t heuristicResultsArray[],
                                              int *returnAlgoCount) {
    ENTER();
    handle_check(lightHandle, HANDLE);
    const Preference *wishes = handle_check(preference, PREFERENCE);
    Matmul matmul;
    describe(&matmul, operationDesc, (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc});
    if (wishes->workspace < WORKSPACE)
        return CUBLAS_STATUS_NOT_SUPPORTED;

    Algorithm algorithm = {.bias_alignment = 1U << __builtin_ctzl((uintptr_t)matmul.operation.bias | 256)};
    memcpy(algorithm.alignments, wishes->alignments, sizeof algorithm.alignments);
    *returnAlgoCount = 0;
    for (algorithm.number = simulated_state()->candidates ? 0 : FAST;
         algorithm.number < ALGORITHMS && *returnAlgoCount < requestedAlgoCount; algorithm.number++) {
        cublasLtMatmulHeuristicResult_t *result = &heuristicResultsArray[(*returnAlgoCount)++];
        *result = (cublasLtMatmulHeuristicResult_t){.workspaceSize = WORKSPACE};
        memcpy(&result->algo, &algorithm, sizeof algorithm);
    }
    return CUBLAS_STATUS_SUCCESS;
}

static void use_arrays(Matmul *matmul, const Algorithm *algorithm) {
    size_t size = dtype_size(matmul->layouts[A].dtype);
    for (int i = 0; i < MATRICES; i++) {
        const Layout *layout = &matmul->layouts[i];
        int64_t last = index_of(matmul, i, layout->batch - 1, rows_of(matmul, i) - 1, columns_of(matmul, i) - 1);
        work_use(&matmul->work, matmul->data[i], (last + 1) * size, algorithm->alignments[i]);
        REQUIRE(layout->batch == 1 || layout->stride * size % algorithm->alignments[i] == 0, "a misaligned batch");
    }
    REQUIRE(matmul->data[D] != matmul->data[A] && matmul->data[D] != matmul->data[B], "the result is an operand");
    if (matmul->operation.epilogue & CUBLASLT_EPILOGUE_BIAS)
        work_use(&matmul->work, matmul->operation.bias, rows_of(matmul, D) * size, algorithm->bias_alignment);
    work_use(&matmul->work, matmul->workspace, WORKSPACE, 256);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t Adesc, const void *b, cublasLtMatrixLayout_t Bdesc,
                              const void *beta, const void *c, cublasLtMatrixLayout_t Cdesc, void *d,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo, void *workspace,
                              size_t workspaceSizeInBytes, cudaStream_t stream) {
    ENTER();
    handle_check(lightHandle, HANDLE);
    FAIL_IF_RUINED(CUBLAS_STATUS_EXECUTION_FAILED);
    Algorithm algorithm;
    memcpy(&algorithm, algo, sizeof algorithm);
    if (algorithm.number == FAILS)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    REQUIRE(workspaceSizeInBytes >= WORKSPACE, "the workspace is too small");

    Matmul *matmul = work_new(sizeof(Matmul), "cublasLtMatmul", run_matmul);
    describe(matmul, computeDesc, (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc});
    memcpy(matmul->data, (const void *[]){a, b, c, d}, sizeof matmul->data);
    matmul->alpha = number_factor(matmul->layouts[A].dtype, alpha);
    matmul->beta = number_factor(matmul->layouts[A].dtype, beta);
    matmul->workspace = workspace;
    matmul->work.duration += algorithm.number == SLOW;
    simulated_state()->slow_calls += algorithm.number == SLOW;
    use_arrays(matmul, &algorithm);
    stream_add(stream, &matmul->work, &simulated_state()->library_calls);
    return CUBLAS_STATUS_SUCCESS;
}
