#include <math.h>

#include "kernels/kernel.h"
#include "kernels/math/elements.h"

enum { HAS_NEGATIVE_INF = 1, HAS_POSITIVE_INF = 2, HAS_NAN = 4, FINDINGS = 8 };

/* Callers match on these words. */
static const char *const unsigned_findings[FINDINGS] = {
    NULL, "Inf", "Inf", "Inf", "NaN", "Inf and NaN", "Inf and NaN", "Inf and NaN",
};
static const char *const signed_findings[FINDINGS] = {
    NULL, "-Inf", "+Inf", "-Inf and +Inf", "NaN", "-Inf and NaN", "+Inf and NaN", "-Inf, +Inf, and NaN",
};

static int check_init(const OpNode *node, void *state, Status *status) {
    *(char **)state = attr_string(node, "message");
    return 0;
}

static void check_destroy(void *state) {
    g_free(*(char **)state);
}

static unsigned classify(const Tensor *tensor) {
    unsigned found = 0;
    for (int64_t i = 0; i < tensor->count; i++) {
        double value;
        elements_convert(DT_DOUBLE, &value, tensor->dtype, elements_at(tensor->data, tensor->dtype, i), 1);
        if (!isfinite(value))
            found |= isnan(value) ? HAS_NAN : value < 0 ? HAS_NEGATIVE_INF : HAS_POSITIVE_INF;
    }
    return found;
}

static int check_cpu(Call *call) {
    Tensor *tensor = call->in[0];
    if (elements_all_finite(tensor->dtype, tensor->data, tensor->count))
        return call_forward(call, 0, tensor);
    const char *const *findings = call->kernel->op->variant;
    return call_invalid(call, "%s : Tensor had %s values", *(char **)call->state, findings[classify(tensor)]);
}

/* clang-format off */
OP_TABLE(
    {"CheckNumerics", "tensor: T -> output: T", "message: string", .types = TYPES_FLOAT, .flags = OP_STATEFUL,
     .variant = unsigned_findings, OP_STATE(char *, check_init), .destroy = check_destroy, .cpu = check_cpu},
    {"CheckNumericsV2", "tensor: T -> output: T", "message: string", .types = TYPES_FLOAT, .flags = OP_STATEFUL,
     .variant = signed_findings, OP_STATE(char *, check_init), .destroy = check_destroy, .cpu = check_cpu},
);
/* clang-format on */
