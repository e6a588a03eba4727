#include "kernels/shape.h"

#include <inttypes.h>
#include <stdio.h>

int64_t shape_count(const Shape *shape, Status *status) {
    int64_t count = 1;
    bool empty = false;
    for (int i = 0; i < shape->rank; i++) {
        if (shape->dims[i] < 0)
            return status_invalid(status, "Dimension %" PRId64 " must be >= 0", shape->dims[i]);
        if (shape->dims[i] == 0)
            empty = true;
        else if (__builtin_mul_overflow(count, shape->dims[i], &count))
            return status_invalid(status, "Shape %s is too large. Encountered overflow when multiplying its sizes",
                                  SHAPE_TEXT(shape));
    }
    if (shape->rank < 0)
        return status_invalid(status, "A tensor cannot have an unknown rank");
    return empty ? 0 : count;
}

int shape_append(Shape *shape, int64_t size, Status *status) {
    if (shape->rank == SHAPE_MAX_RANK)
        return status_invalid(status,
                              "The shape has too many dimensions: a tensor can have at most %d (--max-tensor-rank)",
                              SHAPE_MAX_RANK);
    shape->dims[shape->rank++] = size;
    return 0;
}

int shape_extend(Shape *shape, const Shape *source, int from, int to, Status *status) {
    for (int i = from; i < to; i++)
        TRY(shape_append(shape, source->dims[i], status));
    return 0;
}

bool shape_compatible(const Shape *a, const Shape *b) {
    if (a->rank == SHAPE_UNKNOWN || b->rank == SHAPE_UNKNOWN)
        return true;
    if (a->rank != b->rank)
        return false;
    for (int i = 0; i < a->rank; i++)
        if (a->dims[i] != b->dims[i] && a->dims[i] != SHAPE_UNKNOWN && b->dims[i] != SHAPE_UNKNOWN)
            return false;
    return true;
}

int shape_axis(int64_t axis, int rank, Status *status) {
    if (axis < -rank || axis >= rank)
        return status_invalid(status, "Axis %" PRId64 " is out of range: it must be in [%d, %d)", axis, -rank, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

int shape_from_proto(const TensorShapeProto *proto, Shape *ret, Status *status) {
    Shape shape = {0};
    if (proto && proto->unknown_rank)
        shape.rank = SHAPE_UNKNOWN;
    else if (proto)
        for (size_t i = 0; i < proto->n_dim; i++) {
            if (proto->dim[i]->size < SHAPE_UNKNOWN)
                return status_invalid(status, "Dimension %" PRId64 " must be >= -1", proto->dim[i]->size);
            TRY(shape_append(&shape, proto->dim[i]->size, status));
        }
    *ret = shape;
    return 0;
}

ShapeText shape_format(const Shape *shape) {
    if (shape->rank == SHAPE_UNKNOWN)
        return (ShapeText){"<unknown>"};
    ShapeText result = {"["};
    char *end = result.text + 1;
    for (int i = 0; i < shape->rank; i++) {
        if (i > 0)
            *end++ = ',';
        end += shape->dims[i] == SHAPE_UNKNOWN ? sprintf(end, "?") : sprintf(end, "%" PRId64, shape->dims[i]);
    }
    *end = ']';
    return result;
}

ShapeText shape_format_position(const Shape *shape, int rank, int64_t flat) {
    Shape position = {rank};
    for (int i = rank; i-- > 0; flat /= shape->dims[i])
        position.dims[i] = flat % shape->dims[i];
    return rank > 0 ? shape_format(&position) : (ShapeText){""};
}
