#include "kernels/sparse/matmul.h"

#include "kernels/array/region.h"
#include "kernels/dnn/gemm.h"
#include "kernels/math/elements.h"
#include "kernels/nn/adapter.h"
#include "kernels/sparse/sparse.h"

/* Each thread reads every entry, which costs more than narrower rows do. */
#define MIN_SHARED_WIDTH 16

typedef struct SparseMatMul {
    bool adjoint_a, adjoint_b;
    Adapter adapter;
} SparseMatMul;

static int matmul_init(const OpNode *node, void *state, Status *status) {
    *(SparseMatMul *)state = (SparseMatMul){attr_bool(node, "adjoint_a"), attr_bool(node, "adjoint_b"),
                                            adapter_for(node, gemm_type(node->output_types[0]), 1U << 1 | 1U << 3, 1)};
    return 0;
}

/* Of a vector or a matrix. */
static Tensor *adjoint(Tensor *tensor, Status *status) {
    Tensor *result = tensor_new(tensor->dtype, SHAPE(tensor->count), status);
    if (!result)
        return NULL;
    Region region;
    region_init(&region, tensor);
    if (region.rank == 2)
        region_permute(&region, (int[]){1, 0});
    region_pack(result, &region);
    if (dtype_in(result->dtype, TYPES_COMPLEX))
        elements_apply(FORMULA_CONJ, result->dtype, result->data, result->data, result->data, result->count);
    return result;
}

static int check_entries(Call *call, const Sparse *a, int row_axis) {
    bool any_outside = false;
    for (int64_t i = 0; i < a->count; i++)
        any_outside |= ((uint64_t)a->indices[2 * i] >= (uint64_t)a->shape.dims[0]) |
                       ((uint64_t)a->indices[2 * i + 1] >= (uint64_t)a->shape.dims[1]);
    for (int64_t i = 0; any_outside && i < 2 * a->count; i++)
        if ((uint64_t)a->indices[i] >= (uint64_t)a->shape.dims[i % 2])
            return call_invalid(call, "%c (%" PRId64 ") from index[%" PRId64 ",%d] out of bounds (>=%" PRId64 ")",
                                i % 2 == row_axis ? 'm' : 'k', a->indices[i], i / 2, (int)(i % 2),
                                a->shape.dims[i % 2]);
    return 0;
}

static int multiply(Call *call) {
    const SparseMatMul *op = call->state;
    Tensor *b = call->in[3];
    Sparse a;
    TRY(sparse_read(call, call->in, &a));
    TRY(tensor_check_rank(b, 2, "b", call->status));
    if (a.shape.rank != 2 || a.shape.dims[!op->adjoint_a] != b->shape.dims[op->adjoint_b])
        return call_invalid(call, "Cannot multiply a sparse tensor of shape %s by a matrix of shape %s",
                            SHAPE_TEXT(&a.shape), SHAPE_TEXT(&b->shape));
    int64_t rows = a.shape.dims[op->adjoint_a], width = b->shape.dims[!op->adjoint_b];
    Tensor *out = call_output(call, 0, SHAPE(rows, width));
    if (!out || out->count == 0)
        return out ? 0 : -1;
    TRY(check_entries(call, &a, op->adjoint_a));
    _cleanup_(tensor_unrefp) Tensor *values =
        op->adjoint_a && dtype_in(out->dtype, TYPES_COMPLEX) ? adjoint(a.values, call->status) : tensor_ref(a.values);
    _cleanup_(tensor_unrefp) Tensor *dense = op->adjoint_b ? adjoint(b, call->status) : tensor_ref(b);
    if (!values || !dense)
        return -1;
    SparseProduct job = {a.count,     width,    a.indices + op->adjoint_a, a.indices + !op->adjoint_a, values->data,
                         dense->data, out->data};
    ParallelRange loop = ISA_PICK(sparse_product_loops).by_type[out->dtype];
    if (width < MIN_SHARED_WIDTH)
        loop(&job, 0, rows);
    else
        parallel_for(rows, (double)a.count * (2 + 0.2 * (double)width) / (double)rows, loop, &job);
    return 0;
}

static int matmul_cpu(Call *call) {
    return adapter_run(&((const SparseMatMul *)call->state)->adapter, call, multiply);
}

OP_TABLE({"SparseTensorDenseMatMul", "a_indices: Tindices, a_values: T, a_shape: int64, b: T -> product: T",
          "Tindices: index = int64; adjoint_a: bool = false; adjoint_b: bool = false",
          TYPES_FLOAT | TYPES_COMPLEX | TYPE(DT_INT32), OP_STATE(SparseMatMul, matmul_init), .cpu = matmul_cpu});
