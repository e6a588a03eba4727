/* Special functions. They have no vector form, and are computed in double whatever the tensor's type. */
#include <float.h>
#include <math.h>

#include "kernels/math/formula-op.h"
#include "kernels/math/piecewise.h"
#include "kernels/math/special-functions.h"

typedef struct Special {
    double (*unary)(double);
    Piecewise *pieces;
    double (*binary)(double, double, double epsilon);
    double (*ternary)(double, double, double, double epsilon);
    Fit needed; /* Set for each call. */
} Special;

#define A_AND_X "a: T, x: T -> z: T"
#define SPECIAL(...) .types = TYPES_FLOAT, .variant = &(const Special){__VA_ARGS__}, .cpu = special_cpu
#define UNARY(function) "x: T -> y: T", SPECIAL(function, &(Piecewise){})

static void apply_special(void *context, void *out, const void *const *in, int64_t count) {
    const Special *special = context;
    const double *x = in[0], *y = in[1], *z = in[2];
    double epsilon = special->needed == FIT_DOUBLE ? DBL_EPSILON : FLT_EPSILON / 4;
    if (special->unary)
        piecewise_apply(special->pieces, special->unary, special->needed, out, x, count);
    else
        for (int64_t i = 0; i < count; i++)
            ((double *)out)[i] =
                special->binary ? special->binary(x[i], y[i], epsilon) : special->ternary(x[i], y[i], z[i], epsilon);
}

static int special_cpu(Call *call) {
    Special special = *(const Special *)call->kernel->op->variant;
    special.needed = call->in[0]->dtype == DT_DOUBLE ? FIT_DOUBLE : FIT_FLOAT;
    Elementwise job = {call->n_in, .function = apply_special, .context = &special, .writes = DT_DOUBLE,
                       .nanoseconds = special.unary ? 4 : 80};
    for (int i = 0; i < call->n_in; i++)
        job.operands[i] = operand_as(call->in[i], DT_DOUBLE);
    return elementwise_broadcast(call, &job);
}

/* clang-format off */
OP_TABLE(
    {"Lgamma", UNARY(log_gamma)},
    {"Digamma", UNARY(digamma)},
    {"Erfinv", UNARY(inverse_erf)},
    {"Ndtri", UNARY(normal_quantile)},
    {"BesselI0", UNARY(bessel_i0)},
    {"BesselI1", UNARY(bessel_i1)},
    {"BesselI0e", UNARY(bessel_i0_scaled)},
    {"BesselI1e", UNARY(bessel_i1_scaled)},
    {"BesselJ0", UNARY(j0)},
    {"BesselJ1", UNARY(j1)},
    {"BesselY0", UNARY(y0)},
    {"BesselY1", UNARY(y1)},
    {"BesselK0", UNARY(bessel_k0)},
    {"BesselK1", UNARY(bessel_k1)},
    {"BesselK0e", UNARY(bessel_k0_scaled)},
    {"BesselK1e", UNARY(bessel_k1_scaled)},
    {"Dawsn", UNARY(dawson)},
    {"Expint", UNARY(exponential_integral)},
    {"FresnelCos", UNARY(fresnel_cos)},
    {"FresnelSin", UNARY(fresnel_sin)},
    {"Spence", UNARY(spence)},
    {"Zeta", "x: T, q: T -> z: T", SPECIAL(.binary = hurwitz_zeta)},
    {"Polygamma", A_AND_X, SPECIAL(.binary = polygamma)},
    {"Igamma", A_AND_X, SPECIAL(.binary = lower_incomplete_gamma)},
    {"Igammac", A_AND_X, SPECIAL(.binary = upper_incomplete_gamma)},
    {"IgammaGradA", A_AND_X, SPECIAL(.binary = incomplete_gamma_slope)},
    {"RandomGammaGrad", "alpha: T, sample: T -> output: T", SPECIAL(.binary = gamma_quantile_slope)},
    {"Betainc", "a: T, b: T, x: T -> z: T", SPECIAL(.ternary = incomplete_beta)},
);
/* clang-format on */
