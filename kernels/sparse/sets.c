/* The ops that see the last dimension of a tensor as a set, or as a sequence. */
#include <stdlib.h>

#include "kernels/collections/arithmetic.h"
#include "kernels/io/file-op.h"
#include "kernels/sparse/groups.h"
#include "kernels/sparse/sparse.h"

typedef enum SetOperation { A_MINUS_B, B_MINUS_A, INTERSECTION, UNION } SetOperation;

typedef struct SetOp {
    SetOperation operation;
    bool validate, normalize;
} SetOp;

static int set_init(const OpNode *node, void *state, Status *status) {
    SetOp *op = state;
    op->validate = attr_declared(node, "validate_indices") && attr_bool(node, "validate_indices");
    op->normalize = attr_declared(node, "normalize") && attr_bool(node, "normalize");
    if (!attr_declared(node, "set_operation"))
        return 0;
    int operation = attr_choice(node, "set_operation", "a-b|b-a|intersection|union", status);
    op->operation = operation;
    return MIN(operation, 0);
}

/* A dense tensor is read as a Sparse without indices. */
static int read_operand(Call *call, int index, bool dense, Sparse *ret) {
    Tensor *first = call->in[index];
    if (dense)
        *ret = (Sparse){first->count, NULL, first, first->shape};
    else
        TRY(sparse_read(call, call->in + index, ret));
    if (ret->shape.rank < 2)
        return call_invalid(call, "Each input needs rank >= 2, but one has shape %s", SHAPE_TEXT(&ret->shape));
    if (dense)
        return 0;
    return (((SetOp *)call->state)->validate ? sparse_check_canonical : sparse_check_bounds)(ret, call->status);
}

typedef struct Word {
    const String *string;
    int64_t *key;
} Word;

static int compare_words(const void *first, const void *second) {
    const String *a = ((const Word *)first)->string, *b = ((const Word *)second)->string;
    int order = memcmp(string_data(a), string_data(b), MIN(string_size(a), string_size(b)));
    return order ?: (string_size(a) > string_size(b)) - (string_size(a) < string_size(b));
}

/* The entries of `a` and then of `b`, with a number for the value in place of the last coordinate. The numbers are
 * equal where the values are, and for integers and strings they sort as those do. */
static int64_t *keyed_rows(Call *call, const Sparse *a, const Sparse *b) {
    int rank = a->shape.rank;
    int64_t count = a->count + b->count, *rows = call_scratch(call, count, rank * sizeof *rows);
    bool strings = a->values->dtype == DT_STRING;
    Word *words = rows ? call_scratch(call, strings ? count : 0, sizeof *words) : NULL;
    if (!words)
        return NULL;
    for (int64_t i = 0; i < count; i++) {
        const Sparse *owner = i < a->count ? a : b;
        int64_t entry = i < a->count ? i : i - a->count, *row = rows + i * rank;
        if (owner->indices)
            copy_coordinates(row, sparse_entry(owner, entry), rank);
        else
            for (int64_t axis = rank - 1, rest = entry; axis >= 0; rest /= owner->shape.dims[axis--])
                row[axis] = rest % owner->shape.dims[axis];
        if (strings)
            words[i] = (Word){tensor_object(owner->values, entry), row + rank - 1};
        else
            row[rank - 1] = element_integer(owner->values, entry);
    }
    if (strings)
        qsort(words, count, sizeof *words, compare_words);
    for (int64_t i = 0; strings && i < count; i++)
        *words[i].key = i > 0 && compare_words(&words[i - 1], &words[i]) == 0 ? *words[i - 1].key : i;
    return rows;
}

static int64_t flat_position(const int64_t *coordinates, const Shape *shape) {
    int64_t position = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        position = position * shape->dims[axis] + coordinates[axis];
    return position;
}

static int size_cpu(Call *call) {
    Sparse set;
    Groups members;
    TRY(read_operand(call, 0, false, &set));
    Shape shape = set.shape;
    int rank = shape.rank--;
    const int64_t *rows = keyed_rows(call, &set, &(Sparse){0});
    if (!rows || !(call->out[0] = tensor_zeros(DT_INT32, &shape, call->status)))
        return -1;
    TRY(group_rows(call, rows, set.count, rank, rank, &members));
    for (int64_t i = 0; i < members.count; i++)
        ((int32_t *)call->out[0]->data)[flat_position(rows + members.order[members.starts[i]] * rank, &shape)]++;
    return 0;
}

static bool is_kept(SetOperation operation, bool in_a, bool in_b) {
    return operation == A_MINUS_B ? !in_b : operation == B_MINUS_A ? !in_a : operation == UNION || (in_a && in_b);
}

