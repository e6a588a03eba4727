/* The start of a .npy file: a magic string, a version, a length, and a Python dictionary that describes the array. */
#pragma once

#include "ctl/array.h"

typedef struct NpyHeader {
    size_t size; /* The elements start here. */
    char kind;   /* NumPy's letter for the type: 'S' is bytes and 'U' is UTF-32. */
    size_t item_size;
    bool big_endian, fortran_order;
} NpyHeader;

/* Fills in all of `array` but its elements. */
int npy_header_parse(ProtobufCBinaryData file, NpyHeader *header, Array *array, Status *status);
/* `type` is such as "<f4". */
GString *npy_header_format(const char *type, const Array *array);
