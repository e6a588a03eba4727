#include "kernels/math/formula-op.h"
#include "kernels/math/loops.h"

enum { CONDITION, THEN, ELSE };

static void choose(void *context, void *out, const void *const *in, int64_t count) {
    const Tensor *then = context;
    ISA_PICK(move_loops).select(out, in[CONDITION], in[THEN], in[ELSE], dtype_size(then->dtype), count);
}

static Elementwise select_job(const Call *call) {
    Elementwise job = {3,
                       .function = choose,
                       .context = call->in[THEN],
                       .writes = call->in[THEN]->dtype,
                       .nanoseconds = 0.2,
                       .statement = "v0 = v1 ? v2 : v3;"};
    for (int i = 0; i < job.n_operands; i++)
        job.operands[i] = operand_as(call->in[i], call->in[i]->dtype);
    return job;
}

static int forward_chosen(Call *call) {
    return call_forward(call, 0, call->in[*(uint8_t *)call->in[CONDITION]->data ? THEN : ELSE]);
}

static int select_cpu(Call *call) {
    const Shape *shape = &call->in[THEN]->shape;
    Shape condition = call->in[CONDITION]->shape;
    TRY(check_same_shapes(call, THEN));
    if (condition.rank == 0 && !call->in[CONDITION]->gpu)
        return forward_chosen(call);
    bool picks_rows = condition.rank == 1 && shape->rank > 1 && condition.dims[0] == shape->dims[0];
    if (!picks_rows && condition.rank > 0 && !shape_equal(&condition, shape))
        return call_invalid(call, "The condition has shape %s, but must be a scalar or match %s or its first axis",
                            SHAPE_TEXT(&condition), SHAPE_TEXT(shape));
    while (condition.rank < shape->rank)
        condition.dims[condition.rank++] = 1;
    Elementwise job = select_job(call);
    job.operands[CONDITION].shape = &condition;
    return elementwise_output(call, &job, shape);
}

static int select_v2_cpu(Call *call) {
    if (call->in[CONDITION]->shape.rank == 0 && !call->in[CONDITION]->gpu &&
        shape_equal(&call->in[THEN]->shape, &call->in[ELSE]->shape))
        return forward_chosen(call);
    Elementwise job = select_job(call);
    return elementwise_broadcast(call, &job);
}

/* clang-format off */
OP_TABLE(
    {"Select", "condition: bool, t: T, e: T -> output: T", .cpu = select_cpu, .gpu = GPU_ELEMENTWISE},
    {"SelectV2", "condition: bool, t: T, e: T -> output: T", .cpu = select_v2_cpu, .gpu = GPU_ELEMENTWISE},
);
/* clang-format on */
