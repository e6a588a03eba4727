#include "daemon/exec/builtins.h"

#include "kernels/state/variable.h"

int builtin_read_ref(Tensor **slot, DType dtype, Status *status) {
    Tensor *value = variable_value(tensor_object(*slot, 0), dtype, status);
    if (!value)
        return -1;
    tensor_unref(*slot);
    *slot = value;
    return 0;
}

static int run_switch(Step *step, const Instruction *instruction, Tensor **in) {
    if (in[1]->dtype == DT_REF)
        TRY(builtin_read_ref(&in[1], instruction->kernel->input_types[1], &step->status));
    TRY(tensor_check_rank(in[1], 0, "The second input", &step->status));
    if (G_UNLIKELY(in[1]->gpu))
        TRY(tensor_move(NULL, &in[1], &step->status));
    int64_t taken = in[1]->dtype == DT_BOOL ? *(bool *)in[1]->data : tensor_index(in[1], 0);
    if (taken < 0 || taken >= instruction->n_outputs)
        taken = instruction->n_outputs - 1;
    if (taken >= 0)
        step->outputs[taken] = tensor_ref(in[0]);
    return 0;
}

/* Dead branches report in like live ones, so a Merge can wait for all its inputs. Returns 1 if it is dead. */
static int run_merge(Step *step, const Instruction *instruction, Tensor **in) {
    int live = 0;
    while (live < instruction->n_inputs && !in[live])
        live++;
    if (live == instruction->n_inputs)
        return 1;
    for (int i = 0; i < instruction->n_routes && !step->outputs[1]; i++)
        if (instruction->routes[i].output == 1) {
            if (!(step->outputs[1] = tensor_new(DT_INT32, SHAPE(), &step->status)))
                return -1;
            tensor_set_index(step->outputs[1], 0, live);
        }
    step->outputs[0] = tensor_ref(in[live]);
    return 0;
}

static int take_argument(Step *step, const Instruction *instruction) {
    Tensor *value = instruction->operand < step->n_arguments ? step->arguments[instruction->operand] : NULL;
    DType declared = instruction->kernel->output_types[0];
    if (!value || value->dtype != declared)
        return status_invalid(&step->status, "'%s' must be fed a %s tensor, but got %s", instruction->kernel->name,
                              dtype_name(declared), value ? dtype_name(value->dtype) : "none");
    step->outputs[0] = g_steal_pointer(&step->arguments[instruction->operand]);
    return 0;
}

static int set_result(Step *step, const Instruction *instruction, Tensor *value, bool dead) {
    if (dead)
        return status_invalid(&step->status, "The tensor returned for %s does not have value: its branch was not taken",
                              instruction->kernel->name);
    tensor_unref(step->results[instruction->operand]);
    step->results[instruction->operand] = tensor_ref(value);
    return 0;
}

static int pass_on(Step *step, const Instruction *instruction, Tensor *value) {
    if (G_UNLIKELY(value->dtype == DT_REF)) {
        _cleanup_(tensor_unrefp) Tensor *initialized =
            variable_value(tensor_object(value, 0), DT_INVALID, &step->status);
        if (!initialized)
            return -1;
    }
    step->outputs[0] = tensor_ref(value);
    return 0;
}

int builtin_run(Step *step, const Instruction *instruction, bool dead) {
    Tensor **in = step->flow.slots + instruction->first_slot;
    if (instruction->role == ROLE_MERGE)
        return run_merge(step, instruction, in);
    if (instruction->role == ROLE_RETVAL)
        return set_result(step, instruction, in[0], dead);
    if (instruction->role == ROLE_TRIGGER)
        return 0;
    if (dead)
        return 1;
    switch (instruction->role) {
    case ROLE_SWITCH: return run_switch(step, instruction, in);
    case ROLE_ARG: return take_argument(step, instruction);
    case ROLE_CONST: return pass_on(step, instruction, instruction->value);
    default: return pass_on(step, instruction, in[0]);
    }
}

int builtin_read_results(Step *step) {
    if (!step->flow.finished)
        return status_invalid(&step->status, "The step cannot finish: a loop depends on its own result");
    for (int i = 0; i < step->plan->retvals.count; i++) {
        const Instruction *instruction = &step->plan->instructions[step->plan->retvals.items[i]];
        Tensor **result = &step->results[instruction->operand];
        if (((*result)->dtype == DT_REF &&
             builtin_read_ref(result, instruction->kernel->input_types[0], &step->status) < 0) ||
            (!step->options.leaves_gpu_busy && tensor_move(NULL, result, &step->status) < 0))
            return status_blame_node(&step->status, instruction->kernel->name);
    }
    return 0;
}
