/* A Fusion as the statement of one kernel. Its operands are the result and then the inputs. */
#include "kernels/fused/on-gpu.h"

#include "kernels/gpu/map.h"

G_STATIC_ASSERT(FUSION_MAX_INPUTS < MAP_MAX_OPERANDS);

static void write_step(GString *statement, const FusedStep *step, const int operands[3]) {
    if (step->action == FUSED_CAST)
        statement_cast(statement, step->writes, operands[0]);
    else if (step->action == FUSED_SELECT)
        g_string_append_printf(statement, "v%d ? v%d : v%d", operands[0], operands[1], operands[2]);
    else {
        /* Rounded as the node's own result would be. */
        g_string_append_printf(statement, "(%s)", device_type_name(step->writes));
        statement_formula(statement, step->formula, statement_type(step->reads), operands, step->parameter);
    }
}

char *fusion_statement(const Fusion *fusion) {
    /* An update's first input is the variable, which is also the result. */
    int shift = fusion->steps[fusion->n_steps - 1].action == FUSED_UPDATE ? 0 : 1;
    g_autoptr(GString) statement = g_string_new(NULL);
    for (int i = 0; i < fusion->n_steps; i++) {
        const FusedStep *step = &fusion->steps[i];
        if (!device_type_name(step->reads) || !device_type_name(step->writes))
            return NULL;
        if (i == fusion->n_steps - 1)
            g_string_append(statement, "v0 = ");
        else
            g_string_append_printf(statement, "%s v%d = ", device_type_name(statement_type(step->writes)),
                                   fusion->n_inputs + i + shift);
        write_step(statement, step,
                   (int[]){step->operands[0] + shift, step->operands[1] + shift, step->operands[2] + shift});
        g_string_append(statement, "; ");
    }
    return g_string_free(g_steal_pointer(&statement), FALSE);
}

void fusion_launch(const char *statement, const Call *call, Tensor *result) {
    bool updates = call->n_out == 0;
    MapOperand operands[1 + FUSION_MAX_INPUTS] = {{result, updates ? MAP_UPDATE : MAP_WRITE}};
    int count = 1;
    for (int i = updates; i < call->n_in; i++)
        operands[count++] = (MapOperand){call->in[i], MAP_READ};
    gpu_map(call->gpu, statement, operands, count);
}
