/* Elementwise work on a card. A kernel is compiled for each statement and each way that its operands lie.
 *
 * A statement is one line of C++ that reads and sets v0, v1 and so on: an element of each operand. */
#pragma once

#include "kernels/gpu/launch.h"
#include "kernels/gpu/statement.h"

#define MAP_MAX_OPERANDS 20

typedef enum MapAccess { MAP_READ = 1, MAP_WRITE = 2, MAP_UPDATE = MAP_READ | MAP_WRITE } MapAccess;

typedef struct MapOperand {
    const Tensor *tensor;
    MapAccess access;
    DType as;           /* The type of its variable; by default the tensor's working type. */
    const Shape *shape; /* Another with as many elements, or NULL. */
} MapOperand;

/* An operand from a C variable. Its value may change from step to step, where a statement's text must not. */
#define MAP_SCALAR(type, variable) \
    { &(Tensor){.dtype = (type), .count = 1, .data = (void *)&(variable)}, MAP_READ }

/* The operands that are only read broadcast to the first one's shape, and the others have it. MAP() takes a list. */
void gpu_map(Gpu *gpu, const char *statement, const MapOperand *operands, int count);
#define MAP(gpu, statement, ...) \
    gpu_map(gpu, statement, (MapOperand[]){__VA_ARGS__}, sizeof((MapOperand[]){__VA_ARGS__}) / sizeof(MapOperand))

/* The same over the rows that a list picks, in the order of the list where it repeats one. */
typedef struct RowList {
    const int64_t *targets; /* Rows of the updated operands. Negative ones are skipped. */
    const int64_t *sources; /* Rows of the other operands, unless those are scalars; or NULL for 0, 1, 2... */
    int64_t count, width;
} RowList;

void gpu_map_rows(Gpu *gpu, const char *statement, const MapOperand *operands, int count, const RowList *list);

/* For copy.c: positions given by strides, which count elements from each operand's offset. */
#define WALK_MAX_RANK (2 * SHAPE_MAX_RANK)

typedef struct MapWalk {
    int rank;
    int64_t offsets[MAP_MAX_OPERANDS];
    struct {
        int64_t size, strides[MAP_MAX_OPERANDS];
    } axes[WALK_MAX_RANK]; /* The innermost first. */
} MapWalk;

/* Adds an axis outside the others, or lengthens the last one if all `count` operands continue it. */
void walk_extend(MapWalk *walk, int64_t size, const int64_t *strides, int count);
void gpu_map_walk(Gpu *gpu, const char *statement, const MapOperand *operands, int count, const MapWalk *walk);
