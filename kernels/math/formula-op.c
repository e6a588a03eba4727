#include "kernels/math/formula-op.h"

#include "kernels/gpu/call.h"
#include "kernels/gpu/statement.h"
#include "kernels/parallel.h"

static bool divides(Formula formula) {
    return formula == FORMULA_DIV || formula == FORMULA_TRUNCATE_DIV || formula == FORMULA_FLOOR_DIV ||
           formula == FORMULA_MOD || formula == FORMULA_FLOOR_MOD;
}

static DType type_to_read(Formula formula, DType dtype) {
    if (formula == FORMULA_NOT || formula == FORMULA_AND || formula == FORMULA_OR)
        return DT_BOOL;
    if (dtype == DT_COMPLEX64 && formula_is_arithmetic(formula) && formula != FORMULA_POW)
        return dtype;
    return formula == FORMULA_COMPLEX ? DT_COMPLEX128 : elements_working_type(dtype);
}

static void write_statement(FormulaKernel *kernel, int n_inputs) {
    g_autoptr(GString) expression = g_string_new(NULL);
    statement_formula(expression, kernel->rule.formula, kernel->reads, (int[]){1, MIN(2, n_inputs), n_inputs},
                      kernel->parameter);
    g_snprintf(kernel->statement, sizeof kernel->statement, "v0 = %s;", expression->str);
}

int formula_init(const OpNode *node, void *state, Status *status) {
    const FormulaRule *rule = node->op->variant;
    DType input = node->input_types[0], output = node->output_types[0];
    if (dtype_in(output, TYPES_OBJECT))
        return status_invalid(status, "%s cannot give a %s", node->op_name, dtype_name(output));
    DType reads = type_to_read(rule->formula, input), writes = formula_is_test(rule->formula) ? DT_BOOL : reads;
    *(FormulaKernel *)state = (FormulaKernel){
        .rule = *rule,
        .loop = formula_loop(reads),
        .reads = reads,
        .writes = writes,
        .parameter = rule->parameter ? attr_float(node, rule->parameter) : (float)(dtype_size(input) * 8),
        .nanoseconds = formula_nanoseconds(rule->formula, input),
        .checks_operand = dtype_in(input, TYPES_INTEGER) && (divides(rule->formula) || rule->formula == FORMULA_POW),
        .converts = reads != input || writes != output,
    };
    if (node->share && op_node_suits_gpu(node))
        write_statement(state, node->n_inputs);
    return 0;
}

static void apply_formula(void *context, void *out, const void *const *in, int64_t count) {
    const FormulaKernel *kernel = context;
    kernel->loop(kernel->rule.formula, out, in[0], in[1], in[2], count, kernel->parameter);
}

Elementwise formula_job(FormulaKernel *kernel, const Call *call) {
    Elementwise job = {call->n_in,
                       .function = apply_formula,
                       .context = kernel,
                       .writes = kernel->writes,
                       .nanoseconds = kernel->nanoseconds,
                       .statement = kernel->statement};
    for (int i = 0; i < call->n_in; i++)
        job.operands[i] = operand_as(call->in[i], kernel->reads);
    return job;
}

int elementwise_output(Call *call, const Elementwise *job, const Shape *shape) {
    Tensor *output = call_output_in_place(call, 0, shape, ~0U);
    if (!output)
        return -1;
    elementwise_run(job, output);
    return 0;
}

int elementwise_broadcast(Call *call, const Elementwise *job) {
    Shape shape;
    TRY(elementwise_shape(job, &shape, call->status));
    return elementwise_output(call, job, &shape);
}

int check_same_shapes(Call *call, int first) {
    for (int i = first + 1; i < call->n_in; i++)
        if (!shape_equal(&call->in[first]->shape, &call->in[i]->shape))
            return call_invalid(call, "Inputs %d and %d must have the same size and shape, but are %s and %s", first, i,
                                SHAPE_TEXT(&call->in[first]->shape), SHAPE_TEXT(&call->in[i]->shape));
    return 0;
}

static int check_integer_operand(Call *call, Formula formula, const Tensor *y) {
    if (formula == FORMULA_POW && elements_any_negative(y->dtype, y->data, y->count))
        return call_invalid(call, "Integers to negative integer powers are not allowed");
    if (formula != FORMULA_POW && elements_any_zero(y->dtype, y->data, y->count))
        return call_invalid(call, "Integer division by zero");
    return 0;
}

/* An operand either has the shape of `full`, or is a scalar that can be repeated within one tile. */
static int apply_at_once(Call *call, const FormulaKernel *kernel, const Tensor *x, const Tensor *y,
                         const Tensor *full) {
    Tensor *output = call_output_in_place(call, 0, &full->shape, ~0U);
    if (!output)
        return -1;
    const void *operands[] = {x->data, y->data};
    Tile repeated;
    if (x->count != y->count) {
        elements_fill(&repeated, operands[full == x], dtype_size(kernel->reads), full->count);
        operands[full == x] = &repeated;
    }
    kernel->loop(kernel->rule.formula, output->data, operands[0], operands[1], operands[0], full->count,
                 kernel->parameter);
    return 0;
}

int formula_cpu(Call *call) {
    FormulaKernel *kernel = call->state;
    const Tensor *x = call->in[0], *y = call->in[call->n_in - 1];
    if (kernel->checks_operand && x->count > 0)
        TRY(check_integer_operand(call, kernel->rule.formula, y));

    bool same_shapes = shape_equal(&x->shape, &y->shape);
    if (!same_shapes && kernel->rule.same_shapes)
        return check_same_shapes(call, 0);

    /* Most calls are small and need neither tiles nor threads. */
    const Tensor *full = x->shape.rank == 0 ? y : x;
    bool has_scalar = x->shape.rank == 0 || y->shape.rank == 0;
    if (!kernel->converts && !call->gpu &&
        (same_shapes || (has_scalar && full->count <= elements_per_tile(kernel->reads))) &&
        (double)full->count * kernel->nanoseconds < PARALLEL_MIN_NS)
        return apply_at_once(call, kernel, x, y, full);
    Elementwise job = formula_job(kernel, call);
    return elementwise_broadcast(call, &job);
}
