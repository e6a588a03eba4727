/* Tensors of random values whose distributions have parameters: gamma, Poisson, binomial and truncated normal. */
#include "kernels/array/access.h"
#include "kernels/math/elementwise.h"
#include "kernels/nn/adapter.h"
#include "kernels/parallel.h"
#include "kernels/random/rejection.h"
#include "kernels/reduce/fold.h"

typedef enum Family { GAMMA, POISSON, BINOMIAL, BOUNDED_NORMAL } Family;

enum { MEAN, DEVIATION, LOWEST, HIGHEST, MAX_PARAMETERS };

typedef struct Form {
    Family family;
    Source source;
} Form;

/* Value i of the result has the parameters of set i / run % sets. */
typedef struct Job {
    Family family;
    Stream stream;
    Tensor *out;
    DType parameter_type;
    int64_t sets, run;
    const double *parameters[MAX_PARAMETERS];
} Job;

#define TILE_VALUES 256

/* Each value has a stretch of the stream to itself, except that the bounded normal values of a tile share theirs. */
static void draw_tile(const Job *job, int64_t first, int64_t count, double *values) {
    int64_t samples = job->out->count / job->sets, sample = first / job->sets;
    int64_t set = first / job->run % job->sets, in_run = first % job->run;
    NormalSampler normals = {{stream_skip(job->stream, first * STREAM_BLOCKS_PER_VALUE)}, job->out->dtype == DT_DOUBLE};
    const double *const *parameters = job->parameters;
    for (int64_t i = 0; i < count; i++) {
        int64_t number = set * samples + sample;
        Stream own = stream_skip(job->stream, number * STREAM_BLOCKS_PER_VALUE);
        double parameter = parameters[0][set];
        if (job->family == BOUNDED_NORMAL) {
            double deviation = parameters[DEVIATION][set], low = parameters[LOWEST][set],
                   high = parameters[HIGHEST][set];
            double value = parameter + deviation * draw_truncated_normal(&normals, (low - parameter) / deviation,
                                                                         (high - parameter) / deviation);
            values[i] = CLAMP(value, low, high);
        } else if (job->family == BINOMIAL) {
            values[i] = draw_binomial(job->stream, number, parameter, parameters[1][set], job->parameter_type);
        } else {
            values[i] = (job->family == GAMMA ? draw_gamma : draw_poisson)(own, parameter);
        }
        if (++in_run < job->run)
            continue;
        in_run = 0;
        set = set + 1 < job->sets ? set + 1 : 0;
        sample += set == 0;
    }
}

static void draw_tiles(void *context, int64_t begin, int64_t end) {
    const Job *job = context;
    for (int64_t first = begin * TILE_VALUES; first < end * TILE_VALUES; first += TILE_VALUES) {
        double values[TILE_VALUES];
        int64_t count = MIN(TILE_VALUES, job->out->count - first);
        draw_tile(job, first, count, values);
        elements_convert(job->out->dtype, element_at(job->out, first), DT_DOUBLE, values, count);
    }
}

/* The parameters are the op's last inputs, and broadcast against each other. */
static int read_parameters(Call *call, Job *job, Shape *ret) {
    int count = job->family == BOUNDED_NORMAL ? MAX_PARAMETERS : job->family == BINOMIAL ? 2 : 1;
    Tensor **given = call->in + call->n_in - count;
    job->parameter_type = given[0]->dtype;
    if (!dtype_in(job->parameter_type, TYPES_REAL))
        return call_invalid(call, "The parameters cannot be of type %s", dtype_name(job->parameter_type));
    Shape shape = {0};
    for (int i = 0; i < count; i++) {
        Shape so_far = shape;
        TRY(elementwise_shape(&(Elementwise){2, {{given[i], &so_far}, {given[i], &given[i]->shape}}}, &shape,
                              call->status));
    }
    TRY(job->sets = shape_count(&shape, call->status));
    for (int i = 0; i < count; i++) {
        _cleanup_(tensor_unrefp) Tensor *all = tensor_broadcast(given[i], &shape, call->status);
        double *values = all ? call_scratch(call, job->sets, sizeof *values) : NULL;
        if (!(job->parameters[i] = values))
            return -1;
        elements_convert(DT_DOUBLE, values, all->dtype, all->data, job->sets);
    }
    *ret = shape;
    return 0;
}

static int check_bounds(Call *call, const Job *job) {
    for (int64_t i = 0; i < job->sets; i++) {
        double low = job->parameters[LOWEST][i], high = job->parameters[HIGHEST][i];
        if (!(job->parameters[DEVIATION][i] > 0 && low < high && (isfinite(low) || isfinite(high))))
            return call_invalid(call, "Invalid parameters: the deviation must be positive, minval below maxval, and "
                                      "one of those finite");
    }
    return 0;
}

