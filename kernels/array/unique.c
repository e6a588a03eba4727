/* Ops that compare values with each other, on one hash set. NaN equals nothing, and -0 equals 0. */
#include "kernels/array/region.h"
#include "kernels/array/rows.h"

#define PREFETCH_AHEAD 16

/* Holds row numbers of `rows`. GLib's table cannot serve, as it aborts when a request makes it too large. */
typedef struct RowSet {
    const Tensor *rows;
    int64_t width;
    uint32_t *slots; /* A row's number plus one, or 0. */
    int bits;
    uint64_t multiplier;
} RowSet;

/* Random, so that no input is slow every time. */
static int multiplier_init(const OpNode *node, void *state, Status *status) {
    *(uint64_t *)state = (uint64_t)g_random_int() << 32 | g_random_int() | 1;
    return 0;
}

static int set_init(Call *call, RowSet *set, const Tensor *rows, int64_t count) {
    if (count > INT32_MAX)
        return call_invalid(call, "Cannot compare more than %d values", INT32_MAX);
    int bits = (int)g_bit_storage(count) + 1;
    *set = (RowSet){rows, count ? rows->count / count : 0, call_scratch(call, (size_t)1 << bits, sizeof(uint32_t)),
                    bits, *(uint64_t *)call->state};
    if (!set->slots)
        return -1;
    memset(set->slots, 0, sizeof(uint32_t) << bits);
    return 0;
}

static inline bool is_nan(DType dtype, uint64_t bits) {
    switch (dtype) {
    case DT_HALF: return (bits & 0x7fff) > 0x7c00;
    case DT_BFLOAT16: return (bits & 0x7fff) > 0x7f80;
    case DT_FLOAT: return (bits & 0x7fffffff) > 0x7f800000;
    case DT_DOUBLE: return (bits & INT64_MAX) > 0x7ff0000000000000;
    default: return false;
    }
}

