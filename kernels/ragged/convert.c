/* Ragged tensors as dense and sparse ones. */
#include "kernels/array/region.h"
#include "kernels/collections/join.h"
#include "kernels/ragged/ragged.h"
#include "kernels/reduce/fold.h"
#include "kernels/sparse/sparse.h"

static int64_t longest_row(const int64_t *splits, int64_t rows) {
    int64_t longest = 0;
    for (int64_t row = 0; row < rows; row++)
        longest = MAX(longest, splits[row + 1] - splits[row]);
    return longest;
}

/* The smallest shape that holds every row. */
static int bounding_shape(const Ragged *ragged, Shape *ret, Status *status) {
    *ret = (Shape){1, {ragged->rows}};
    for (int64_t level = 0, rows = ragged->rows; level < ragged->levels; rows = ragged->splits[level++][rows])
        TRY(shape_append(ret, longest_row(ragged->splits[level], rows), status));
    return shape_extend(ret, &ragged->values->shape, 1, ragged->values->shape.rank, status);
}

/* Writes the coordinates of what lies in some rows of a level. `at` has those of their parent. */
static int64_t *list_coordinates(const Ragged *ragged, const Shape *shape, int level, RowRange rows, int64_t *at,
                                 int64_t *next) {
    for (int64_t row = rows.begin; row < rows.end; row++) {
        at[level] = row - rows.begin;
        if (level + 1 == shape->rank) {
            copy_coordinates(next, at, shape->rank);
            next += shape->rank;
            continue;
        }
        RowRange below = level < ragged->levels ? (RowRange){ragged->splits[level][row], ragged->splits[level][row + 1]}
                                                : (RowRange){0, shape->dims[level + 1]};
        next = list_coordinates(ragged, shape, level + 1, below, at, next);
    }
    return next;
}

static int to_sparse_cpu(Call *call) {
    Ragged ragged;
    Shape shape;
    TRY(ragged_read(call, call->in, call->n_in - 1, SPLITS_COVER_ALL, &ragged));
    TRY(bounding_shape(&ragged, &shape, call->status));
    int64_t count = ragged.values->count, *indices = call_output_indices(call, 0, count, shape.rank);
    if (!indices)
        return -1;
    if (count > 0)
        list_coordinates(&ragged, &shape, 0, (RowRange){0, ragged.rows}, (int64_t[SHAPE_MAX_RANK]){0}, indices);
    TRY(call_output_view(call, 1, ragged.values, SHAPE(count), 0));
    return call_output_dense_shape(call, 2, &shape);
}

typedef enum Partition { FIRST_DIM_SIZE, VALUE_ROWIDS, ROW_SPLITS, PARTITIONS } Partition;

enum { SHAPE_INPUT, VALUES_INPUT, DEFAULT_INPUT, FIRST_PARTITION };

static int to_tensor_init(const OpNode *node, void *state, Status *status) {
    static const char *const names[PARTITIONS] = {"FIRST_DIM_SIZE", "VALUE_ROWIDS", "ROW_SPLITS"};
    const AttrList *types = attr_list(node, "row_partition_types");
    Partition *partitions = state;
    if (types->n_s < 1 || types->n_s >= SHAPE_MAX_RANK || types->n_s != (size_t)node->n_inputs - FIRST_PARTITION)
        return status_invalid(status, "There must be from 1 to %d row partitions, each with a type",
                              SHAPE_MAX_RANK - 1);
    for (size_t i = 0; i < types->n_s; i++) {
        g_autofree char *name = g_strndup((char *)types->s[i].data, MIN(types->s[i].len, 64));
        while (partitions[i] < PARTITIONS && g_strcmp0(name, names[partitions[i]]) != 0)
            partitions[i]++;
        if (partitions[i] == PARTITIONS || partitions[i] == (i == 0 ? VALUE_ROWIDS : FIRST_DIM_SIZE))
            return status_invalid(status, "Row partition %zu cannot be of type '%s'", i, name ?: "");
    }
    return 0;
}

static const int64_t *splits_from_row_ids(Call *call, const Tensor *ids, int64_t rows) {
    int64_t *splits = call_scratch(call, rows + 1UL, sizeof *splits), row = 0;
    if (!splits)
        return NULL;
    splits[0] = 0;
    for (int64_t i = 0; i < ids->count; i++) {
        int64_t id = tensor_index(ids, i);
        if (id < row || id >= rows) {
            call_invalid(call, "value_rowids must be sorted and in [0, %" PRId64 "), but one is %" PRId64, rows, id);
            return NULL;
        }
        while (row < id)
            splits[++row] = i;
    }
    while (row < rows)
        splits[++row] = ids->count;
    return splits;
}

