/* Feature crosses: for each row of a batch, every combination of one value from each column, joined or hashed. */
#include "kernels/parallel.h"
#include "kernels/ragged/ragged.h"
#include "kernels/strings/buffer.h"
#include "kernels/strings/hash.h"

#define DEFAULT_SEPARATOR "_X_"
#define UNKNOWN_ROWS (-1)

typedef struct Column {
    Tensor *values;
    const int64_t *splits; /* NULL if it is dense. */
    bool is_sparse;
    uint64_t *hashes;
} Column;

typedef struct Cross {
    Call *call;
    Column *columns;
    int count;
    int64_t rows;
    Span separator;
    uint64_t buckets;
    const uint64_t *start; /* The hash that the first column's is added to, if any. */
    const uint64_t *salt;  /* For a keyed hash. */
    int64_t *splits;
    Tensor *values, *indices;
} Cross;

typedef struct CrossSpec {
    int sparse, ragged;
    char *order; /* A letter for each column: ragged, sparse or dense. */
    uint64_t buckets, hash_key;
} CrossSpec;

static int cross_init(const OpNode *node, void *state, Status *status) {
    CrossSpec *spec = state;
    bool is_ragged = attr_declared(node, "input_order");
    spec->sparse = (int)attr_int(node, is_ragged ? "Nsparse" : "N");
    spec->ragged = is_ragged ? (int)attr_list(node, "ragged_values_types")->n_type : 0;
    if (attr_list(node, is_ragged ? "sparse_values_types" : "sparse_types")->n_type != (size_t)spec->sparse)
        return status_invalid(status, "The sparse indices and values must have the same length");
    if (is_ragged && attr_list(node, "ragged_splits_types")->n_type != (size_t)spec->ragged)
        return status_invalid(status, "The ragged values and splits must have the same length");
    if (!dtype_in(node->output_types[!is_ragged], TYPE(DT_INT64) | TYPE(DT_STRING)))
        return status_invalid(status, "A cross must be int64 or string");
    if (attr_declared(node, "hash_key")) {
        spec->buckets = MAX(attr_int(node, "num_buckets"), 0);
        spec->hash_key = attr_int(node, "hash_key");
    }
    int counts[] = {spec->ragged, spec->sparse, (int)attr_list(node, "dense_types")->n_type};
    if (!is_ragged) {
        spec->order = memset(g_strnfill(counts[1] + counts[2], 'D'), 'S', counts[1]);
        return 0;
    }
    spec->order = attr_string(node, "input_order");
    for (const char *kinds = "RSD", *letter = spec->order; *letter; letter++) {
        const char *kind = strchr(kinds, *letter);
        if (!kind)
            return status_invalid(status, "input_order can hold only R, S and D");
        counts[kind - kinds]--;
    }
    return counts[0] || counts[1] || counts[2] ? status_invalid(status, "input_order does not match the inputs") : 0;
}

static void cross_destroy(void *state) {
    g_free(((CrossSpec *)state)->order);
}

static int set_rows(Cross *cross, int64_t rows) {
    if (rows < 0)
        return call_invalid(cross->call, "The batch size cannot be negative");
    if (cross->rows != UNKNOWN_ROWS && rows != cross->rows)
        return call_invalid(cross->call,
                            "Expected batch size %" PRId64 ", got %" PRId64
                            ": inputs must all have the same batch dimension size",
                            cross->rows, rows);
    cross->rows = rows;
    return 0;
}

static int read_sparse(Cross *cross, const Tensor *indices, Tensor *values, const Tensor *shape, Column *ret) {
    Status *status = cross->call->status;
    if (indices->shape.rank != 2)
        return status_invalid(status, "Input indices should be a matrix, not %s", SHAPE_TEXT(&indices->shape));
    if (indices->shape.dims[1] != 2)
        return status_invalid(status, "Expected D2 of index to be 2: a cross only supports inputs with rank=2");
    if (!shape_equal(&values->shape, SHAPE(indices->shape.dims[0])))
        return status_invalid(status, "Input values should be a vector with one for each index, not %s",
                              SHAPE_TEXT(&values->shape));
    if (!shape_equal(&shape->shape, SHAPE(2)))
        return status_invalid(status, "Input shapes should be a vector of 2, not %s", SHAPE_TEXT(&shape->shape));
    TRY(set_rows(cross, tensor_index(shape, 0)));
    int64_t *splits = call_scratch(cross->call, (size_t)cross->rows + 1, sizeof *splits), at = 0;
    if (!splits)
        return -1;
    for (int64_t row = 0; row < cross->rows; row++)
        for (splits[row] = at; at < values->count && tensor_index(indices, 2 * at) == row;)
            at++;
    if ((splits[cross->rows] = at) < values->count)
        return status_invalid(status, "Index %" PRId64 " is out of order or of range; use tf.sparse.reorder", at);
    *ret = (Column){values, splits, true};
    return 0;
}

