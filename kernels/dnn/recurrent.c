/* Fused LSTM and GRU cells, and their gradients. An LSTM cell is a sequence of one step. */
#include "kernels/dnn/recurrent.h"

#include <math.h>

#include "kernels/array/access.h"
#include "kernels/collections/arithmetic.h"
#include "kernels/dnn/gemm.h"
#include "kernels/math/elements.h"
#include "kernels/nn/adapter.h"
#include "kernels/parallel.h"

typedef struct RecurrentKind {
    int (*kernel)(Call *call);
    bool sequence;     /* The first input is a length, and the tensors have a leading axis of time. */
    bool forget_first; /* The gates are in the order i, f, ci, o, and not i, ci, f, o. */
} RecurrentKind;

typedef struct RecurrentOp {
    RecurrentKind kind;
    float forget_bias, clip;
    bool peepholes;
    Adapter adapter;
} RecurrentOp;

static int recurrent_init(const OpNode *node, void *state, Status *status) {
    RecurrentOp *op = state;
    op->kind = *(const RecurrentKind *)node->op->variant;
    op->forget_bias = attr_declared(node, "forget_bias") ? attr_float(node, "forget_bias") : 0;
    op->clip = attr_declared(node, "cell_clip") && attr_float(node, "cell_clip") > 0 ? attr_float(node, "cell_clip")
                                                                                     : INFINITY;
    op->peepholes = attr_declared(node, "use_peephole") && attr_bool(node, "use_peephole");
    op->adapter = adapter_for(node, DT_FLOAT, ADAPT_ALL << op->kind.sequence, ADAPT_ALL);
    return 0;
}

static int recurrent_cpu(Call *call) {
    const RecurrentOp *op = call->state;
    return adapter_run(&op->adapter, call, op->kind.kernel);
}

/* c += a b, where any size may be 0. */
static void add_product(float *c, int64_t c_stride, int64_t m, int64_t n, int64_t k, GemmOperand a, GemmOperand b) {
    if (m > 0 && n > 0 && k > 0)
        gemm_parallel(&(Gemm){DT_FLOAT, m, n, k, a, b, c, c_stride, .accumulate = true});
}

static float *zeroed_scratch(Call *call, int64_t count, int64_t times) {
    float *floats = call_scratch(call, count, times * sizeof *floats);
    return floats ? memset(floats, 0, count * times * sizeof *floats) : NULL;
}

static float *zeroed_output(Call *call, int index, const Shape *shape) {
    return (call->out[index] = tensor_zeros(DT_FLOAT, shape, call->status)) ? call->out[index]->data : NULL;
}

static int check_input(Call *call, int index, const Shape *shape) {
    return check_shape(call->in[index], shape, op_signature(call->kernel->op)->input_arg[index]->name, call->status);
}

enum { X, CS_PREV, H_PREV, WEIGHTS, FIRST_PEEPHOLE, BIAS = FIRST_PEEPHOLE + PEEPHOLES, FIRST_VALUE };

typedef struct Lstm {
    Tensor **in; /* Past the length. */
    int64_t steps, batch, inputs, cells;
    Shape values_shape;
    float *values[LSTM_VALUES], *gates; /* For all steps. */
    const float *x_weights, *h_weights;
    LstmStep step;
} Lstm;

