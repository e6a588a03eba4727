#include "daemon/exec/dataflow.h"

#include "daemon/exec/frame-id.h"

static inline void make_ready(Dataflow *flow, int index) {
    flow->ready[index / 64] |= (uint64_t)1 << index % 64;
    flow->first_ready_word = MIN(flow->first_ready_word, index / 64);
    flow->n_ready++;
}

static inline void deliver(Dataflow *flow, const Instruction *instruction, Tensor **outputs, bool dead) {
    for (const Route *route = instruction->routes, *end = route + instruction->n_routes; route < end; route++) {
        if (route->output == EDGE_CONTROL) {
            flow->dead[route->target] |= dead;
        } else if (outputs[route->output]) {
            Tensor **output = &outputs[route->output];
            flow->slots[route->slot] = route->moves ? g_steal_pointer(output) : tensor_ref(*output);
        } else {
            flow->dead[route->target] = true;
        }
        if (++flow->arrived[route->target] == flow->plan->instructions[route->target].n_edges)
            make_ready(flow, route->target);
    }
    for (int i = 0; i < instruction->n_outputs; i++)
        tensor_unref(g_steal_pointer(&outputs[i]));
}

/* Sends on what Enter, Exit or NextIteration instructions hold. */
static void deliver_held(Dataflow *flow, InstructionList list) {
    for (int i = 0; i < list.count; i++) {
        const Instruction *instruction = &flow->plan->instructions[list.items[i]];
        Tensor **held = &flow->slots[instruction->operand];
        Tensor *value = instruction->every_iteration && *held ? tensor_ref(*held) : g_steal_pointer(held);
        deliver(flow, instruction, &value, !value);
    }
}

static void start_iteration(Dataflow *flow, int frame_index) {
    const PlanFrame *frame = &flow->plan->frames[frame_index];
    flow->frames[frame_index].unfinished = frame->n_members;
    for (int i = 0; i < frame->sources.count; i++)
        make_ready(flow, frame->sources.items[i]);
    deliver_held(flow, frame->enters);
    deliver_held(flow, frame->next_iterations);
}

static bool goes_round(const Dataflow *flow, const PlanFrame *frame) {
    for (int i = 0; i < frame->next_iterations.count; i++)
        if (flow->slots[flow->plan->instructions[frame->next_iterations.items[i]].operand])
            return true;
    return false;
}

static void end_iteration(Dataflow *flow, int frame_index) {
    for (; frame_index != 0; frame_index = flow->plan->frames[frame_index].parent) {
        const PlanFrame *frame = &flow->plan->frames[frame_index];
        FrameState *state = &flow->frames[frame_index];
        if (goes_round(flow, frame)) {
            state->iteration++;
            start_iteration(flow, frame_index);
            return;
        }
        for (int i = 0; i < frame->enters.count; i++)
            tensor_unref(g_steal_pointer(&flow->slots[flow->plan->instructions[frame->enters.items[i]].operand]));
        state->missing_enters = frame->enters.count;
        deliver_held(flow, frame->exits);
        if (--flow->frames[frame->parent].unfinished > 0)
            return;
    }
    flow->finished = true;
}

static void start_loop(Dataflow *flow, int frame_index) {
    const PlanFrame *frame = &flow->plan->frames[frame_index];
    FrameState *state = &flow->frames[frame_index], *parent = &flow->frames[frame->parent];
    state->iteration = 0;
    state->id = frame_id(parent->id, parent->iteration, frame->name_hash);
    start_iteration(flow, frame_index);
    if (frame->n_members == 0)
        end_iteration(flow, frame_index);
}

static inline void release_slots(Dataflow *flow, int first, int count) {
    for (int slot = first; slot < first + count; slot++)
        if (!flow->plan->constants[slot])
            tensor_unref(g_steal_pointer(&flow->slots[slot]));
}

static inline void reset(Dataflow *flow, const Instruction *instruction, int index) {
    release_slots(flow, instruction->first_slot, instruction->n_inputs);
    flow->arrived[index] = 0;
    flow->dead[index] = false;
}

void dataflow_complete(Dataflow *flow, int index, Tensor **outputs, bool dead) {
    const Instruction *instruction = &flow->plan->instructions[index];
    reset(flow, instruction, index);
    deliver(flow, instruction, outputs, dead);
    if (--flow->frames[instruction->frame].unfinished == 0)
        end_iteration(flow, instruction->frame);
}

void dataflow_hold(Dataflow *flow, int index, bool dead) {
    const Instruction *instruction = &flow->plan->instructions[index];
    if (!dead && !flow->slots[instruction->operand])
        flow->slots[instruction->operand] = tensor_ref(flow->slots[instruction->first_slot]);
    reset(flow, instruction, index);
    if (instruction->role == ROLE_ENTER && --flow->frames[instruction->entered_frame].missing_enters == 0)
        start_loop(flow, instruction->entered_frame);
    if (--flow->frames[instruction->frame].unfinished == 0)
        end_iteration(flow, instruction->frame);
}

int dataflow_start(Dataflow *flow, const Plan *plan, Arena *arena, Status *status) {
    Dataflow started = {plan};
    if (!(started.slots = arena_new(arena, Tensor *, plan->n_slots, status)) ||
        !(started.arrived = arena_new(arena, int, plan->n_instructions, status)) ||
        !(started.dead = arena_new(arena, bool, plan->n_instructions, status)) ||
        !(started.frames = arena_new(arena, FrameState, plan->n_frames, status)) ||
        !(started.ready = arena_new(arena, uint64_t, plan->n_instructions / 64 + 1, status)))
        return -1;
    memcpy(started.slots, plan->constants, plan->n_slots * sizeof(Tensor *));
    for (int i = 0; i < plan->n_frames; i++)
        started.frames[i].missing_enters = plan->frames[i].enters.count;
    started.finished = plan->n_instructions == 0;
    start_iteration(&started, 0);
    *flow = started;
    return 0;
}

void dataflow_clear(Dataflow *flow) {
    if (flow->plan && !flow->finished)
        release_slots(flow, 0, flow->plan->n_slots);
}
