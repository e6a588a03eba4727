/* A tensor of bytes that can be found by the address of its data. So code that is handed only the bytes, such as a
 * message's decoder, can share them instead of copying. Thread-safe. */
#pragma once

#include "kernels/tensor.h"

typedef struct Block {
    Object object;
    Tensor *bytes;
} Block;

/* The bytes are uninitialised. */
Block *block_new(size_t size, Status *status);
/* For memory that lasts as long as the Object `keeper`. */
Block *block_over(void *data, size_t size, void *keeper, Status *status);
/* NULL if there is none. The caller must hold something that keeps such a block alive. */
Block *block_find(const void *data, size_t size);
