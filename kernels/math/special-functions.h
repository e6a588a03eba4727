/* The special functions that libm lacks. Outside its domain each gives NaN. Those of several variables stop at a
 * relative error of about `epsilon`. */
#pragma once

double log_gamma(double x);
double digamma(double x);
double polygamma(double order, double x, double epsilon);
double hurwitz_zeta(double s, double q, double epsilon);

double inverse_erf(double x);
double normal_quantile(double p);

/* Regularised. */
double lower_incomplete_gamma(double a, double x, double epsilon);
double upper_incomplete_gamma(double a, double x, double epsilon);
double incomplete_beta(double a, double b, double x, double epsilon);
/* How the lower one changes with a. */
double incomplete_gamma_slope(double a, double x, double epsilon);
/* How a quantile x of the gamma distribution changes with a. */
double gamma_quantile_slope(double a, double x, double epsilon);

double dawson(double x);
double exponential_integral(double x);
double fresnel_cos(double x);
double fresnel_sin(double x);
/* The dilogarithm of 1 - x. */
double spence(double x);

/* Modified Bessel functions of the first kind; the scaled ones are multiplied by exp(-|x|). */
double bessel_i0(double x);
double bessel_i1(double x);
double bessel_i0_scaled(double x);
double bessel_i1_scaled(double x);
/* Of the second kind; the scaled ones are multiplied by exp(x). */
double bessel_k0(double x);
double bessel_k1(double x);
double bessel_k0_scaled(double x);
double bessel_k1_scaled(double x);
