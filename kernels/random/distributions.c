/* Tensors of independent random values. One block of the stream gives a group of four values, or two of a 64-bit
 * type, so groups can be made in any order and on any thread. */
#include <math.h>

#include "kernels/array/access.h"
#include "kernels/gpu/random.h"
#include "kernels/math/elements.h"
#include "kernels/parallel.h"
#include "kernels/random/sampler.h"

typedef struct Form {
    Distribution distribution;
    Source source;
} Form;

typedef struct Draw {
    Distribution distribution;
    Stream stream;
    Tensor *out;
    bool wide;
    int group_size;
    uint64_t lowest, range;
} Draw;

#define TILE_GROUPS (TILE_BYTES / 16)

typedef union Values {
    float floats[4 * TILE_GROUPS];
    double doubles[2 * TILE_GROUPS];
    uint32_t words[4 * TILE_GROUPS];
    uint64_t longs[2 * TILE_GROUPS];
} Values;

/* Adds the normal values from one block that lie within two deviations to a group. Returns how many it now has. */
static int keep_central(const Draw *draw, const uint32_t block[4], Values *values, int64_t group, int kept) {
    double doubles[4] = {0};
    float floats[4] = {0};
    for (int i = 0; i < draw->group_size && kept < draw->group_size; i++) {
        if (i % 2 == 0 && draw->wide)
            normal_doubles(block, doubles + i);
        else if (i % 2 == 0)
            normal_floats(block + i, floats + i);
        if (draw->wide && fabs(doubles[i]) < 2)
            values->doubles[2 * group + kept++] = doubles[i];
        else if (!draw->wide && fabsf(floats[i]) < 2)
            values->floats[4 * group + kept++] = floats[i];
    }
    return kept;
}

/* Each group has a stretch of the stream to itself, of which it nearly always needs only the first block or two. */
static void truncated_normal_groups(const Draw *draw, int64_t first, int64_t groups, Values *values) {
    const StreamLoops *loops = &ISA_PICK(stream_loops);
    uint32_t stride = draw->group_size * STREAM_BLOCKS_PER_VALUE / 4, words[4 * TILE_GROUPS];
    Stream stream = stream_skip(draw->stream, first * stride);
    loops->blocks(stream, stride, words, groups);
    for (int64_t group = 0; group < groups; group++) {
        uint32_t *block = words + 4 * group;
        for (int kept = 0, next = 1; (kept = keep_central(draw, block, values, group, kept)) < draw->group_size; next++)
            loops->blocks(stream_skip(stream, group * stride + next), 1, block, 1);
    }
}

static void integer_groups(const Draw *draw, const uint32_t *words, int64_t groups, Values *values) {
    bool bounded = draw->distribution == BOUNDED_INTEGER;
    for (int64_t i = 0; draw->wide && i < 2 * groups; i++) {
        uint64_t bits = (uint64_t)words[2 * i + 1] << 32 | words[2 * i];
        values->longs[i] = bounded ? draw->lowest + bits % draw->range : bits;
    }
    for (int64_t i = 0; !draw->wide && i < 4 * groups; i++)
        values->words[i] = bounded ? (uint32_t)draw->lowest + words[i] % (uint32_t)draw->range : words[i];
}

static void plain_groups(const Draw *draw, int64_t first, int64_t groups, Values *values) {
    const StreamLoops *loops = &ISA_PICK(stream_loops);
    DType dtype = draw->out->dtype;
    uint32_t words[4 * TILE_GROUPS];
    loops->blocks(stream_skip(draw->stream, first), 1, words, groups);
    if (draw->distribution == UNIFORM && !draw->wide)
        loops->uniform_floats(words, uniform_bits(dtype), values->floats, 4 * groups);
    else if (draw->distribution == UNIFORM)
        for (int64_t i = 0; i < 2 * groups; i++)
            values->doubles[i] = uniform_double(words + 2 * i);
    else if (draw->distribution == NORMAL && !draw->wide)
        for (int64_t i = 0; i < 4 * groups; i += 2)
            normal_floats(words + i, values->floats + i);
    else if (draw->distribution == NORMAL)
        for (int64_t i = 0; i < 2 * groups; i += 2)
            normal_doubles(words + 2 * i, values->doubles + i);
    else
        integer_groups(draw, words, groups, values);
}

static void draw_groups(void *context, int64_t begin, int64_t end) {
    const Draw *draw = context;
    DType dtype = draw->out->dtype, made = dtype_size(dtype) == 2 ? DT_FLOAT : dtype;
    Values values;
    for (int64_t first = begin; first < end; first += TILE_GROUPS) {
        int64_t groups = MIN(TILE_GROUPS, end - first), offset = first * draw->group_size;
        (draw->distribution == TRUNCATED_NORMAL ? truncated_normal_groups : plain_groups)(draw, first, groups, &values);
        elements_convert(dtype, element_at(draw->out, offset), made, &values,
                         MIN(groups * draw->group_size, draw->out->count - offset));
    }
}

static int read_bounds(Call *call, Draw *draw) {
    const Tensor *low = call->in[call->n_in - 2], *high = call->in[call->n_in - 1];
    TRY(tensor_check_rank(low, 0, "minval", call->status));
    TRY(tensor_check_rank(high, 0, "maxval", call->status));
    draw->lowest = element_integer(low, 0);
    uint64_t past = element_integer(high, 0);
    bool ordered = low->dtype == DT_UINT64 ? draw->lowest < past : (int64_t)draw->lowest < (int64_t)past;
    if (!ordered && draw->out->count > 0)
        return call_invalid(call, "Need minval < maxval, got %" PRId64 " >= %" PRId64, (int64_t)draw->lowest,
                            (int64_t)past);
    draw->range = past - draw->lowest;
    return 0;
}

