/* Section numbers refer to the NIST Digital Library of Mathematical Functions. */
#include "kernels/math/special-functions.h"

#include <complex.h>
#include <float.h>
#include <math.h>

#include "kernels/math/piecewise.h"

/* Bounds the time for one element. The incomplete functions need about 8 sqrt(a) terms at worst. */
#define MAX_TERMS 10000
/* From here on, the series in Bernoulli numbers reach full precision. */
#define ASYMPTOTIC 12

/* B(2), B(4), ... */
static const double bernoulli[] = {
    1.0 / 6,       -1.0 / 30, 1.0 / 42,      -1.0 / 30,     5.0 / 66,
    -691.0 / 2730, 7.0 / 6,   -3617.0 / 510, 43867.0 / 798, -174611.0 / 330,
};

double log_gamma(double x) {
    int sign; /* lgamma() would write it to a global. */
    return lgamma_r(x, &sign);
}

/* 5.5.2, 5.5.4 and 5.11.2. */
double digamma(double x) {
    double sum = 0;
    if (x <= 0) {
        if (x == rint(x))
            return NAN;
        sum = -M_PI / tan(M_PI * (x - rint(x)));
        x = 1 - x;
    }
    while (x < ASYMPTOTIC)
        sum -= 1 / x++;
    double inverse_square = 1 / (x * x), series = 0;
#pragma GCC unroll 10
    for (int k = G_N_ELEMENTS(bernoulli); k > 0; k--)
        series = (series + bernoulli[k - 1] / (2 * k)) * inverse_square;
    return sum + log(x) - 0.5 / x - series;
}

static double fitted(Piecewise *pieces, double (*function)(double), double x) {
    piecewise_apply(pieces, function, FIT_DOUBLE, &x, &x, 1);
    return x;
}

static double quick_log_gamma(double x) {
    static Piecewise pieces;
    return fitted(&pieces, log_gamma, x);
}

static double quick_digamma(double x) {
    static Piecewise pieces;
    return fitted(&pieces, digamma, x);
}

/* Euler-Maclaurin summation, for q > 0. */
static double zeta_of_positive(double s, double q, double epsilon) {
    double sum = 0;
    for (int i = 0; i < (epsilon > DBL_EPSILON ? ASYMPTOTIC / 3 : ASYMPTOTIC); i++)
        sum += pow(q++, -s);
    double power = pow(q, -s);
    if (power == 0)
        return sum;
    sum += power * (q / (s - 1) + 0.5);
    double factor = power * s / (2 * q);
    for (int k = 1; k <= (int)G_N_ELEMENTS(bernoulli) && factor > epsilon * sum / 1024; k++) {
        sum += bernoulli[k - 1] * factor;
        factor *= (s + 2 * k - 1) * (s + 2 * k) / ((2 * k + 1) * (2 * k + 2) * q * q);
    }
    return sum;
}

double hurwitz_zeta(double s, double q, double epsilon) {
    if (s <= 1)
        return s == 1 ? INFINITY : NAN;
    if (q > 0)
        return zeta_of_positive(s, q, epsilon);
    bool even = fmod(s, 2) == 0;
    if (q == rint(q) || s != rint(s))
        return even ? INFINITY : NAN;
    /* The terms with a negative base are a difference of two more zeta values. */
    double fraction = q - floor(q),
           mirrored = zeta_of_positive(s, 1 - fraction, epsilon) - zeta_of_positive(s, 1 - q, epsilon);
    return zeta_of_positive(s, fraction, epsilon) + (even ? mirrored : -mirrored);
}

/* 25.11.12. */
double polygamma(double order, double x, double epsilon) {
    if (order < 0 || order != rint(order))
        return NAN;
    if (order == 0)
        return digamma(x);
    return (fmod(order, 2) == 0 ? -1 : 1) * tgamma(order + 1) * hurwitz_zeta(order + 1, x, epsilon);
}

