/* Runs a Fusion on the CPU. The steps that are as large as the result make one pass over tiles. Smaller ones run first,
 * each by its node's own kernel. So do all steps if the shapes are irregular, and that kernel then gives the error. */
#include "kernels/fused/fusion.h"
#include "kernels/math/elementwise.h"
#include "kernels/math/loops.h"
#include "kernels/state/variable.h"

#define MAX_VALUES (FUSION_MAX_INPUTS + FUSION_MAX_STEPS)
/* Room for the results that are alive at once. Where there are more, each gets less than a tile. */
#define BUFFER_TILES 4
#define BIT(value) ((uint64_t)1 << (value))
#define FOR_EACH_BIT(value, set) \
    for (uint64_t rest = (set), value; rest && (value = __builtin_ctzll(rest), true); rest &= rest - 1)

G_STATIC_ASSERT(FUSION_MAX_INPUTS <= ELEMENTWISE_MAX_OPERANDS && MAX_VALUES <= 64);

typedef struct Stage {
    FusedStep step;
    Kernel *kernel;
    FormulaLoop loop;
    double nanoseconds;
    uint64_t operands, last_to_read; /* Sets of values. */
    int buffer;                      /* Where its part of a tile goes. */
} Stage;

typedef struct Evaluator {
    int n_inputs, last; /* The number of the last value. */
    Stage *stages;
    int64_t buffer_length;
    DType widest;
    bool updates;
} Evaluator;

/* A shape that broadcasts to the result's. Bit i is set unless the i-th size from the end is 1. */
typedef struct Extent {
    uint16_t axes, rank;
} Extent;

typedef struct Pass {
    const Evaluator *evaluator;
    uint64_t tiled, operands; /* The values that it computes, and the others that it reads. */
    Tensor *values[MAX_VALUES];
} Pass;

static const Stage *stage_of(const Evaluator *evaluator, uint64_t value) {
    return &evaluator->stages[value - evaluator->n_inputs];
}

static uint64_t all_steps(const Evaluator *evaluator) {
    return (UINT64_MAX >> (63 - evaluator->last)) & -BIT(evaluator->n_inputs);
}

/* A step never writes the buffer of one of its operands, whose elements may have another size. */
static void assign_buffers(Evaluator *evaluator, int n_steps) {
    uint64_t read_later = 0, taken = 0;
    evaluator->buffer_length = elements_per_tile(evaluator->widest);
    for (Stage *stage = evaluator->stages + n_steps; stage-- > evaluator->stages; read_later |= stage->operands)
        stage->last_to_read = stage->operands & ~read_later;
    for (Stage *stage = evaluator->stages; stage < evaluator->stages + n_steps - 1; stage++) {
        stage->buffer = __builtin_ctzll(~taken);
        while (evaluator->buffer_length * (stage->buffer + 1) > BUFFER_TILES * elements_per_tile(evaluator->widest))
            evaluator->buffer_length /= 2;
        taken |= BIT(stage->buffer);
        FOR_EACH_BIT (value, stage->last_to_read & all_steps(evaluator))
            taken &= ~BIT(stage_of(evaluator, value)->buffer);
    }
}

static int evaluator_init(const OpNode *node, void *state, Status *status) {
    const Fusion *fusion = node->fusion;
    Evaluator *evaluator = state;
    *evaluator = (Evaluator){fusion->n_inputs, fusion->n_inputs + fusion->n_steps - 1, g_new0(Stage, fusion->n_steps),
                             .widest = DT_BOOL, .updates = node->n_outputs == 0};
    for (int i = 0; i < fusion->n_steps; i++) {
        const FusedStep *step = &fusion->steps[i];
        Stage *stage = &evaluator->stages[i];
        *stage = (Stage){*step, kernel_new(step->node, status), formula_loop(step->reads),
                         formula_nanoseconds(step->formula, step->reads)};
        if (!stage->kernel)
            return status_blame_node(status, step->node->name);
        for (int j = 0; j < step->n_operands; j++)
            stage->operands |= BIT(step->operands[j]);
        if (dtype_size(step->writes) > dtype_size(evaluator->widest))
            evaluator->widest = step->writes;
    }
    assign_buffers(evaluator, fusion->n_steps);
    return 0;
}

