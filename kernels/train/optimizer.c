/* One kernel for every optimiser: ref or resource, dense or sparse. The row's signature says which input is what. */
#include "kernels/array/rows.h"
#include "kernels/gpu/map.h"
#include "kernels/gpu/transfer.h"
#include "kernels/math/elements.h"
#include "kernels/parallel.h"
#include "kernels/state/variable.h"
#include "kernels/train/optimizer-loops.h"

#define MAX_SCALARS 6
#define NARROW_ROW 8

#define SETTING_NAME(name) #name,
static const char *const setting_names[] = {SETTINGS(SETTING_NAME)};

#define VARIABLE_COUNT(name, variables) variables,
static const int variable_counts[] = {OPTIMIZERS(VARIABLE_COUNT)};

typedef struct Inputs {
    int gradient, indices; /* `indices` is 0 for a dense update. */
    int n_scalars;
    struct {
        int input;
        Setting setting;
    } scalars[MAX_SCALARS];
    double attributes[SETTING_COUNT];
} Inputs;

static Setting find_setting(const char *name) {
    Setting setting = 0;
    while (setting < SETTING_COUNT && !g_str_equal(setting_names[setting], name))
        setting++;
    return setting;
}

static int optimizer_init(const OpNode *node, void *state, Status *status) {
    Inputs *inputs = state;
    for (int i = variable_counts[*(const Optimizer *)node->op->variant]; i < node->n_inputs; i++) {
        const char *name = node->signature->input_arg[i]->name;
        if (find_setting(name) < SETTING_COUNT) {
            inputs->scalars[inputs->n_scalars].input = i;
            inputs->scalars[inputs->n_scalars++].setting = find_setting(name);
        } else if (g_str_equal(name, "indices")) {
            inputs->indices = i;
        } else {
            inputs->gradient = i;
        }
    }
    for (size_t i = 0; i < node->signature->n_attr; i++) {
        const char *name = node->signature->attr[i]->name;
        if (find_setting(name) < SETTING_COUNT)
            inputs->attributes[find_setting(name)] = attr_bool(node, name);
    }
    return 0;
}

/* Unless `all` are wanted, those on a GPU are left for it to read. */
static int read_settings(Call *call, bool all, double *settings) {
    const Inputs *inputs = call->state;
    memcpy(settings, inputs->attributes, sizeof inputs->attributes);
    for (int i = 0; i < inputs->n_scalars; i++) {
        Tensor *scalar = call->in[inputs->scalars[i].input];
        Setting setting = inputs->scalars[i].setting;
        if (scalar->shape.rank > 0)
            return call_invalid(call, "%s is not a scalar: its shape is %s", setting_names[setting],
                                SHAPE_TEXT(&scalar->shape));
        if (scalar->gpu && !all)
            continue;
        _cleanup_(tensor_unrefp) Tensor *fetched = NULL;
        if (scalar->gpu && !(scalar = fetched = tensor_on(NULL, scalar, call->status)))
            return -1;
        if (scalar->dtype == DT_FLOAT)
            settings[setting] = *(float *)scalar->data;
        else
            elements_convert(DT_DOUBLE, &settings[setting], scalar->dtype, scalar->data, 1);
    }
    return 0;
}

static int check_regularized(Call *call, const double *settings) {
    if (!(settings[SETTING_lr] > 0 || (settings[SETTING_lr] == 0 && settings[SETTING_multiply_linear_by_lr])))
        return call_invalid(call, "lr is %g, but must be positive", settings[SETTING_lr]);
    for (Setting setting = SETTING_l1; setting <= SETTING_l2_shrinkage; setting++)
        if (!(settings[setting] >= 0))
            return call_invalid(call, "%s is %g, but must not be negative", setting_names[setting], settings[setting]);
    if (!(settings[SETTING_lr_power] <= 0))
        return call_invalid(call, "lr_power is %g, but must not be positive", settings[SETTING_lr_power]);
    return 0;
}

typedef struct Update {
    Optimizer optimizer;
    OptimizerLoop loop;
    const void *settings;
    int n_variables;
    Tensor *const *variables;
    const Tensor *gradient;
} Update;

