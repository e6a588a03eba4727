/* A pass shortens one axis by folding each chunk of it, and passes repeat until every folded axis has length 1. So sums
 * form a tree, which keeps them accurate, and its shape does not depend on the number of threads. */
#include "kernels/reduce/fold-axes.h"

#include <string.h>

#include "kernels/parallel.h"
#include "kernels/reduce/loops.h"

/* The most values that go through one accumulator in a pass. */
#define RUN_LENGTH 256
#define ROW_CHUNK 4096
/* Going down columns, threads take pieces of about so many tiles, and so read the rows that they have written. */
#define PIECE_TILES 16
#define PIECE_MIN_RUN 32

/* From [outer, length, inner] to [outer, chunks, inner]. */
typedef struct Pass {
    Formula fold;
    bool squares;
    DType from, working;
    const void *in;
    void *out;
    int64_t outer, length, inner;
    int64_t chunk, chunks;
    FoldRows fold_rows; /* If NULL, the pass goes down columns. */
    int64_t strips;     /* The pieces of `inner` that each fit a tile. */
    int64_t stacked;    /* How many short rows are taken as one long one. A power of two. */
} Pass;

static int64_t divide_up(int64_t a, int64_t b) {
    return a <= b ? 1 : (a + b - 1) / b;
}

static bool needs_tile(const Pass *pass) {
    return pass->squares || pass->from != pass->working;
}

static const void *load(const Pass *pass, Tile *tile, int64_t offset, int64_t count) {
    DType working = pass->working;
    const void *x = elements_as(working, tile, pass->from, elements_at(pass->in, pass->from, offset), count);
    if (!pass->squares)
        return x;
    if (working == DT_COMPLEX128) {
        elements_apply(FORMULA_ABS, working, tile, x, x, count);
        x = tile;
    }
    elements_apply(FORMULA_SQUARE, working, tile, x, x, count);
    return tile;
}

static void fold_along_rows(void *context, int64_t begin, int64_t end) {
    const Pass *pass = context;
    Tile tile;
    int64_t batch = pass->chunks > 1 ? 1 : pass->chunk / pass->length;
    for (int64_t piece = begin; piece < end; piece += batch) {
        int64_t start = piece % pass->chunks * pass->chunk;
        int64_t rows = MIN(batch, end - piece), length = MIN(pass->chunk, pass->length - start);
        const void *x = load(pass, &tile, piece / pass->chunks * pass->length + start, rows * length);
        pass->fold_rows(pass->fold, elements_at(pass->out, pass->working, piece), x, rows, length);
    }
}

static void fold_strip(const Pass *pass, void *out, int64_t offset, int64_t rows, int64_t columns) {
    FormulaLoop loop = formula_loop(pass->working);
    Tile running, tile;
    int64_t stacked = pass->stacked;
    while (stacked > rows)
        stacked /= 2;
    /* A last, shorter stack must find the rest of the first one in `running`. */
    const void *so_far = load(pass, &running, offset, stacked * columns);
    if (so_far != &running && rows < 2 * stacked)
        so_far = memcpy(&running, so_far, stacked * columns * dtype_size(pass->working));
    for (int64_t row = stacked; row < rows; row += stacked) {
        int64_t count = MIN(stacked, rows - row) * columns;
        loop(pass->fold, &running, so_far, load(pass, &tile, offset + row * pass->inner, count), so_far, count, 0);
        so_far = &running;
    }
    while ((stacked /= 2) > 0)
        loop(pass->fold, &running, &running, elements_at(&running, pass->working, stacked * columns), &running,
             stacked * columns, 0);
    memcpy(out, &running, columns * dtype_size(pass->working));
}

static void fold_down_columns(void *context, int64_t begin, int64_t end) {
    const Pass *pass = context;
    int64_t width = elements_per_tile(pass->working);
    for (int64_t task = begin; task < end; task++) {
        int64_t piece = task / pass->strips, column = task % pass->strips * width;
        int64_t start = piece % pass->chunks * pass->chunk;
        fold_strip(pass, elements_at(pass->out, pass->working, piece * pass->inner + column),
                   (piece / pass->chunks * pass->length + start) * pass->inner + column,
                   MIN(pass->chunk, pass->length - start), MIN(width, pass->inner - column));
    }
}

static void plan_pass(Pass *pass, const Shape *shape, int axis) {
    int64_t capacity = elements_per_tile(pass->working);
    pass->outer = shape_product(shape, 0, axis);
    pass->length = shape->dims[axis];
    pass->inner = shape_product(shape, axis + 1, shape->rank);
    pass->fold_rows =
        pass->inner == 1 && pass->fold != FORMULA_MUL ? ISA_PICK(reduce_loops).fold_rows[pass->working] : NULL;
    pass->strips = divide_up(pass->inner, capacity);
    pass->stacked = 1;
    while (pass->stacked * 4 <= pass->length && pass->stacked * pass->inner * 4 <= capacity)
        pass->stacked *= 2;
    int64_t run = CLAMP(PIECE_TILES * capacity / (pass->stacked * pass->inner), PIECE_MIN_RUN, RUN_LENGTH);
    pass->chunk = !pass->fold_rows   ? (pass->strips > 1 ? RUN_LENGTH : run) * pass->stacked
                  : needs_tile(pass) ? capacity
                                     : ROW_CHUNK;
    pass->chunks = divide_up(pass->length, pass->chunk);
}

static void run_pass(Pass *pass) {
    int64_t tasks = pass->outer * pass->chunks * pass->strips;
    double elements = (double)(pass->outer * pass->length * pass->inner);
    parallel_for(tasks, formula_nanoseconds(pass->fold, pass->working) * elements / (double)tasks,
                 pass->fold_rows ? fold_along_rows : fold_down_columns, pass);
}

unsigned fold_merge_axes(const Shape *shape, unsigned axes, Shape *merged) {
    unsigned folded = 0;
    for (int i = 0; i < shape->rank; i++) {
        unsigned bit = axes >> i & 1;
        if (shape->dims[i] == 1)
            continue;
        if (merged->rank == 0 || bit != (folded >> (merged->rank - 1) & 1)) {
            folded |= bit << merged->rank;
            merged->dims[merged->rank++] = 1;
        }
        merged->dims[merged->rank - 1] *= shape->dims[i];
    }
    if (folded)
        return folded;
    *merged = *SHAPE(1, shape_product(shape, 0, shape->rank));
    return 1;
}

int fold_next_axis(const Shape *shape, unsigned folded) {
    int axis = __builtin_ctz(folded);
    for (int i = axis + 1; i < shape->rank; i++)
        if ((folded >> i & 1) && shape->dims[i] > shape->dims[axis])
            axis = i;
    return axis;
}

int fold_axes(Call *call, const AxesFold *how, const Tensor *input, void *out) {
    Shape shape = {0};
    unsigned folded = fold_merge_axes(&input->shape, how->axes, &shape);
    Pass pass = {how->fold, how->squares, input->dtype, how->working, input->data};
    while (folded) {
        int axis = fold_next_axis(&shape, folded);
        plan_pass(&pass, &shape, axis);
        shape.dims[axis] = pass.chunks;
        if (pass.chunks == 1)
            folded &= ~(1U << axis);
        pass.out = folded ? call_scratch(call, shape_product(&shape, 0, shape.rank), dtype_size(how->working)) : out;
        if (!pass.out)
            return -1;
        run_pass(&pass);
        pass = (Pass){how->fold, false, how->working, how->working, pass.out};
    }
    return 0;
}
