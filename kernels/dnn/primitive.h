/* Runs oneDNN primitives on plain buffers. Primitives are made at first use and kept in one bounded cache. They take
 * their scratch memory from the call, so concurrent steps can share them. */
#pragma once

#include <oneapi/dnnl/dnnl.h>

#include "kernels/kernel.h"

#define PRIMITIVE_MAX_OPERANDS 9

typedef struct PrimitiveOperand {
    int argument; /* DNNL_ARG_... */
    bool written;
    dnnl_memory_desc_t layout; /* Of the caller's buffer. It is reordered if the primitive prefers another. */
} PrimitiveOperand;

typedef union PrimitiveOperation {
    dnnl_convolution_desc_t convolution;
    dnnl_batch_normalization_desc_t batch_norm;
} PrimitiveOperation;

typedef struct PrimitiveSpec {
    PrimitiveOperation forward, backward;
    bool is_backward;
    /* Declines an implementation by its name, as ONEDNN_VERBOSE prints it. Optional. */
    bool (*declines)(const void *key, const char *implementation);
    int n_operands;
    PrimitiveOperand operands[PRIMITIVE_MAX_OPERANDS];
} PrimitiveSpec;

/* Fills in a zeroed spec from nothing but the key. */
typedef dnnl_status_t (*PrimitiveDescribe)(const void *key, PrimitiveSpec *spec);

static inline void primitive_add_operand(PrimitiveSpec *spec, int argument, bool written,
                                         const dnnl_memory_desc_t *layout) {
    g_assert(spec->n_operands < PRIMITIVE_MAX_OPERANDS);
    spec->operands[spec->n_operands++] = (PrimitiveOperand){argument, written, *layout};
}

/* oneDNN has no implementation, or the spec declined it. Nothing was written. */
#define PRIMITIVE_UNAVAILABLE 1

/* The key is compared as bytes, so it must have no padding. `buffers` are in the order of the spec's operands. */
int primitive_run(Call *call, PrimitiveDescribe describe, const void *key, size_t key_size, double nanoseconds,
                  void *const *buffers);
