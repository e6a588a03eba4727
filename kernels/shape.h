#pragma once

#include "common/status.h"
#include "proto/tensor.pb-c.h"

#define SHAPE_MAX_RANK 16
/* A size or a rank, in the partly known shapes that attributes carry. A tensor's shape is always fully known. */
#define SHAPE_UNKNOWN (-1)

typedef struct Shape {
    int rank;
    int64_t dims[SHAPE_MAX_RANK];
} Shape;

/* SHAPE(2, 3) points to a temporary; SHAPE() is a scalar's. */
#define SHAPE(...) (&(Shape){sizeof((int64_t[]){0, ##__VA_ARGS__}) / sizeof(int64_t) - 1, {__VA_ARGS__}})

static inline bool shape_equal(const Shape *a, const Shape *b) {
    if (a->rank != b->rank)
        return false;
    for (int i = 0; i < a->rank; i++)
        if (a->dims[i] != b->dims[i])
            return false;
    return true;
}

/* The product of dims[from..to). It cannot overflow for a shape that shape_count() accepts. */
static inline int64_t shape_product(const Shape *shape, int from, int to) {
    int64_t product = 1;
    for (int i = from; i < to; i++)
        product *= shape->dims[i];
    return product;
}

/* The number of elements. Fails if a size is negative or the product of the non-zero sizes overflows. */
int64_t shape_count(const Shape *shape, Status *status);
int shape_append(Shape *shape, int64_t size, Status *status);
/* Appends source->dims[from..to). */
int shape_extend(Shape *shape, const Shape *source, int from, int to, Status *status);
/* Whether two partly known shapes could describe the same tensor. */
bool shape_compatible(const Shape *a, const Shape *b);
/* Maps an axis in [-rank, rank) to [0, rank). */
int shape_axis(int64_t axis, int rank, Status *status);

/* NULL is a scalar's shape. The result may be partly known. */
int shape_from_proto(const TensorShapeProto *proto, Shape *ret, Status *status);

typedef struct ShapeText {
    char text[SHAPE_MAX_RANK * 21 + 3];
} ShapeText;

ShapeText shape_format(const Shape *shape);
/* The subscript of element `flat` within the first `rank` axes, as in "[0,2]". Empty if there are none. */
ShapeText shape_format_position(const Shape *shape, int rank, int64_t flat);
/* "[2,?,3]", valid until the end of the enclosing expression. */
#define SHAPE_TEXT(shape) (shape_format(shape).text)
