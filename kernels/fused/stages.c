#include "kernels/fused/stages.h"

G_STATIC_ASSERT(MAX_VALUES <= 64);

void stages_init(Stages *stages, const Fusion *fusion) {
    *stages =
        (Stages){fusion->n_inputs, fusion->n_inputs + fusion->n_steps - 1, .items = g_new(Stage, fusion->n_steps)};
    for (int i = 0; i < fusion->n_steps; i++) {
        const FusedStep *step = &fusion->steps[i];
        const TypeLoops *loops =
            step->action == FUSED_CAST || step->action == FUSED_SELECT ? NULL : formula_loops_of(step->reads);
        stages->items[i] =
            (Stage){*step, loops ? loops->only[step->formula] : NULL, formula_nanoseconds(step->formula, step->reads)};
        for (int j = 0; j < step->n_operands; j++)
            stages->items[i].operands |= BIT(step->operands[j]);
        stages->computed |= BIT(fusion->n_inputs + i);
    }
}

void stages_clear(Stages *stages) {
    g_free(stages->items);
}

static bool measure_inputs(Tensor *const *inputs, int first, int count, Extent *extents, Shape *shape) {
    int64_t from_end[SHAPE_MAX_RANK] = {0};
    unsigned known = 0;
    shape->rank = 0;
    for (int i = 0; i < count; i++) {
        const Shape *own = &inputs[i]->shape;
        extents[i] = (Extent){0, i < first ? 0 : own->rank};
        shape->rank = MAX(shape->rank, extents[i].rank);
        for (int position = 0; position < extents[i].rank; position++) {
            int64_t size = own->dims[own->rank - 1 - position];
            if (size == 1)
                continue;
            if ((known >> position & 1) && from_end[position] != size)
                return false;
            from_end[position] = size;
            extents[i].axes |= 1U << position;
        }
        known |= extents[i].axes;
    }
    for (int position = 0; position < shape->rank; position++)
        shape->dims[shape->rank - 1 - position] = known >> position & 1 ? from_end[position] : 1;
    return true;
}

static bool is_regular(FusedShapes rule, Extent x, Extent y, Extent z) {
    switch (rule) {
    case SHAPES_EQUAL: return extent_equal(x, y) && extent_equal(x, z);
    case SHAPES_BIAS: return x.rank >= 2 && y.rank == 1 && (x.axes & 1) == y.axes;
    case SHAPES_BOUNDS: return (y.rank == 0 || extent_equal(x, y)) && (z.rank == 0 || extent_equal(x, z));
    case SHAPES_SCALAR: return x.rank == 0;
    default: return true;
    }
}

bool stages_measure(const Stages *stages, Tensor *const *inputs, int first, Extent *extents, Shape *shape) {
    if (!measure_inputs(inputs, first, stages->n_inputs, extents, shape))
        return false;
    for (int value = stages->n_inputs; value <= stages->last; value++) {
        const FusedStep *step = &stage_of(stages, value)->step;
        Extent x = extents[step->operands[0]], y = extents[step->operands[1]], z = extents[step->operands[2]];
        if (!is_regular(step->shapes, x, y, z))
            return false;
        extents[value] = (Extent){x.axes | y.axes | z.axes, MAX(x.rank, MAX(y.rank, z.rank))};
    }
    return true;
}
