#include "kernels/gpu/map.h"

/* As in map.cu. */
#define ELEMENTS_PER_BLOCK (4 * GPU_BLOCK_THREADS)

static const char *const layout_names[] = {"SINGLE", "DENSE", "STRIDED"};
typedef enum Layout { LAYOUT_SINGLE, LAYOUT_DENSE, LAYOUT_STRIDED } Layout;

/* Nothing here uses printf, since the source is the key of the cache and is made for each launch. */
static void append(GString *text, const char *const *pieces) {
    for (; *pieces; pieces++)
        g_string_append(text, *pieces);
}
#define APPEND(text, ...) append(text, (const char *const[]){__VA_ARGS__, NULL})
#define TWO_DIGITS(number) ((char[]){(char)('0' + (number) / 10), (char)('0' + (number) % 10), 0} + ((number) < 10))

static GString *begin_source(const char *statement, int count) {
    GString *source = g_string_sized_new(512);
    APPEND(source, "#define STATEMENT ", statement, "\n#define COUNT ", TWO_DIGITS(count), "\n#define OPERANDS(X)");
    return source;
}

static void add_operand(Launch *launch, GString *source, int index, const MapOperand *operand, Layout layout) {
    DType dtype = operand->tensor->dtype;
    APPEND(source, " X(", TWO_DIGITS(index), ", ", device_type_name(dtype), ", ",
           device_type_name(operand->as ?: statement_type(dtype)), ", ", layout_names[layout], ", ",
           TWO_DIGITS(operand->access), ")");
    (operand->access == MAP_READ ? launch_read : launch_write)(launch, operand->tensor);
}

void walk_extend(MapWalk *walk, int64_t size, const int64_t *strides, int count) {
    if (size == 1)
        return;
    bool continues = walk->rank > 0;
    for (int i = 0; continues && i < count; i++)
        continues = strides[i] == walk->axes[walk->rank - 1].strides[i] * walk->axes[walk->rank - 1].size;
    if (continues) {
        walk->axes[walk->rank - 1].size *= size;
        return;
    }
    walk->axes[walk->rank].size = size;
    memcpy(walk->axes[walk->rank++].strides, strides, count * sizeof *strides);
}

static Layout layout_of(const MapWalk *walk, int index) {
    bool single = true, dense = true;
    int64_t passed = 1;
    for (int i = 0; i < walk->rank; passed *= walk->axes[i++].size) {
        single &= walk->axes[i].strides[index] == 0;
        dense &= walk->axes[i].strides[index] == passed;
    }
    return single ? LAYOUT_SINGLE : dense ? LAYOUT_DENSE : LAYOUT_STRIDED;
}

void gpu_map_walk(Gpu *gpu, const char *statement, const MapOperand *operands, int count, const MapWalk *walk) {
    int64_t elements = 1;
    for (int i = 0; i < walk->rank; i++)
        elements *= walk->axes[i].size;
    if (elements == 0)
        return;
    Launch launch;
    launch_begin(&launch, gpu);
    g_autoptr(GString) source = begin_source(statement, count);
    int rank = 0;
    int64_t largest = elements;
    for (int i = 0; i < count; i++) {
        Layout layout = layout_of(walk, i);
        add_operand(&launch, source, i, &operands[i], layout);
        rank = layout == LAYOUT_STRIDED ? walk->rank : rank;
        largest = MAX(largest, operands[i].tensor->count);
    }
    for (int i = 0; i < count; i++)
        launch_integer(&launch, walk->offsets[i]);
    launch_integer(&launch, elements);
    for (int axis = 0; axis < rank; axis++) {
        launch_integer(&launch, walk->axes[axis].size);
        for (int i = 0; i < count; i++)
            launch_integer(&launch, walk->axes[axis].strides[i]);
    }
    APPEND(source, "\n#define RANK ", TWO_DIGITS(rank), "\n#define INDEX_BITS ", largest < 1 << 30 ? "32" : "64",
           "\n#include \"kernels/gpu/device/map.cu\"\n");
    launch_kernel(&launch, source->str, blocks_for(elements, ELEMENTS_PER_BLOCK));
}

