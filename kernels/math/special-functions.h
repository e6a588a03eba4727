/* The special functions that libm lacks. Outside its domain each gives NaN. */
#pragma once

double log_gamma(double x);
double digamma(double x);
double polygamma(double order, double x);
double hurwitz_zeta(double s, double q);

double inverse_erf(double x);
double normal_quantile(double p);

/* Regularised. */
double lower_incomplete_gamma(double a, double x);
double upper_incomplete_gamma(double a, double x);
double incomplete_beta(double a, double b, double x);

/* Modified Bessel functions of the first kind; the scaled ones are multiplied by exp(-|x|). */
double bessel_i0(double x);
double bessel_i1(double x);
double bessel_i0_scaled(double x);
double bessel_i1_scaled(double x);
