/* Lets a kernel be written for few types and one layout. The adapter converts the chosen inputs to the type that the
 * kernel computes in, moves their channels last, and undoes both for the chosen outputs. A GPU takes all float types as
 * they are. */
#pragma once

#include "kernels/kernel.h"

#define ADAPT_ALL (~0U)
/* The most inputs or outputs of an adapted op. */
#define ADAPTER_MAX_ARITY 18

/* The sets have bit i for input or output i. */
typedef struct Adapter {
    DType dtype;
    unsigned convert_inputs, convert_outputs;
    unsigned move_inputs, move_outputs;
} Adapter;

/* The chosen inputs and outputs must be numbers. */
Adapter adapter_for(const OpNode *node, DType dtype, unsigned inputs, unsigned outputs);

static inline void adapter_move_channels(Adapter *adapter, unsigned inputs, unsigned outputs) {
    adapter->move_inputs = inputs;
    adapter->move_outputs = outputs;
}

int adapter_run(const Adapter *adapter, Call *call, int (*kernel)(Call *call));

/* A new reference to `tensor` if it has that shape, and otherwise a copy with its elements repeated. */
Tensor *tensor_broadcast(Tensor *tensor, const Shape *shape, Status *status);
