#include "kernels/gpu/statement.h"

#include "kernels/gpu/launch.h"
#include "kernels/half.h"
#include "kernels/math/elements.h"

DType statement_type(DType dtype) {
    return dtype == DT_BOOL ? dtype : elements_working_type(dtype);
}

#define FORMULA_NAME(name, cost, expression) #name,

void statement_function(GString *statement, Formula formula, DType working) {
    static const char *const names[] = {FORMULAS_VALUES(FORMULA_NAME) FORMULAS_TESTS(FORMULA_NAME)};
    g_string_append(statement, "as_");
    g_string_append(statement, device_type_name(working));
    g_string_append(statement, "::formula_");
    g_string_append(statement, names[formula]);
}

void statement_float(GString *statement, float value) {
    g_string_append_printf(statement, "float_from_bits(%uU)", float_to_bits(value));
}

void statement_formula(GString *statement, Formula formula, DType working, const int operands[3], float parameter) {
    statement_function(statement, formula, working);
    g_string_append_printf(statement, "(v%d, v%d, v%d, ", operands[0], operands[1], operands[2]);
    statement_float(statement, parameter);
    g_string_append_c(statement, ')');
}

/* The result is rounded as the tensor would hold it, since a later step of a fusion may read it. */
void statement_cast(GString *statement, DType to, int operand) {
    if (to == DT_BOOL)
        g_string_append_printf(statement, "(uint8_t)(v%d != 0)", operand);
    else
        g_string_append_printf(statement, "(%s)(%s)(%s)v%d", device_type_name(statement_type(to)), device_type_name(to),
                               device_type_name(statement_type(to)), operand);
}

char *statement_combine(Formula formula, DType dtype) {
    GString *statement = g_string_new("v0 = ");
    statement_function(statement, formula, elements_working_type(dtype));
    g_string_append(statement, dtype == DT_BOOL ? "(v0, v1, v0, 0) != 0;" : "(v0, v1, v0, 0);");
    return g_string_free(statement, FALSE);
}