static int lstm_read(Call *call, Lstm *lstm) {
    const RecurrentOp *op = call->state;
    int first = op->kind.sequence;
    Tensor **in = lstm->in = call->in + first;
    TRY(tensor_check_rank(in[X], 2 + first, "x", call->status));
    TRY(tensor_check_rank(in[CS_PREV], 2, "cs_prev", call->status));
    int64_t cells = lstm->cells = in[CS_PREV]->shape.dims[1];
    lstm->batch = in[X]->shape.dims[first];
    lstm->inputs = in[X]->shape.dims[first + 1];
    lstm->values_shape = in[X]->shape;
    lstm->values_shape.dims[first + 1] = cells;
    TRY(shape_count(&lstm->values_shape, call->status));
    for (int i = CS_PREV; i <= H_PREV; i++)
        TRY(check_input(call, first + i, SHAPE(lstm->batch, cells)));
    for (int i = 0; i < PEEPHOLES; i++)
        TRY(check_input(call, first + FIRST_PEEPHOLE + i, SHAPE(cells)));
    TRY(check_input(call, first + WEIGHTS, SHAPE(lstm->inputs + cells, 4 * cells)));
    TRY(check_input(call, first + BIAS, SHAPE(4 * cells)));
    for (int i = first + FIRST_VALUE; i < call->n_in; i++)
        TRY(check_input(call, i, &lstm->values_shape));
    lstm->steps = 1;
    if (op->kind.sequence) {
        TRY(check_single(call->in[0], "seq_len_max", call->status));
        if ((uint64_t)(lstm->steps = tensor_index(call->in[0], 0)) > (uint64_t)in[X]->shape.dims[0])
            return call_invalid(call, "seq_len_max is %" PRId64 ", but x has shape %s", lstm->steps,
                                SHAPE_TEXT(&in[X]->shape));
    }
    if (lstm->batch * cells == 0)
        lstm->steps = 0;
    lstm->x_weights = in[WEIGHTS]->data;
    lstm->h_weights = lstm->x_weights + lstm->inputs * 4 * cells;
    lstm->step = (LstmStep){cells,
                            (1 + op->kind.forget_first) * cells,
                            (2 - op->kind.forget_first) * cells,
                            op->forget_bias,
                            op->clip,
                            in[BIAS]->data};
    const float *zeros = zeroed_scratch(call, cells, 1);
    for (int i = 0; i < PEEPHOLES; i++)
        lstm->step.peepholes[i] = op->peepholes ? in[FIRST_PEEPHOLE + i]->data : zeros;
    return zeros ? 0 : -1;
}

static void lstm_go_to(Lstm *lstm, int64_t time) {
    int64_t size = lstm->batch * lstm->cells;
    for (int i = 0; i < LSTM_VALUES; i++)
        lstm->step.values[i] = lstm->values[i] + time * size;
    lstm->step.gates = lstm->gates + time * 4 * size;
    lstm->step.cs_before = time ? lstm->step.values[LSTM_CS] - size : lstm->in[CS_PREV]->data;
}

static int lstm_forward(Call *call) {
    Lstm lstm;
    TRY(lstm_read(call, &lstm));
    int64_t size = lstm.batch * lstm.cells, width = 4 * lstm.cells, used = lstm.steps * size;
    for (int i = 0; i < LSTM_VALUES; i++) {
        if (!call_output(call, i, &lstm.values_shape))
            return -1;
        lstm.values[i] = call->out[i]->data;
        memset(lstm.values[i] + used, 0, (call->out[i]->count - used) * sizeof(float));
    }
    if (!(lstm.gates = zeroed_scratch(call, used, 4)))
        return -1;
    add_product(lstm.gates, width, lstm.steps * lstm.batch, width, lstm.inputs,
                (GemmOperand){lstm.in[X]->data, lstm.inputs}, (GemmOperand){lstm.x_weights, width});
    for (int64_t time = 0; time < lstm.steps; time++) {
        lstm_go_to(&lstm, time);
        const float *h = time ? lstm.step.values[LSTM_H] - size : lstm.in[H_PREV]->data;
        add_product(lstm.step.gates, width, lstm.batch, width, lstm.cells, (GemmOperand){h, lstm.cells},
                    (GemmOperand){lstm.h_weights, width});
        parallel_for(lstm.batch, 6 * (double)lstm.cells, ISA_PICK(recurrent_loops).forward, &lstm.step);
    }
    return 0;
}

static void add_peephole_gradients(const Lstm *lstm, Tensor *const *gradients) {
    const LstmStep *step = &lstm->step;
    int64_t offsets[PEEPHOLES] = {0, step->f_offset, 3 * lstm->cells};
    for (int i = 0; i < PEEPHOLES; i++)
        for (int64_t row = 0; row < lstm->batch; row++) {
            const float *gate = step->gates + row * 4 * lstm->cells + offsets[i];
            const float *state = (i == PEEP_O ? step->values[LSTM_CS] : step->cs_before) + row * lstm->cells;
            float *sums = gradients[i]->data;
#pragma omp simd
            for (int64_t j = 0; j < lstm->cells; j++)
                sums[j] += gate[j] * state[j];
        }
}

