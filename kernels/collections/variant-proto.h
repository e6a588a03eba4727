/* Lists and optionals as serialised VariantTensorDataProto, in TensorFlow's encoding. */
#pragma once

#include "kernels/tensor.h"

/* Stores the variant in element `index` of `tensor`. */
int variant_decode(Tensor *tensor, int64_t index, const uint8_t *data, size_t size, Status *status);
/* A string tensor with the encoding of each element. */
Tensor *variants_encode(const Tensor *tensor, Status *status);
