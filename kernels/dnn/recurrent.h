/* The elementwise part of one step of an LSTM, for one member of the batch. */
#pragma once

#include "kernels/isa.h"

/* What a step leaves, in the order of the ops' arguments. */
enum { LSTM_I, LSTM_CS, LSTM_F, LSTM_O, LSTM_CI, LSTM_CO, LSTM_H, LSTM_VALUES };
enum { PEEP_I, PEEP_F, PEEP_O, PEEPHOLES };

/* The matrices have a row of `cells` for each member, and `gates` a row of four times that. */
typedef struct LstmStep {
    int64_t cells;
    int64_t ci_offset, f_offset; /* In a row of the gates, which starts with i and ends with o. */
    float forget_bias, clip;     /* The latter is infinite if there is none. */
    const float *bias, *peepholes[PEEPHOLES];
    const float *cs_before;
    float *values[LSTM_VALUES];
    float *gates; /* Forwards, the products with the weights. Backwards, it gets their gradients. */
    /* Backwards: the gradients of this step's outputs, and those that pass from one step to the one before. */
    const float *cs_gradient, *h_gradient;
    float *cs_carried, *h_carried;
} LstmStep;

/* These take an LstmStep and a range of the batch. */
typedef struct RecurrentLoops {
    void (*forward)(void *step, int64_t begin, int64_t end);
    void (*backward)(void *step, int64_t begin, int64_t end);
} RecurrentLoops;

ISA_DECLARE(RecurrentLoops, recurrent_loops);