/* Fills in the gradients of the gates, and leaves those of the first state in what is carried. */
static void lstm_unwind(Call *call, Lstm *lstm, Tensor *const *peephole_gradients) {
    const RecurrentOp *op = call->state;
    int64_t size = lstm->batch * lstm->cells, width = 4 * lstm->cells;
    /* A single cell is not given h, and does not read what takes its place. */
    for (int i = 0; i < LSTM_VALUES; i++)
        lstm->values[i] = lstm->in[FIRST_VALUE + i]->data;
    for (int64_t time = lstm->steps - 1; time >= 0; time--) {
        lstm_go_to(lstm, time);
        lstm->step.cs_gradient = (float *)call->in[call->n_in - 2]->data + time * size;
        lstm->step.h_gradient = (float *)call->in[call->n_in - 1]->data + time * size;
        parallel_for(lstm->batch, 2 * (double)lstm->cells, ISA_PICK(recurrent_loops).backward, &lstm->step);
        if (op->peepholes)
            add_peephole_gradients(lstm, peephole_gradients);
        if (op->kind.sequence)
            add_product(memset(lstm->step.h_carried, 0, size * sizeof(float)), lstm->cells, lstm->batch, lstm->cells,
                        width, (GemmOperand){lstm->step.gates, width},
                        (GemmOperand){lstm->h_weights, width, TRANSPOSED});
    }
}

static int lstm_cell_backward(Call *call) {
    Lstm lstm;
    TRY(lstm_read(call, &lstm));
    const Shape *shapes[] = {&lstm.values_shape, SHAPE(lstm.batch, 4 * lstm.cells), SHAPE(lstm.cells)};
    for (int i = 0; i < call->n_out; i++)
        if (!zeroed_output(call, i, shapes[MIN(i, 2)]))
            return -1;
    lstm.step.cs_carried = call->out[0]->data;
    lstm.gates = call->out[1]->data;
    if (!(lstm.step.h_carried = zeroed_scratch(call, call->out[0]->count, 1)))
        return -1;
    lstm_unwind(call, &lstm, call->out + 2);
    return 0;
}

/* Each output is the gradient of the input in its place. */
static int lstm_sequence_backward(Call *call) {
    Lstm lstm;
    TRY(lstm_read(call, &lstm));
    float *gradients[FIRST_VALUE];
    for (int i = 0; i < FIRST_VALUE; i++)
        if (!(gradients[i] = zeroed_output(call, i, &lstm.in[i]->shape)))
            return -1;
    int64_t rows = lstm.steps * lstm.batch, width = 4 * lstm.cells, first_rows = MIN(rows, lstm.batch);
    if (!(lstm.gates = call_scratch(call, rows, width * sizeof(float))))
        return -1;
    lstm.step.cs_carried = gradients[CS_PREV];
    lstm.step.h_carried = gradients[H_PREV];
    lstm_unwind(call, &lstm, call->out + FIRST_PEEPHOLE);

    GemmOperand gates = {lstm.gates, width};
    float *h_weights = gradients[WEIGHTS] + lstm.inputs * width;
    add_product(gradients[X], lstm.inputs, rows, lstm.inputs, width, gates,
                (GemmOperand){lstm.x_weights, width, TRANSPOSED});
    add_product(gradients[WEIGHTS], width, lstm.inputs, width, rows,
                (GemmOperand){lstm.in[X]->data, lstm.inputs, TRANSPOSED}, gates);
    add_product(h_weights, width, lstm.cells, width, first_rows,
                (GemmOperand){lstm.in[H_PREV]->data, lstm.cells, TRANSPOSED}, gates);
    add_product(h_weights, width, lstm.cells, width, rows - first_rows,
                (GemmOperand){lstm.values[LSTM_H], lstm.cells, TRANSPOSED},
                (GemmOperand){lstm.gates + first_rows * width, width});
    for (int64_t row = 0; row < rows; row++)
        elements_apply(FORMULA_ADD, DT_FLOAT, gradients[BIAS], gradients[BIAS], lstm.gates + row * width, width);
    return 0;
}

