/* Runs a Fusion. On the CPU the steps that are as large as the result make one pass over tiles. Smaller ones run first,
 * each by its node's own kernel. So do all steps if the shapes are irregular, and that kernel then gives the error. */
#include "kernels/fused/on-gpu.h"
#include "kernels/fused/stages.h"
#include "kernels/gpu/call.h"
#include "kernels/math/elementwise.h"
#include "kernels/state/variable.h"

/* Room for the results that are alive at once. Where there are more, each gets less than a tile. */
#define BUFFER_TILES 4
#define SMALL_BYTES 256

G_STATIC_ASSERT(FUSION_MAX_INPUTS <= ELEMENTWISE_MAX_OPERANDS);

typedef struct Member {
    Kernel *kernel;
    uint64_t last_to_read; /* The values that no later step needs. */
    int buffer;            /* Where its part of a tile goes. */
} Member;

typedef struct Evaluator {
    Stages stages;
    Member *members; /* By value. */
    int64_t buffer_length;
    DType widest;
    bool updates, takes_scalars, only_broadcasts;
    bool lacks_loops; /* A step was fused for a GPU's sake. */
    char *statement;  /* If it can run on its node's GPU. */
} Evaluator;

typedef struct Pass {
    const Evaluator *evaluator;
    const Stages *stages;
    uint64_t tiled, operands; /* The values that it computes, and the others that it reads. */
    uint64_t made;            /* The values that have been run alone. */
    Tensor *values[MAX_VALUES];
} Pass;

/* A step never writes the buffer of one of its operands, whose elements may have another size. */
static void assign_buffers(Evaluator *evaluator) {
    const Stages *stages = &evaluator->stages;
    uint64_t read_later = 0, taken = 0;
    for (int value = stages->last; value >= stages->n_inputs; read_later |= stage_of(stages, value--)->operands)
        evaluator->members[value].last_to_read = stage_of(stages, value)->operands & stages->computed & ~read_later;
    evaluator->buffer_length = elements_per_tile(evaluator->widest);
    for (int value = stages->n_inputs; value < stages->last; value++) {
        Member *member = &evaluator->members[value];
        member->buffer = __builtin_ctzll(~taken);
        while (evaluator->buffer_length * (member->buffer + 1) > BUFFER_TILES * elements_per_tile(evaluator->widest))
            evaluator->buffer_length /= 2;
        taken |= BIT(member->buffer);
        FOR_EACH_BIT (spent, member->last_to_read)
            taken &= ~BIT(evaluator->members[spent].buffer);
    }
}

static int evaluator_init(const OpNode *node, void *state, Status *status) {
    Evaluator *evaluator = state;
    stages_init(&evaluator->stages, node->fusion);
    evaluator->members = g_new0(Member, evaluator->stages.last + 1);
    evaluator->widest = DT_BOOL;
    evaluator->updates = node->n_outputs == 0;
    evaluator->takes_scalars = evaluator->only_broadcasts = !evaluator->updates;
    FOR_EACH_BIT (value, evaluator->stages.computed) {
        const FusedStep *step = &stage_of(&evaluator->stages, value)->step;
        if (!(evaluator->members[value].kernel = kernel_new(step->node, status)))
            return status_blame_node(status, step->node->name);
        DType wider = dtype_size(step->reads) > dtype_size(step->writes) ? step->reads : step->writes;
        if (dtype_size(wider) > dtype_size(evaluator->widest))
            evaluator->widest = wider;
        evaluator->lacks_loops |=
            step->action != FUSED_CAST && step->action != FUSED_SELECT && !formula_loop(step->reads);
        evaluator->takes_scalars &= step->shapes != SHAPES_BIAS;
        evaluator->only_broadcasts &= step->shapes == SHAPES_BROADCAST;
    }
    assign_buffers(evaluator);
    evaluator->statement = node->share ? fusion_statement(node->fusion) : NULL;
    return 0;
}

static void evaluator_destroy(void *state) {
    Evaluator *evaluator = state;
    FOR_EACH_BIT (value, evaluator->stages.computed)
        object_unref(evaluator->members[value].kernel);
    g_free(evaluator->members);
    g_free(evaluator->statement);
    stages_clear(&evaluator->stages);
}

