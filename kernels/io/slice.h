/* A box within a partitioned tensor, and the ways in which checkpoints write one. */
#pragma once

#include "kernels/io/table.h"
#include "proto/bundle.pb-c.h"

typedef struct Slice {
    Shape whole, shape;
    int64_t start[SHAPE_MAX_RANK];
    /* The axes that were given without bounds. They are stored under another key than equal ones with bounds. */
    bool unbounded[SHAPE_MAX_RANK];
} Slice;

Slice slice_of_all(const Shape *whole);
/* "4 6 0,2:-" is the first two rows of a 4 by 6 tensor. */
int slice_parse(const String *spec, Slice *ret, Status *status);
int slice_from_proto(const BundleSlice *proto, const Shape *whole, Slice *ret, Status *status);
BundleSlice *slice_to_proto(const Slice *slice, Arena *arena, Status *status);
/* The key of the entry that holds this slice of the tensor `name`. */
int slice_key(const Slice *slice, Bytes name, Arena *arena, Bytes *ret, Status *status);
/* False if the two have no element in common. */
bool slice_intersect(const Slice *a, const Slice *b, Slice *ret);
