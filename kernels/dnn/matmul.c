/* Matrix products: single, batched and fused. */
#include "kernels/dnn/matmul.h"

#include <string.h>

#include "kernels/array/region.h"
#include "kernels/dnn/epilogue.h"
#include "kernels/gpu/dnn.h"
#include "kernels/nn/adapter.h"
#include "kernels/parallel.h"

typedef struct Batch {
    Gemm first;
    int rank;
    /* For each batch dimension, innermost first: its size, and each operand's step in bytes. */
    int64_t sizes[SHAPE_MAX_RANK], a_steps[SHAPE_MAX_RANK], b_steps[SHAPE_MAX_RANK];
} Batch;

static Gemm batch_member(const Batch *batch, int64_t index) {
    Gemm gemm = batch->first;
    gemm.c = (char *)gemm.c + index * gemm.m * gemm.n * dtype_size(gemm.dtype);
    for (int i = 0; i < batch->rank; i++) {
        int64_t position = index % batch->sizes[i];
        gemm.a.data = (const char *)gemm.a.data + position * batch->a_steps[i];
        gemm.b.data = (const char *)gemm.b.data + position * batch->b_steps[i];
        index /= batch->sizes[i];
    }
    return gemm;
}

static void multiply_members(void *batch, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i++) {
        Gemm gemm = batch_member(batch, i);
        gemm_serial(&gemm);
    }
}

static void multiply_batch(Batch *batch, int64_t count) {
    double each = gemm_nanoseconds(&batch->first);
    /* Whole products are dealt out to the threads, unless that would leave some of them idle for long. */
    int64_t threads = parallel_threads(each);
    int64_t dealt = count - count % threads;
    parallel_for(dealt, each, multiply_members, batch);
    for (int64_t i = dealt; i < count; i++) {
        Gemm gemm = batch_member(batch, i);
        gemm_parallel(&gemm);
    }
}

/* Counts from the last dimension, and continues with ones past the first. */
static int64_t size_from_end(const Tensor *tensor, int position) {
    return position < tensor->shape.rank ? tensor->shape.dims[tensor->shape.rank - 1 - position] : 1;
}

/* `tail` is only for a GPU, and for operands that are not empty. */
static Tensor *product_of(const Tensor *a, Orientation a_orientation, const Tensor *b, Orientation b_orientation,
                          const ProductTail *tail, Status *status) {
    int64_t m = size_from_end(a, !a_orientation), k = size_from_end(a, !!a_orientation);
    int64_t n = size_from_end(b, !!b_orientation), size = (int64_t)dtype_size(a->dtype);
    const char *problem = NULL;
    if (a->shape.rank < 2 || b->shape.rank < 2)
        problem = "Both operands must have ndims >= 2";
    else if (k != size_from_end(b, !b_orientation))
        problem = "Matrix size-incompatible";
    else if (a->count && b->count && MAX(MAX(m, n), k) > GEMM_MAX_SIZE)
        problem = "A matrix must have fewer than 2^31 rows and columns";

    Shape shape = {.rank = MAX(a->shape.rank, b->shape.rank)};
    Batch batch;
    batch.rank = shape.rank - 2;
    int64_t a_step = m * k * size, b_step = k * n * size;
    for (int i = 0; i < batch.rank; i++) {
        int64_t a_size = size_from_end(a, i + 2), b_size = size_from_end(b, i + 2);
        if (a_size != b_size && a_size != 1 && b_size != 1)
            problem = "The operands must have compatible batch dimensions";
        batch.sizes[i] = shape.dims[batch.rank - 1 - i] = a_size == 1 ? b_size : a_size;
        batch.a_steps[i] = a_size == 1 ? 0 : a_step;
        batch.b_steps[i] = b_size == 1 ? 0 : b_step;
        a_step *= a_size;
        b_step *= b_size;
    }
    if (problem) {
        status_format(status, STATUS_INVALID_ARGUMENT, "%s: In[0]: %s, In[1]: %s", problem, SHAPE_TEXT(&a->shape),
                      SHAPE_TEXT(&b->shape));
        return NULL;
    }

    shape.dims[batch.rank] = m;
    shape.dims[batch.rank + 1] = n;
    Tensor *product = tensor_new_on(a->gpu, a->dtype, &shape, status);
    if (!product || product->count == 0)
        return product;
    if (k == 0) {
        tensor_fill(product, NULL);
        return product;
    }
    if (product->gpu) {
        gpu_product(a, a_orientation, b, b_orientation, tail, product);
        return product;
    }

    GemmOperand left = {a->data, size_from_end(a, 0), a_orientation};
    GemmOperand right = {b->data, size_from_end(b, 0), b_orientation};
    batch.first = (Gemm){a->dtype, m, n, k, left, right, product->data, n};
    int64_t count = shape_product(&shape, 0, batch.rank);
    /* Matrices that share their right operand are the rows of one taller matrix. */
    if (count == 1 || (b->count == k * n && a_orientation == AS_STORED && m * count <= GEMM_MAX_SIZE)) {
        batch.first.m *= count;
        gemm_parallel(&batch.first);
    } else {
        multiply_batch(&batch, count);
    }
    return product;
}

