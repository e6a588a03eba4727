/* Arithmetic, comparisons and logic on two operands. */
#include <string.h>

#include "kernels/math/formula-op.h"

#define BINARY "x: T, y: T -> z: T"
#define TEST "x: T, y: T -> z: bool"
#define LOGICAL "x: bool, y: bool -> z: bool"
#define TYPES_COMPARABLE (TYPES_NUMBER | TYPES_COMPACT | TYPE(DT_BOOL) | TYPE(DT_STRING))

typedef struct Equality {
    FormulaKernel kernel;
    bool shapes_must_fit;
} Equality;

static Elementwise string_job(const Call *call) {
    return (Elementwise){2,
                         {operand_as(call->in[0], DT_STRING), operand_as(call->in[1], DT_STRING)},
                         .writes = call->kernel->output_types[0]};
}

static void join_strings(void *context, void *out, const void *const *in, int64_t count) {
    Call *call = context;
    String *const *x = in[0], *const *y = in[1], **joined = out;
    tensor_own_elements(call->out[0]);
    for (int64_t i = 0; i < count && call->status->code == STATUS_OK; i++) {
        size_t head = string_size(x[i]), tail = string_size(y[i]);
        if (head == 0 || tail == 0) {
            joined[i] = object_ref(head ? x[i] : y[i]);
        } else if ((joined[i] = string_new(NULL, head + tail, call->status))) {
            memcpy(joined[i]->data, x[i]->data, head);
            memcpy(joined[i]->data + head, y[i]->data, tail);
        }
    }
}

static int add_init(const OpNode *node, void *state, Status *status) {
    return node->input_types[0] == DT_STRING ? 0 : formula_init(node, state, status);
}

static int add_cpu(Call *call) {
    if (call->in[0]->dtype != DT_STRING)
        return formula_cpu(call);
    Elementwise job = string_job(call);
    job.function = join_strings;
    job.context = call;
    TRY(elementwise_broadcast(call, &job));
    return call->status->code == STATUS_OK ? 0 : -1;
}

static void compare_strings(void *context, void *out, const void *const *in, int64_t count) {
    const FormulaRule *rule = context;
    String *const *x = in[0], *const *y = in[1];
    for (int64_t i = 0; i < count; i++) {
        size_t size = string_size(x[i]);
        bool equal = size == string_size(y[i]) && memcmp(string_data(x[i]), string_data(y[i]), size) == 0;
        ((bool *)out)[i] = equal == (rule->formula == FORMULA_EQUAL);
    }
}

static int equality_init(const OpNode *node, void *state, Status *status) {
    Equality *equality = state;
    equality->shapes_must_fit = attr_bool(node, "incompatible_shape_error");
    return formula_init(node, &equality->kernel, status);
}

static int equality_cpu(Call *call) {
    Equality *equality = call->state;
    Elementwise job = string_job(call);
    Shape shape;
    STATUS(mismatch);
    if (!equality->shapes_must_fit && elementwise_shape(&job, &shape, &mismatch) < 0) {
        Tensor *output = call->out[0] = tensor_new(DT_BOOL, SHAPE(), call->status);
        if (!output)
            return -1;
        *(bool *)output->data = equality->kernel.rule.formula == FORMULA_NOT_EQUAL;
        return 0;
    }
    if (call->in[0]->dtype != DT_STRING)
        return formula_cpu(call);
    job.function = compare_strings;
    job.context = &equality->kernel.rule;
    job.nanoseconds = 5;
    return elementwise_broadcast(call, &job);
}

static int clip_cpu(Call *call) {
    const Shape *shape = &call->in[0]->shape;
    for (int i = 1; i <= 2; i++)
        if (call->in[i]->shape.rank != 0 && !shape_equal(&call->in[i]->shape, shape))
            return call_invalid(call, "A bound must be a scalar or have the input's shape %s, but has shape %s",
                                SHAPE_TEXT(shape), SHAPE_TEXT(&call->in[i]->shape));
    Elementwise job = formula_job(call->state, call);
    return elementwise_output(call, &job, shape);
}

