/* Special functions. They have no vector form, and are computed in double whatever the tensor's type. */
#include <math.h>

#include "kernels/math/formula-op.h"
#include "kernels/math/special-functions.h"

typedef struct Special {
    double (*unary)(double);
    double (*binary)(double, double);
    double (*ternary)(double, double, double);
} Special;

#define UNARY "x: T -> y: T"
#define A_AND_X "a: T, x: T -> z: T"
#define SPECIAL(...) .types = TYPES_FLOAT, .variant = &(const Special){__VA_ARGS__}, .cpu = special_cpu

static void apply_special(void *context, void *out, const void *const *in, int64_t count) {
    const Special *special = context;
    const double *x = in[0], *y = in[1], *z = in[2];
    for (int64_t i = 0; i < count; i++)
        ((double *)out)[i] = special->unary    ? special->unary(x[i])
                             : special->binary ? special->binary(x[i], y[i])
                                               : special->ternary(x[i], y[i], z[i]);
}

static int special_cpu(Call *call) {
    Special special = *(const Special *)call->kernel->op->variant;
    Elementwise job = {call->n_in, .function = apply_special, .context = &special, .writes = DT_DOUBLE,
                       .nanoseconds = 40};
    for (int i = 0; i < call->n_in; i++)
        job.operands[i] = operand_as(call->in[i], DT_DOUBLE);
    return elementwise_broadcast(call, &job);
}

/* clang-format off */
OP_TABLE(
    {"Lgamma", UNARY, SPECIAL(log_gamma)},
    {"Digamma", UNARY, SPECIAL(digamma)},
    {"Erfinv", UNARY, SPECIAL(inverse_erf)},
    {"Ndtri", UNARY, SPECIAL(normal_quantile)},
    {"BesselI0", UNARY, SPECIAL(bessel_i0)},
    {"BesselI1", UNARY, SPECIAL(bessel_i1)},
    {"BesselI0e", UNARY, SPECIAL(bessel_i0_scaled)},
    {"BesselI1e", UNARY, SPECIAL(bessel_i1_scaled)},
    {"BesselJ0", UNARY, SPECIAL(j0)},
    {"BesselJ1", UNARY, SPECIAL(j1)},
    {"BesselY0", UNARY, SPECIAL(y0)},
    {"BesselY1", UNARY, SPECIAL(y1)},
    {"BesselK0", UNARY, SPECIAL(bessel_k0)},
    {"BesselK1", UNARY, SPECIAL(bessel_k1)},
    {"BesselK0e", UNARY, SPECIAL(bessel_k0_scaled)},
    {"BesselK1e", UNARY, SPECIAL(bessel_k1_scaled)},
    {"Dawsn", UNARY, SPECIAL(dawson)},
    {"Expint", UNARY, SPECIAL(exponential_integral)},
    {"FresnelCos", UNARY, SPECIAL(fresnel_cos)},
    {"FresnelSin", UNARY, SPECIAL(fresnel_sin)},
    {"Spence", UNARY, SPECIAL(spence)},
    {"Zeta", "x: T, q: T -> z: T", SPECIAL(.binary = hurwitz_zeta)},
    {"Polygamma", A_AND_X, SPECIAL(.binary = polygamma)},
    {"Igamma", A_AND_X, SPECIAL(.binary = lower_incomplete_gamma)},
    {"Igammac", A_AND_X, SPECIAL(.binary = upper_incomplete_gamma)},
    {"IgammaGradA", A_AND_X, SPECIAL(.binary = incomplete_gamma_slope)},
    {"RandomGammaGrad", "alpha: T, sample: T -> output: T", SPECIAL(.binary = gamma_quantile_slope)},
    {"Betainc", "a: T, b: T, x: T -> z: T", SPECIAL(.ternary = incomplete_beta)},
);
/* clang-format on */