static void update_as_float(const Update *update, int64_t offset, int64_t gradient_offset, int64_t count) {
    DType dtype = update->gradient->dtype;
    Tile tiles[OPTIMIZER_MAX_VARIABLES], gradient;
    void *wide[] = {&tiles[0], &tiles[1], &tiles[2], &tiles[3]};
    for (int64_t done = 0, step = TILE_BYTES / sizeof(float); done < count; done += step) {
        int64_t n = MIN(step, count - done);
        elements_convert(DT_FLOAT, &gradient, dtype, element_at(update->gradient, gradient_offset + done), n);
        for (int i = 0; i < update->n_variables; i++)
            elements_convert(DT_FLOAT, wide[i], dtype, element_at(update->variables[i], offset + done), n);
        update->loop(update->settings, wide, &gradient, n);
        for (int i = 0; i < update->n_variables; i++)
            elements_convert(dtype, element_at(update->variables[i], offset + done), DT_FLOAT, wide[i], n);
    }
}

static void update_span(void *context, int64_t offset, int64_t gradient_offset, int64_t count) {
    const Update *update = context;
    if (update->gradient->dtype != elements_working_type(update->gradient->dtype)) {
        update_as_float(update, offset, gradient_offset, count);
        return;
    }
    void *spans[OPTIMIZER_MAX_VARIABLES] = {0};
    for (int i = 0; i < update->n_variables; i++)
        spans[i] = element_at(update->variables[i], offset);
    update->loop(update->settings, spans, element_at(update->gradient, gradient_offset), count);
}

static void update_range(void *context, int64_t begin, int64_t end) {
    update_span(context, begin, begin, end - begin);
}

/* Copies between the picked rows of a variable and a packed list of them. */
static inline void move_rows(char *rows, char *list, const int64_t *picked, int64_t count, size_t bytes, bool back) {
    for (int64_t i = 0; i < count; i++, list += bytes)
        copy_item(back ? rows + picked[i] * bytes : list, back ? list : rows + picked[i] * bytes, bytes);
}

/* A call for each narrow row would cost more than its arithmetic, so runs of different rows are packed together. */
static void update_narrow_rows(const Update *update, const Rows *rows) {
    enum { HASH_BITS = 13 };
    size_t bytes = rows->width * dtype_size(update->gradient->dtype);
    Tile tiles[OPTIMIZER_MAX_VARIABLES];
    Tensor lists[OPTIMIZER_MAX_VARIABLES];
    Update packed = *update;
    packed.variables = (Tensor *[]){&lists[0], &lists[1], &lists[2], &lists[3]};
    for (int i = 0; i < OPTIMIZER_MAX_VARIABLES; i++)
        lists[i] = (Tensor){.dtype = update->gradient->dtype, .data = &tiles[i]};
    for (int64_t done = 0, count; done < rows->count; done += count) {
        const int64_t *picked = rows->picked + done;
        int64_t most = MIN(rows->count - done, (int64_t)(TILE_BYTES / bytes));
        uint64_t seen[(1 << HASH_BITS) / 64] = {0};
        for (count = 0; count < most; count++) {
            uint64_t hash = picked[count] * 0x9e3779b97f4a7c15 >> (64 - HASH_BITS), bit = (uint64_t)1 << hash % 64;
            if (seen[hash / 64] & bit)
                break;
            seen[hash / 64] |= bit;
            for (int i = 0; i < update->n_variables; i++)
                __builtin_prefetch((char *)update->variables[i]->data + picked[count] * bytes);
        }
        for (int i = 0; i < update->n_variables; i++)
            move_rows(update->variables[i]->data, tiles[i].bytes, picked, count, bytes, false);
        update_span(&packed, 0, done * rows->width, count * rows->width);
        for (int i = 0; i < update->n_variables; i++)
            move_rows(update->variables[i]->data, tiles[i].bytes, picked, count, bytes, true);
    }
}

#define OPTIMIZER_NAME(name, variables) #name,

/* `rows` is NULL for a dense update. */
static void update_on_gpu(const Call *call, const Update *update, const Rows *rows) {
    static const char *const names[] = {OPTIMIZERS(OPTIMIZER_NAME)};
    const Inputs *inputs = call->state;
    DType working = elements_working_type(update->gradient->dtype);
    const char *real = device_type_name(working);
    MapOperand operands[OPTIMIZER_MAX_VARIABLES + 1 + MAX_SCALARS];
    int count = 0;
    g_autoptr(GString) statement = g_string_new(NULL);
    g_string_printf(statement, "%s s[SETTING_COUNT] = {}, x[OPTIMIZER_MAX_VARIABLES];", real);
    for (; count < update->n_variables; count++) {
        operands[count] = (MapOperand){update->variables[count], MAP_UPDATE};
        g_string_append_printf(statement, " x[%d] = v%d;", count, count);
    }
    operands[count++] = (MapOperand){update->gradient, MAP_READ};
    for (int i = 0; i < inputs->n_scalars; i++, count++) {
        operands[count] = (MapOperand){call->in[inputs->scalars[i].input], MAP_READ, working};
        g_string_append_printf(statement, " s[%d] = v%d;", inputs->scalars[i].setting, count);
    }
    for (int setting = 0; setting < SETTING_COUNT; setting++)
        if (inputs->attributes[setting] != 0)
            g_string_append_printf(statement, " s[%d] = 1;", setting);
    g_string_append_printf(statement, " as_%s::optimizer_%s(s, x, v%d);", real, names[update->optimizer],
                           update->n_variables);
    for (int i = 0; i < update->n_variables; i++)
        g_string_append_printf(statement, " v%d = x[%d];", i, i);
    if (rows)
        gpu_map_rows(call->gpu, statement->str, operands, count,
                     &(RowList){rows->picked, NULL, rows->count, rows->width});
    else
        gpu_map(call->gpu, statement->str, operands, count);
}

