#include "kernels/dnn/epilogue.h"

#include <string.h>

#include "kernels/array/region.h"
#include "kernels/gpu/map.h"
#include "kernels/nn/adapter.h"
#include "kernels/parallel.h"

enum { NORM_SCALE, NORM_OFFSET, NORM_MEAN, NORM_VARIANCE };

typedef struct Fusable {
    const char *name;
    int n_arguments, n_steps;
    EpilogueStep steps[3]; /* Their inputs count from the op's first argument. */
} Fusable;

static const Fusable fusables[] = {
    {"BiasAdd", 1, 1, {{FORMULA_ADD, OPERAND_PER_CHANNEL}}},
    {"Add", 1, 1, {{FORMULA_ADD, OPERAND_BROADCAST}}},
    {"AddN", 1, 1, {{FORMULA_ADD, OPERAND_SAME_SHAPE}}},
    {"Mul", 1, 1, {{FORMULA_MUL, OPERAND_BROADCAST}}},
    {"FusedBatchNorm",
     4,
     3,
     {{FORMULA_SUB, OPERAND_PER_CHANNEL, NORM_MEAN},
      {FORMULA_MUL, OPERAND_NORMALISER, NORM_SCALE},
      {FORMULA_ADD, OPERAND_PER_CHANNEL, NORM_OFFSET}}},
    {"Relu", 0, 1, {{FORMULA_RELU}}},
    {"Relu6", 0, 1, {{FORMULA_RELU6}}},
    {"LeakyRelu", 0, 1, {{FORMULA_LEAKY_RELU}}},
    {"Elu", 0, 1, {{FORMULA_ELU}}},
    {"Tanh", 0, 1, {{FORMULA_TANH}}},
    {"Sigmoid", 0, 1, {{FORMULA_SIGMOID}}},
    {"GeluExact", 0, 1, {{FORMULA_GELU}}},
    {"GeluApproximate", 0, 1, {{FORMULA_GELU_APPROXIMATE}}},
    {"Mish", 0, 1, {{FORMULA_MISH}}},
    {"_MklSwish", 0, 1, {{FORMULA_SWISH}}},
    {"_FusedHardSwish", 0, 1, {{FORMULA_HARD_SWISH}}},
};

static const Fusable *find_fusable(const ProtobufCBinaryData *name) {
    for (size_t i = 0; i < G_N_ELEMENTS(fusables); i++)
        if (strlen(fusables[i].name) == name->len && memcmp(fusables[i].name, name->data, name->len) == 0)
            return &fusables[i];
    return NULL;
}

void epilogue_add(Epilogue *epilogue, EpilogueStep step) {
    epilogue->steps[epilogue->n_steps++] = step;
    if (step.operand == OPERAND_BROADCAST || step.operand == OPERAND_SAME_SHAPE)
        epilogue->image_inputs |= 1U << step.input;
}

int epilogue_init(Epilogue *epilogue, const OpNode *node, Status *status) {
    if (!attr_declared(node, "fused_ops"))
        return 0;
    const AttrValue *name = attr_find(node, EPILOGUE_NODE_ATTR);
    if (name && name->value_case == ATTR_VALUE__VALUE_S)
        epilogue->node_name = attr_string(node, EPILOGUE_NODE_ATTR);
    const AttrList *names = attr_list(node, "fused_ops");
    int next_input = 2;
    for (size_t i = 0; i < names->n_s; i++) {
        const Fusable *fusable = find_fusable(&names->s[i]);
        if (!fusable)
            return status_set(status, STATUS_UNIMPLEMENTED, "Fusion is not implemented for '%.*s'",
                              (int)MIN(names->s[i].len, 100), names->s[i].len ? (char *)names->s[i].data : "");
        if (epilogue->n_steps + fusable->n_steps > EPILOGUE_MAX_STEPS)
            return status_set(status, STATUS_UNIMPLEMENTED, "Fusion is not implemented for so many ops");
        for (int j = 0; j < fusable->n_steps; j++) {
            EpilogueStep step = fusable->steps[j];
            step.input += next_input;
            step.parameter = attr_float(node, step.operand == OPERAND_NORMALISER ? "epsilon" : "leakyrelu_alpha");
            epilogue_add(epilogue, step);
        }
        next_input += fusable->n_arguments;
    }
    if (next_input != node->n_inputs)
        return status_invalid(status, "The fused ops take %d extra arguments, but there are %d", next_input - 2,
                              node->n_inputs - 2);
    for (int i = 2; i < node->n_inputs; i++)
        if (!dtype_in(node->input_types[i], TYPES_FLOAT))
            return status_invalid(status, "An argument of a fused op cannot be %s", dtype_name(node->input_types[i]));
    return 0;
}