/* Solves erf(x) = inside for x >= 0. `outside` is 1 - inside, with the digits that subtracting would lose. */
static double solve_erf(double inside, double outside) {
    if (!(outside > 0))
        return outside == 0 ? INFINITY : NAN;
    /* Three digits from Abramowitz and Stegun 26.2.23, then Halley's method, which triples them each time. */
    double t = sqrt(2 * (M_LN2 - log(outside)));
    double guess =
        t - (2.515517 + t * (0.802853 + t * 0.010328)) / (1 + t * (1.432788 + t * (0.189269 + t * 0.001308)));
    double x = inside < 0.1 ? inside / M_2_SQRTPI : guess * M_SQRT1_2;
    for (int i = 0; i < 2; i++) {
        double step = (inside < 0.5 ? erf(x) - inside : outside - erfc(x)) / (M_2_SQRTPI * exp(-x * x));
        x -= step / (1 + x * step);
    }
    return x;
}

double inverse_erf(double x) {
    return copysign(solve_erf(fabs(x), 1 - fabs(x)), x);
}

double normal_quantile(double p) {
    return copysign(M_SQRT2 * solve_erf(fabs(2 * p - 1), 2 * (p < 0.5 ? p : 1 - p)), p - 0.5);
}

/* b0 + a1 / (b1 + a2 / (b2 + ...)), evaluated from the front by Lentz's method. */
typedef struct Fraction {
    double epsilon, value, numerators, denominators;
} Fraction;

static double away_from_zero(double x) {
    return fabs(x) < 1e-300 ? 1e-300 : x;
}

/* Returns whether the value is still changing. */
static bool fraction_extend(Fraction *fraction, double a, double b) {
    fraction->numerators = away_from_zero(b + a / fraction->numerators);
    fraction->denominators = 1 / away_from_zero(b + a * fraction->denominators);
    double change = fraction->numerators * fraction->denominators;
    fraction->value *= change;
    return fabs(change - 1) > fraction->epsilon;
}

/* The series 8.7.1 for small x, and Legendre's continued fraction for the rest. */
static double incomplete_gamma(double a, double x, bool upper, double epsilon) {
    if (x == 0 && !upper)
        return 0;
    if (!(a > 0 && x >= 0))
        return NAN;
    if (x == INFINITY)
        return !upper;
    double scale = exp(a * log(x) - x - quick_log_gamma(a));
    if (x < a + 1) {
        double term = 1 / a, sum = term;
        for (int n = 1; n < MAX_TERMS && term > sum * epsilon; n++) {
            term *= x / (a + n);
            sum += term;
        }
        return upper ? 1 - scale * sum : scale * sum;
    }
    Fraction fraction = {epsilon, x + 1 - a, x + 1 - a};
    for (int n = 1; n < MAX_TERMS; n++)
        if (!fraction_extend(&fraction, n * (a - n), x + 1 - a + 2 * n))
            break;
    return upper ? scale / fraction.value : 1 - scale / fraction.value;
}

double lower_incomplete_gamma(double a, double x, double epsilon) {
    return incomplete_gamma(a, x, false, epsilon);
}

double upper_incomplete_gamma(double a, double x, double epsilon) {
    return incomplete_gamma(a, x, true, epsilon);
}

/* The same two, differentiated term by term. The result is in units of their common factor. */
static double scaled_gamma_slope(double a, double x, double epsilon) {
    double factor_rate = log(x) - quick_digamma(a);
    if (x < a + 1) {
        double term = 1 / a, rate = factor_rate - 1 / a, sum = term * rate;
        for (int n = 1; n < MAX_TERMS && term * a > epsilon / 8; n++) {
            term *= x / (a + n);
            rate -= 1 / (a + n);
            sum += term * rate;
        }
        return sum;
    }
    /* A rate is the derivative of a logarithm. */
    Fraction fraction = {epsilon, x + 1 - a, x + 1 - a};
    double rate = -1 / fraction.value, above_rate = rate, below_rate = 0;
    for (int n = 1; n < MAX_TERMS; n++) {
        Fraction before = fraction;
        bool changing = fraction_extend(&fraction, n * (a - n), x + 1 - a + 2 * n);
        above_rate = (n * (1 - (a - n) * above_rate) / before.numerators - 1) / fraction.numerators;
        below_rate = (1 - n * (1 + (a - n) * below_rate) * before.denominators) * fraction.denominators;
        rate += above_rate + below_rate;
        if (!changing && fabs(above_rate + below_rate) <= epsilon * fabs(rate))
            break;
    }
    return (rate - factor_rate) / fraction.value;
}

