/* The work that goes to cuBLAS and cuDNN. Results are on a card, and no tensor is empty. */
#pragma once

#include "kernels/dnn/convolution.h"
#include "kernels/dnn/gemm.h"
#include "kernels/dnn/pool.h"

/* What a product can do to its result on the way. */
typedef struct ProductTail {
    const Tensor *bias;
    bool relu, accumulate;
} ProductTail;

/* Multiplies as matmul() does, into `product`, which has the right shape and is aligned. `tail` may be NULL. */
void gpu_product(const Tensor *a, Orientation a_orientation, const Tensor *b, Orientation b_orientation,
                 const ProductTail *tail, Tensor *product);
void gpu_convolve(const ConvShape *shape, ConvTensor result, Tensor *const tensors[CONV_TENSORS]);
/* `in` has the inputs of the op. */
void gpu_pool(const Window *window, PoolPass pass, Tensor *const *in, Tensor *result);

/* Of images with their channels last. The vectors are float. */
typedef struct Normalising {
    const Tensor *x, *scale;
    Tensor *mean, *variance; /* Results of the forward pass when training. */
    float epsilon;
    bool training;
} Normalising;

void gpu_normalise(const Normalising *job, const Tensor *offset, Tensor *y);
void gpu_normalise_gradient(const Normalising *job, const Tensor *dy, Tensor *dx, Tensor *dscale, Tensor *doffset);
