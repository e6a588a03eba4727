/* The tensors that a context keeps for its client, which knows each by a handle: the operation that made it and the
 * number of the output. Thread-safe. */
#pragma once

#include "kernels/tensor.h"

typedef struct TensorId {
    int64_t operation;
    int32_t output;
} TensorId;

typedef struct TensorStore TensorStore;

TensorStore *tensor_store_new(void);
void tensor_store_free(TensorStore *store);

/* Takes a new reference. With `tensor` NULL it only notes that the client will release this handle here. */
int tensor_store_put(TensorStore *store, TensorId id, Tensor *tensor, Status *status);
/* A new reference. */
Tensor *tensor_store_get(TensorStore *store, TensorId id, Status *status);
int tensor_store_release(TensorStore *store, TensorId id, Status *status);

typedef struct StoredTensor {
    TensorId id;
    Tensor *tensor;
} StoredTensor;

/* A GArray of StoredTensor, which holds references. */
GArray *tensor_store_list(TensorStore *store);