static void evaluator_destroy(void *state) {
    Evaluator *evaluator = state;
    for (int i = 0; i <= evaluator->last - evaluator->n_inputs; i++)
        object_unref(evaluator->stages[i].kernel);
    g_free(evaluator->stages);
}

static bool measure_inputs(const Call *call, int first, Extent *extents, Shape *shape) {
    int64_t from_end[SHAPE_MAX_RANK];
    unsigned known = 0;
    shape->rank = 0;
    for (int i = first; i < call->n_in; i++) {
        const Shape *own = &call->in[i]->shape;
        extents[i] = (Extent){0, own->rank};
        shape->rank = MAX(shape->rank, own->rank);
        for (int position = 0; position < own->rank; position++) {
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

static bool extent_equal(Extent a, Extent b) {
    return a.axes == b.axes && a.rank == b.rank;
}

static bool is_regular(FusedShapes rule, Extent x, Extent y, Extent z) {
    switch (rule) {
    case SHAPES_EQUAL: return extent_equal(x, y) && extent_equal(x, z);
    case SHAPES_BIAS: return x.rank >= 2 && y.rank == 1 && (x.axes & 1) == y.axes;
    case SHAPES_BOUNDS: return (y.rank == 0 || extent_equal(x, y)) && (z.rank == 0 || extent_equal(x, z));
    default: return true;
    }
}

/* Leaves the pass empty if the shapes are irregular. */
static void choose_tiled_steps(const Call *call, Pass *pass, Shape *shape) {
    const Evaluator *evaluator = pass->evaluator;
    Extent extents[MAX_VALUES] = {{0}};
    pass->tiled = pass->operands = 0;
    if (!measure_inputs(call, evaluator->updates, extents, shape))
        return;
    unsigned all_axes = 0;
    for (int i = 0; i < call->n_in; i++)
        all_axes |= extents[i].axes;
    uint64_t tiled = 0, read = 0;
    for (int value = call->n_in; value <= evaluator->last; value++) {
        const Stage *stage = stage_of(evaluator, value);
        const int *operands = stage->step.operands;
        Extent x = extents[operands[0]], y = extents[operands[1]], z = extents[operands[2]];
        if (!is_regular(stage->step.shapes, x, y, z))
            return;
        extents[value] = (Extent){x.axes | y.axes | z.axes, MAX(x.rank, MAX(y.rank, z.rank))};
        if (extents[value].axes == all_axes) {
            tiled |= BIT(value);
            read |= stage->operands;
        }
    }
    if (tiled == all_steps(evaluator) || __builtin_popcountll(read & ~tiled) <= ELEMENTWISE_MAX_OPERANDS) {
        pass->tiled = tiled;
        pass->operands = read & ~tiled;
    }
}

static int run_alone(Call *call, Pass *pass, uint64_t value) {
    const Stage *stage = stage_of(pass->evaluator, value);
    const Kernel *kernel = stage->kernel;
    Tensor *in[G_N_ELEMENTS(stage->step.operands)];
    for (int i = 0; i < stage->step.n_operands; i++)
        in[i] = tensor_ref(pass->values[stage->step.operands[i]]); /* So that it is not overwritten. */
    Call own = {kernel,           kernel->state,     in,           &pass->values[value],
                kernel->n_inputs, kernel->n_outputs, call->status, call->step};
    int result = kernel->op->cpu(&own);
    call_release(&own);
    for (int i = 0; i < stage->step.n_operands; i++)
        tensor_unref(in[i]);
    FOR_EACH_BIT (spent, stage->last_to_read & all_steps(pass->evaluator) & ~pass->operands)
        tensor_unref(g_steal_pointer(&pass->values[spent]));
    return result < 0 ? status_blame_node(call->status, kernel->name) : 0;
}

static int run_each_alone(Call *call, Pass *pass, uint64_t steps) {
    FOR_EACH_BIT (value, steps)
        TRY(run_alone(call, pass, value));
    return 0;
}

static inline void apply(const Stage *stage, void *out, const void *const *at, int64_t count) {
    const FusedStep *step = &stage->step;
    const void *x = at[step->operands[0]], *y = at[step->operands[1]], *z = at[step->operands[2]];
    if (step->action == FUSED_CAST)
        elements_convert(step->writes, out, step->reads, x, count);
    else if (step->action == FUSED_SELECT)
        ISA_PICK(move_loops).select(out, x, y, z, dtype_size(step->reads), count);
    else
        stage->loop(step->formula, out, x, y, z, count, step->parameter);
}

/* Only the last step writes `out`, which may therefore be any of the operands. */
static void run_tile(void *context, void *out, const void *const *in, int64_t count) {
    const Pass *pass = context;
    const Evaluator *evaluator = pass->evaluator;
    int64_t most = evaluator->buffer_length;
    size_t stride = most * dtype_size(evaluator->widest);
    _Alignas(Tile) char buffers[BUFFER_TILES * TILE_BYTES];
    const void *at[MAX_VALUES];
    const Stage *last = stage_of(evaluator, evaluator->last);
    for (int64_t done = 0; done < count; done += most) {
        int64_t length = MIN(most, count - done);
        const void *const *next = in;
        FOR_EACH_BIT (value, pass->operands)
            at[value] = elements_at(*next++, pass->values[value]->dtype, done);
        FOR_EACH_BIT (value, pass->tiled & ~BIT(evaluator->last)) {
            const Stage *stage = stage_of(evaluator, value);
            apply(stage, buffers + stage->buffer * stride, at, length);
            at[value] = buffers + stage->buffer * stride;
        }
        apply(last, elements_at(out, last->step.writes, done), at, length);
    }
}

static void run_tiled(Pass *pass, Tensor *output) {
    Elementwise job;
    job.n_operands = 0;
    job.function = run_tile;
    job.context = pass;
    job.writes = output->dtype;
    job.nanoseconds = 0;
    FOR_EACH_BIT (value, pass->operands)
        job.operands[job.n_operands++] = operand_as(pass->values[value], pass->values[value]->dtype);
    FOR_EACH_BIT (value, pass->tiled)
        job.nanoseconds += stage_of(pass->evaluator, value)->nanoseconds;
    elementwise_run(&job, output);
}

/* Returns 1 if the variable has another shape. */
static int update_variable(Call *call, Pass *pass, const Shape *shape) {
    VARIABLE_ACCESS(access);
    TRY(variable_update_from_itself(call, stage_of(pass->evaluator, pass->evaluator->last)->step.writes, &access));
    if (!shape_equal(&access.values[0]->shape, shape))
        return 1;
    pass->values[0] = access.values[0];
    run_tiled(pass, access.values[0]);
    return 0;
}

static int evaluate(Call *call, Pass *pass, const Shape *shape) {
    const Evaluator *evaluator = pass->evaluator;
    TRY(run_each_alone(call, pass, all_steps(evaluator) & ~pass->tiled));
    if (!pass->tiled)
        return evaluator->updates ? 0 : call_forward(call, 0, pass->values[evaluator->last]);
    if (evaluator->updates) {
        int result = update_variable(call, pass, shape);
        return result == 1 ? run_each_alone(call, pass, pass->tiled) : result;
    }
    if (!call_output_in_place(call, 0, shape, ~0U))
        return -1;
    run_tiled(pass, call->out[0]);
    return 0;
}

static int fused_cpu(Call *call) {
    const Evaluator *evaluator = call->state;
    Pass pass;
    Shape shape;
    pass.evaluator = evaluator;
    for (int value = 0; value <= evaluator->last; value++)
        pass.values[value] = value < call->n_in ? call->in[value] : NULL;
    choose_tiled_steps(call, &pass, &shape);
    int result = evaluate(call, &pass, &shape);
    for (int value = call->n_in; value <= evaluator->last; value++)
        tensor_unref(pass.values[value]);
    return result;
}

#define EVALUATOR OP_STATE(Evaluator, evaluator_init), .destroy = evaluator_destroy, .cpu = fused_cpu

const Op fused_elementwise_op = {"_FusedElementwise", EVALUATOR};
const Op fused_update_op = {"_FusedUpdate", .flags = OP_WRITES, EVALUATOR};