double gamma_quantile_slope(double a, double x, double epsilon) {
    return x == 0 ? 0 : a > 0 && x > 0 ? -x * scaled_gamma_slope(a, x, epsilon) : NAN;
}

double incomplete_gamma_slope(double a, double x, double epsilon) {
    if (x == 0 || (x == INFINITY && a > 0))
        return 0;
    return a > 0 && x > 0 ? exp(a * log(x) - x - quick_log_gamma(a)) * scaled_gamma_slope(a, x, epsilon) : NAN;
}

/* 8.17.22. */
static double beta_fraction(double a, double b, double x, double epsilon) {
    Fraction fraction = {epsilon, 1, 1};
    for (int m = 0; m < MAX_TERMS; m++) {
        double n = a + 2 * m;
        bool changing = fraction_extend(&fraction, -(a + m) * (a + b + m) * x / (n * (n + 1)), 1);
        if (!fraction_extend(&fraction, (m + 1) * (b - m - 1) * x / ((n + 1) * (n + 2)), 1) && !changing)
            break;
    }
    return exp(a * log(x) + b * log1p(-x) + quick_log_gamma(a + b) - quick_log_gamma(a) - quick_log_gamma(b)) /
           (a * fraction.value);
}

double incomplete_beta(double a, double b, double x, double epsilon) {
    if (!(a > 0 && b > 0 && x >= 0 && x <= 1))
        return NAN;
    return x < (a + 1) / (a + b + 2) ? beta_fraction(a, b, x, epsilon) : 1 - beta_fraction(b, a, 1 - x, epsilon);
}

/* The power series 10.25.2, or for large x the expansion 10.40.1. Both for x >= 0. */
static double bessel_scaled(int order, double x) {
    bool large = x > 20;
    double term = large ? 1 / sqrt(2 * M_PI * x) : exp(-x) * (order ? x / 2 : 1), sum = term;
    for (int k = 1; fabs(term) > sum * DBL_EPSILON; k++) {
        term *= large ? ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k * x) : x * x / (4 * k * (k + order));
        sum += term;
    }
    return sum;
}

double bessel_i0_scaled(double x) {
    return bessel_scaled(0, fabs(x));
}

double bessel_i1_scaled(double x) {
    return copysign(bessel_scaled(1, fabs(x)), x);
}

double bessel_i0(double x) {
    return bessel_i0_scaled(x) * exp(fabs(x));
}

double bessel_i1(double x) {
    return bessel_i1_scaled(x) * exp(fabs(x));
}

/* The trapezoidal rule on 10.32.9, whose error falls exponentially with the step. */
static double bessel_k_scaled(int order, double x) {
    if (!(x > 0) || x == INFINITY)
        return x == 0 ? INFINITY : x == INFINITY ? 0 : NAN;
    double step = 1 / sqrt(18 + 2.2 * x), sum = 0.5, term = 1;
    for (int k = 1; k < MAX_TERMS && term > sum * DBL_EPSILON; k++) {
        double half = sinh(k * step / 2), excess = 2 * half * half;
        term = exp(-x * excess) * (order ? 1 + excess : 1);
        sum += term;
    }
    return sum * step;
}

double bessel_k0_scaled(double x) {
    return bessel_k_scaled(0, x);
}

double bessel_k1_scaled(double x) {
    return bessel_k_scaled(1, x);
}

