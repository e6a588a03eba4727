/* The element of a DT_VARIANT tensor: a list, an optional or the like. Whoever holds the only reference may change it.
 */
#pragma once

#include "kernels/collections/items.h"
#include "kernels/kernel.h"

/* How deeply variants may nest for work that visits all their contents: adding, zeroing, encoding and decoding. */
#define VARIANT_MAX_DEPTH 32

typedef enum VariantKind {
    VARIANT_LIST,
    VARIANT_OPTIONAL,
    VARIANT_MAP,      /* A key, its value, the next key, and so on. */
    VARIANT_TENSOR,   /* One item. Three such variants are a serialised sparse tensor. */
    VARIANT_RAGGED,   /* The row splits, outermost first, and then the values. */
    VARIANT_ITERATOR, /* A saved one; see kernels/data/archive.h. */
    VARIANT_DATASET,  /* No items, and no encoding. */
} VariantKind;

typedef struct ListSpec {
    DType dtype;
    int64_t max_count;   /* -1 for no limit. */
    Shape element_shape; /* May be partly known. */
} ListSpec;

typedef struct Variant {
    Object object;
    VariantKind kind;
    Items items; /* A list's unset items are NULL, and stand for zeros. An optional without a value has no items. */
    ListSpec spec;
    Object *dataset;
} Variant;

/* It has no items. `spec` is NULL unless it is a list. */
Variant *variant_new(VariantKind kind, const ListSpec *spec, Status *status);
/* Element `index` of a DT_VARIANT tensor, borrowed. */
Variant *variant_at(const Tensor *tensor, int64_t index, VariantKind kind, Status *status);
/* The same for input 0, which must be a scalar. */
Variant *call_variant(Call *call, VariantKind kind);
/* Makes that the output, for the kernel to change. It is copied only if someone else holds it. */
Variant *call_variant_in_place(Call *call, VariantKind kind);
/* Makes output 0 a scalar that holds a new variant, and lends that to the caller. */
Variant *call_output_variant(Call *call, VariantKind kind, const ListSpec *spec);
int variant_check_depth(int depth, Status *status);