typedef struct Gru {
    int64_t batch, inputs, cells, size;
    const float *x, *h, *gate_weights, *candidate_weights, *gate_bias, *candidate_bias;
} Gru;

static int gru_read(Call *call, Gru *ret) {
    Tensor **in = call->in;
    TRY(tensor_check_rank(in[0], 2, "x", call->status));
    TRY(tensor_check_rank(in[1], 2, "h_prev", call->status));
    int64_t batch = in[0]->shape.dims[0], inputs = in[0]->shape.dims[1], cells = in[1]->shape.dims[1];
    const Shape *shapes[] = {SHAPE(batch, cells), SHAPE(inputs + cells, 2 * cells), SHAPE(inputs + cells, cells),
                             SHAPE(2 * cells), SHAPE(cells)};
    for (int i = 1; i < call->n_in; i++)
        TRY(check_input(call, i, shapes[i < 6 ? i - 1 : 0]));
    *ret = (Gru){cells ? batch : 0, inputs,      cells,       batch * cells, in[0]->data,
                 in[1]->data,       in[2]->data, in[3]->data, in[4]->data,   in[5]->data};
    return 0;
}

/* out = activation([x, state] weights + bias), where the rows of the weights are `stride` apart. */
static void gru_layer(const Gru *gru, float *out, Formula activation, const float *state, const float *weights,
                      int64_t stride, const float *bias) {
    for (int64_t row = 0; row < gru->batch; row++)
        memcpy(out + row * gru->cells, bias, gru->cells * sizeof *bias);
    add_product(out, gru->cells, gru->batch, gru->cells, gru->inputs, (GemmOperand){gru->x, gru->inputs},
                (GemmOperand){weights, stride});
    add_product(out, gru->cells, gru->batch, gru->cells, gru->cells, (GemmOperand){state, gru->cells},
                (GemmOperand){weights + gru->inputs * stride, stride});
    elements_apply(activation, DT_FLOAT, out, out, out, gru->size);
}

static int gru_forward(Call *call) {
    Gru gru;
    TRY(gru_read(call, &gru));
    for (int i = 0; i < call->n_out; i++)
        if (!call_output(call, i, &call->in[1]->shape))
            return -1;
    float *r = call->out[0]->data, *u = call->out[1]->data, *c = call->out[2]->data, *h = call->out[3]->data;
    gru_layer(&gru, r, FORMULA_SIGMOID, gru.h, gru.gate_weights, 2 * gru.cells, gru.gate_bias);
    gru_layer(&gru, u, FORMULA_SIGMOID, gru.h, gru.gate_weights + gru.cells, 2 * gru.cells, gru.gate_bias + gru.cells);
    elements_apply(FORMULA_MUL, DT_FLOAT, h, gru.h, r, gru.size);
    gru_layer(&gru, c, FORMULA_TANH, h, gru.candidate_weights, gru.cells, gru.candidate_bias);
#pragma omp simd
    for (int64_t i = 0; i < gru.size; i++)
        h[i] = u[i] * (gru.h[i] - c[i]) + c[i];
    return 0;
}