void epilogue_clear(Epilogue *epilogue) {
    g_free(epilogue->node_name);
}

void epilogue_job_clear(EpilogueJob *job) {
    for (int i = 0; i < EPILOGUE_MAX_STEPS; i++)
        tensor_unref(job->full_size[i]);
}

void epilogue_job_run(void *context, int64_t begin, int64_t end) {
    const EpilogueJob *job = context;
    const Tensor *output = job->output;
    FormulaLoop loop = formula_loop(output->dtype);
    for (int64_t row = begin; row < end; row += job->tile_rows) {
        size_t offset = row * job->channels * dtype_size(output->dtype);
        char *tile = (char *)output->data + offset;
        for (int i = 0; i < job->epilogue->n_steps; i++) {
            const EpilogueStep *step = &job->epilogue->steps[i];
            const char *operand = step->operand ? job->operands[i] + (job->full_size[i] ? offset : 0) : tile;
            loop(step->formula, tile, tile, operand, operand, MIN(job->tile_rows, end - row) * job->channels,
                 step->parameter);
        }
    }
}

void epilogue_job_run_all(EpilogueJob *job) {
    double nanoseconds = 0;
    for (int i = 0; i < job->epilogue->n_steps; i++)
        nanoseconds += formula_nanoseconds(job->epilogue->steps[i].formula, job->output->dtype);
    if (job->epilogue->n_steps > 0)
        parallel_for(job->output->count / job->channels, nanoseconds * (double)job->channels, epilogue_job_run, job);
}

static int check_per_channel(Call *call, const Tensor *vector, int64_t channels) {
    if (vector->count == channels &&
        (vector->shape.rank == 0 || vector->shape.dims[vector->shape.rank - 1] == channels))
        return 0;
    return call_invalid(call, "A fused op needs one value for each of %" PRId64 " channels, but has shape %s", channels,
                        SHAPE_TEXT(&vector->shape));
}

static void *normaliser(Call *call, const EpilogueStep *step, int64_t channels) {
    const Tensor *scale = call->in[step->input + NORM_SCALE], *variance = call->in[step->input + NORM_VARIANCE];
    DType dtype = scale->dtype;
    void *row = call_scratch(call, channels, dtype_size(dtype));
    if (!row)
        return NULL;
    double epsilon;
    elements_fill(row, elements_as(dtype, &epsilon, DT_FLOAT, &step->parameter, 1), dtype_size(dtype), channels);
    elements_apply(FORMULA_ADD, dtype, row, row, variance->data, channels);
    elements_apply(FORMULA_RSQRT, dtype, row, row, row, channels);
    elements_apply(FORMULA_MUL, dtype, row, row, scale->data, channels);
    return row;
}

static int check_operand(Call *call, const Epilogue *epilogue, const EpilogueStep *step) {
    Tensor *operand = call->in[step->input];
    const Shape *shape = &call->out[0]->shape;
    if (step->operand == OPERAND_SAME_SHAPE && !shape_equal(&operand->shape, shape))
        return call_invalid(call, "The inputs must have the same size and shape, but are %s and %s",
                            SHAPE_TEXT(&operand->shape), SHAPE_TEXT(shape));
    if (step->operand == OPERAND_SAME_SHAPE || step->operand == OPERAND_BROADCAST) {
        Region region;
        region_init(&region, operand);
        return operand->count == 1 ? 0 : region_broadcast(&region, shape, call->status);
    }
    /* TensorFlow's fused ops take more shapes than the BiasAdd that the planner has replaced. */
    if (step->operand == OPERAND_PER_CHANNEL && epilogue->node_name)
        TRY(tensor_check_rank(operand, 1, "The bias", call->status));
    if (step->operand == OPERAND_NORMALISER)
        TRY(check_per_channel(call, call->in[step->input + NORM_VARIANCE], shape->dims[shape->rank - 1]));
    return check_per_channel(call, operand, shape->dims[shape->rank - 1]);
}