double bessel_k0(double x) {
    return bessel_k0_scaled(x) * exp(-x);
}

double bessel_k1(double x) {
    return bessel_k1_scaled(x) * exp(-x);
}

/* 1 + f(1) r + f(1) f(2) r^2 + ..., with f(k) = k - offset, for an r so small that its terms vanish before they grow.
 */
static double asymptotic_sum(double ratio, double offset) {
    double term = 1, sum = 1;
    for (int k = 1; term > DBL_EPSILON; k++)
        sum += term *= (k - offset) * ratio;
    return sum;
}

/* From the series of erf, 7.6.1. */
double dawson(double x) {
    if (!(fabs(x) < 6.5))
        return asymptotic_sum(1 / (x * x), 0.5) / (2 * x);
    double power = x, sum = x;
    for (int k = 1; fabs(power) > fabs(sum) * DBL_EPSILON; k++)
        sum += (power *= x * x / k) / (2 * k + 1);
    return exp(-x * x) * sum;
}

/* 6.6.1 and 6.12.2. */
double exponential_integral(double x) {
    const double euler = 0.57721566490153286;
    if (x > 42)
        return x == INFINITY ? x : exp(x - log(x)) * asymptotic_sum(1 / x, 0);
    double power = x, sum = x;
    for (int k = 2; power > sum * DBL_EPSILON && x > 0; k++)
        sum += (power *= x / k) / k;
    return euler + log(x) + sum;
}

static double complex inverse(double complex z) {
    return conj(z) / (creal(z) * creal(z) + cimag(z) * cimag(z));
}

/* Both integrals as one complex number: their power series, or 7.5.7 with erfc's continued fraction or, far out, its
 * expansion. */
static double complex fresnel(double x) {
    double phase = M_PI_2 * x * x;
    if (fabs(x) < 2) {
        double complex power = x, sum = x;
        for (int k = 1; fabs(creal(power)) + fabs(cimag(power)) > fabs(x) * phase * DBL_EPSILON / 8; k++)
            sum += (power *= I * (phase / k)) / (2 * k + 1);
        return sum;
    }
    if (!(phase < 1 / DBL_EPSILON / DBL_EPSILON))
        return (isnan(x) ? x : copysign(0.5, x)) * (1 + I);
    double complex z = fabs(x) / M_2_SQRTPI * (1 - I), fraction = z, scaled = 1, term = 1;
    for (int k = 1; phase > 40 && fabs(creal(term)) + fabs(cimag(term)) > DBL_EPSILON; k++) /* 7.12.1. */
        scaled += term = CMPLX(cimag(term), -creal(term)) * ((k - 0.5) / phase);
    for (int k = phase > 40 ? 0 : 8 + (int)(450 / phase); k > 0; k--)
        fraction = z + k / 2.0 * inverse(fraction);
    return copysign(0.5, x) * (1 + I) *
           (1 - CMPLX(cos(phase), sin(phase)) * scaled * M_2_SQRTPI / 2 * inverse(fraction));
}

double fresnel_cos(double x) {
    return creal(fresnel(x));
}

double fresnel_sin(double x) {
    return cimag(fresnel(x));
}

/* The dilogarithm of 1 - exp(-u), for |u| up to log(2). */
static double dilogarithm_series(double u) {
    double power = u, sum = u - u * u / 4;
    for (int k = 1; k <= (int)G_N_ELEMENTS(bernoulli); k++)
        sum += bernoulli[k - 1] * (power *= u * u / (2 * k * (2 * k + 1)));
    return sum;
}

/* 25.12.3 and 25.12.6 bring x near 1. */
double spence(double x) {
    if (x > 2)
        return -log(x) * log(x) / 2 - spence(1 / x);
    if (x >= 0 && x < 0.5)
        return M_PI * M_PI / 6 - (x > 0 ? log(x) * log1p(-x) : 0) - dilogarithm_series(-log1p(-x));
    return dilogarithm_series(-log(x));
}
