#include "kernels/fused/scalar-program.h"

#include <string.h>

static void stop(const ScalarStep *step) {
}

/* For a cast or a choice, with the stage as x and the values' places as y. */
static void apply_stage(const ScalarStep *step) {
    stage_apply(step->x, step->out, step->y, 1);
    scalar_step_next(step);
}

/* With its own size, a load can take its value from the store before it. */
#define DEFINE_MOVE(size) \
    static void move_##size(const ScalarStep *step) { \
        memmove(step->out, step->x, size); \
        scalar_step_next(step); \
    }
DEFINE_MOVE(1)
DEFINE_MOVE(2)
DEFINE_MOVE(4)
DEFINE_MOVE(8)
DEFINE_MOVE(16)

static ScalarStep move(void *to, const void *from, size_t size) {
    static const ScalarRun by_size[] = {[1] = move_1, [2] = move_2, [4] = move_4, [8] = move_8, [16] = move_16};
    return (ScalarStep){by_size[size], to, from};
}

void scalar_program_run(const Stages *stages, const FusedLoop *loop, int n_variables, void *const *at,
                        void *const *spare, const size_t *sizes, int most) {
    ScalarStep program[FUSION_MAX_STEPS + 2 * FUSION_MAX_INPUTS + 1], *next = program;
    /* A variable that takes another's value must get it before that changes. */
    for (int i = 0; i < n_variables; i++)
        if (loop->next[i] < n_variables)
            *next++ = move(spare[i], at[loop->next[i]], sizes[i]);
    for (int i = 0; i < n_variables; i++)
        *next++ = move(at[i], loop->next[i] < n_variables ? spare[i] : at[loop->next[i]], sizes[i]);
    const ScalarStep *body = next;
    FOR_EACH_BIT (value, stages->computed) {
        const Stage *stage = stage_of(stages, value);
        const FusedStep *step = &stage->step;
        const int *operands = step->operands;
        *next++ = stage->loop ? (ScalarStep){formula_loops_of(step->reads)->once[step->formula],
                                             at[value],
                                             at[operands[0]],
                                             at[operands[1]],
                                             at[operands[2]],
                                             step->parameter}
                              : (ScalarStep){apply_stage, at[value], stage, at};
    }
    *next = (ScalarStep){stop};

    const uint8_t *goes_on = at[loop->condition];
    for (body->run(body); most > 0 && *goes_on; most--)
        program->run(program);
}
