#include "kernels/math/elements.h"

#include <string.h>

#include "kernels/math/loops.h"

/* Elements of any type that fit in a tile. */
#define STEP ((int64_t)(TILE_BYTES / sizeof(double _Complex)))

void elements_convert(DType to, void *out, DType from, const void *in, int64_t count) {
    if (to == from) {
        memcpy(out, in, count * dtype_size(to));
        return;
    }
    const MoveLoops *loops = &ISA_PICK(move_loops);
    DType first = elements_working_type(from), last = to == DT_BOOL ? first : elements_working_type(to);
    DType route[4] = {from};
    int hops = 0;
    if (first != route[hops])
        route[++hops] = first;
    if (last != route[hops])
        route[++hops] = last;
    if (to != route[hops])
        route[++hops] = to;

    Tile between[2];
    for (int64_t done = 0, step = hops == 1 ? count : STEP; done < count; done += step) {
        const void *source = (const char *)in + done * dtype_size(from);
        for (int hop = 0; hop < hops; hop++) {
            void *target = hop == hops - 1 ? (char *)out + done * dtype_size(to) : between[hop].bytes;
            loops->convert(route[hop + 1], target, route[hop], source, MIN(step, count - done));
            source = target;
        }
    }
}

static void apply_widened(Formula formula, DType dtype, char *out, const char *x, const char *y, int64_t count) {
    DType working = elements_working_type(dtype);
    FormulaLoop loop = formula_loop(working);
    Tile wide_x, wide_y;
    for (int64_t done = 0; done < count; done += STEP) {
        int64_t n = MIN(STEP, count - done);
        size_t offset = done * dtype_size(dtype);
        elements_convert(working, &wide_x, dtype, x + offset, n);
        elements_convert(working, &wide_y, dtype, y + offset, n);
        loop(formula, &wide_x, &wide_x, &wide_y, &wide_x, n, 0);
        elements_convert(dtype, out + offset, working, &wide_x, n);
    }
}

void elements_apply(Formula formula, DType dtype, void *out, const void *x, const void *y, int64_t count) {
    if (dtype == elements_working_type(dtype))
        formula_loop(dtype)(formula, out, x, y, x, count, 0);
    else
        apply_widened(formula, dtype, out, x, y, count);
}

void elements_fill(void *out, const void *element, size_t size, int64_t count) {
    ISA_PICK(move_loops).repeat(out, element, size, 1, count);
}

/* Whether the test gives `outcome` for some element, with 0 as its second operand. */
static bool any_gives(Formula test, bool outcome, DType dtype, const char *data, int64_t count) {
    static const Tile zeros;
    DType working = elements_working_type(dtype);
    Tile wide;
    uint8_t results[STEP];
    for (int64_t done = 0; done < count; done += STEP) {
        int64_t n = MIN(STEP, count - done);
        const void *x = elements_as(working, &wide, dtype, data + done * dtype_size(dtype), n);
        formula_loop(working)(test, results, x, &zeros, x, n, 0);
        if (memchr(results, outcome, n))
            return true;
    }
    return false;
}

bool elements_any_zero(DType dtype, const void *data, int64_t count) {
    return any_gives(FORMULA_EQUAL, true, dtype, data, count);
}

bool elements_any_negative(DType dtype, const void *data, int64_t count) {
    return any_gives(FORMULA_LESS, true, dtype, data, count);
}

bool elements_all_finite(DType dtype, const void *data, int64_t count) {
    return !any_gives(FORMULA_IS_FINITE, false, dtype, data, count);
}

FormulaLoop formula_loop(DType dtype) {
    const TypeLoops *loops = formula_loops_of(dtype);
    return loops ? loops->any : NULL;
}

#define COST(name, cost, expression) cost,

double formula_nanoseconds(Formula formula, DType dtype) {
    static const uint8_t costs[FORMULA_COUNT] = {FORMULAS_VALUES(COST) FORMULAS_TESTS(COST)};
    double addition = dtype == DT_FLOAT || dtype == DT_INT32 || dtype == DT_BOOL ? 0.12 : 0.3;
    return costs[formula] * (dtype_in(dtype, TYPES_COMPLEX) ? 3 : addition);
}