/* Leaves the pass empty if the shapes are irregular. */
static void choose_tiled_steps(const Call *call, Pass *pass, Shape *shape) {
    const Stages *stages = pass->stages;
    Extent extents[MAX_VALUES];
    if ((pass->evaluator->lacks_loops && !call->gpu) ||
        !stages_measure(stages, call->in, pass->evaluator->updates, extents, shape))
        return;
    if (call->gpu) {
        pass->tiled = pass->evaluator->statement ? stages->computed : 0;
        return;
    }
    uint64_t tiled = 0, read = 0;
    for (int value = stages->n_inputs; value <= stages->last; value++)
        if (extents[value].axes == extents[stages->last].axes) {
            tiled |= BIT(value);
            read |= stage_of(stages, value)->operands;
        }
    if (tiled == stages->computed || __builtin_popcountll(read & ~tiled) <= ELEMENTWISE_MAX_OPERANDS) {
        pass->tiled = tiled;
        pass->operands = read & ~tiled;
    }
}

static int run_alone(Call *call, Pass *pass, uint64_t value) {
    const FusedStep *step = &stage_of(pass->stages, value)->step;
    const Member *member = &pass->evaluator->members[value];
    const Kernel *kernel = member->kernel;
    Tensor *in[G_N_ELEMENTS(step->operands)] = {0}, *out = NULL;
    for (int i = 0; i < step->n_operands; i++)
        in[i] = tensor_ref(pass->values[step->operands[i]]); /* So that it is not overwritten. */
    Call own = {kernel, kernel->state, in, &out, kernel->n_inputs, kernel->n_outputs, call->status, call->step};
    int result = call->gpu ? gpu_run_call(&own, NULL) : kernel->op->cpu(&own);
    call_release(&own);
    pass->values[value] = out;
    pass->made |= BIT(value);
    for (int i = 0; i < step->n_operands; i++)
        tensor_unref(in[i]);
    FOR_EACH_BIT (spent, member->last_to_read & ~pass->operands)
        tensor_unref(g_steal_pointer(&pass->values[spent]));
    return result < 0 ? status_blame_node(call->status, kernel->name) : 0;
}

static int run_each_alone(Call *call, Pass *pass, uint64_t steps) {
    FOR_EACH_BIT (value, steps)
        TRY(run_alone(call, pass, value));
    return 0;
}

/* Only the last step writes `out`, which may therefore be any of the operands. */
static void run_tile(void *context, void *out, const void *const *in, int64_t count) {
    const Pass *pass = context;
    const Evaluator *evaluator = pass->evaluator;
    const Stages *stages = pass->stages;
    int64_t most = evaluator->buffer_length;
    size_t stride = most * dtype_size(evaluator->widest);
    _Alignas(Tile) char buffers[BUFFER_TILES * TILE_BYTES];
    const void *at[MAX_VALUES];
    const Stage *last = stage_of(stages, stages->last);
    for (int64_t done = 0; done < count; done += most) {
        int64_t length = MIN(most, count - done);
        const void *const *next = in;
        FOR_EACH_BIT (value, pass->operands)
            at[value] = elements_at(*next++, pass->values[value]->dtype, done);
        FOR_EACH_BIT (value, pass->tiled & ~BIT(stages->last)) {
            char *buffer = buffers + evaluator->members[value].buffer * stride;
            stage_apply(stage_of(stages, value), buffer, at, length);
            at[value] = buffer;
        }
        stage_apply(last, elements_at(out, last->step.writes, done), at, length);
    }
}

static void run_tiled(const Call *call, Pass *pass, Tensor *output) {
    if (call->gpu) {
        fusion_launch(pass->evaluator->statement, call, output);
        return;
    }
    Elementwise job; /* An initialiser would clear the room for all the operands that there could be. */
    job.n_operands = 0;
    job.function = run_tile;
    job.context = pass;
    job.writes = output->dtype;
    job.nanoseconds = 0;
    FOR_EACH_BIT (value, pass->operands)
        job.operands[job.n_operands++] = operand_as(pass->values[value], pass->values[value]->dtype);
    FOR_EACH_BIT (value, pass->tiled)
        job.nanoseconds += stage_of(pass->stages, value)->nanoseconds;
    elementwise_run(&job, output);
}