/* clang-format off */
OP_TABLE(
    {"Add", BINARY, .types = TYPES_NUMBER | TYPE(DT_STRING), FORMULA_RULE(ADD), OP_STATE(FormulaKernel, add_init),
     .cpu = add_cpu, .gpu = GPU_ELEMENTWISE},
    {"AddV2", BINARY, .types = TYPES_NUMBER, FORMULA_OP(ADD)},
    {"Sub", BINARY, .types = TYPES_NUMBER, FORMULA_OP(SUB)},
    {"Mul", BINARY, .types = TYPES_NUMBER, FORMULA_OP(MUL)},
    {"Div", BINARY, .types = TYPES_NUMBER, FORMULA_OP(DIV)},
    {"RealDiv", BINARY, .types = TYPES_INEXACT, FORMULA_OP(DIV)},
    {"TruncateDiv", BINARY, .types = TYPES_REAL, FORMULA_OP(TRUNCATE_DIV)},
    {"FloorDiv", BINARY, .types = TYPES_REAL, FORMULA_OP(FLOOR_DIV)},
    {"Mod", BINARY, .types = TYPES_REAL, FORMULA_OP(MOD)},
    {"TruncateMod", BINARY, .types = TYPES_REAL, FORMULA_OP(MOD)},
    {"FloorMod", BINARY, .types = TYPES_REAL, FORMULA_OP(FLOOR_MOD)},
    {"Pow", BINARY, .types = TYPES_INEXACT | TYPES_SIGNED, FORMULA_OP(POW)},
    {"Minimum", BINARY, .types = TYPES_REAL, FORMULA_OP(MIN)},
    {"Maximum", BINARY, .types = TYPES_REAL, FORMULA_OP(MAX)},
    {"SquaredDifference", BINARY, .types = TYPES_NUMBER, FORMULA_OP(SQUARED_DIFFERENCE)},
    {"MulNoNan", BINARY, .types = TYPES_INEXACT, FORMULA_OP(MUL_NO_NAN)},
    {"DivNoNan", BINARY, .types = TYPES_INEXACT, FORMULA_OP(DIV_NO_NAN)},
    {"Xdivy", BINARY, .types = TYPES_INEXACT, FORMULA_OP(XDIVY)},
    {"Xlogy", BINARY, .types = TYPES_INEXACT, FORMULA_OP(XLOGY)},
    {"Xlog1py", BINARY, .types = TYPES_INEXACT, FORMULA_OP(XLOG1PY)},
    {"Atan2", "y: T, x: T -> z: T", .types = TYPES_FLOAT, FORMULA_OP(ATAN2)},
    {"NextAfter", "x1: T, x2: T -> output: T", "T: type = float", .types = TYPE(DT_FLOAT) | TYPE(DT_DOUBLE),
     FORMULA_OP(NEXT_AFTER)},
    {"Complex", "real: T, imag: T -> out: Tout", "T: type = float; Tout: type = complex64",
     .types = TYPE(DT_FLOAT) | TYPE(DT_DOUBLE), FORMULA_OP(COMPLEX)},
    {"ClipByValue", "t: T, clip_value_min: T, clip_value_max: T -> output: T", .types = TYPES_NUMBER,
     FORMULA_RULE(CLIP), OP_STATE(FormulaKernel, formula_init), .cpu = clip_cpu, .gpu = GPU_ELEMENTWISE},

    {"Equal", TEST, "incompatible_shape_error: bool = true", .types = TYPES_COMPARABLE, FORMULA_RULE(EQUAL),
     OP_STATE(Equality, equality_init), .cpu = equality_cpu, .gpu = GPU_ELEMENTWISE},
    {"NotEqual", TEST, "incompatible_shape_error: bool = true", .types = TYPES_COMPARABLE, FORMULA_RULE(NOT_EQUAL),
     OP_STATE(Equality, equality_init), .cpu = equality_cpu, .gpu = GPU_ELEMENTWISE},
    {"ApproximateEqual", TEST, "tolerance: float = 1e-5", .types = TYPES_FLOAT,
     FORMULA_OP(APPROXIMATE_EQUAL, "tolerance", .same_shapes = true)},
    {"Less", TEST, .types = TYPES_REAL, FORMULA_OP(LESS)},
    {"LessEqual", TEST, .types = TYPES_REAL, FORMULA_OP(LESS_EQUAL)},
    {"Greater", TEST, .types = TYPES_REAL, FORMULA_OP(GREATER)},
    {"GreaterEqual", TEST, .types = TYPES_REAL, FORMULA_OP(GREATER_EQUAL)},

    {"LogicalAnd", LOGICAL, FORMULA_OP(AND)},
    {"LogicalOr", LOGICAL, FORMULA_OP(OR)},
    {"BitwiseAnd", BINARY, .types = TYPES_INTEGER, FORMULA_OP(BITWISE_AND)},
    {"BitwiseOr", BINARY, .types = TYPES_INTEGER, FORMULA_OP(BITWISE_OR)},
    {"BitwiseXor", BINARY, .types = TYPES_INTEGER, FORMULA_OP(BITWISE_XOR)},
    {"LeftShift", BINARY, .types = TYPES_INTEGER, FORMULA_OP(LEFT_SHIFT)},
    {"RightShift", BINARY, .types = TYPES_INTEGER, FORMULA_OP(RIGHT_SHIFT)},
);
/* clang-format on */
