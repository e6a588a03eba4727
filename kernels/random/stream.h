/* Philox4x32-10, used as TensorFlow uses it, so that a seed gives the same numbers. */
#pragma once

#include "kernels/isa.h"
#include "kernels/kernel.h"
#include "kernels/random/values.h"

/* A position in a sequence of blocks of four random words. */
typedef struct Stream {
    unsigned __int128 counter;
    uint64_t key;
} Stream;

static inline Stream stream_skip(Stream stream, uint64_t blocks) {
    return (Stream){stream.counter + blocks, stream.key};
}

typedef struct StreamLoops {
    /* Block i is the one `i * stride` on from the stream's position. */
    void (*blocks)(Stream stream, uint32_t stride, uint32_t *words, int64_t count);
    /* Makes floats in [0, 1) from the low `bits` bits of each word. */
    void (*uniform_floats)(const uint32_t *words, int bits, float *values, int64_t count);
} StreamLoops;

ISA_DECLARE(StreamLoops, stream_loops);

/* How many bits of a word make a uniform value of a type narrower than double. */
static inline int uniform_bits(DType dtype) {
    return dtype == DT_HALF ? 10 : dtype == DT_BFLOAT16 ? 7 : 23;
}

/* Where an op's numbers come from. */
typedef enum Source {
    SOURCE_ATTRIBUTES, /* `seed` and `seed2`; the state is a Generator. */
    SOURCE_SEED,       /* One input. */
    SOURCE_KEY,        /* Three inputs: key, counter and algorithm. */
    SOURCE_VARIABLE,   /* The first two inputs: the variable of a tf.random.Generator, and the algorithm. */
    SOURCE_ENTROPY,    /* None. Each call starts anew. */
} Source;

typedef struct Generator {
    Stream start;
    _Atomic uint64_t used;
} Generator;

int generator_init(const OpNode *node, void *state, Status *status);
#define SEEDS "seed: int = 0; seed2: int = 0"
#define GENERATOR SEEDS, .flags = OP_STATEFUL, OP_STATE(Generator, generator_init)

/* The shape of an op's result is its first input, or follows those of a SOURCE_VARIABLE. */
static inline int call_random_shape(Call *call, Source source, Shape *ret) {
    return tensor_to_shape(call->in[source == SOURCE_VARIABLE ? 2 : 0], ret, call->status);
}

/* The source's inputs start at `input`. A generator or variable moves on by `blocks`. */
int call_stream(Call *call, Source source, int input, uint64_t blocks, Stream *ret);