static int run_update(Call *call, Update *update, const Tensor *indices) {
    Shape shape = update->variables[0]->shape;
    for (int i = 1; i < update->n_variables; i++)
        TRY(check_shape(update->variables[i], &shape, "Each slot of the optimizer", call->status));
    double nanoseconds = 0.2 * update->n_variables;
    if (!indices) {
        TRY(check_shape(update->gradient, &shape, "The gradient", call->status));
        if (call->gpu)
            update_on_gpu(call, update, NULL);
        else
            parallel_for(update->gradient->count, nanoseconds, update_range, update);
        return 0;
    }
    TRY(check_min_rank(update->variables[0], 1, "var", call->status));
    TRY(tensor_check_rank(indices, 1, "indices", call->status));
    Rows rows;
    TRY(rows_from_indices(call, indices, &shape, 0, &rows));
    shape.dims[0] = rows.count;
    TRY(check_shape(update->gradient, &shape, "The gradient", call->status));
    if (call->gpu)
        update_on_gpu(call, update, &rows);
    else if (rows.width > 0 && rows.width < NARROW_ROW)
        update_narrow_rows(update, &rows);
    else
        rows_visit(&rows, update->variables, update->n_variables, nanoseconds, update_span, update);
    return 0;
}

static int optimizer_cpu(Call *call) {
    const Inputs *inputs = call->state;
    const Tensor *gradient = call->in[inputs->gradient];
    Optimizer optimizer = *(const Optimizer *)call->kernel->op->variant;
    double settings[SETTING_COUNT];
    TRY(read_settings(call, optimizer == OPTIMIZER_ftrl || optimizer == OPTIMIZER_proximal_adagrad, settings));
    /* TensorFlow takes any rates for the other optimisers, dense FTRL included. */
    if ((optimizer == OPTIMIZER_ftrl && inputs->indices) || optimizer == OPTIMIZER_proximal_adagrad)
        TRY(check_regularized(call, settings));
    if (optimizer == OPTIMIZER_ftrl && settings[SETTING_lr_power] == -0.5)
        optimizer = OPTIMIZER_ftrl_square_root;
    float narrow[SETTING_COUNT];
    for (int i = 0; i < SETTING_COUNT; i++)
        narrow[i] = (float)settings[i];

    VARIABLE_ACCESS(access);
    TRY(variable_update(call, variable_counts[optimizer], gradient->dtype, &access));
    const OptimizerLoops *loops = &ISA_PICK(optimizer_loops);
    bool doubles = gradient->dtype == DT_DOUBLE;
    Update update = {optimizer,
                     (doubles ? loops->doubles : loops->floats)[optimizer],
                     doubles ? (void *)settings : narrow,
                     variable_counts[optimizer],
                     access.values,
                     gradient};
    return run_update(call, &update, inputs->indices ? call->in[inputs->indices] : NULL);
}