static int read_partitions(Call *call, Ragged *ret) {
    const Partition *partitions = call->state;
    Tensor **tensors = call->in + FIRST_PARTITION;
    Ragged ragged = {.rows = tensors[0]->count - 1, .values = call->in[VALUES_INPUT]};
    TRY(check_min_rank(ragged.values, 1, "values", call->status));
    if (partitions[0] == FIRST_DIM_SIZE) {
        TRY(check_single(tensors[0], "The number of rows", call->status));
        ragged.rows = tensor_index(tensors[0], 0);
    }
    if (ragged.rows < 0)
        return call_invalid(call, "The first row partition must give a number of rows");
    int64_t rows = ragged.rows;
    for (int i = partitions[0] == FIRST_DIM_SIZE; i < call->n_in - FIRST_PARTITION; i++) {
        if (partitions[i] == ROW_SPLITS && tensors[i]->count - 1 != rows)
            return call_invalid(call, "Row partition %d does not have the splits of %" PRId64 " rows", i, rows);
        const int64_t *splits = partitions[i] == ROW_SPLITS
                                    ? ragged_read_splits(call, tensors[i], INT64_MAX, SPLITS_STAY_WITHIN)
                                    : splits_from_row_ids(call, tensors[i], rows);
        if (!splits)
            return -1;
        ragged.splits[ragged.levels++] = splits;
        rows = splits[rows];
    }
    if (rows > ragged.values->shape.dims[0])
        return call_invalid(call, "The row partitions need %" PRId64 " values, but their shape is %s", rows,
                            SHAPE_TEXT(&ragged.values->shape));
    *ret = ragged;
    return 0;
}

/* The ragged dimensions may be cut short or padded; the others must be as they are. */
static int apply_requested_shape(Call *call, int levels, Shape *shape) {
    const Tensor *given = call->in[SHAPE_INPUT];
    if (given->shape.rank == 0 && tensor_index(given, 0) == SHAPE_UNKNOWN)
        return 0;
    Shape requested;
    TRY(tensor_to_shape(given, &requested, call->status));
    for (int axis = 0; axis <= MIN(levels, requested.rank - 1); axis++)
        if (requested.dims[axis] != SHAPE_UNKNOWN)
            shape->dims[axis] = requested.dims[axis];
    if (!shape_compatible(shape, &requested))
        return call_invalid(call, "The ragged tensor's shape %s and the requested shape %s are incompatible",
                            SHAPE_TEXT(shape), SHAPE_TEXT(&requested));
    return 0;
}

static void copy_rows(const Ragged *ragged, const Tensor *out, int level, RowRange rows, char *to) {
    int64_t count = MIN(rows.end - rows.begin, out->shape.dims[level]);
    size_t bytes = shape_product(&out->shape, level + 1, out->shape.rank) * dtype_size(out->dtype);
    if (level == ragged->levels) {
        memcpy(to, (char *)ragged->values->data + rows.begin * bytes, count * bytes);
        return;
    }
    const int64_t *splits = ragged->splits[level] + rows.begin;
    for (int64_t i = 0; i < count; i++)
        copy_rows(ragged, out, level + 1, (RowRange){splits[i], splits[i + 1]}, to + i * bytes);
}

static int to_tensor_cpu(Call *call) {
    Ragged ragged;
    Shape shape;
    TRY(read_partitions(call, &ragged));
    TRY(bounding_shape(&ragged, &shape, call->status));
    TRY(apply_requested_shape(call, ragged.levels, &shape));
    Region padding;
    region_init(&padding, call->in[DEFAULT_INPUT]);
    Shape element = shape_tail(&ragged.values->shape);
    if (region_broadcast(&padding, &element, call->status) < 0)
        return status_prefix(call->status, "default_value and the values are incompatible");
    Tensor *out = call_output(call, 0, &shape);
    if (!out || out->count == 0)
        return out ? 0 : -1;
    region_insert(&padding, 0, (Axis){shape_product(&shape, 0, ragged.levels + 1), 0});
    region_pack(out, &padding);
    copy_rows(&ragged, out, 0, (RowRange){0, ragged.rows}, out->data);
    return 0;
}

OP_TABLE({"RaggedTensorToSparse",
          "rt_nested_splits: RAGGED_RANK * Tsplits, rt_dense_values: T -> sparse_indices: int64, sparse_values: T, "
          "sparse_dense_shape: int64",
          "Tsplits: index = int64", .cpu = to_sparse_cpu},
         {"RaggedTensorToTensor",
          "shape: Tshape, values: T, default_value: T, row_partition_tensors: num_row_partition_tensors * Tindex -> "
          "result: T",
          "Tindex: index; Tshape: index; row_partition_types: list(string)",
          OP_STATE(Partition[SHAPE_MAX_RANK], to_tensor_init), .cpu = to_tensor_cpu});
