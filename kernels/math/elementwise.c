#include "kernels/math/elementwise.h"

#include <string.h>

#include "kernels/gpu/map.h"
#include "kernels/math/loops.h"
#include "kernels/parallel.h"

/* The length of a tile that needs no buffer. */
#define UNBUFFERED_TILE 8192
#define FEW_ELEMENTS 64

enum { COLUMNS, ROWS };

typedef struct Axis {
    int64_t size, per_tile, tiles;
    /* In elements, of the operands and then the output. 0 where an operand is broadcast. */
    int64_t strides[ELEMENTWISE_MAX_OPERANDS + 1];
} Axis;

/* The result's axes from the innermost out, with neighbours merged wherever all operands treat them alike. */
typedef struct Walk {
    const Elementwise *job;
    Tensor *output;
    int rank;
    Axis axes[SHAPE_MAX_RANK];
} Walk;

/* An operand's buffer remembers what it holds, so that a scalar or a bias is expanded once and not for each tile. */
typedef struct Staged {
    Tile tile;
    int64_t offset, count;
} Staged;

static int64_t size_from_end(const Shape *shape, int position) {
    return position < shape->rank ? shape->dims[shape->rank - 1 - position] : 1;
}

int elementwise_shape(const Elementwise *job, Shape *ret, Status *status) {
    Shape shape = *job->operands[0].shape;
    for (int i = 1; i < job->n_operands; i++) {
        const Shape *other = job->operands[i].shape, so_far = shape;
        shape.rank = MAX(so_far.rank, other->rank);
        for (int position = 0; position < shape.rank; position++) {
            int64_t a = size_from_end(&so_far, position), b = size_from_end(other, position);
            if (a != b && a != 1 && b != 1)
                return status_invalid(status, "Incompatible shapes: %s vs. %s", SHAPE_TEXT(&so_far), SHAPE_TEXT(other));
            shape.dims[shape.rank - 1 - position] = a == 1 ? b : a;
        }
    }
    *ret = shape;
    return 0;
}

static void merge_axes(Walk *walk) {
    const Elementwise *job = walk->job;
    int64_t passed[ELEMENTWISE_MAX_OPERANDS + 1];
    for (int i = 0; i <= job->n_operands; i++)
        passed[i] = 1;
    unsigned last_present = 0;
    walk->rank = 0;
    for (int position = 0; position < walk->output->shape.rank; position++) {
        int64_t size = size_from_end(&walk->output->shape, position);
        if (size == 1)
            continue;
        unsigned present = 1U << job->n_operands;
        for (int i = 0; i < job->n_operands; i++)
            present |= (unsigned)(size_from_end(job->operands[i].shape, position) != 1) << i;
        if (walk->rank == 0 || present != last_present)
            walk->axes[walk->rank++] = (Axis){1, 1};
        Axis *axis = &walk->axes[walk->rank - 1];
        for (int i = 0; i <= job->n_operands; i++)
            if (present >> i & 1) {
                axis->strides[i] = axis->strides[i] ?: passed[i];
                passed[i] *= size;
            }
        axis->tiles = axis->size *= size;
        last_present = present;
    }
    while (walk->rank <= ROWS)
        walk->axes[walk->rank++] = (Axis){1, 1, 1};
}

static void cut_axis(Axis *axis, int64_t per_tile) {
    axis->per_tile = per_tile;
    axis->tiles = axis->size <= per_tile ? 1 : (axis->size + per_tile - 1) / per_tile;
}

/* A tile is part of one row or, if the rows are short, several whole ones. */
static void cut_into_tiles(Walk *walk) {
    const Elementwise *job = walk->job;
    Axis *columns = &walk->axes[COLUMNS];
    int64_t capacity = elements_per_tile(job->writes);
    bool buffered = job->writes != walk->output->dtype;
    for (int i = 0; i < job->n_operands; i++) {
        capacity = MIN(capacity, elements_per_tile(job->operands[i].read_as));
        buffered |= job->operands[i].read_as != job->operands[i].tensor->dtype || columns->strides[i] == 0;
    }
    cut_axis(columns, buffered ? capacity : UNBUFFERED_TILE);
    if (columns->size * 2 <= capacity && walk->axes[ROWS].size > 1)
        cut_axis(&walk->axes[ROWS], capacity / columns->size);
}

static void repeat_row(char *out, const void *row, size_t row_bytes, int64_t rows) {
    memcpy(out, row, row_bytes);
    for (size_t done = row_bytes, total = row_bytes * rows; done < total; done *= 2)
        memcpy(out + done, out, MIN(done, total - done));
}

