/* The kinds that others are built on. */
#pragma once

#include "kernels/data/iterator.h"

extern const DatasetKind map_kind, prefetch_kind;

typedef int (*MapTransform)(Iterator *iterator, Tensor **in, Tensor **out, Status *status);
/* The `open` of a kind that is otherwise like `map_kind`; see PumpSpec for the transform. */
int map_open_with(Iterator *iterator, MapTransform transform, Status *status);