static int prepare_operand(Call *call, EpilogueJob *job, int index) {
    const EpilogueStep *step = &job->epilogue->steps[index];
    Tensor *operand = call->in[step->input];
    if (step->operand == OPERAND_SAME_SHAPE || (step->operand == OPERAND_BROADCAST && operand->count != 1)) {
        if (!(job->full_size[index] = tensor_broadcast(operand, &job->output->shape, call->status)))
            return -1;
        job->operands[index] = job->full_size[index]->data;
        return 0;
    }
    size_t size = dtype_size(operand->dtype), row_bytes = job->channels * size;
    const void *row = step->operand == OPERAND_NORMALISER ? normaliser(call, step, job->channels) : operand->data;
    char *tile = call_scratch(call, job->tile_rows, row_bytes);
    if (!row || !tile)
        return -1;
    if (operand->count == 1)
        elements_fill(tile, row, size, job->tile_rows * job->channels);
    else
        for (int64_t i = 0; i < job->tile_rows; i++)
            memcpy(tile + i * row_bytes, row, row_bytes);
    job->operands[index] = tile;
    return 0;
}

static void apply_on_gpu(const Epilogue *epilogue, const Call *call) {
    DType working = elements_working_type(call->out[0]->dtype);
    const Shape *channels = SHAPE(call->out[0]->shape.dims[call->out[0]->shape.rank - 1]);
    MapOperand operands[1 + 2 * EPILOGUE_MAX_STEPS] = {{call->out[0], MAP_UPDATE}};
    int count = 1;
    g_autoptr(GString) statement = g_string_new(NULL);
    for (const EpilogueStep *step = epilogue->steps; step < epilogue->steps + epilogue->n_steps; step++) {
        int y = step->operand ? count : 0;
        if (step->operand)
            operands[count++] = (MapOperand){call->in[step->input], MAP_READ, working,
                                             step->operand >= OPERAND_PER_CHANNEL ? channels : NULL};
        if (step->operand == OPERAND_NORMALISER) {
            operands[count++] = (MapOperand){call->in[step->input + NORM_VARIANCE], MAP_READ, working, channels};
            g_string_append_printf(statement, "v%d /= sqrt(v%d + ", y, y + 1);
            statement_float(statement, step->parameter);
            g_string_append(statement, "); ");
        }
        g_string_append(statement, "v0 = ");
        statement_formula(statement, step->formula, working, (int[]){0, y, y}, step->parameter);
        g_string_append(statement, "; ");
    }
    gpu_map(call->gpu, statement->str, operands, count);
}

static int check_operands(const Epilogue *epilogue, Call *call) {
    for (int i = 0; i < epilogue->n_steps; i++)
        if (epilogue->steps[i].operand && check_operand(call, epilogue, &epilogue->steps[i]) < 0)
            return epilogue->node_name ? status_blame_node(call->status, epilogue->node_name) : -1;
    return 0;
}

int epilogue_job_init(EpilogueJob *job, const Epilogue *epilogue, Call *call) {
    TRY(check_operands(epilogue, call));
    Tensor *output = call->out[0];
    int64_t channels = output->shape.dims[output->shape.rank - 1];
    int64_t tile_rows = CLAMP(TILE_BYTES / channels / (int64_t)dtype_size(output->dtype), 1, output->count / channels);
    *job = (EpilogueJob){epilogue, output, channels, tile_rows};
    for (int i = 0; i < epilogue->n_steps; i++)
        if (epilogue->steps[i].operand)
            TRY(prepare_operand(call, job, i));
    return 0;
}

int epilogue_apply(const Epilogue *epilogue, Call *call) {
    const Tensor *output = call->out[0];
    if (epilogue->n_steps == 0)
        return 0;
    if (output->count == 0 || output->gpu) {
        TRY(check_operands(epilogue, call));
        if (output->count > 0)
            apply_on_gpu(epilogue, call);
        return 0;
    }
    _cleanup_(epilogue_job_clear) EpilogueJob job = {0};
    TRY(epilogue_job_init(&job, epilogue, call));
    epilogue_job_run_all(&job);
    return 0;
}
