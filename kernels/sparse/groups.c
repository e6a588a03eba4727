#include "kernels/sparse/groups.h"

#include "kernels/sparse/sparse.h"

#define DIGIT_BITS 11
#define DIGITS (1 << DIGIT_BITS)

typedef struct Keyed {
    uint64_t key;
    int64_t row;
} Keyed;

typedef struct Sorter {
    Keyed *items, *spare;
    int64_t count;
    int bits; /* How much of the keys is in use. */
} Sorter;

static void sort_by_key(Sorter *sorter) {
    for (int shift = 0; shift < sorter->bits; shift += DIGIT_BITS) {
        Keyed *from = sorter->items, *to = sorter->spare;
        int64_t next[DIGITS + 1] = {0};
        for (int64_t i = 0; i < sorter->count; i++)
            next[(from[i].key >> shift) % DIGITS + 1]++;
        for (int digit = 1; digit < DIGITS; digit++)
            next[digit] += next[digit - 1];
        for (int64_t i = 0; i < sorter->count; i++)
            to[next[(from[i].key >> shift) % DIGITS]++] = from[i];
        sorter->items = to;
        sorter->spare = from;
    }
    sorter->bits = 0;
}

/* Puts a column above those that the keys hold, after sorting by them if it does not fit. */
static void add_column(Sorter *sorter, const int64_t *column, int width) {
    int64_t low = INT64_MAX, high = INT64_MIN;
    for (int64_t i = 0; i < sorter->count; i++) {
        low = MIN(low, column[i * width]);
        high = MAX(high, column[i * width]);
    }
    if (low == high)
        return;
    int bits = 64 - __builtin_clzll((uint64_t)high - (uint64_t)low);
    if (sorter->bits + bits > 64)
        sort_by_key(sorter);
    for (Keyed *item = sorter->items; item < sorter->items + sorter->count; item++)
        item->key = (sorter->bits ? item->key : 0) | ((uint64_t)column[item->row * width] - low) << sorter->bits;
    sorter->bits += bits;
}

const int64_t *sort_rows(Call *call, const int64_t *rows, int64_t count, int width) {
    int64_t *order = call_scratch(call, count, sizeof *order), sorted = 1;
    if (!order)
        return NULL;
    while (sorted < count && compare_coordinates(rows + (sorted - 1) * width, rows + sorted * width, width) <= 0)
        sorted++;
    if (sorted >= count) {
        for (int64_t i = 0; i < count; i++)
            order[i] = i;
        return order;
    }
    Keyed *items = call_scratch(call, count, 2 * sizeof *items);
    if (!items)
        return NULL;
    for (int64_t i = 0; i < count; i++)
        items[i].row = i;
    Sorter sorter = {items, items + count, count};
    for (int column = width - 1; column >= 0; column--)
        add_column(&sorter, rows + column, width);
    sort_by_key(&sorter);
    for (int64_t i = 0; i < count; i++)
        order[i] = sorter.items[i].row;
    return order;
}

int group_rows(Call *call, const int64_t *rows, int64_t count, int width, int shared, Groups *ret) {
    const int64_t *order = sort_rows(call, rows, count, width);
    int64_t *starts = order ? call_scratch(call, count + 1, sizeof *starts) : NULL, groups = 0;
    if (!starts)
        return -1;
    for (int64_t i = 0; i < count; i++)
        if (i == 0 || compare_coordinates(rows + order[i - 1] * width, rows + order[i] * width, shared) != 0)
            starts[groups++] = i;
    starts[groups] = count;
    *ret = (Groups){groups, order, starts};
    return 0;
}

const int64_t *groups_of_rows(Call *call, const Groups *groups) {
    int64_t *ids = call_scratch(call, groups->starts[groups->count], sizeof *ids);
    for (int64_t group = 0; ids && group < groups->count; group++)
        for (int64_t i = groups->starts[group]; i < groups->starts[group + 1]; i++)
            ids[groups->order[i]] = group;
    return ids;
}
