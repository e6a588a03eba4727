/* The kinds that others are built on. */
#pragma once

#include "kernels/data/pump.h"

extern const DatasetKind map_kind, prefetch_kind;

typedef struct Pumped {
    Iterator base;
    Pump *pump;
} Pumped;

int pumped_next(Iterator *iterator, Tensor **out, Status *status);
void pumped_close(Iterator *iterator);
int pumped_archive(Iterator *iterator, Archive *archive);
#define PUMPED ITERATOR(Pumped), .next = pumped_next, .close = pumped_close, .archive = pumped_archive

typedef int (*MapTransform)(Iterator *iterator, Tensor **in, Tensor **out, Status *status);
/* The `open` of a PUMPED kind that maps; see PumpSpec for the transform. */
int map_open_with(Iterator *iterator, MapTransform transform, Status *status);
