/* Turning seeds into streams, and the ops that hand streams to a graph. */
#include "kernels/random/stream.h"

#include "kernels/array/access.h"
#include "kernels/state/variable.h"

enum { ALGORITHM_PHILOX = 1, ALGORITHM_THREEFRY, ALGORITHM_ANY };

/* What a pair of seeds is scrambled with. */
#define SEED_KEY 0x02461e293ec8f720

static unsigned __int128 join_halves(uint64_t low, uint64_t high) {
    return (unsigned __int128)high << 64 | low;
}

static uint64_t random_seed(void) {
    return (uint64_t)g_random_int() << 32 | g_random_int();
}

int generator_init(const OpNode *node, void *state, Status *status) {
    uint64_t seed = attr_int(node, "seed"), seed2 = attr_int(node, "seed2");
    bool seeded = seed || seed2;
    ((Generator *)state)->start =
        (Stream){join_halves(0, seeded ? seed2 : random_seed()), seeded ? seed : random_seed()};
    return 0;
}

static int stream_from_seed(const Tensor *seed, Stream *ret, Status *status) {
    if (!dtype_in(seed->dtype, TYPES_INDEX))
        return status_invalid(status, "seed must be int32 or int64, not %s", dtype_name(seed->dtype));
    TRY(check_shape(seed, SHAPE(2), "seed", status));
    uint32_t words[4];
    ISA_PICK(stream_loops)
        .blocks((Stream){join_halves(tensor_index(seed, 0), tensor_index(seed, 1)), SEED_KEY}, 1, words, 1);
    *ret = (Stream){join_halves(0, (uint64_t)words[3] << 32 | words[2]), (uint64_t)words[1] << 32 | words[0]};
    return 0;
}

static int check_algorithm(const Tensor *algorithm, StatusCode threefry_code, Status *status) {
    TRY(tensor_check_rank(algorithm, 0, "alg", status));
    int64_t id = tensor_index(algorithm, 0);
    if (id != ALGORITHM_PHILOX && id != ALGORITHM_ANY)
        return status_set(status, id == ALGORITHM_THREEFRY ? threefry_code : STATUS_INVALID_ARGUMENT,
                          "Unsupported algorithm id: %" PRId64 "; there is only Philox, which is 1", id);
    return 0;
}

static int stream_from_key(Tensor *const *in, Stream *ret, Status *status) {
    TRY(check_algorithm(in[2], STATUS_INVALID_ARGUMENT, status));
    TRY(check_shape(in[0], SHAPE(1), "key", status));
    if (in[1]->shape.rank != 1 || in[1]->count < 2)
        return status_invalid(status, "counter must be a vector of 2, but has shape %s", SHAPE_TEXT(&in[1]->shape));
    const uint64_t *counter = in[1]->data;
    *ret = (Stream){join_halves(counter[0], counter[1]), *(uint64_t *)in[0]->data};
    return 0;
}

/* The variable holds the two halves of the counter, and then the key. */
static int stream_from_variable(Call *call, uint64_t blocks, Stream *ret) {
    TRY(check_algorithm(call->in[1], STATUS_UNIMPLEMENTED, call->status));
    VARIABLE_ACCESS(access);
    TRY(variable_update(call, 1, DT_INT64, &access));
    const Tensor *variable = access.values[0];
    if (variable->shape.rank != 1 || variable->count < 3)
        return call_invalid(call, "For Philox the size of state must be at least 3, in a vector, but its shape is %s",
                            SHAPE_TEXT(&variable->shape));
    uint64_t *state = variable->data;
    *ret = (Stream){join_halves(state[0], state[1]), state[2]};
    state[0] = (uint64_t)(ret->counter + blocks);
    state[1] = (uint64_t)((ret->counter + blocks) >> 64);
    return 0;
}

int call_stream(Call *call, Source source, int input, uint64_t blocks, Stream *ret) {
    if (source == SOURCE_VARIABLE)
        return stream_from_variable(call, blocks, ret);
    if (source == SOURCE_ENTROPY) {
        *ret = (Stream){join_halves(random_seed(), random_seed()), random_seed()};
        return 0;
    }
    if (source == SOURCE_SEED)
        return stream_from_seed(call->in[input], ret, call->status);
    if (source == SOURCE_KEY)
        return stream_from_key(call->in + input, ret, call->status);
    Generator *generator = call->state;
    *ret = stream_skip(generator->start, atomic_fetch_add_explicit(&generator->used, blocks, memory_order_relaxed));
    return 0;
}

static int output_values(Call *call, int index, const Shape *shape, const void *values) {
    Tensor *out = call_output(call, index, shape);
    if (!out)
        return -1;
    memcpy(out->data, values, tensor_bytes(out));
    return 0;
}

static int get_algorithm_cpu(Call *call) {
    return output_values(call, call->n_out - 1, SHAPE(), &(int32_t){ALGORITHM_PHILOX});
}

static int get_key_counter_cpu(Call *call) {
    Stream stream;
    TRY(stream_from_seed(call->in[0], &stream, call->status));
    TRY(output_values(call, 0, SHAPE(1), &stream.key));
    TRY(output_values(call, 1, SHAPE(2), ((uint64_t[]){stream.counter, stream.counter >> 64})));
    return call->n_out > 2 ? get_algorithm_cpu(call) : 0;
}

static int skip_cpu(Call *call) {
    Stream stream;
    TRY(tensor_check_rank(call->in[2], 0, "delta", call->status));
    TRY(stream_from_variable(call, element_bits(call->in[2], 0) * STREAM_BLOCKS_PER_VALUE, &stream));
    return call->n_out
               ? output_values(call, 0, SHAPE(3), (uint64_t[]){stream.counter, stream.counter >> 64, stream.key})
               : 0;
}

OP_TABLE({"StatelessRandomGetKeyCounter", "seed: Tseed -> key: uint64, counter: uint64", "Tseed: index = int64",
          .cpu = get_key_counter_cpu},
         {"StatelessRandomGetKeyCounterAlg", "seed: Tseed -> key: uint64, counter: uint64, alg: int32",
          "Tseed: index = int64", .cpu = get_key_counter_cpu},
         {"StatelessRandomGetAlg", "-> alg: int32", .flags = OP_STATEFUL, .cpu = get_algorithm_cpu},
         {"RngReadAndSkip", "resource: resource, alg: int32, delta: uint64 -> value: int64",
          .flags = OP_WRITES | OP_STATEFUL, .cpu = skip_cpu},
         {"RngSkip", "resource: resource, algorithm: int64, delta: int64 ->", .flags = OP_WRITES | OP_STATEFUL,
          .cpu = skip_cpu}, );
