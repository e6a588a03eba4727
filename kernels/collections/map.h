#pragma once

#include "kernels/collections/variant.h"

/* Where a map keeps the value for `key`. For a new key that is NULL, and the caller must set it. */
Tensor **map_slot(Variant *map, Tensor *key, Status *status);
