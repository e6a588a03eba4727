#include "kernels/gpu/dnn.h"
#include "kernels/gpu/map.h"
#include "kernels/nn/adapter.h"

static int64_t matrices_in(const Tensor *tensor) {
    return shape_product(&tensor->shape, 0, tensor->shape.rank - 2);
}

/* The library steps through a batch with one stride, so an operand that is broadcast in part is written out. */
static Tensor *one_or_all(const Tensor *operand, const Tensor *product) {
    if (matrices_in(operand) == 1 || matrices_in(operand) == matrices_in(product))
        return tensor_ref((Tensor *)operand);
    Shape shape = product->shape;
    memcpy(shape.dims + shape.rank - 2, operand->shape.dims + operand->shape.rank - 2, 2 * sizeof *shape.dims);
    return launch_failure()->code ? NULL : tensor_broadcast((Tensor *)operand, &shape, launch_failure());
}

static void multiply(const Tensor *a, Orientation a_orientation, const Tensor *b, Orientation b_orientation,
                     const ProductTail *tail, Tensor *product) {
    _cleanup_(tensor_unrefp) Tensor *left = one_or_all(a, product), *right = one_or_all(b, product);
    if (!left || !right)
        return;
    Launch launch;
    launch_begin(&launch, product->gpu);
    GpuLibraryCall call;
    launch_describe(&launch, GPU_PRODUCT, product->dtype, &call);
    GpuProduct *sizes = &call.product;
    sizes->m = product->shape.dims[product->shape.rank - 2];
    sizes->n = product->shape.dims[product->shape.rank - 1];
    sizes->k = a->shape.dims[a->shape.rank - (a_orientation == AS_STORED ? 1 : 2)];
    sizes->batch = matrices_in(product);
    sizes->transpose_a = a_orientation != AS_STORED;
    sizes->transpose_b = b_orientation != AS_STORED;
    if (matrices_in(right) == 1 && !sizes->transpose_a && sizes->m * sizes->batch <= GEMM_MAX_SIZE) {
        sizes->m *= sizes->batch;
        sizes->batch = 1;
    }
    if (sizes->batch > GEMM_MAX_SIZE)
        launch_decline("multiply so many matrices");
    sizes->shared_a = sizes->batch > 1 && matrices_in(left) == 1;
    sizes->shared_b = sizes->batch > 1 && matrices_in(right) == 1;
    sizes->accumulate = tail && tail->accumulate;
    sizes->bias = tail && tail->bias;
    sizes->relu = tail && tail->relu;
    launch_read_aligned(&launch, left);
    launch_read_aligned(&launch, right);
    launch_write(&launch, product);
    launch_read_aligned(&launch, tail ? tail->bias : NULL);
    launch_library(&launch, &call);
}

void gpu_product(const Tensor *a, Orientation a_orientation, const Tensor *b, Orientation b_orientation,
                 const ProductTail *tail, Tensor *product) {
    if (launch_failure()->code)
        return;
    multiply(a, a_orientation, b, b_orientation, tail, product);
    /* The module refuses a ReLU that would turn NaN into 0. */
    if (launch_failure()->code == STATUS_UNIMPLEMENTED && tail && tail->relu) {
        status_clear(launch_failure());
        multiply(a, a_orientation, b, b_orientation, &(ProductTail){tail->bias}, product);
        MAP(product->gpu, "v0 = as_float::formula_RELU(v0, v0, v0, 0);", {product, MAP_UPDATE});
    }
}