static inline uint64_t mix(const RowSet *set, uint64_t hash, uint64_t bits) {
    hash = (hash ^ bits) * set->multiplier;
    return (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
}

static uint64_t mix_string(const RowSet *set, uint64_t hash, const String *string) {
    for (size_t i = 0; i < string_size(string); i += 8) {
        uint64_t word = 0;
        copy_item(&word, string->data + i, MIN(string->size - i, 8));
        hash = mix(set, hash, word);
    }
    return mix(set, hash, string_size(string) + 1);
}

static inline bool elements_equal(const Tensor *a, int64_t i, const Tensor *b, int64_t j) {
    if (a->dtype != DT_STRING)
        return element_bits(a, i) == element_bits(b, j);
    const String *left = tensor_object(a, i), *right = tensor_object(b, j);
    return string_size(left) == string_size(right) &&
           memcmp(string_data(left), string_data(right), string_size(left)) == 0;
}

/* The slot of the row that equals row `row` of `tensor`, or the free slot where it belongs. NULL if it has a NaN. */
static inline uint32_t *set_find(const RowSet *set, const Tensor *tensor, int64_t row) {
    int64_t width = set->width;
    uint64_t hash = 0;
    for (int64_t i = row * width; i < (row + 1) * width; i++) {
        if (is_nan(tensor->dtype, element_bits(tensor, i)))
            return NULL;
        hash = tensor->dtype == DT_STRING ? mix_string(set, hash, tensor_object(tensor, i))
                                          : mix(set, hash, element_bits(tensor, i));
    }
    for (size_t at = hash >> (64 - set->bits);; at = (at + 1) & (((size_t)1 << set->bits) - 1)) {
        int64_t held = (int64_t)set->slots[at] - 1, i = 0;
        while (held >= 0 && i < width && elements_equal(set->rows, held * width + i, tensor, row * width + i))
            i++;
        if (held < 0 || i == width)
            return &set->slots[at];
    }
}

/* The input with `axis` first. */
static Tensor *slices_as_rows(Tensor *input, int axis, Status *status) {
    if (axis == 0)
        return tensor_ref(input);
    const Shape *shape = &input->shape;
    Region region;
    region_init_as(
        &region, input,
        SHAPE(shape_product(shape, 0, axis), shape->dims[axis], shape_product(shape, axis + 1, shape->rank)));
    region_permute(&region, (int[]){1, 0, 2});
    Tensor *rows = tensor_new(input->dtype, SHAPE(input->count), status);
    if (rows)
        region_pack(rows, &region);
    return rows;
}

static int unique_axis(Call *call) {
    if (call->n_in > 1)
        TRY(tensor_check_rank(call->in[1], 1, "axis", call->status));
    if (call->n_in > 1 && call->in[1]->count > 0)
        return call_axis(call, 1, call->in[0]->shape.rank);
    return tensor_check_rank(call->in[0], 1, "x", call->status);
}

static int output_counts(Call *call, const Tensor *groups, int64_t distinct) {
    Tensor *counts = call_output(call, 2, SHAPE(distinct));
    if (!counts)
        return -1;
    tensor_fill(counts, NULL);
    for (int64_t i = 0; i < groups->count; i++)
        tensor_set_index(counts, tensor_index(groups, i), tensor_index(counts, tensor_index(groups, i)) + 1);
    return 0;
}

/* These two number the distinct rows in the order they appear, list the first of each, and return how many there are.
 */
static int64_t group_rows(Call *call, const Tensor *rows, Tensor *groups, int64_t *firsts) {
    RowSet set;
    TRY(set_init(call, &set, rows, groups->count));
    int64_t distinct = 0;
    for (int64_t i = 0; i < groups->count; i++) {
        uint32_t *slot = set_find(&set, rows, i);
        if (slot && *slot) {
            tensor_set_index(groups, i, tensor_index(groups, *slot - 1));
            continue;
        }
        if (slot)
            *slot = i + 1;
        tensor_set_index(groups, i, distinct);
        firsts[distinct++] = i;
    }
    return distinct;
}

/* Embedding look-ups send ids this way at every step. A slot holds a group's number, and is fetched ahead of time. */
static int64_t group_ids(Call *call, const Tensor *input, Tensor *groups, int64_t *firsts) {
    const Tensor ids = {.dtype = input->dtype, .count = input->count, .data = input->data}; /* Stays in registers. */
    RowSet set;
    TRY(set_init(call, &set, input, ids.count));
    int64_t *seen = call_scratch(call, ids.count, sizeof *seen), distinct = 0;
    if (!seen)
        return -1;
    for (int64_t i = 0; i < ids.count; i++) {
        int64_t id = tensor_index(&ids, i), later = tensor_index(&ids, MIN(i + PREFETCH_AHEAD, ids.count - 1));
        __builtin_prefetch(&set.slots[mix(&set, 0, later) >> (64 - set.bits)]);
        size_t at = mix(&set, 0, id) >> (64 - set.bits);
        while (set.slots[at] && seen[set.slots[at] - 1] != id)
            at = (at + 1) & (((size_t)1 << set.bits) - 1);
        if (!set.slots[at]) {
            seen[distinct] = id;
            firsts[distinct] = i;
            set.slots[at] = ++distinct;
        }
        tensor_set_index(groups, i, set.slots[at] - 1);
    }
    return distinct;
}

static int unique_cpu(Call *call) {
    int axis = unique_axis(call);
    TRY(axis);
    Shape shape = call->in[0]->shape;
    int64_t count = shape.dims[axis];
    _cleanup_(tensor_unrefp) Tensor *rows = slices_as_rows(call->in[0], axis, call->status);
    Tensor *groups = rows ? call_output(call, 1, SHAPE(count)) : NULL;
    int64_t *firsts = groups ? call_scratch(call, count, sizeof *firsts) : NULL;
    if (!firsts)
        return -1;
    bool are_ids = dtype_in(rows->dtype, TYPES_INDEX) && rows->count == count;
    int64_t distinct = (are_ids ? group_ids : group_rows)(call, rows, groups, firsts);
    TRY(distinct);
    shape.dims[axis] = distinct;
    if (!call_output(call, 0, &shape))
        return -1;
    rows_gather_blocks(call->out[0], call->in[0],
                       &(Rows){firsts, distinct, shape_product(&shape, axis + 1, shape.rank)}, 1,
                       shape_product(&shape, 0, axis), count);
    return call->n_out > 2 ? output_counts(call, groups, distinct) : 0;
}

static int list_diff_cpu(Call *call) {
    const Tensor *values = call->in[0], *excluded = call->in[1];
    TRY(tensor_check_rank(values, 1, "x", call->status));
    TRY(tensor_check_rank(excluded, 1, "y", call->status));
    RowSet set;
    TRY(set_init(call, &set, excluded, excluded->count));
    for (int64_t i = 0; i < excluded->count; i++) {
        uint32_t *slot = set_find(&set, excluded, i);
        if (slot)
            *slot = i + 1;
    }
    int64_t *kept = call_scratch(call, values->count, sizeof *kept), count = 0;
    if (!kept)
        return -1;
    for (int64_t i = 0; i < values->count; i++) {
        const uint32_t *slot = set_find(&set, values, i);
        if (!slot || !*slot)
            kept[count++] = i;
    }
    if (!call_output(call, 0, SHAPE(count)) || !call_output(call, 1, SHAPE(count)))
        return -1;
    rows_gather(call->out[0], values, &(Rows){kept, count, 1});
    for (int64_t i = 0; i < count; i++)
        tensor_set_index(call->out[1], i, kept[i]);
    return 0;
}

#define COMPARES \
    "out_idx: index = int32", .types = TYPES_REAL | TYPE(DT_BOOL) | TYPE(DT_STRING), OP_STATE(uint64_t, multiplier_init)

OP_TABLE({"Unique", "x: T -> y: T, idx: out_idx", COMPARES, .cpu = unique_cpu},
         {"UniqueV2", "x: T, axis: Taxis -> y: T, idx: out_idx", "Taxis: index = int64; " COMPARES, .cpu = unique_cpu},
         {"UniqueWithCounts", "x: T -> y: T, idx: out_idx, count: out_idx", COMPARES, .cpu = unique_cpu},
         {"UniqueWithCountsV2", "x: T, axis: Taxis -> y: T, idx: out_idx, count: out_idx",
          "Taxis: index = int64; " COMPARES, .cpu = unique_cpu},
         {"ListDiff", "x: T, y: T -> out: T, idx: out_idx", COMPARES, .cpu = list_diff_cpu}, );
