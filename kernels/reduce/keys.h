/* Reads real or bool elements as int64 keys that sort as they do, so that one search serves every type. The two zeros
 * have the same key, and NaN has the lowest, also in reverse order. */
#pragma once

#include "kernels/math/elements.h"
#include "kernels/tensor.h"

#define KEYS_AT_ONCE ((int64_t)(TILE_BYTES / sizeof(int64_t)))

typedef struct KeyWindow {
    const Tensor *tensor;
    bool reverse;
    int64_t begin, end;
    Tile tile;
} KeyWindow;

static inline void keys_open(KeyWindow *window, const Tensor *tensor, bool reverse) {
    window->tensor = tensor;
    window->reverse = reverse;
    window->begin = window->end = 0;
}

/* The keys of up to KEYS_AT_ONCE elements, valid until the next call. It reads ahead for the calls that follow. */
const int64_t *keys_at(KeyWindow *window, int64_t offset, int64_t count);

/* Fails unless `dtype` is an integer type that can number `length` things. */
int keys_check_index_type(DType dtype, int64_t length, Status *status);
