/* Vectorised loops over plain arrays of numbers, for every family of ops. They run on the calling thread. */
#pragma once

#include "common/dtype.h"
#include "kernels/math/formulas.h"

/* Room for as many elements as are worth handling at once: several tiles fit in the first-level cache. */
#define TILE_BYTES 4096
typedef struct Tile {
    _Alignas(64) char bytes[TILE_BYTES];
} Tile;

/* Arithmetic exists for six working types. The other types are widened to one of them, a tile at a time. */
static inline DType elements_working_type(DType dtype) {
    if (dtype_in(dtype, TYPE(DT_HALF) | TYPE(DT_BFLOAT16) | TYPES_FLOAT8))
        return DT_FLOAT;
    if (dtype_in(dtype,
                 TYPE(DT_BOOL) | TYPE(DT_INT8) | TYPE(DT_UINT8) | TYPE(DT_INT16) | TYPE(DT_UINT16) | TYPES_COMPACT))
        return DT_INT32;
    return dtype == DT_UINT32 ? DT_INT64 : dtype == DT_COMPLEX64 ? DT_COMPLEX128 : dtype;
}

static inline int64_t elements_per_tile(DType dtype) {
    return TILE_BYTES >> __builtin_ctzl(dtype_size(dtype));
}

static inline void *elements_at(const void *data, DType dtype, int64_t index) {
    return (char *)data + index * dtype_size(dtype);
}

/* Converts between any two of TYPES_NUMBER, TYPES_COMPACT and bool, as Cast does. The arrays must not overlap. */
void elements_convert(DType to, void *out, DType from, const void *in, int64_t count);

/* Returns `in` if the types are equal, and otherwise `buffer` with the converted elements. */
static inline const void *elements_as(DType to, void *buffer, DType from, const void *in, int64_t count) {
    if (to == from)
        return in;
    elements_convert(to, buffer, from, in, count);
    return buffer;
}

/* out[i] = formula(x[i], y[i]), all of one of TYPES_NUMBER, for a formula that gives a number for that type, such as
 * FORMULA_ADD, _SUB, _MUL, _DIV, _MIN or _MAX. `out` may be `x` or `y`. For a unary formula pass `x` twice. An integer
 * divided by zero gives 0: report that first, with elements_any_zero(). */
void elements_apply(Formula formula, DType dtype, void *out, const void *x, const void *y, int64_t count);

/* Writes `count` copies of an element of 1, 2, 4, 8 or 16 bytes. */
void elements_fill(void *out, const void *element, size_t size, int64_t count);

/* These two are for integer types. */
bool elements_any_zero(DType dtype, const void *data, int64_t count);
bool elements_any_negative(DType dtype, const void *data, int64_t count);
/* For TYPES_FLOAT. */
bool elements_all_finite(DType dtype, const void *data, int64_t count);

/* Applies a formula to arrays of one working type. `out` may be an operand. Pass `x` for the operands that the formula
 * does not use. */
typedef void (*FormulaLoop)(Formula formula, void *out, const void *x, const void *y, const void *z, int64_t count,
                            float parameter);

/* For a working type, for bool with the logical formulas, or for complex64 with the arithmetic ones. */
FormulaLoop formula_loop(DType dtype);
/* Roughly the time for one element, for parallel_for(). */
double formula_nanoseconds(Formula formula, DType dtype);
