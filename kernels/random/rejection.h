/* Single values of the distributions that are drawn by rejection. Those that take a stream use it as TensorFlow does,
 * so a seed gives the same values. */
#pragma once

#include "kernels/random/sampler.h"

double draw_gamma(Stream stream, double alpha);
double draw_poisson(Stream stream, double rate);
/* `stream` is that of the whole tensor, in which this is value `number`. The parameters are of type `dtype`. */
double draw_binomial(Stream stream, int64_t number, double count, double probability, DType dtype);

#define NORMALS_AT_ONCE 32

/* Starts as {{stream}, precise}. */
typedef struct NormalSampler {
    Sampler sampler;
    bool precise; /* Otherwise values have the precision of a float. */
    int left;
    double ready[NORMALS_AT_ONCE];
} NormalSampler;

/* A standard normal value in [low, high]. */
double draw_truncated_normal(NormalSampler *normals, double low, double high);