Tensor *matmul(const Tensor *a, Orientation a_orientation, const Tensor *b, Orientation b_orientation, Status *status) {
    return product_of(a, a_orientation, b, b_orientation, NULL, status);
}

typedef enum Batching { UNBATCHED, EQUAL_BATCHES, BROADCAST_BATCHES } Batching;

typedef struct MatMul {
    Batching batching;
    Orientation a, b;
    Adapter adapter;
    Epilogue epilogue;
} MatMul;

static int matmul_init(const OpNode *node, void *state, Status *status) {
    MatMul *op = state;
    op->batching = *(const Batching *)node->op->variant;
    if (op->batching == UNBATCHED) {
        op->a = attr_bool(node, "transpose_a") ? TRANSPOSED : AS_STORED;
        op->b = attr_bool(node, "transpose_b") ? TRANSPOSED : AS_STORED;
    } else {
        op->a = attr_bool(node, "adj_x") ? ADJOINT : AS_STORED;
        op->b = attr_bool(node, "adj_y") ? ADJOINT : AS_STORED;
    }
    /* Only BatchMatMulV3 and SparseMatMul can mix types, by widening 8-bit and bfloat16 operands. */
    DType result = node->output_types[0];
    for (int i = 0; i < 2; i++)
        if (!dtype_in(result, TYPES_NUMBER) ||
            !dtype_in(node->input_types[i],
                      TYPE(result) | TYPE(DT_INT8) | TYPE(DT_UINT8) | (result == DT_FLOAT ? TYPE(DT_BFLOAT16) : 0)))
            return status_invalid(status, "Cannot multiply %s by %s to give %s", dtype_name(node->input_types[0]),
                                  dtype_name(node->input_types[1]), dtype_name(result));
    TRY(epilogue_init(&op->epilogue, node, status));
    op->adapter = adapter_for(node, gemm_type(result), ADAPT_ALL, 1);
    return 0;
}

static void matmul_destroy(void *state) {
    epilogue_clear(&((MatMul *)state)->epilogue);
}

static bool same_batch(const Shape *a, const Shape *b) {
    return a->rank == b->rank && memcmp(a->dims, b->dims, MAX(a->rank - 2, 0) * sizeof(int64_t)) == 0;
}

/* Adds the product of two matrices to input 2 where that lies, if that is all the epilogue does. */
static bool accumulate(Call *call) {
    const MatMul *op = call->state;
    if (op->batching != UNBATCHED || op->epilogue.n_steps != 1 || op->epilogue.steps[0].operand != OPERAND_SAME_SHAPE)
        return false;
    Tensor *a = call->in[0], *b = call->in[1], *sum = call->in[2];
    int64_t m = size_from_end(a, !op->a), n = size_from_end(b, !!op->b), k = size_from_end(a, !!op->a);
    if (!tensor_exclusive(sum) || !shape_equal(&sum->shape, SHAPE(m, n)) || k != size_from_end(b, !op->b) ||
        MIN(MIN(m, n), k) == 0 || MAX(MAX(m, n), k) > GEMM_MAX_SIZE || (sum->gpu && sum->base))
        return false;
    GemmOperand left = {a->data, size_from_end(a, 0), op->a}, right = {b->data, size_from_end(b, 0), op->b};
    if (sum->gpu)
        gpu_product(a, op->a, b, op->b, &(ProductTail){.accumulate = true}, sum);
    else
        gemm_parallel(&(Gemm){a->dtype, m, n, k, left, right, sum->data, n, .accumulate = true});
    call_forward(call, 0, sum);
    return true;
}

