#include "kernels/random/rejection.h"

#include "kernels/math/special-functions.h"

/* A block gives two values, of which the second is used first. */
typedef struct Pair {
    int left;
    double values[2];
} Pair;

static inline double next_uniform(Stream *stream, Pair *pair) {
    if (pair->left == 0) {
        philox4x32_ctr_t block = stream_next_block(stream);
        *pair = (Pair){2, {uniform_double(block.v), uniform_double(block.v + 2)}};
    }
    return pair->values[--pair->left];
}

static inline double next_normal(Stream *stream, Pair *pair) {
    if (pair->left == 0) {
        philox4x32_ctr_t block = stream_next_block(stream);
        normal_doubles(block.v, pair->values);
        pair->left = 2;
    }
    return pair->values[--pair->left];
}

/* Marsaglia and Tsang, "A simple method for generating gamma variables", 2000. */
double draw_gamma(Stream stream, double alpha) {
    Pair uniforms = {0}, normals = {0};
    if (alpha == 1)
        return -log1p(-next_uniform(&stream, &uniforms));
    double d = alpha + (alpha < 1 ? 2.0 / 3 : -1.0 / 3), c = 1.0 / 3 / sqrt(d);
    for (;;) {
        double x = next_normal(&stream, &normals), root = 1 + c * x, v = root * root * root;
        if (root <= 0)
            continue;
        double u = next_uniform(&stream, &uniforms), square = x * x;
        if (u < 1 - 0.0331 * square * square || log(u) < square / 2 + d * (1 - v + log(v)))
            return d * v * (alpha < 1 ? pow(next_uniform(&stream, &uniforms), 1 / alpha) : 1);
    }
}

/* Below this mean the discrete distributions count events one by one. */
#define SMALL_MEAN 10

/* The hat function of Hörmann's transformed rejection, for Poisson and binomial variables (1993). */
typedef struct Hat {
    double a, b, centre, squeeze;
} Hat;

typedef struct Proposal {
    double value, v, margin;
    bool certain;
} Proposal;

static inline Proposal propose(const Hat *hat, Stream *stream, Pair *uniforms) {
    double u = next_uniform(stream, uniforms) - 0.5, v = next_uniform(stream, uniforms), margin = 0.5 - fabs(u);
    return (Proposal){floor((2 * hat->a / margin + hat->b) * u + hat->centre), v, margin,
                      margin >= 0.07 && v <= hat->squeeze};
}

static double log_height(const Hat *hat, const Proposal *proposal, double scale) {
    return log(proposal->v * scale / (hat->a / (proposal->margin * proposal->margin) + hat->b));
}

double draw_poisson(Stream stream, double rate) {
    Pair uniforms = {0};
    if (rate < SMALL_MEAN) {
        int events = 0;
        for (double limit = exp(-rate), product = 1; (product *= next_uniform(&stream, &uniforms)) > limit;)
            events++;
        return events;
    }
    if (!isfinite(rate))
        return rate;
    double b = 0.931 + 2.53 * sqrt(rate);
    Hat hat = {0.02483 * b - 0.059, b, rate + 0.43, 0.9277 - 3.6224 / (b - 2)};
    for (;;) {
        Proposal k = propose(&hat, &stream, &uniforms);
        if (k.certain ||
            (k.value >= 0 && (k.margin >= 0.013 || k.v <= k.margin) &&
             log_height(&hat, &k, 1.1239 + 1.1328 / (b - 3.4)) <= k.value * log(rate) - rate - log_gamma(k.value + 1)))
            return k.value;
    }
}

/* What Stirling's formula lacks of log(k!). */
static double stirling_remainder(double k) {
    double n = k + 1;
    if (k < 10)
        return log_gamma(n) - ((k + 0.5) * log(n) - n + log(2 * M_PI) / 2);
    return (1.0 / 12 - (1.0 / 360 - 1.0 / 1260 / (n * n)) / (n * n)) / n;
}

