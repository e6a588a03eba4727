/* Which nodes can be steps. One that can fail because of its values, as an integer division can, cannot. */
#include "kernels/fused/fusion.h"

#include "kernels/math/formula-op.h"

#define TYPES_PLAIN (TYPES_NUMBER | TYPE(DT_BOOL))

typedef struct Recipe {
    const char *op_name;
    FusedAction action;
    FusedShapes shapes;
    Formula formula; /* Unless the op's row has a FormulaRule. */
    bool has_rule;
} Recipe;

/* Besides the ops whose kernel is formula_cpu(). */
static const Recipe recipes[] = {
    {"Add", .has_rule = true},
    {"Equal", .has_rule = true},
    {"NotEqual", .has_rule = true},
    {"BiasAdd", FUSED_FORMULA, SHAPES_BIAS, .has_rule = true},
    {"ClipByValue", FUSED_FORMULA, SHAPES_BOUNDS, .has_rule = true},
    {"AddN", FUSED_FORMULA, SHAPES_EQUAL, FORMULA_ADD},
    {"ToBool", FUSED_FORMULA, SHAPES_SCALAR, FORMULA_OR},
    {"Cast", FUSED_CAST},
    {"Select", FUSED_SELECT, SHAPES_EQUAL},
    {"SelectV2", FUSED_SELECT},
    {"AssignAddVariableOp", FUSED_UPDATE, .formula = FORMULA_ADD},
    {"AssignSubVariableOp", FUSED_UPDATE, .formula = FORMULA_SUB},
};

static const Recipe *recipe_for(const Op *op) {
    static const Recipe plain = {.has_rule = true};
    if (op->cpu == formula_cpu)
        return &plain;
    for (size_t i = 0; i < G_N_ELEMENTS(recipes); i++)
        if (g_str_equal(op->name, recipes[i].op_name))
            return &recipes[i];
    return NULL;
}

/* On the CPU such steps would only be converted back and forth, as their own kernels do. */
static bool widens_for_free(const OpNode *node, DType dtype) {
    return node->share && dtype_in(dtype, TYPE(DT_HALF) | TYPE(DT_BFLOAT16));
}

static bool follow_rule(const OpNode *node, FusedStep *step) {
    STATUS(reported_by_the_planner);
    FormulaKernel kernel;
    if (formula_init(node, &kernel, &reported_by_the_planner) < 0 ||
        (kernel.converts && !widens_for_free(node, step->reads)) || kernel.checks_operand ||
        (step->shapes == SHAPES_BIAS && attr_choice(node, "data_format", "NHWC", &reported_by_the_planner) < 0))
        return false;
    step->formula = kernel.rule.formula;
    step->parameter = kernel.parameter;
    if (kernel.rule.same_shapes)
        step->shapes = SHAPES_EQUAL;
    return true;
}

bool fused_step_for(const OpNode *node, FusedStep *ret) {
    const Recipe *recipe = recipe_for(node->op);
    if (!recipe || node->n_inputs == 0)
        return false;
    DType reads = node->input_types[node->n_inputs - 1], writes = node->n_outputs ? node->output_types[0] : reads;
    if (!dtype_in(reads, TYPES_PLAIN) || !dtype_in(writes, TYPES_PLAIN))
        return false;
    *ret = (FusedStep){recipe->action, recipe->shapes, recipe->formula, 0, reads, writes, node->n_inputs, .node = node};
    if (recipe->has_rule)
        return follow_rule(node, ret);
    if (recipe->shapes == SHAPES_SCALAR)
        return reads == DT_BOOL;
    if (recipe->action == FUSED_CAST)
        return reads != writes && !attr_bool(node, "Truncate");
    return recipe->action == FUSED_SELECT ||
           (node->n_inputs == 2 && (reads == elements_working_type(reads) || widens_for_free(node, reads)));
}
