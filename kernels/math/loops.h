/* The tables behind elements.h. */
#pragma once

#include "kernels/isa.h"
#include "kernels/math/elements.h"

/* A formula for one element, in an array of such steps that ends with one that does not go on. */
typedef struct ScalarStep ScalarStep;
typedef void (*ScalarRun)(const ScalarStep *step);
struct ScalarStep {
    ScalarRun run;
    void *out;
    const void *x, *y, *z;
    float parameter;
};

static inline void scalar_step_next(const ScalarStep *step) {
    step[1].run(step + 1);
}

typedef struct TypeLoops {
    FormulaLoop any, only[FORMULA_COUNT];
    ScalarRun once[FORMULA_COUNT];
} TypeLoops;

typedef struct FormulaLoops {
    const TypeLoops *of[DT_COUNT];
} FormulaLoops;

ISA_DECLARE(FormulaLoops, formula_loops);
extern const FormulaLoops formula_loops_plain;

/* NULL for the types that formula_loop() does not take. */
static inline const TypeLoops *formula_loops_of(DType dtype) {
    return ISA_PICK(formula_loops).of[dtype] ?: formula_loops_plain.of[dtype];
}

typedef struct MoveLoops {
    /* Serves a type and its working type, either way round; two working types; and a working type to bool. */
    void (*convert)(DType to, void *out, DType from, const void *in, int64_t count);
    /* Writes `repeats` copies of each of `count` elements. */
    void (*repeat)(void *out, const void *in, size_t size, int64_t count, int64_t repeats);
    void (*select)(void *out, const uint8_t *condition, const void *x, const void *y, size_t size, int64_t count);
} MoveLoops;

ISA_DECLARE(MoveLoops, move_loops);