static int arrange(Call *call, const Form *form, const Shape *parameters, Job *job, Shape *shape) {
    if (form->source != SOURCE_ATTRIBUTES) {
        int extra = shape->rank - parameters->rank;
        if (extra < 0 || memcmp(shape->dims + extra, parameters->dims, parameters->rank * sizeof *shape->dims) != 0)
            return call_invalid(call, "The shape %s must end with that of the parameters, %s", SHAPE_TEXT(shape),
                                SHAPE_TEXT(parameters));
        return 0;
    }
    if (form->family != BOUNDED_NORMAL)
        return shape_extend(shape, parameters, 0, parameters->rank, call->status);
    if (shape->rank == 0 || parameters->rank > 1 || (job->sets != 1 && job->sets != shape->dims[0]))
        return call_invalid(call, "Parameters of shape %s are neither single nor one for each row of %s",
                            SHAPE_TEXT(parameters), SHAPE_TEXT(shape));
    job->run = shape_product(shape, 1, shape->rank);
    return 0;
}

static int draw_cpu(Call *call) {
    const Form *form = call->kernel->op->variant;
    DType dtype = call->kernel->output_types[0];
    if (!dtype_in(dtype, TYPES_FLOAT | (form->family == POISSON || form->family == BINOMIAL ? TYPES_INDEX : 0)))
        return call_invalid(call, "%s cannot make values of type %s", call->kernel->op->name, dtype_name(dtype));
    Job job = {form->family, .run = 1};
    Shape shape, parameters;
    TRY(call_random_shape(call, form->source, &shape));
    TRY(read_parameters(call, &job, &parameters));
    TRY(arrange(call, form, &parameters, &job, &shape));
    if (!(job.out = call_output(call, 0, &shape)))
        return -1;
    int64_t count = job.out->count;
    if (job.family == BOUNDED_NORMAL && count > 0)
        TRY(check_bounds(call, &job));
    /* How far TensorFlow moves a tf.random.Generator on for binomial values. */
    int64_t used = form->source == SOURCE_VARIABLE ? 50 * (count + 3 * job.sets) : count;
    TRY(call_stream(call, form->source, 1, used * STREAM_BLOCKS_PER_VALUE, &job.stream));
    parallel_for((count + TILE_VALUES - 1) / TILE_VALUES, 50 * TILE_VALUES, draw_tiles, &job);
    return 0;
}

/* clang-format off */
#define DRAWS(family, source) .variant = &(const Form){family, SOURCE_##source}, .cpu = draw_cpu
#define BOUNDS "minvals: dtype, maxvals: dtype -> output: dtype"
#define TRIALS "counts: T, probs: T -> output: dtype", "S: index; T: type = double; dtype: type = int64; "
#define SEED_TYPE "Tseed: index = int64"

OP_TABLE(
    {"RandomGamma", "shape: S, alpha: T -> output: T", "S: index; " GENERATOR, DRAWS(GAMMA, ATTRIBUTES)},
    {"StatelessRandomGammaV2", "shape: T, seed: Tseed, alpha: dtype -> output: dtype", "T: index; " SEED_TYPE,
     DRAWS(GAMMA, SEED)},
    {"StatelessRandomGammaV3", "shape: shape_dtype, key: uint64, counter: uint64, alg: int32, alpha: dtype -> "
     "output: dtype", "shape_dtype: index = int32", DRAWS(GAMMA, KEY)},

    {"RandomPoissonV2", "shape: S, rate: R -> output: dtype",
     "S: index; R: type = double; dtype: type = int64; " GENERATOR, DRAWS(POISSON, ATTRIBUTES)},
    {"StatelessRandomPoisson", "shape: T, seed: Tseed, lam: Rtype -> output: dtype", "T: index; " SEED_TYPE,
     DRAWS(POISSON, SEED)},

    {"StatefulRandomBinomial", "resource: resource, algorithm: int64, shape: S, " TRIALS, TYPES_FLOAT,
     OP_WRITES | OP_STATEFUL, DRAWS(BINOMIAL, VARIABLE)},
    {"StatelessRandomBinomial", "shape: S, seed: Tseed, " TRIALS SEED_TYPE, TYPES_FLOAT, DRAWS(BINOMIAL, SEED)},

    {"ParameterizedTruncatedNormal", "shape: T, means: dtype, stdevs: dtype, " BOUNDS, "T: index; " GENERATOR,
     DRAWS(BOUNDED_NORMAL, ATTRIBUTES)},
    {"StatelessParameterizedTruncatedNormal", "shape: S, seed: Tseed, means: dtype, stddevs: dtype, " BOUNDS,
     "S: index; " SEED_TYPE, DRAWS(BOUNDED_NORMAL, SEED)},
);
/* clang-format on */
