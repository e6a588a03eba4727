/* Where an index goes in a random permutation that is never built: it is enciphered with Simon (Beaulieu and others,
 * 2013) until the result is in range. */
#include <math.h>

#include "kernels/array/access.h"
#include "kernels/io/file-op.h"

#define MAX_ROUNDS 64
#define KEY_WORDS 3

typedef struct Simon {
    int bits; /* In half a block. */
    uint64_t mask, keys[MAX_ROUNDS];
} Simon;

static uint64_t rotate_left(const Simon *simon, uint64_t word, int by) {
    return (word << by | word >> (simon->bits - by)) & simon->mask;
}

static uint64_t encipher(const Simon *simon, int rounds, uint64_t block) {
    uint64_t halves[] = {block >> simon->bits & simon->mask, block & simon->mask};
    for (int i = 0; i < rounds; i++) {
        uint64_t other = halves[1 - i % 2];
        halves[i % 2] ^= (rotate_left(simon, other, 1) & rotate_left(simon, other, 8)) ^ rotate_left(simon, other, 2) ^
                         simon->keys[i];
    }
    return halves[0] << simon->bits | halves[1];
}

static uint64_t shuffle_index(uint64_t index, uint64_t last, const Tensor *seeds, int64_t seed_offset, int rounds) {
    if (last == 0)
        return 0;
    Simon simon = {MAX(((int)ceil(log2((double)last)) + 1) / 2, 8)};
    simon.mask = ((uint64_t)1 << simon.bits) - 1;
    uint64_t *keys = simon.keys, sequence = 0x7369f885192c0ef5 & simon.mask;
    for (int i = 0; i < KEY_WORDS; i++)
        keys[i] = element_bits(seeds, seed_offset + i) & simon.mask;
    for (int i = KEY_WORDS; i < rounds; i++, sequence >>= 1)
        keys[i] = (simon.mask - 3) ^ (sequence & 1) ^ keys[i - 3] ^ rotate_left(&simon, keys[i - 1], simon.bits - 3) ^
                  rotate_left(&simon, keys[i - 1], simon.bits - 4);
    do
        index = encipher(&simon, rounds, index);
    while (index > last);
    return index;
}

static int shuffle_init(const OpNode *node, void *state, Status *status) {
    int64_t rounds = *(int64_t *)state = attr_int(node, "rounds");
    if (rounds < 4 || rounds > MAX_ROUNDS || rounds % 2)
        return status_invalid(status, "rounds must be an even number from 4 to %d, not %" PRId64, MAX_ROUNDS, rounds);
    return 0;
}

static int shuffle_cpu(Call *call) {
    const Tensor *indices = call->in[0], *seeds = call->in[1], *lasts = call->in[2];
    int64_t count = MAX(MAX(indices->count, lasts->count), seeds->count / KEY_WORDS);
    bool own_index = indices->shape.rank > 0, own_seed = seeds->shape.rank > 1, own_last = lasts->shape.rank > 0;
    TRY(check_integers(seeds, "seed", call->status));
    TRY(check_shape(indices, own_index ? SHAPE(count) : SHAPE(), "index", call->status));
    TRY(check_shape(seeds, own_seed ? SHAPE(count, KEY_WORDS) : SHAPE(KEY_WORDS), "seed", call->status));
    TRY(check_shape(lasts, own_last ? SHAPE(count) : SHAPE(), "max_index", call->status));
    Tensor *out = call_output(call, 0, own_index || own_seed || own_last ? SHAPE(count) : SHAPE());
    for (int64_t i = 0; out && i < count; i++) {
        uint64_t index = element_integer(indices, own_index * i), last = element_integer(lasts, own_last * i);
        if (index > last || (out->dtype != DT_UINT64 && last > INT64_MAX))
            return call_invalid(
                call, "index must be >= 0 and max_index must be >= index, but they are %" PRId64 " and %" PRId64,
                (int64_t)index, (int64_t)last);
        TRY(call_check_wanted(call));
        index = shuffle_index(index, last, seeds, own_seed * i * KEY_WORDS, (int)*(int64_t *)call->state);
        copy_item(element_at(out, i), &index, dtype_size(out->dtype));
    }
    return out ? 0 : -1;
}

OP_TABLE({"RandomIndexShuffle", "index: dtype, seed: Tseed, max_index: dtype -> output: dtype", "rounds: int = 4",
          TYPES_INDEX | TYPE(DT_UINT32) | TYPE(DT_UINT64), OP_SLOW, OP_STATE(int64_t, shuffle_init),
          .cpu = shuffle_cpu});