/* clang-format off */
#define ROW(name, formula, arguments, attrs) \
    {name, arguments, "use_locking: bool = false;" attrs, .types = TYPES_FLOAT, .flags = OP_WRITES | OP_STATEFUL, \
     .variant = &(const Optimizer){OPTIMIZER_##formula}, OP_STATE(Inputs, optimizer_init), .cpu = optimizer_cpu, \
     .gpu = GPU_ELEMENTWISE}

/* `variables` is a macro that takes their type. The other inputs come in two parts, around a sparse op's indices. */
#define RESOURCE_DENSE(name, formula, variables, before, after, attrs) \
    ROW("ResourceApply" name, formula, variables("resource") before after " ->", attrs)
#define RESOURCE_SPARSE(name, formula, variables, before, after, attrs) \
    ROW("ResourceSparseApply" name, formula, variables("resource") before ", indices: Tindices" after " ->", \
        "Tindices: index;" attrs)
#define DENSE(name, formula, variables, before, after, attrs) \
    RESOURCE_DENSE(name, formula, variables, before, after, attrs), \
    ROW("Apply" name, formula, variables("ref T") before after " -> out: ref T", attrs)
#define SPARSE(name, formula, variables, before, after, attrs) \
    RESOURCE_SPARSE(name, formula, variables, before, after, attrs), \
    ROW("SparseApply" name, formula, variables("ref T") before ", indices: Tindices" after " -> out: ref T", \
        "Tindices: index;" attrs)
#define BOTH(...) DENSE(__VA_ARGS__), SPARSE(__VA_ARGS__)

#define VAR(T) "var: " T ", "
#define ACCUM(T) VAR(T) "accum: " T ", "
#define ADADELTA(T) ACCUM(T) "accum_update: " T ", "
#define LINEAR(T) ACCUM(T) "linear: " T ", "
#define DUAL(T) VAR(T) "gradient_accumulator: " T ", gradient_squared_accumulator: " T ", "
#define M(T) VAR(T) "m: " T ", "
#define M_V(T) M(T) "v: " T ", "
#define M_V_VHAT(T) M_V(T) "vhat: " T ", "
#define RMS(T) VAR(T) "ms: " T ", mom: " T ", "
#define CENTERED(T) VAR(T) "mg: " T ", ms: " T ", mom: " T ", "

#define ADAM_INPUTS "lr: T, beta1: T, beta2: T, epsilon: T, grad: T"
#define RMS_INPUTS "lr: T, rho: T, momentum: T, epsilon: T, grad: T"
#define NESTEROV "use_nesterov: bool = false"
#define UPDATE_SLOTS "update_slots: bool = true"
#define SCALED "multiply_linear_by_lr: bool = false"

OP_TABLE(
    DENSE("GradientDescent", gradient_descent, VAR, "alpha: T, delta: T", "", ""),
    DENSE("ProximalGradientDescent", proximal_gradient_descent, VAR, "alpha: T, l1: T, l2: T, delta: T", "", ""),
    SPARSE("ProximalGradientDescent", proximal_gradient_descent, VAR, "alpha: T, l1: T, l2: T, grad: T", "", ""),
    BOTH("Momentum", momentum, ACCUM, "lr: T, grad: T", ", momentum: T", NESTEROV),
    RESOURCE_DENSE("KerasMomentum", keras_momentum, ACCUM, "lr: T, grad: T", ", momentum: T", NESTEROV),
    RESOURCE_SPARSE("KerasMomentum", keras_momentum, ACCUM, "lr: T, grad: T", ", momentum: T", NESTEROV),
    BOTH("Adagrad", adagrad, ACCUM, "lr: T, grad: T", "", UPDATE_SLOTS),
    BOTH("AdagradV2", adagrad, ACCUM, "lr: T, epsilon: T, grad: T", "", UPDATE_SLOTS),
    BOTH("ProximalAdagrad", proximal_adagrad, ACCUM, "lr: T, l1: T, l2: T, grad: T", "", ""),
    BOTH("AdagradDA", adagrad_da, DUAL, "grad: T", ", lr: T, l1: T, l2: T, global_step: int64", ""),
    BOTH("Adadelta", adadelta, ADADELTA, "lr: T, rho: T, epsilon: T, grad: T", "", ""),
    DENSE("Adam", adam, M_V, "beta1_power: T, beta2_power: T, " ADAM_INPUTS, "", NESTEROV),
    RESOURCE_DENSE("AdamWithAmsgrad", amsgrad, M_V_VHAT, "beta1_power: T, beta2_power: T, " ADAM_INPUTS, "", ""),
    DENSE("AdaMax", adamax, M_V, "beta1_power: T, " ADAM_INPUTS, "", ""),
    BOTH("RMSProp", rms_prop, RMS, RMS_INPUTS, "", ""),
    BOTH("CenteredRMSProp", centered_rms_prop, CENTERED, RMS_INPUTS, "", ""),
    BOTH("Ftrl", ftrl, LINEAR, "grad: T", ", lr: T, l1: T, l2: T, lr_power: T", SCALED),
    BOTH("FtrlV2", ftrl, LINEAR, "grad: T", ", lr: T, l1: T, l2: T, l2_shrinkage: T, lr_power: T", SCALED),
    DENSE("AddSign", add_sign, M, "lr: T, alpha: T, sign_decay: T, beta: T, grad: T", "", ""),
    DENSE("PowerSign", power_sign, M, "lr: T, logbase: T, sign_decay: T, beta: T, grad: T", "", ""),
);
/* clang-format on */