static int read_columns(Cross *cross) {
    Call *call = cross->call;
    const CrossSpec *spec = call->state;
    cross->count = (int)strlen(spec->order);
    if (!(cross->columns = call_scratch(call, cross->count, sizeof(Column))))
        return -1;
    Tensor **ragged = call->in, **sparse = ragged + 2 * spec->ragged, **dense = sparse + 3 * spec->sparse;
    for (int i = 0; i < cross->count; i++) {
        Column *column = &cross->columns[i];
        if (spec->order[i] == 'S') {
            TRY(read_sparse(cross, sparse[0], sparse[spec->sparse], sparse[2 * spec->sparse], column));
            sparse++;
        } else if (spec->order[i] == 'D') {
            *column = (Column){*dense++};
            if (column->values->shape.rank != 2)
                return call_invalid(call, "Dense inputs should be a matrix: a cross only supports inputs with rank=2");
            TRY(set_rows(cross, column->values->shape.dims[0]));
        } else {
            Tensor *splits = ragged[spec->ragged];
            *column = (Column){*ragged++};
            if (column->values->shape.rank != 1 || !dtype_in(splits->dtype, TYPES_INDEX))
                return call_invalid(call, "tf.ragged.cross only supports inputs with rank=2, and integer splits");
            if (!(column->splits = ragged_read_splits(call, splits, column->values->count, SPLITS_COVER_ALL)))
                return status_prefix(call->status, "Invalid ragged splits");
            TRY(set_rows(cross, splits->count - 1));
        }
        if (!dtype_in(column->values->dtype, TYPE(DT_INT64) | TYPE(DT_STRING)))
            return call_invalid(call, "Only int64 and string can be crossed, not %s",
                                dtype_name(column->values->dtype));
    }
    cross->rows = MAX(cross->rows, 0);
    return 0;
}

static inline RowRange column_row(const Column *column, int64_t row) {
    if (column->splits)
        return (RowRange){column->splits[row], column->splits[row + 1]};
    return (RowRange){row * column->values->shape.dims[1], (row + 1) * column->values->shape.dims[1]};
}

/* Returns the most that a row has. */
static int64_t count_combinations(Cross *cross) {
    if (!(cross->splits = call_scratch(cross->call, (size_t)cross->rows + 1, sizeof(int64_t))))
        return -1;
    int64_t widest = cross->splits[0] = 0;
    for (int64_t row = 0; row < cross->rows; row++) {
        int64_t product = 1;
        for (int i = 0; i < cross->count; i++) {
            RowRange range = column_row(&cross->columns[i], row);
            if (__builtin_mul_overflow(product, range.end - range.begin, &product))
                product = INT64_MAX;
        }
        if (product == INT64_MAX || __builtin_add_overflow(cross->splits[row], product, &cross->splits[row + 1]))
            return call_invalid(cross->call, "The cross has too many combinations to count");
        widest = MAX(widest, product);
    }
    return widest;
}

static uint64_t hash_value(const Cross *cross, const Column *column, int64_t index) {
    const Tensor *values = column->values;
    if (values->dtype == DT_INT64 && (cross->start || !(column->is_sparse || cross->salt)))
        return tensor_index(values, index);
    /* TensorFlow hashes only the lower half of an integer, and trained models depend on the result. */
    Span bytes = values->dtype == DT_STRING ? tensor_span(values, index) : (Span){element_at(values, index), 4};
    return cross->salt ? hash_keyed(cross->salt, bytes.data, bytes.size) : hash_fingerprint(bytes.data, bytes.size);
}

/* Extends the combinations column by column, in place from the back, so that each prefix is hashed once. */
static void hash_row(const Cross *cross, int64_t row) {
    uint64_t *out = (uint64_t *)cross->values->data + cross->splits[row];
    int64_t made = 1;
    out[0] = cross->start ? *cross->start : 0;
    for (int i = 0; i < cross->count; i++) {
        const Column *column = &cross->columns[i];
        RowRange range = column_row(column, row);
        int64_t size = range.end - range.begin;
        uint64_t *hashes = column->hashes + range.begin;
        for (int64_t j = 0; j < size; j++)
            hashes[j] = hash_value(cross, column, range.begin + j);
        for (int64_t prefix = made; prefix-- > 0;)
            for (int64_t j = size; j-- > 0;)
                out[prefix * size + j] = i > 0 || cross->start ? hash_concatenate(out[prefix], hashes[j]) : hashes[j];
        made *= size;
    }
    for (int64_t i = 0; i < made; i++)
        out[i] %= cross->buckets ?: INT64_MAX;
}

static void fill_rows(void *context, int64_t begin, int64_t end) {
    const Cross *cross = context;
    for (int64_t row = begin; row < end; row++) {
        int64_t first = cross->splits[row], count = cross->splits[row + 1] - first;
        if (count > 0 && cross->values->dtype == DT_INT64)
            hash_row(cross, row);
        for (int64_t i = 0; cross->indices && i < count; i++)
            memcpy(element_at(cross->indices, 2 * (first + i)), (int64_t[]){row, i}, 2 * sizeof(int64_t));
    }
}

