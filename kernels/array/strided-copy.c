/* A copy is first reduced to as few axes as possible. Two of them make a plane, which is cut into tiles; the tiles of
 * all planes are the units of work. */
#include "kernels/array/strided-copy.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/math/elements.h"
#include "kernels/object.h"
#include "kernels/parallel.h"

#define WORK_BYTES 16384
/* Few enough lines that they stay in the first-level cache even when the stride is a power of two. */
#define TRANSPOSE_COLUMNS 8
/* A contiguous run up to this long is moved as one item. */
#define ITEM_BYTES 1024
#define SHORT_LINE 16

/* What is moved at once: one element, or a short contiguous run of them. */
typedef struct Item {
    int64_t size;
    bool single, counted;
} Item;

typedef struct Copy {
    char *to;
    const char *from;
    const CopyAxis *outer;
    int outer_rank;
    CopyAxis rows, columns;
    int64_t tile_rows, tile_columns;
    Item item;
} Copy;

static inline __attribute__((always_inline)) void copy_items(char *to, const char *from, CopyAxis rows,
                                                             CopyAxis columns, size_t item) {
    for (int64_t r = 0; r < rows.size; r++)
#pragma GCC unroll 4
        for (int64_t c = 0; c < columns.size; c++)
            memcpy(to + r * rows.to + c * columns.to, from + r * rows.from + c * columns.from, item);
}

static void copy_objects(char *to, const char *from, CopyAxis rows, CopyAxis columns) {
    for (int64_t r = 0; r < rows.size; r++)
        for (int64_t c = 0; c < columns.size; c++) {
            void **slot = (void **)(to + r * rows.to + c * columns.to), *old = *slot;
            *slot = object_ref(*(void *const *)(from + r * rows.from + c * columns.from));
            object_unref(old);
        }
}

static void copy_tile(char *to, const char *from, CopyAxis rows, CopyAxis columns, Item kind) {
    int64_t item = kind.size;
    if (kind.counted) {
        copy_objects(to, from, rows, columns);
    } else if (columns.to == item && columns.from == item) {
        for (int64_t r = 0; r < rows.size; r++)
            memcpy(to + r * rows.to, from + r * rows.from, columns.size * item);
    } else if (columns.to == item && columns.from == 0 && columns.size >= SHORT_LINE && kind.single) {
        for (int64_t r = 0; r < rows.size; r++)
            elements_fill(to + r * rows.to, from + r * rows.from, item, columns.size);
    } else {
        bool swap = columns.size < 4 && rows.size > columns.size;
        CopyAxis slow = swap ? columns : rows, fast = swap ? rows : columns;
        switch (item) {
        case 1: copy_items(to, from, slow, fast, 1); break;
        case 2: copy_items(to, from, slow, fast, 2); break;
        case 3: copy_items(to, from, slow, fast, 3); break; /* A pixel, like 12. */
        case 4: copy_items(to, from, slow, fast, 4); break;
        case 8: copy_items(to, from, slow, fast, 8); break;
        case 12: copy_items(to, from, slow, fast, 12); break;
        case 16: copy_items(to, from, slow, fast, 16); break;
        default: copy_items(to, from, slow, fast, item);
        }
    }
}

static int64_t divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static void copy_tiles(void *context, int64_t begin, int64_t end) {
    const Copy *copy = context;
    int64_t across = divide_up(copy->columns.size, copy->tile_columns);
    int64_t down = divide_up(copy->rows.size, copy->tile_rows);
    for (int64_t tile = begin; tile < end; tile++) {
        int64_t column = tile % across * copy->tile_columns, row = tile / across % down * copy->tile_rows;
        CopyAxis rows = copy->rows, columns = copy->columns;
        int64_t to = row * rows.to + column * columns.to, from = row * rows.from + column * columns.from;
        int64_t plane = tile / across / down;
        for (int i = copy->outer_rank; i-- > 0; plane /= copy->outer[i].size) {
            to += plane % copy->outer[i].size * copy->outer[i].to;
            from += plane % copy->outer[i].size * copy->outer[i].from;
        }
        rows.size = MIN(copy->tile_rows, rows.size - row);
        columns.size = MIN(copy->tile_columns, columns.size - column);
        copy_tile(copy->to + to, copy->from + from, rows, columns, copy->item);
    }
}

static int merge_axes(CopyAxis *axes, int rank) {
    int kept = 0;
    for (int i = 0; i < rank; i++) {
        CopyAxis axis = axes[i];
        if (axis.size == 1)
            continue;
        if (kept > 0 && axes[kept - 1].to == axis.size * axis.to && axes[kept - 1].from == axis.size * axis.from)
            axis.size *= axes[--kept].size;
        axes[kept++] = axis;
    }
    return kept;
}

static CopyAxis take_axis(CopyAxis *axes, int *rank, int index) {
    if (*rank == 0)
        return (CopyAxis){1, 0, 0};
    CopyAxis taken = axes[index];
    for (--*rank; index < *rank; index++)
        axes[index] = axes[index + 1];
    return taken;
}

/* The axis along which the source is contiguous, if the columns are not. Otherwise the innermost that makes a plane
 * worth finding. */
static int choose_rows(const CopyAxis *axes, int rank, CopyAxis columns, int64_t item) {
    for (int i = 0; i < rank && llabs(columns.from) > item; i++)
        if (llabs(axes[i].from) == item)
            return i;
    for (int i = rank; i-- > 0;)
        if (axes[i].size * columns.size >= SHORT_LINE)
            return i;
    return rank - 1;
}

void strided_copy(void *to, const void *from, CopyAxis *axes, int rank, int64_t element_size, bool counted) {
    int64_t item = element_size;
    rank = merge_axes(axes, rank);
    if (rank > 0 && !counted && axes[rank - 1].to == item && axes[rank - 1].from == item &&
        axes[rank - 1].size * item <= ITEM_BYTES)
        item *= axes[--rank].size;
    if (rank == 0 && !counted) {
        memcpy(to, from, item);
        return;
    }
    Item kind = {item, item == element_size, counted};
    CopyAxis columns = take_axis(axes, &rank, rank - 1);
    CopyAxis rows = take_axis(axes, &rank, choose_rows(axes, rank, columns, item));
    if (rank == 0 && rows.size * columns.size * item <= WORK_BYTES) {
        copy_tile(to, from, rows, columns, kind);
        return;
    }

    bool transposes = llabs(columns.from) > item && llabs(rows.from) == item && rows.size >= SHORT_LINE;
    int64_t tile_columns = MIN(columns.size, transposes ? TRANSPOSE_COLUMNS : WORK_BYTES / item);
    int64_t tile_rows = MIN(rows.size, WORK_BYTES / item / tile_columns);
    int64_t tiles = divide_up(rows.size, tile_rows) * divide_up(columns.size, tile_columns);
    for (int i = 0; i < rank; i++)
        tiles *= axes[i].size;
    Copy copy = {to, from, axes, rank, rows, columns, tile_rows, tile_columns, kind};
    double item_ns = (double)item * 0.05 + (columns.to == item && columns.from == item ? 0 : 0.3);
    parallel_for(tiles, (double)(tile_rows * tile_columns) * item_ns, copy_tiles, &copy);
}