G_STATIC_ASSERT((SHAPE_MAX_RANK + 2) * (MAP_MAX_OPERANDS + 1) <= LAUNCH_MAX_WORDS);
G_STATIC_ASSERT(MAP_MAX_OPERANDS < STAGED_MAX_COUNT);

static const Shape *shape_of(const MapOperand *operand) {
    return operand->shape ?: &operand->tensor->shape;
}

void gpu_map(Gpu *gpu, const char *statement, const MapOperand *operands, int count) {
    const Shape *shape = shape_of(&operands[0]);
    MapWalk walk;
    walk.rank = 0;
    int64_t passed[MAP_MAX_OPERANDS], strides[MAP_MAX_OPERANDS];
    for (int i = 0; i < count; i++) {
        walk.offsets[i] = 0;
        passed[i] = 1;
    }
    for (int position = 1; position <= shape->rank; position++) {
        for (int i = 0; i < count; i++) {
            const Shape *own = shape_of(&operands[i]);
            int64_t size = position <= own->rank ? own->dims[own->rank - position] : 1;
            strides[i] = size == 1 ? 0 : passed[i];
            passed[i] *= size;
        }
        walk_extend(&walk, shape->dims[shape->rank - position], strides, count);
    }
    gpu_map_walk(gpu, statement, operands, count, &walk);
}

typedef struct Entry {
    int64_t target, source;
} Entry;

/* A stable radix sort by target, between two arrays. Returns the one that has the result. */
static Entry *sort_entries(Entry *entries, Entry *spare, int64_t count) {
    enum { BITS = 8, DIGITS = 1 << BITS };
    uint64_t used = 0;
    for (int64_t i = 0; i < count; i++)
        used |= entries[i].target + 1;
    for (int shift = 0; shift < 64 && used >> shift; shift += BITS) {
        int64_t starts[DIGITS + 1] = {0};
        for (int64_t i = 0; i < count; i++)
            starts[((entries[i].target + 1) >> shift) % DIGITS + 1]++;
        for (int i = 0; i < DIGITS; i++)
            starts[i + 1] += starts[i];
        for (int64_t i = 0; i < count; i++)
            spare[starts[((entries[i].target + 1) >> shift) % DIGITS]++] = entries[i];
        Entry *sorted = spare;
        spare = entries;
        entries = sorted;
    }
    return entries;
}

/* With the list sorted, one thread applies all the entries for an element. That needs no atomics, serves any statement,
 * and gives the same result in every run. */
void gpu_map_rows(Gpu *gpu, const char *statement, const MapOperand *operands, int count, const RowList *list) {
    if (list->count == 0 || list->width == 0 || launch_failure()->code)
        return;
    _cleanup_(tensor_unrefp) Tensor *room = tensor_new(DT_INT64, SHAPE(2, list->count, 2), launch_failure());
    if (!room)
        return;
    Entry *entries = room->data;
    for (int64_t i = 0; i < list->count; i++)
        entries[i] = (Entry){MAX(list->targets[i], -1), list->sources ? list->sources[i] : i};
    entries = sort_entries(entries, entries + list->count, list->count);

    Launch launch;
    launch_begin(&launch, gpu);
    g_autoptr(GString) source = begin_source(statement, count);
    for (int i = 0; i < count; i++)
        add_operand(&launch, source, i, &operands[i], shape_of(&operands[i])->rank == 0 ? LAYOUT_SINGLE : LAYOUT_DENSE);
    launch_bytes(&launch, entries, list->count * sizeof *entries);
    launch_integer(&launch, list->count);
    launch_integer(&launch, list->width);
    g_string_append(source, "\n#include \"kernels/gpu/device/map-rows.cu\"\n");
    launch_kernel(&launch, source->str, blocks_for(list->count * list->width, GPU_BLOCK_THREADS));
}
