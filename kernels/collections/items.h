/* A growing array of references to tensors, any of which may be NULL. It starts as {0}. */
#pragma once

#include "kernels/tensor.h"

typedef struct Items {
    Tensor **at;
    int64_t count;
} Items;

/* An item of these types can refer to the collection that holds it. */
#define TYPES_REFERRING (TYPE(DT_RESOURCE) | TYPE(DT_VARIANT))

#define ITEMS(name) _cleanup_(items_clear) Items name = {0}

/* New items are NULL. The count must fit int32, which is how ops report it. */
int items_resize(Items *items, int64_t count, Status *status);
/* These take new references. */
int items_append(Items *items, Tensor *tensor, Status *status);
int items_extend(Items *items, const Items *source, Status *status);
void items_set(Items *items, int64_t index, Tensor *tensor);
/* Uses constant stack space, however deeply collections are nested in the items. */
void items_clear(Items *items);