static int join_rows(const Cross *cross) {
    int64_t *picks = call_scratch(cross->call, cross->count, sizeof *picks);
    if (!picks)
        return -1;
    BUFFER(text, cross->call->status);
    for (int64_t row = 0; row < cross->rows; row++) {
        for (int i = 0; i < cross->count; i++)
            picks[i] = column_row(&cross->columns[i], row).begin;
        for (int64_t at = cross->splits[row]; at < cross->splits[row + 1]; at++) {
            for (int i = 0; i < cross->count; i++) {
                const Tensor *values = cross->columns[i].values;
                if (i > 0)
                    buffer_append_span(&text, cross->separator);
                if (values->dtype == DT_STRING)
                    buffer_append_span(&text, tensor_span(values, picks[i]));
                else
                    buffer_append_integer(&text, tensor_index(values, picks[i]));
            }
            TRY(buffer_move_to(&text, cross->values, at));
            for (int i = cross->count; i-- > 0 && ++picks[i] == column_row(&cross->columns[i], row).end;)
                picks[i] = column_row(&cross->columns[i], row).begin;
        }
    }
    return 0;
}

/* A sparse result has three outputs and a ragged one two. */
static int run(Cross *cross) {
    Call *call = cross->call;
    bool is_sparse = call->n_out == 3;
    cross->rows = UNKNOWN_ROWS;
    TRY(read_columns(cross));
    int64_t widest = count_combinations(cross);
    TRY(widest);
    int64_t total = cross->splits[cross->rows];
    if (!(cross->values = call_output(call, is_sparse, SHAPE(total))))
        return -1;
    if (is_sparse) {
        if (!(cross->indices = call_output(call, 0, SHAPE(total, 2))) || !call_output(call, 2, SHAPE(2)))
            return -1;
        memcpy(call->out[2]->data, (int64_t[]){cross->rows, widest}, 2 * sizeof(int64_t));
    } else {
        if (!(call->out[1] = ragged_new_splits(call->kernel->output_types[1], cross->rows, total, call->status)))
            return -1;
        for (int64_t row = 1; row <= cross->rows; row++)
            tensor_set_index(call->out[1], row, cross->splits[row]);
    }
    for (Column *column = cross->columns; cross->values->dtype == DT_INT64 && column < cross->columns + cross->count;
         column++)
        if (!(column->hashes = call_scratch(call, column->values->count, sizeof(uint64_t))))
            return -1;
    parallel_for(cross->rows, 20.0 * cross->count + 10.0 * (double)total / (double)MAX(cross->rows, 1), fill_rows,
                 cross);
    return cross->values->dtype == DT_STRING ? join_rows(cross) : 0;
}

static int cross_cpu(Call *call) {
    const CrossSpec *spec = call->state;
    return run(
        &(Cross){call, .separator = SPAN(DEFAULT_SEPARATOR), .buckets = spec->buckets, .start = &spec->hash_key});
}

static int cross_joined_cpu(Call *call) {
    const Tensor *separator = call->in[call->n_in - 1];
    if (separator->shape.rank != 0)
        return call_invalid(call, "Input separator should be a scalar, not %s", SHAPE_TEXT(&separator->shape));
    return run(&(Cross){call, .separator = tensor_span(separator, 0)});
}

static int cross_hashed_cpu(Call *call) {
    Tensor **options = call->in + call->n_in - 3;
    TRY(check_single(options[0], "num_buckets", call->status));
    TRY(check_single(options[1], "strong_hash", call->status));
    if (options[2]->count != 2)
        return call_invalid(call, "Input \"salt\" must have length 2, not %" PRId64, options[2]->count);
    return run(&(Cross){call, .buckets = MAX(tensor_index(options[0], 0), 0),
                        .salt = element_bits(options[1], 0) ? options[2]->data : NULL});
}

#define COLUMNS "indices: N * int64, values: sparse_types[], shapes: N * int64, dense_inputs: dense_types[]"
#define TO_SPARSE(type) " -> output_indices: int64, output_values: " type ", output_shape: int64"
#define HASHING "hashed_output: bool; num_buckets: int; hash_key: int; "
#define CROSSES(function) OP_STATE(CrossSpec, cross_init), .destroy = cross_destroy, .cpu = (function)

OP_TABLE({"SparseCross", COLUMNS TO_SPARSE("out_type"), HASHING "internal_type: type", CROSSES(cross_cpu)},
         {"SparseCrossV2", COLUMNS ", sep: string" TO_SPARSE("string"), CROSSES(cross_joined_cpu)},
         {"SparseCrossHashed", COLUMNS ", num_buckets: int64, strong_hash: bool, salt: int64" TO_SPARSE("int64"),
          CROSSES(cross_hashed_cpu)},
         {"RaggedCross",
          "ragged_values: ragged_values_types[], ragged_row_splits: ragged_splits_types[], "
          "sparse_indices: Nsparse * int64, sparse_values: sparse_values_types[], sparse_shape: Nsparse * int64, "
          "dense_inputs: dense_types[] -> output_values: out_values_type, output_row_splits: out_row_splits_type",
          HASHING "input_order: string; out_row_splits_type: index", CROSSES(cross_cpu)}, );