/* Whether the epilogue is a bias that fits, with at most a ReLU, which cuBLAS applies by itself. */
static bool is_dense_layer(const Call *call) {
    const MatMul *op = call->state;
    const EpilogueStep *steps = op->epilogue.steps;
    return op->batching == UNBATCHED && call->in[0]->count > 0 && call->in[0]->dtype != DT_DOUBLE &&
           (op->epilogue.n_steps == 1 || (op->epilogue.n_steps == 2 && steps[1].formula == FORMULA_RELU)) &&
           steps[0].operand == OPERAND_PER_CHANNEL &&
           shape_equal(&call->in[2]->shape, SHAPE(size_from_end(call->in[1], !!op->b)));
}

static int multiply(Call *call) {
    const MatMul *op = call->state;
    const Tensor *a = call->in[0], *b = call->in[1];
    if (op->batching == UNBATCHED && (a->shape.rank != 2 || b->shape.rank != 2))
        return call_invalid(call, "Both operands must be matrices, but their shapes are %s and %s",
                            SHAPE_TEXT(&a->shape), SHAPE_TEXT(&b->shape));
    if (op->batching == EQUAL_BATCHES && !same_batch(&a->shape, &b->shape))
        return call_invalid(call, "The operands must have the same batch dimensions, but their shapes are %s and %s",
                            SHAPE_TEXT(&a->shape), SHAPE_TEXT(&b->shape));
    if (accumulate(call))
        return 0;
    const ProductTail *tail =
        call->gpu && is_dense_layer(call) ? &(ProductTail){call->in[2], op->epilogue.n_steps == 2} : NULL;
    if (!(call->out[0] = product_of(a, op->a, b, op->b, tail, call->status)))
        return -1;
    return tail ? 0 : epilogue_apply(&op->epilogue, call);
}

static int matmul_cpu(Call *call) {
    return adapter_run(&((const MatMul *)call->state)->adapter, call, multiply);
}

#define MATMUL(batching) \
    .variant = &(const Batching){batching}, OP_STATE(MatMul, matmul_init), .destroy = matmul_destroy, .cpu = matmul_cpu
#define TRANSPOSE_ATTRS "transpose_a: bool = false; transpose_b: bool = false; "
#define ADJOINT_ATTRS "adj_x: bool = false; adj_y: bool = false; "
#define BATCH_ATTRS ADJOINT_ATTRS "grad_x: bool = false; grad_y: bool = false"

OP_TABLE({"MatMul", "a: T, b: T -> product: T", TRANSPOSE_ATTRS "grad_a: bool = false; grad_b: bool = false",
          TYPES_NUMBER, MATMUL(UNBATCHED), .gpu = GPU_COMPUTES},
         {"BatchMatMul", "x: T, y: T -> output: T", BATCH_ATTRS, TYPES_NUMBER, MATMUL(EQUAL_BATCHES),
          .gpu = GPU_COMPUTES},
         {"BatchMatMulV2", "x: T, y: T -> output: T", BATCH_ATTRS, TYPES_NUMBER, MATMUL(BROADCAST_BATCHES),
          .gpu = GPU_COMPUTES},
         {"BatchMatMulV3", "x: Ta, y: Tb -> output: Tout", BATCH_ATTRS, MATMUL(BROADCAST_BATCHES)},
         {"SparseMatMul", "a: Ta, b: Tb -> product: float",
          TRANSPOSE_ATTRS "a_is_sparse: bool = false; b_is_sparse: bool = false; "
                          "Ta: type = float; Tb: type = float",
          MATMUL(UNBATCHED)},
         {"_FusedMatMul", "a: T, b: T, args: num_args * T -> product: T", TRANSPOSE_ATTRS EPILOGUE_ATTRS, TYPES_FLOAT,
          MATMUL(UNBATCHED), .gpu = GPU_COMPUTES},
         {"_MklFusedBatchMatMulV2", "x: T, y: T, args: num_args * T -> output: T", ADJOINT_ATTRS EPILOGUE_ATTRS,
          TYPES_FLOAT, MATMUL(BROADCAST_BATCHES)});
