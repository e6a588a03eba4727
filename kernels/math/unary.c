/* Formulas of one operand, their gradients, and Grappler's chains of them. */
#include "kernels/math/formula-op.h"

#define UNARY "x: T -> y: T"
#define TEST "x: T -> y: bool"
#define GRADIENT "y: T, dy: T -> z: T"
#define COMPLEX_TO_REAL "T: type = complex64; Tout: type = float"
#define TYPES_WITH_SIGN (TYPES_INEXACT | TYPES_SIGNED)

typedef struct Composition {
    size_t n_formulas;
    Formula *formulas;
    DType working;
    double nanoseconds;
} Composition;

/* Whether the op is a formula alone, from T to T. */
static bool can_compose(const Op *op, DType dtype) {
    if (!op || op->cpu != formula_cpu || !dtype_in(dtype, op->types))
        return false;
    const FormulaRule *rule = op->variant;
    return op_signature(op)->n_input_arg == 1 && !rule->parameter && !formula_is_test(rule->formula);
}

static int composition_init(const OpNode *node, void *state, Status *status) {
    Composition *composition = state;
    const AttrList *names = attr_list(node, "op_names");
    DType dtype = node->input_types[0];
    if (names->n_s == 0)
        return status_invalid(status, "Attribute 'op_names' must name at least one op");
    composition->working = elements_working_type(dtype);
    composition->formulas = g_new(Formula, names->n_s);
    for (size_t i = 0; i < names->n_s; i++) {
        g_autofree char *name = g_strndup(names->s[i].len ? (char *)names->s[i].data : "", names->s[i].len);
        const Op *op = op_find(name);
        if (!can_compose(op, dtype))
            return status_invalid(status, "Attribute 'op_names' has '%s', which is not a unary op for %s", name,
                                  dtype_name(dtype));
        Formula formula = ((const FormulaRule *)op->variant)->formula;
        composition->formulas[composition->n_formulas++] = formula;
        composition->nanoseconds += formula_nanoseconds(formula, dtype);
    }
    return 0;
}

static void composition_destroy(void *state) {
    g_free(((Composition *)state)->formulas);
}

static void apply_composition(void *context, void *out, const void *const *in, int64_t count) {
    const Composition *composition = context;
    for (size_t i = 0; i < composition->n_formulas; i++) {
        const void *x = i == 0 ? in[0] : out;
        elements_apply(composition->formulas[i], composition->working, out, x, x, count);
    }
}

static int composition_cpu(Call *call) {
    Composition *composition = call->state;
    Elementwise job = {1,
                       {operand_as(call->in[0], composition->working)},
                       apply_composition,
                       composition,
                       composition->working,
                       composition->nanoseconds};
    return elementwise_output(call, &job, &call->in[0]->shape);
}