static int operation_cpu(Call *call) {
    Sparse a, b;
    bool a_dense = call->n_in < 6, b_dense = call->n_in == 2;
    TRY(read_operand(call, 0, a_dense, &a));
    TRY(read_operand(call, a_dense ? 1 : 3, b_dense, &b));
    int rank = a.shape.rank;
    if (b.shape.rank != rank || compare_coordinates(a.shape.dims, b.shape.dims, rank - 1) != 0)
        return call_invalid(call, "Mismatched shapes: %s and %s may differ only in the last dimension",
                            SHAPE_TEXT(&a.shape), SHAPE_TEXT(&b.shape));
    Groups members;
    const int64_t *rows = keyed_rows(call, &a, &b);
    int64_t *kept = rows ? call_scratch(call, a.count + b.count, sizeof *kept) : NULL, count = 0;
    if (!kept)
        return -1;
    TRY(group_rows(call, rows, a.count + b.count, rank, rank, &members));
    for (int64_t i = 0; i < members.count; i++) {
        int64_t first = members.order[members.starts[i]], last = members.order[members.starts[i + 1] - 1];
        if (is_kept(((SetOp *)call->state)->operation, first < a.count, last >= a.count))
            kept[count++] = first;
    }
    int64_t *entry = call_output_indices(call, 0, count, rank), longest = 0;
    if (!entry || !call_output(call, 1, SHAPE(count)))
        return -1;
    for (int64_t i = 0; i < count; i++, entry += rank) {
        copy_coordinates(entry, rows + kept[i] * rank, rank - 1);
        entry[rank - 1] = i > 0 && compare_coordinates(entry - rank, entry, rank - 1) == 0 ? entry[-1] + 1 : 0;
        longest = MAX(longest, entry[rank - 1] + 1);
        const char *value = kept[i] < a.count ? element_at(a.values, kept[i]) : element_at(b.values, kept[i] - a.count);
        copy_item(element_at(call->out[1], i), value, dtype_size(a.values->dtype));
    }
    a.shape.dims[rank - 1] = longest;
    return call_output_dense_shape(call, 2, &a.shape);
}

/* A run of keyed rows with the same leading coordinates. */
typedef struct Sequence {
    const int64_t *rows;
    int64_t length;
} Sequence;

static Sequence take_sequence(const int64_t **next, const int64_t *end, const int64_t *place, int rank) {
    Sequence sequence = {*next};
    for (; *next < end && compare_coordinates(*next, place, rank - 1) == 0; *next += rank)
        sequence.length++;
    return sequence;
}

static int64_t levenshtein(Call *call, Sequence a, Sequence b, int rank, int64_t *costs) {
    for (int64_t j = 0; j <= b.length; j++)
        costs[j] = j;
    for (int64_t i = 1; i <= a.length; i++) {
        if (i % 256 == 0)
            TRY(call_check_wanted(call));
        int64_t diagonal = costs[0]++, key = a.rows[i * rank - 1];
        for (int64_t j = 1; j <= b.length; j++) {
            int64_t replace = diagonal + (key != b.rows[j * rank - 1]);
            diagonal = costs[j];
            costs[j] = MIN(MIN(replace, diagonal + 1), costs[j - 1] + 1);
        }
    }
    return costs[b.length];
}

static int edit_distance_cpu(Call *call) {
    Sparse guess, truth;
    TRY(read_operand(call, 0, false, &guess));
    TRY(read_operand(call, 3, false, &truth));
    int rank = truth.shape.rank;
    Shape shape = {rank - 1};
    for (int axis = 0; axis < MIN(rank, guess.shape.rank); axis++)
        shape.dims[axis] = MAX(guess.shape.dims[axis], truth.shape.dims[axis]);
    if (guess.shape.rank != rank || shape_count(&shape, call->status) <= 0)
        return call_invalid(call, "The hypothesis and truth need matching ranks and some sequences, unlike %s and %s",
                            SHAPE_TEXT(&guess.shape), SHAPE_TEXT(&truth.shape));
    const int64_t *a = keyed_rows(call, &guess, &truth);
    int64_t *costs = a ? call_scratch(call, truth.count + 1, sizeof *costs) : NULL;
    if (!costs || !(call->out[0] = tensor_zeros(DT_FLOAT, &shape, call->status)))
        return -1;
    const int64_t *a_end = a + guess.count * rank, *b = a_end, *b_end = b + truth.count * rank;
    while (a < a_end || b < b_end) {
        const int64_t *place = b == b_end || (a < a_end && compare_coordinates(a, b, rank - 1) < 0) ? a : b;
        Sequence guessed = take_sequence(&a, a_end, place, rank), wanted = take_sequence(&b, b_end, place, rank);
        int64_t distance = levenshtein(call, guessed, wanted, rank, costs);
        TRY(distance);
        ((float *)call->out[0]->data)[flat_position(place, &shape)] =
            (float)distance / (((SetOp *)call->state)->normalize ? (float)wanted.length : 1);
    }
    return 0;
}

/* clang-format off */
#define SPARSE(name) name "_indices: int64, " name "_values: T, " name "_shape: int64"
#define MEMBERS TYPES_SIGNED | TYPE(DT_UINT8) | TYPE(DT_UINT16) | TYPE(DT_STRING), OP_STATE(SetOp, set_init)
#define OPERATION " -> " SPARSE("result"), "set_operation: string; validate_indices: bool = true", MEMBERS, \
    .cpu = operation_cpu

OP_TABLE(
    {"SetSize", SPARSE("set") " -> size: int32", "validate_indices: bool = true", MEMBERS, .cpu = size_cpu},
    {"DenseToDenseSetOperation", "set1: T, set2: T" OPERATION},
    {"DenseToSparseSetOperation", "set1: T, " SPARSE("set2") OPERATION},
    {"SparseToSparseSetOperation", SPARSE("set1") ", " SPARSE("set2") OPERATION},
    {"EditDistance", SPARSE("hypothesis") ", " SPARSE("truth") " -> output: float", "normalize: bool = true",
     TYPES_REAL | TYPE(DT_BOOL) | TYPE(DT_STRING), OP_SLOW, OP_STATE(SetOp, set_init), .cpu = edit_distance_cpu},
);
/* clang-format on */