/* Returns 1 if the variable has another shape. */
static int update_variable(Call *call, Pass *pass, const Shape *shape) {
    VARIABLE_ACCESS(access);
    TRY(variable_update_from_itself(call, stage_of(pass->stages, pass->stages->last)->step.writes, &access));
    if (!shape_equal(&access.values[0]->shape, shape))
        return 1;
    pass->values[0] = access.values[0];
    run_tiled(call, pass, access.values[0]);
    return 0;
}

static int evaluate(Call *call, Pass *pass, const Shape *shape) {
    bool updates = pass->evaluator->updates;
    TRY(run_each_alone(call, pass, pass->stages->computed & ~pass->tiled));
    if (!pass->tiled)
        return updates ? 0 : call_forward(call, 0, pass->values[pass->stages->last]);
    if (updates) {
        int result = update_variable(call, pass, shape);
        return result == 1 ? run_each_alone(call, pass, pass->tiled) : result;
    }
    if (!call_output_in_place(call, 0, shape, ~0U))
        return -1;
    run_tiled(call, pass, call->out[0]);
    return 0;
}

/* An input whose shape all have but the scalars, if it is so small that measuring the steps would take longer than
 * running them all at that size. */
static const Tensor *small_and_regular(const Call *call) {
    const Evaluator *evaluator = call->state;
    const Tensor *model = call->in[0];
    for (int i = 1; i < call->n_in; i++)
        if (model->shape.rank == 0)
            model = call->in[i];
        else if (call->in[i]->shape.rank > 0 && !shape_equal(&call->in[i]->shape, &model->shape))
            return NULL;
    bool suits = model->shape.rank == 0 ? evaluator->takes_scalars : evaluator->only_broadcasts;
    return suits && model->count * (int64_t)dtype_size(evaluator->widest) <= SMALL_BYTES ? model : NULL;
}

static int evaluate_small(Call *call, const Stages *stages, const Tensor *model) {
    _Alignas(Tile) char results[MAX_VALUES][SMALL_BYTES];
    const void *at[MAX_VALUES];
    int64_t count = model->count;
    if (!call_output_in_place(call, 0, &model->shape, ~0U))
        return -1;
    for (int value = 0; value < call->n_in; value++) {
        const Tensor *input = call->in[value];
        at[value] = input->count == count ? input->data : results[value];
        if (input->count != count)
            elements_fill(results[value], input->data, dtype_size(input->dtype), count);
    }
    const Stage *stage = stages->items;
    for (int value = call->n_in, last = stages->last; value < last; value++, stage++) {
        stage_apply(stage, results[value], at, count);
        at[value] = results[value];
    }
    stage_apply(stage, call->out[0]->data, at, count);
    return 0;
}

static int fused_cpu(Call *call) {
    const Evaluator *evaluator = call->state;
    const Tensor *model = call->gpu || evaluator->lacks_loops ? NULL : small_and_regular(call);
    if (model)
        return evaluate_small(call, &evaluator->stages, model);
    Pass pass;
    Shape shape;
    pass.evaluator = evaluator;
    pass.stages = &evaluator->stages;
    pass.tiled = pass.operands = pass.made = 0;
    for (int value = 0; value < call->n_in; value++)
        pass.values[value] = call->in[value];
    choose_tiled_steps(call, &pass, &shape);
    int result = evaluate(call, &pass, &shape);
    FOR_EACH_BIT (value, pass.made)
        tensor_unref(pass.values[value]);
    return result;
}

#define EVALUATOR \
    OP_STATE(Evaluator, evaluator_init), .destroy = evaluator_destroy, .cpu = fused_cpu, .gpu = GPU_ELEMENTWISE

const Op fused_elementwise_op = {"_FusedElementwise", EVALUATOR};
const Op fused_update_op = {"_FusedUpdate", .flags = OP_WRITES, EVALUATOR};
