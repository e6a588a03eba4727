/* A tensor on its way between a file and the wire. It borrows its elements. */
#pragma once

#include <jansson.h>

#include "common/arena.h"
#include "common/dtype.h"
#include "proto/tensor.pb-c.h"

#define ARRAY_RANK_MAX 254 /* TensorFlow's. */

typedef struct Array {
    DType dtype;
    size_t rank, count;
    int64_t dims[ARRAY_RANK_MAX];
    /* In row-major order: numbers are little-endian and may be unaligned. */
    union {
        const uint8_t *numbers;
        const ProtobufCBinaryData *strings;
    };
} Array;

/* Sets `count` from the dimensions. */
int array_count(Array *array, Status *status);

int array_from_proto(const TensorProto *proto, Arena *arena, Array *ret, Status *status);
int array_to_proto(const Array *array, Arena *arena, TensorProto **ret, Status *status);

json_t *array_shape_to_json(const Array *array);
/* Nested lists, with a complex number as [real, imaginary]. NULL if the array is too large to print. */
json_t *array_to_json(const Array *array);
