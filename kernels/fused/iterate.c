/* Runs iterations of a loop whose condition and body are one Fusion. It may stop after any of them, or before the
 * first, since the loop's own nodes go on from there. So it leaves large and irregular shapes to those. */
#include "kernels/fused/scalar-program.h"

#define MAX_ELEMENTS 4096
/* The executor gets its thread back this often, to see whether the step is cancelled or should move. */
#define SLICE_NANOSECONDS 20000
#define STEP_NANOSECONDS 4
#define SCALAR_SPEEDUP 3

typedef struct Iterator {
    Stages stages;
    FusedLoop loop;
} Iterator;

typedef struct Registers {
    int64_t width;
    uint64_t wide, repeated; /* The values with `width` elements, and the single ones that those are made from. */
    void *at[MAX_VALUES];
    void *spare[FUSION_MAX_INPUTS]; /* Takes a variable's next value while the present one may still be needed. */
    size_t sizes[MAX_VALUES];
} Registers;

static int iterator_init(const OpNode *node, void *state, Status *status) {
    Iterator *iterator = state;
    stages_init(&iterator->stages, node->fusion);
    iterator->loop = *node->fusion->loop;
    return 0;
}

static void iterator_destroy(void *state) {
    stages_clear(&((Iterator *)state)->stages);
}

/* False unless each value has one element or as many as all the others, and keeps its shape. */
static bool measure(const Call *call, Registers *registers) {
    const Iterator *iterator = call->state;
    Extent extents[MAX_VALUES];
    Shape shape;
    if (!stages_measure(&iterator->stages, call->in, 0, extents, &shape) || extents[iterator->loop.condition].rank > 0)
        return false;
    for (int i = 0; i < call->n_out; i++)
        if (!extent_equal(extents[i], extents[iterator->loop.next[i]]))
            return false;
    unsigned axes = 0;
    registers->width = 1;
    registers->wide = registers->repeated = 0;
    for (int value = 0; value <= iterator->stages.last; value++) {
        if (!extents[value].axes)
            continue;
        if (axes && extents[value].axes != axes)
            return false;
        axes = extents[value].axes;
        registers->wide |= BIT(value);
        if (value < call->n_in)
            registers->width = call->in[value]->count;
        else
            registers->repeated |= stage_of(&iterator->stages, value)->operands & ~registers->wide;
    }
    return registers->width > 0 && registers->width <= MAX_ELEMENTS;
}

static inline int64_t count_of(const Registers *registers, uint64_t value) {
    return registers->wide & BIT(value) ? registers->width : 1;
}

static inline void repeat_if_needed(const Registers *registers, uint64_t value) {
    if (registers->repeated & BIT(value))
        elements_fill((char *)registers->at[value] + registers->sizes[value], registers->at[value],
                      registers->sizes[value], registers->width - 1);
}

static inline void load(const Registers *registers, int input, void *to, const void *from) {
    g_assert(to && from);
    memcpy(to, from, count_of(registers, input) * registers->sizes[input]);
}

static int allocate(Call *call, Registers *registers) {
    const Stages *stages = &((const Iterator *)call->state)->stages;
    size_t stride = registers->width * sizeof(double _Complex);
    char *next = call_scratch(call, stages->last + 1 + call->n_out, stride);
    if (!next)
        return -1;
    for (int value = 0; value <= stages->last; value++, next += stride) {
        registers->at[value] = next;
        registers->sizes[value] =
            dtype_size(value < call->n_in ? call->in[value]->dtype : stage_of(stages, value)->step.writes);
    }
    for (int i = 0; i < call->n_out; i++, next += stride)
        registers->spare[i] = next;
    return 0;
}

/* No step can fail or has an effect, so the body may run before the condition is looked at. */
static bool iterate_once(const Iterator *iterator, Registers *registers, int n_variables) {
    const Stages *stages = &iterator->stages;
    for (int value = stages->n_inputs; value <= stages->last; value++) {
        stage_apply(stage_of(stages, value), registers->at[value], (const void **)registers->at,
                    count_of(registers, value));
        repeat_if_needed(registers, value);
    }
    if (!*(uint8_t *)registers->at[iterator->loop.condition])
        return false;
    for (int i = 0; i < n_variables; i++)
        load(registers, i, registers->spare[i], registers->at[iterator->loop.next[i]]);
    for (int i = 0; i < n_variables; i++) {
        void *old = registers->at[i];
        registers->at[i] = registers->spare[i];
        registers->spare[i] = old;
        repeat_if_needed(registers, i);
    }
    return true;
}

static int iterate_cpu(Call *call) {
    const Iterator *iterator = call->state;
    Registers registers = {0};
    if (!measure(call, &registers)) {
        for (int i = 0; i < call->n_out; i++)
            call_forward(call, i, call->in[i]);
        return 0;
    }
    TRY(allocate(call, &registers));
    for (int i = 0; i < call->n_in; i++) {
        load(&registers, i, registers.at[i], call->in[i]->data);
        repeat_if_needed(&registers, i);
    }
    double each = STEP_NANOSECONDS;
    FOR_EACH_BIT (value, iterator->stages.computed)
        each +=
            STEP_NANOSECONDS + stage_of(&iterator->stages, value)->nanoseconds * (double)count_of(&registers, value);
    int left = (int)(SLICE_NANOSECONDS / each) + 1;
    if (registers.width == 1)
        scalar_program_run(&iterator->stages, &iterator->loop, call->n_out, registers.at, registers.spare,
                           registers.sizes, SCALAR_SPEEDUP * left);
    else
        while (left > 0 && iterate_once(iterator, &registers, call->n_out))
            left--;
    for (int i = 0; i < call->n_out; i++) {
        if (!call_output(call, i, &call->in[i]->shape))
            return -1;
        load(&registers, i, call->out[i]->data, registers.at[i]);
    }
    return 0;
}

const Op fused_iterations_op = {"_FusedIterations", OP_STATE(Iterator, iterator_init), .destroy = iterator_destroy,
                                .cpu = iterate_cpu};