/* Returns the part of operand `index` that lies under a tile, with one element for each of the tile's. */
static const void *fetch(const Walk *walk, int index, int64_t offset, int64_t rows, int64_t columns, Staged *staged,
                         Tile *spare) {
    const Operand *operand = &walk->job->operands[index];
    DType dtype = operand->tensor->dtype;
    const void *data = elements_at(operand->tensor->data, dtype, offset);
    int64_t own_rows = walk->axes[ROWS].strides[index] ? rows : 1;
    int64_t own_columns = walk->axes[COLUMNS].strides[index] ? columns : 1;
    if (own_rows == rows && own_columns == columns) {
        staged->count = 0;
        return elements_as(operand->read_as, &staged->tile, dtype, data, rows * columns);
    }
    if (staged->count >= rows * columns && staged->offset == offset)
        return &staged->tile;

    size_t size = dtype_size(operand->read_as);
    data = elements_as(operand->read_as, spare, dtype, data, own_rows * own_columns);
    if (own_columns > 1)
        repeat_row(staged->tile.bytes, data, columns * size, rows);
    else
        ISA_PICK(move_loops).repeat(&staged->tile, data, size, own_rows, own_rows > 1 ? columns : rows * columns);
    staged->offset = offset;
    staged->count = rows * columns;
    return &staged->tile;
}

static int64_t offset_of(const Walk *walk, const int64_t *at, int index) {
    int64_t offset = 0;
    for (int axis = 0; axis < walk->rank; axis++)
        offset += at[axis] * walk->axes[axis].strides[index];
    return offset;
}

static void call_function(const Elementwise *job, void *out, const void **in, int64_t count) {
    for (int i = job->n_operands; i < 3; i++)
        in[i] = in[0];
    job->function(job->context, out, in, count);
}

static void run_tiles(void *context, int64_t begin, int64_t end) {
    const Walk *walk = context;
    const Elementwise *job = walk->job;
    const Axis *axes = walk->axes;
    DType dtype = walk->output->dtype;
    Staged staged[ELEMENTWISE_MAX_OPERANDS];
    Tile spare;
    for (int i = 0; i < ELEMENTWISE_MAX_OPERANDS; i++)
        staged[i].offset = staged[i].count = 0;

    int64_t at[SHAPE_MAX_RANK] = {0};
    for (int64_t axis = 0, rest = begin; rest > 0; rest /= axes[axis++].tiles)
        at[axis] = rest % axes[axis].tiles * axes[axis].per_tile;

    for (int64_t tile = begin; tile < end; tile++) {
        int64_t rows = MIN(axes[ROWS].per_tile, axes[ROWS].size - at[ROWS]);
        int64_t columns = MIN(axes[COLUMNS].per_tile, axes[COLUMNS].size - at[COLUMNS]);

        const void *in[ELEMENTWISE_MAX_OPERANDS] = {0};
        for (int i = 0; i < job->n_operands; i++)
            in[i] = fetch(walk, i, offset_of(walk, at, i), rows, columns, &staged[i], &spare);
        char *out = elements_at(walk->output->data, dtype, offset_of(walk, at, job->n_operands));
        call_function(job, job->writes == dtype ? out : spare.bytes, in, rows * columns);
        if (job->writes != dtype)
            elements_convert(dtype, out, job->writes, &spare, rows * columns);

        for (int axis = 0; axis < walk->rank && (at[axis] += axes[axis].per_tile) >= axes[axis].size; axis++)
            at[axis] = 0;
    }
}

/* For a few elements, planning a walk would cost more than they do. */
static bool run_at_once(const Elementwise *job, Tensor *output) {
    if (output->count > FEW_ELEMENTS || job->writes != output->dtype)
        return false;
    double _Complex repeated[ELEMENTWISE_MAX_OPERANDS][FEW_ELEMENTS];
    const void *in[ELEMENTWISE_MAX_OPERANDS] = {0};
    for (int i = 0; i < job->n_operands; i++) {
        const Tensor *tensor = job->operands[i].tensor;
        if (job->operands[i].read_as != tensor->dtype || (tensor->count != output->count && tensor->count != 1))
            return false;
        in[i] = tensor->count == output->count ? tensor->data : repeated[i];
        if (tensor->count != output->count)
            elements_fill(repeated[i], tensor->data, dtype_size(tensor->dtype), output->count);
    }
    call_function(job, output->data, in, output->count);
    return true;
}

/* Returns false if none of the tensors is on a GPU. */
static bool run_on_gpu(const Elementwise *job, Tensor *output) {
    Gpu *gpu = output->gpu;
    for (int i = 0; i < job->n_operands; i++)
        gpu = gpu ?: job->operands[i].tensor->gpu;
    if (G_LIKELY(!gpu))
        return false;
    MapOperand operands[1 + ELEMENTWISE_MAX_OPERANDS] = {{output, MAP_WRITE, job->writes}};
    for (int i = 0; i < job->n_operands; i++)
        operands[1 + i] =
            (MapOperand){job->operands[i].tensor, MAP_READ, job->operands[i].read_as, job->operands[i].shape};
    if (job->statement)
        gpu_map(gpu, job->statement, operands, 1 + job->n_operands);
    else
        launch_decline("compute this function");
    return true;
}

void elementwise_run(const Elementwise *job, Tensor *output) {
    if (output->count == 0 || run_on_gpu(job, output) || run_at_once(job, output))
        return;
    Walk walk;
    walk.job = job;
    walk.output = output;
    merge_axes(&walk);
    cut_into_tiles(&walk);
    int64_t tiles = 1;
    for (int axis = 0; axis < walk.rank; axis++)
        tiles *= walk.axes[axis].tiles;
    parallel_for(tiles, job->nanoseconds * (double)output->count / (double)tiles, run_tiles, &walk);
}
