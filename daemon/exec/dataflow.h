/* The state of one run of a plan: which tensors have arrived where, what is ready, and how far each loop is. Only the
 * thread that is running the step touches it.
 *
 * A NULL tensor is dead: it comes from a branch that was not taken. An instruction with a dead input does not run, and
 * passes deadness on. So every instruction of a frame is visited exactly once in each iteration. */
#pragma once

#include "daemon/exec/plan.h"

typedef struct FrameState {
    int missing_enters, unfinished;
    int64_t iteration;
    uint64_t id;
} FrameState;

typedef struct Dataflow {
    const Plan *plan;
    Tensor **slots;
    int *arrived;
    bool *dead;
    FrameState *frames;
    uint64_t *ready; /* One bit for each instruction. */
    int n_ready, first_ready_word;
    bool finished;
} Dataflow;

int dataflow_start(Dataflow *flow, const Plan *plan, Arena *arena, Status *status);
/* Releases the tensors that a failed step left behind. */
void dataflow_clear(Dataflow *flow);

/* The next instruction to run. There must be one. */
static inline int dataflow_peek(Dataflow *flow) {
    while (!flow->ready[flow->first_ready_word])
        flow->first_ready_word++;
    return flow->first_ready_word * 64 + __builtin_ctzll(flow->ready[flow->first_ready_word]);
}

static inline void dataflow_take(Dataflow *flow, int index) {
    flow->ready[index / 64] &= ~((uint64_t)1 << index % 64);
    flow->n_ready--;
}

/* Ends an instruction: releases its inputs, and takes and delivers `outputs`, leaving them NULL. */
void dataflow_complete(Dataflow *flow, int index, Tensor **outputs, bool dead);
/* The same for Enter, Exit and NextIteration, whose input is kept until their loop starts, ends or goes round. */
void dataflow_hold(Dataflow *flow, int index, bool dead);
