#include "kernels/dnn/recurrent.h"
#include "kernels/math/formulas.h"
#include "kernels/math/vector-math.h"

#include <tgmath.h>

#define T float
#define F(name) name##_float
#define T_IS_FLOAT
#include "kernels/math/scalar.h"

static void forward(void *context, int64_t begin, int64_t end) {
    const LstmStep s = *(LstmStep *)context;
    const float *peep_i = s.peepholes[PEEP_I], *peep_f = s.peepholes[PEEP_F], *peep_o = s.peepholes[PEEP_O];
    for (int64_t row = begin; row < end; row++) {
        float *gates = s.gates + row * 4 * s.cells;
        for (int64_t j = 0; j < 4 * s.cells; j++)
            gates[j] += s.bias[j];
#pragma omp simd
        for (int64_t j = 0; j < s.cells; j++) {
            int64_t at = row * s.cells + j;
            float before = s.cs_before[at], i = sigmoid_float(gates[j] + before * peep_i[j]);
            float f = sigmoid_float(gates[s.f_offset + j] + s.forget_bias + before * peep_f[j]);
            float ci = tanh_float(gates[s.ci_offset + j]), cs = clip_float(i * ci + f * before, -s.clip, s.clip);
            float o = sigmoid_float(gates[3 * s.cells + j] + cs * peep_o[j]), co = tanh_float(cs);
            s.values[LSTM_I][at] = i;
            s.values[LSTM_CS][at] = cs;
            s.values[LSTM_F][at] = f;
            s.values[LSTM_O][at] = o;
            s.values[LSTM_CI][at] = ci;
            s.values[LSTM_CO][at] = co;
            s.values[LSTM_H][at] = o * co;
        }
    }
}

/* Like TensorFlow's, it takes no account of the clipping. */
static void backward(void *context, int64_t begin, int64_t end) {
    const LstmStep s = *(LstmStep *)context;
    const float *peep_i = s.peepholes[PEEP_I], *peep_f = s.peepholes[PEEP_F], *peep_o = s.peepholes[PEEP_O];
    for (int64_t row = begin; row < end; row++) {
        float *gates = s.gates + row * 4 * s.cells;
#pragma omp simd
        for (int64_t j = 0; j < s.cells; j++) {
            int64_t at = row * s.cells + j;
            float i = s.values[LSTM_I][at], f = s.values[LSTM_F][at], o = s.values[LSTM_O][at];
            float ci = s.values[LSTM_CI][at], co = s.values[LSTM_CO][at], dh = s.h_gradient[at] + s.h_carried[at];
            float d_o = o * (1 - o) * dh * co;
            float dcs = (1 - co * co) * dh * o + s.cs_gradient[at] + s.cs_carried[at] + d_o * peep_o[j];
            float di = i * (1 - i) * dcs * ci, df = f * (1 - f) * dcs * s.cs_before[at];
            gates[j] = di;
            gates[s.ci_offset + j] = (1 - ci * ci) * dcs * i;
            gates[s.f_offset + j] = df;
            gates[3 * s.cells + j] = d_o;
            s.cs_carried[at] = dcs * f + di * peep_i[j] + df * peep_f[j];
        }
    }
}

ISA_DEFINE(RecurrentLoops, recurrent_loops) = {forward, backward};