/* clang-format off */
OP_TABLE(
    {"Abs", UNARY, .types = TYPES_FLOAT | TYPES_SIGNED, FORMULA_OP(ABS)},
    {"Neg", UNARY, .types = TYPES_WITH_SIGN, FORMULA_OP(NEG)},
    {"Sign", UNARY, .types = TYPES_WITH_SIGN, FORMULA_OP(SIGN)},
    {"Square", UNARY, .types = TYPES_NUMBER, FORMULA_OP(SQUARE)},
    {"Floor", UNARY, .types = TYPES_FLOAT, FORMULA_OP(FLOOR)},
    {"Ceil", UNARY, .types = TYPES_FLOAT, FORMULA_OP(CEIL)},
    {"Rint", UNARY, .types = TYPES_FLOAT, FORMULA_OP(ROUND)},
    {"Round", UNARY, .types = TYPES_FLOAT | TYPES_SIGNED, FORMULA_OP(ROUND)},

    {"Inv", UNARY, .types = TYPES_INEXACT, FORMULA_OP(RECIPROCAL)},
    {"Reciprocal", UNARY, .types = TYPES_INEXACT, FORMULA_OP(RECIPROCAL)},
    {"Sqrt", UNARY, .types = TYPES_INEXACT, FORMULA_OP(SQRT)},
    {"Rsqrt", UNARY, .types = TYPES_INEXACT, FORMULA_OP(RSQRT)},
    {"Exp", UNARY, .types = TYPES_INEXACT, FORMULA_OP(EXP)},
    {"Expm1", UNARY, .types = TYPES_INEXACT, FORMULA_OP(EXPM1)},
    {"Log", UNARY, .types = TYPES_INEXACT, FORMULA_OP(LOG)},
    {"Log1p", UNARY, .types = TYPES_INEXACT, FORMULA_OP(LOG1P)},
    {"Sin", UNARY, .types = TYPES_INEXACT, FORMULA_OP(SIN)},
    {"Cos", UNARY, .types = TYPES_INEXACT, FORMULA_OP(COS)},
    {"Tan", UNARY, .types = TYPES_INEXACT, FORMULA_OP(TAN)},
    {"Asin", UNARY, .types = TYPES_INEXACT, FORMULA_OP(ASIN)},
    {"Acos", UNARY, .types = TYPES_INEXACT, FORMULA_OP(ACOS)},
    {"Atan", UNARY, .types = TYPES_INEXACT, FORMULA_OP(ATAN)},
    {"Sinh", UNARY, .types = TYPES_INEXACT, FORMULA_OP(SINH)},
    {"Cosh", UNARY, .types = TYPES_INEXACT, FORMULA_OP(COSH)},
    {"Tanh", UNARY, .types = TYPES_INEXACT, FORMULA_OP(TANH)},
    {"Asinh", UNARY, .types = TYPES_INEXACT, FORMULA_OP(ASINH)},
    {"Acosh", UNARY, .types = TYPES_INEXACT, FORMULA_OP(ACOSH)},
    {"Atanh", UNARY, .types = TYPES_INEXACT, FORMULA_OP(ATANH)},
    {"Sigmoid", UNARY, .types = TYPES_INEXACT, FORMULA_OP(SIGMOID)},
    {"Erf", UNARY, .types = TYPES_FLOAT, FORMULA_OP(ERF)},
    {"Erfc", UNARY, .types = TYPES_FLOAT, FORMULA_OP(ERFC)},

    {"InvGrad", GRADIENT, .types = TYPES_INEXACT, FORMULA_OP(RECIPROCAL_GRAD)},
    {"ReciprocalGrad", GRADIENT, .types = TYPES_INEXACT, FORMULA_OP(RECIPROCAL_GRAD)},
    {"SqrtGrad", GRADIENT, .types = TYPES_INEXACT, FORMULA_OP(SQRT_GRAD)},
    {"RsqrtGrad", GRADIENT, .types = TYPES_INEXACT, FORMULA_OP(RSQRT_GRAD)},
    {"TanhGrad", GRADIENT, .types = TYPES_INEXACT, FORMULA_OP(TANH_GRAD)},
    {"SigmoidGrad", GRADIENT, .types = TYPES_INEXACT, FORMULA_OP(SIGMOID_GRAD)},

    {"IsNan", TEST, .types = TYPES_FLOAT, FORMULA_OP(IS_NAN)},
    {"IsInf", TEST, .types = TYPES_FLOAT, FORMULA_OP(IS_INF)},
    {"IsFinite", TEST, .types = TYPES_FLOAT, FORMULA_OP(IS_FINITE)},
    {"LogicalNot", "x: bool -> y: bool", FORMULA_OP(NOT)},
    {"Invert", UNARY, .types = TYPES_INTEGER, FORMULA_OP(INVERT)},
    {"PopulationCount", "x: T -> y: uint8", .types = TYPES_INTEGER, FORMULA_OP(POPULATION_COUNT)},

    {"Conj", "input: T -> output: T", "T: type = complex64", .types = TYPES_COMPLEX, FORMULA_OP(CONJ)},
    {"Real", "input: T -> output: Tout", COMPLEX_TO_REAL, .types = TYPES_COMPLEX, FORMULA_OP(REAL_PART)},
    {"Imag", "input: T -> output: Tout", COMPLEX_TO_REAL, .types = TYPES_COMPLEX, FORMULA_OP(IMAGINARY_PART)},
    {"Angle", "input: T -> output: Tout", COMPLEX_TO_REAL, .types = TYPES_COMPLEX, FORMULA_OP(ANGLE)},
    {"ComplexAbs", "x: T -> y: Tout", COMPLEX_TO_REAL, .types = TYPES_COMPLEX, FORMULA_OP(ABS)},

    {"_UnaryOpsComposition", UNARY, "op_names: list(string)", .types = TYPES_FLOAT,
     OP_STATE(Composition, composition_init), .destroy = composition_destroy, .cpu = composition_cpu},
);
/* clang-format on */
