/* A Fusion made ready for the CPU: what its kernels share. */
#pragma once

#include "kernels/fused/fusion.h"
#include "kernels/math/loops.h"

#define MAX_VALUES (FUSION_MAX_INPUTS + FUSION_MAX_STEPS)

/* For sets of values. */
#define BIT(value) ((uint64_t)1 << (value))
#define FOR_EACH_BIT(value, set) \
    for (uint64_t rest = (set), value; rest && (value = __builtin_ctzll(rest), true); rest &= rest - 1)

typedef struct Stage {
    FusedStep step;
    FormulaLoop loop;   /* NULL for a cast or a choice. */
    double nanoseconds; /* For one element. */
    uint64_t operands;
} Stage;

typedef struct Stages {
    int n_inputs, last; /* The number of the last value. */
    uint64_t computed;  /* All values but the inputs. */
    Stage *items;
} Stages;

/* A shape that broadcasts to the result's. Bit i is set unless the i-th size from the end is 1. */
typedef struct Extent {
    uint16_t axes, rank;
} Extent;

void stages_init(Stages *stages, const Fusion *fusion);
void stages_clear(Stages *stages);
/* Works out the extent of each value, and the shape that all broadcast to. Inputs before `first` count as scalars.
 * False if the shapes are irregular for some step. */
bool stages_measure(const Stages *stages, Tensor *const *inputs, int first, Extent *extents, Shape *shape);

static inline bool extent_equal(Extent a, Extent b) {
    return a.axes == b.axes && a.rank == b.rank;
}

static inline const Stage *stage_of(const Stages *stages, uint64_t value) {
    return &stages->items[value - stages->n_inputs];
}

/* `at` says where each value is. */
static inline void stage_apply(const Stage *stage, void *out, const void *const *at, int64_t count) {
    const FusedStep *step = &stage->step;
    const void *x = at[step->operands[0]], *y = at[step->operands[1]], *z = at[step->operands[2]];
    if (G_LIKELY(stage->loop))
        stage->loop(step->formula, out, x, y, z, count, step->parameter);
    else if (step->action == FUSED_CAST)
        elements_convert(step->writes, out, step->reads, x, count);
    else
        ISA_PICK(move_loops).select(out, x, y, z, dtype_size(step->reads), count);
}