static int gru_backward(Call *call) {
    Gru gru;
    TRY(gru_read(call, &gru));
    int64_t cells = gru.cells;
    const Shape *shapes[] = {&call->in[0]->shape, &call->in[1]->shape, &call->in[1]->shape,
                             SHAPE(call->in[0]->shape.dims[0], 2 * cells)};
    for (int i = 0; i < 4; i++)
        if (!zeroed_output(call, i, shapes[i]))
            return -1;
    const float *r = call->in[6]->data, *u = call->in[7]->data, *c = call->in[8]->data, *dh = call->in[9]->data;
    float *dx = call->out[0]->data, *d_state = call->out[1]->data, *dc = call->out[2]->data,
          *d_gates = call->out[3]->data;
#pragma omp simd
    for (int64_t i = 0; i < gru.size; i++)
        dc[i] = dh[i] * (1 - u[i]) * (1 - c[i] * c[i]);
    GemmOperand candidate = {dc, cells}, gates = {d_gates, 2 * cells};
    add_product(d_state, cells, gru.batch, cells, cells, candidate,
                (GemmOperand){gru.candidate_weights + gru.inputs * cells, cells, TRANSPOSED});
    for (int64_t row = 0; row < gru.batch; row++)
#pragma omp simd
        for (int64_t i = row * cells; i < (row + 1) * cells; i++) {
            d_gates[row * cells + i] = d_state[i] * gru.h[i] * r[i] * (1 - r[i]);
            d_gates[(row + 1) * cells + i] = dh[i] * (gru.h[i] - c[i]) * u[i] * (1 - u[i]);
            d_state[i] = d_state[i] * r[i] + dh[i] * u[i];
        }
    add_product(d_state, cells, gru.batch, cells, 2 * cells, gates,
                (GemmOperand){gru.gate_weights + gru.inputs * 2 * cells, 2 * cells, TRANSPOSED});
    add_product(dx, gru.inputs, gru.batch, gru.inputs, cells, candidate,
                (GemmOperand){gru.candidate_weights, cells, TRANSPOSED});
    add_product(dx, gru.inputs, gru.batch, gru.inputs, 2 * cells, gates,
                (GemmOperand){gru.gate_weights, 2 * cells, TRANSPOSED});
    return 0;
}

/* clang-format off */
#define RECURRENT(...) .types = TYPE(DT_FLOAT) | TYPE(DT_HALF), .variant = &(const RecurrentKind){__VA_ARGS__}, \
    OP_STATE(RecurrentOp, recurrent_init), .cpu = recurrent_cpu
#define LSTM_INPUTS "x: T, cs_prev: T, h_prev: T, w: T, wci: T, wcf: T, wco: T, b: T"
#define LSTM_GATES "i: T, cs: T, f: T, o: T, ci: T, co: T"
#define LSTM LSTM_INPUTS " -> " LSTM_GATES ", h: T"
#define LSTM_ATTRS "forget_bias: float = 1; cell_clip: float = 3; use_peephole: bool = false"
#define PEEPHOLE_GRADS "wci_grad: T, wcf_grad: T, wco_grad: T"
#define SEQUENCE_GRAD "seq_len_max: int64, " LSTM_INPUTS ", " LSTM_GATES ", h: T, cs_grad: T, h_grad: T -> " \
    "x_grad: T, cs_prev_grad: T, h_prev_grad: T, w_grad: T, " PEEPHOLE_GRADS ", b_grad: T", "use_peephole: bool"
#define GRU_INPUTS "x: T, h_prev: T, w_ru: T, w_c: T, b_ru: T, b_c: T"

OP_TABLE(
    {"LSTMBlockCell", LSTM, LSTM_ATTRS, RECURRENT(lstm_forward)},
    {"LSTMBlockCellGrad", LSTM_INPUTS ", " LSTM_GATES ", cs_grad: T, h_grad: T -> cs_prev_grad: T, dicfo: T, "
     PEEPHOLE_GRADS, "use_peephole: bool", RECURRENT(lstm_cell_backward)},
    {"BlockLSTM", "seq_len_max: int64, " LSTM, LSTM_ATTRS, RECURRENT(lstm_forward, true)},
    {"BlockLSTMV2", "seq_len_max: int64, " LSTM, "cell_clip: float = 0; use_peephole: bool = false",
     RECURRENT(lstm_forward, true, true)},
    {"BlockLSTMGrad", SEQUENCE_GRAD, RECURRENT(lstm_sequence_backward, true)},
    {"BlockLSTMGradV2", SEQUENCE_GRAD, RECURRENT(lstm_sequence_backward, true, true)},

    {"GRUBlockCell", GRU_INPUTS " -> r: T, u: T, c: T, h: T", RECURRENT(gru_forward)},
    {"GRUBlockCellGrad", GRU_INPUTS ", r: T, u: T, c: T, d_h: T -> d_x: T, d_h_prev: T, d_c_bar: T, d_r_bar_u_bar: T",
     RECURRENT(gru_backward)},
);
/* clang-format on */
