/* The tables behind elements.h. */
#pragma once

#include "kernels/isa.h"
#include "kernels/math/elements.h"

typedef struct FormulaLoops {
    FormulaLoop of[DT_COUNT];
} FormulaLoops;

ISA_DECLARE(FormulaLoops, formula_loops);
extern const FormulaLoops formula_loops_plain;

typedef struct MoveLoops {
    /* Serves a type and its working type, either way round; two working types; and a working type to bool. */
    void (*convert)(DType to, void *out, DType from, const void *in, int64_t count);
    /* Writes `repeats` copies of each of `count` elements. */
    void (*repeat)(void *out, const void *in, size_t size, int64_t count, int64_t repeats);
    void (*select)(void *out, const uint8_t *condition, const void *x, const void *y, size_t size, int64_t count);
} MoveLoops;

ISA_DECLARE(MoveLoops, move_loops);