static double binomial_by_rejection(Stream stream, double n, double p) {
    double deviation = sqrt(n * p * (1 - p)), b = 1.15 + 2.53 * deviation, odds = p / (1 - p),
           mode = floor((n + 1) * p);
    Hat hat = {0.0248 * b + 0.01 * p - 0.0873, b, n * p + 0.5, 0.92 - 4.2 / b};
    for (Pair uniforms = {0};;) {
        Proposal proposal = propose(&hat, &stream, &uniforms);
        double k = proposal.value;
        if (proposal.certain)
            return k;
        if (k < 0 || k > n)
            continue;
        double log_ratio = (mode + 0.5) * log((mode + 1) / (odds * (n - mode + 1))) +
                           (n + 1) * log((n - mode + 1) / (n - k + 1)) + (k + 0.5) * log(odds * (n - k + 1) / (k + 1)) +
                           stirling_remainder(mode) + stirling_remainder(n - mode) - stirling_remainder(k) -
                           stirling_remainder(n - k);
        if (log_height(&hat, &proposal, (2.83 + 5.1 / b) * deviation) <= log_ratio)
            return k;
    }
}

/* Adds up the geometric waits between successes. */
static double binomial_by_waiting(Stream stream, double n, double p) {
    Pair uniforms = {0};
    int successes = 0;
    for (double log_miss = log1p(-p), trials = 0;
         (trials += ceil(log(next_uniform(&stream, &uniforms)) / log_miss)) <= n;)
        successes++;
    return successes;
}

static double round_as(DType dtype, double value) {
    return dtype == DT_DOUBLE ? value : dtype == DT_FLOAT ? (float)value : half_to_float(float_to_half((float)value));
}

double draw_binomial(Stream stream, int64_t number, double count, double probability, DType dtype) {
    if (count <= 0 || probability <= 0)
        return 0;
    if (probability >= 1 || isnan(count + probability))
        return probability >= 1 ? count : NAN;
    double rarer = MIN(probability, 1 - probability);
    double drawn = round_as(dtype, count * rarer) >= SMALL_MEAN
                       ? binomial_by_rejection(stream_skip(stream, number * STREAM_BLOCKS_PER_VALUE), count, rarer)
                       : binomial_by_waiting(stream_skip(stream, number * 42), count, rarer);
    return probability <= 0.5 ? drawn : count - drawn;
}

/* Several at once, so that neither the blocks nor the library's functions wait for each other. */
static void make_normals(NormalSampler *normals) {
    uint32_t words[2 * NORMALS_AT_ONCE];
    int blocks = NORMALS_AT_ONCE / (normals->precise ? 2 : 4);
    ISA_PICK(stream_loops).blocks(normals->sampler.stream, 1, words, blocks);
    normals->sampler.stream.counter += blocks;
    float floats[NORMALS_AT_ONCE];
    for (size_t i = 0; i < NORMALS_AT_ONCE; i += 2)
        if (normals->precise)
            normal_doubles(words + 2 * i, normals->ready + i);
        else
            normal_floats(words + i, floats + i);
    for (int i = 0; i < NORMALS_AT_ONCE && !normals->precise; i++)
        normals->ready[i] = floats[i];
    normals->left = NORMALS_AT_ONCE;
}

static inline double standard_normal(NormalSampler *normals) {
    if (normals->left == 0)
        make_normals(normals);
    return normals->ready[--normals->left];
}

static double standard_uniform(NormalSampler *normals) {
    return normals->precise ? sampler_double(&normals->sampler) : sampler_float(&normals->sampler);
}

/* Robert, "Simulation of truncated normal variables", 1995. Each way accepts at least a third of its proposals. */
double draw_truncated_normal(NormalSampler *normals, double low, double high) {
    if (high < -low)
        return -draw_truncated_normal(normals, -high, -low);
    /* So far out, the tail is thinner than the gap to the next double. */
    if (!(low < 1e9))
        return low;
    double nearest = MAX(low, 0), x;
    if (low <= 0 && high > 1.3) {
        do
            x = standard_normal(normals);
        while (x < low || x > high);
    } else if (low <= 0 || (high - low) * (high + low) < 2) {
        do
            x = low + (high - low) * standard_uniform(normals);
        while (standard_uniform(normals) > exp((nearest - x) * (nearest + x) / 2));
    } else {
        double rate = (low + sqrt(low * low + 4)) / 2;
        do
            x = low - log(1 - standard_uniform(normals)) / rate;
        while (x > high || standard_uniform(normals) > exp(-(x - rate) * (x - rate) / 2));
    }
    return x;
}
