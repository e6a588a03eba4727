/* Moving tensors between the host and the cards. A NULL Gpu is the host. */
#pragma once

#include "kernels/tensor.h"

/* Copies all of `from` to byte `offset` of `to`. Either may be anywhere. Objects are only borrowed. */
int tensor_write(Tensor *to, size_t offset, const Tensor *from, Status *status);
/* A new reference to the tensor if it is there, and otherwise a copy. On the host, so is all that a variant holds. */
Tensor *tensor_on(Gpu *gpu, Tensor *tensor, Status *status);
/* Replaces the reference in `slot` with that, and leaves it alone after a failure. */
int tensor_move(Gpu *gpu, Tensor **slot, Status *status);

/* Remembers uploads, so that a tensor with several readers travels once. It holds the originals, which keeps them from
 * being overwritten. Starts as {0}, and is thread-safe. */
typedef struct Uploads {
    GMutex lock;
    GHashTable *copies;
    unsigned sweep_at;
} Uploads;

Tensor *uploads_get(Uploads *uploads, Gpu *gpu, Tensor *tensor, Status *status);
void uploads_clear(Uploads *uploads);