#define TYPES_RANDOM_INTEGER (TYPES_INDEX | TYPE(DT_UINT32) | TYPE(DT_UINT64))

static int draw_cpu(Call *call) {
    const Form *form = call->kernel->op->variant;
    DType dtype = call->kernel->output_types[0];
    if (!dtype_in(dtype, form->distribution >= BOUNDED_INTEGER ? TYPES_RANDOM_INTEGER : TYPES_FLOAT))
        return call_invalid(call, "%s cannot make values of type %s", call->kernel->op->name, dtype_name(dtype));
    Shape shape;
    TRY(call_random_shape(call, form->source, &shape));
    bool wide = dtype_size(dtype) == 8;
    Draw draw = {form->distribution, .out = call_output(call, 0, &shape), .wide = wide, .group_size = wide ? 2 : 4};
    if (!draw.out)
        return -1;
    if (form->distribution == BOUNDED_INTEGER)
        TRY(read_bounds(call, &draw));
    TRY(call_stream(call, form->source, form->source != SOURCE_VARIABLE, draw.out->count * STREAM_BLOCKS_PER_VALUE,
                    &draw.stream));
    bool normal = form->distribution == NORMAL || form->distribution == TRUNCATED_NORMAL;
    if (draw.out->gpu)
        gpu_draw(form->distribution, draw.stream, draw.out);
    else
        parallel_for((draw.out->count + draw.group_size - 1) / draw.group_size, normal ? 40 : 3, draw_groups, &draw);
    return 0;
}

#define DRAWS(distribution, source) \
    .variant = &(const Form){distribution, SOURCE_##source}, .cpu = draw_cpu, .gpu = GPU_CREATES
#define STATEFUL(distribution) "shape: T -> output: dtype", "T: index; " GENERATOR, DRAWS(distribution, ATTRIBUTES)
#define SEEDED(distribution) \
    "shape: T, seed: Tseed -> output: dtype", "dtype: type = float; T: index = int32; Tseed: index = int64", \
        DRAWS(distribution, SEED)
#define KEY_INPUTS "shape: Tshape, key: uint64, counter: uint64, alg: int32"
#define KEYED(distribution, type) \
    KEY_INPUTS " -> output: dtype", "Tshape: index = int32; dtype: type = " type, DRAWS(distribution, KEY)
#define IN_VARIABLE(distribution, bounds, type) \
    "resource: resource, algorithm: int64, shape: shape_dtype" bounds " -> output: dtype", \
        "shape_dtype: index = int64; dtype: type = " type, .flags = OP_WRITES | OP_STATEFUL, \
                                                           DRAWS(distribution, VARIABLE)

OP_TABLE({"RandomUniform", STATEFUL(UNIFORM)}, {"RandomStandardNormal", STATEFUL(NORMAL)},
         {"TruncatedNormal", STATEFUL(TRUNCATED_NORMAL)},
         {"RandomUniformInt", "shape: T, minval: Tout, maxval: Tout -> output: Tout",
          "T: index; Tout: index; " GENERATOR, DRAWS(BOUNDED_INTEGER, ATTRIBUTES)},

         {"StatelessRandomUniform", SEEDED(UNIFORM)}, {"StatelessRandomNormal", SEEDED(NORMAL)},
         {"StatelessTruncatedNormal", SEEDED(TRUNCATED_NORMAL)},
         {"StatelessRandomUniformInt", "shape: T, seed: Tseed, minval: dtype, maxval: dtype -> output: dtype",
          "dtype: index; T: index; Tseed: index = int64", DRAWS(BOUNDED_INTEGER, SEED)},
         {"StatelessRandomUniformFullInt", "shape: T, seed: Tseed -> output: dtype",
          "dtype: type = uint64; T: index = int32; Tseed: type = int64", DRAWS(FULL_INTEGER, SEED)},

         {"StatelessRandomUniformV2", KEYED(UNIFORM, "float")}, {"StatelessRandomNormalV2", KEYED(NORMAL, "float")},
         {"StatelessTruncatedNormalV2", KEYED(TRUNCATED_NORMAL, "float")},
         {"StatelessRandomUniformIntV2", KEY_INPUTS ", minval: dtype, maxval: dtype -> output: dtype",
          "Tshape: index = int32", DRAWS(BOUNDED_INTEGER, KEY)},
         {"StatelessRandomUniformFullIntV2", KEYED(FULL_INTEGER, "uint64")},

         {"StatefulUniform", IN_VARIABLE(UNIFORM, "", "float")},
         {"StatefulStandardNormalV2", IN_VARIABLE(NORMAL, "", "float")},
         {"StatefulTruncatedNormal", IN_VARIABLE(TRUNCATED_NORMAL, "", "float")},
         {"StatefulUniformInt", IN_VARIABLE(BOUNDED_INTEGER, ", minval: dtype, maxval: dtype", "int64")},
         {"StatefulUniformFullInt", IN_VARIABLE(FULL_INTEGER, "", "uint64")},
         {"NonDeterministicInts", "shape: shape_dtype -> output: dtype",
          "dtype: type = int64; shape_dtype: index = int64", .flags = OP_STATEFUL, DRAWS(FULL_INTEGER, ENTROPY)}, );
