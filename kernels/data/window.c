#include "kernels/data/window.h"

#include "common/proto.h"

static Kernel *window_kernel(const Structure *structure, int64_t count, Status *status) {
    ARENA(arena);
    AttrValue *value = proto_new(&arena, attr_value, status);
    AttrList *types = proto_new(&arena, attr_list, status);
    if (!value || !types || !(types->type = arena_new(&arena, int32_t, count * structure->width, status)))
        return NULL;
    for (; types->n_type < (size_t)count * structure->width; types->n_type++)
        types->type[types->n_type] = (int32_t)structure->types[types->n_type % structure->width];
    value->value_case = ATTR_VALUE__VALUE_LIST;
    value->list = types;
    return dataset_kernel_new("WindowOp", structure, &(Attr){.key = "Tinputs", value}, 1, &arena, status);
}

Tensor *window_new(const Backlog *backlog, int64_t count, int64_t stride, const Structure *structure, int first,
                   Kernel **kernel, Status *status) {
    if (!*kernel || (*kernel)->n_inputs != count * structure->width) {
        object_unref(*kernel);
        if (!(*kernel = window_kernel(structure, count, status)))
            return NULL;
    }
    ITEMS(inputs);
    if (items_resize(&inputs, count * structure->width, status) < 0)
        return NULL;
    for (int64_t i = 0; i < count; i++)
        element_share(inputs.at + i * structure->width, backlog_at(backlog, i * stride) + first, structure->width);
    return dataset_to_tensor(dataset_new(*kernel, inputs.at, status), status);
}

typedef struct Windowing {
    Iterator base;  /* Its position counts the input elements to skip before the next window. */
    Backlog buffer; /* An element that failed keeps its place, as NULLs. */
    Status failure; /* The latest. */
    Kernel **kernels;
    Arena arena;
} Windowing;

static int window_prepare(Dataset *dataset, Status *status) {
    int width = dataset_source(dataset, 0)->structure->width;
    for (int i = 0; i < dataset->structure->width; i++)
        if (dataset->structure->types[i] != DT_VARIANT || dataset->structure->width != width)
            return status_invalid(status, "A window has one dataset for each component");
    int64_t span, count = dataset->cardinality, shift = dataset_int(dataset, "shift", 1);
    if (__builtin_mul_overflow(dataset_int(dataset, "size", 1) - 1, dataset_int(dataset, "stride", 1), &span) ||
        span == INT64_MAX)
        return status_invalid(status, "The size and stride of the window are too large");
    int64_t starts = count - (dataset_int(dataset, "drop_remainder", false) ? span : 0);
    if (count >= 0)
        dataset->cardinality = starts > 0 ? (starts - 1) / shift + 1 : 0;
    return 0;
}

static int window_open(Iterator *iterator, Status *status) {
    Windowing *windowing = (Windowing *)iterator;
    windowing->buffer.structure = iterator->input->dataset->structure;
    return (windowing->kernels = arena_new(&windowing->arena, Kernel *, iterator->width, status)) ? 0 : -1;
}

static void window_close(Iterator *iterator) {
    Windowing *windowing = (Windowing *)iterator;
    backlog_clear(&windowing->buffer);
    status_clear(&windowing->failure);
    for (int i = 0; windowing->kernels && i < iterator->width; i++)
        object_unref(windowing->kernels[i]);
    arena_clear(&windowing->arena);
}

static int fill(Windowing *windowing, int64_t span, Status *status) {
    Iterator *iterator = &windowing->base;
    while (windowing->buffer.count < span && !iterator->input->ended) {
        TRY(strand_check(status));
        if (iterator->position > 0) {
            STATUS(in_no_window);
            iterator_pull(iterator, &in_no_window);
            iterator->position--;
        } else if (backlog_pull(&windowing->buffer, iterator->input, &windowing->failure) < 0 &&
                   !backlog_add(&windowing->buffer, status)) {
            return -1;
        }
    }
    return 0;
}

static int give_window(Windowing *windowing, int64_t stride, Tensor **out, Status *status) {
    const Backlog *buffer = &windowing->buffer;
    int64_t count = (buffer->count - 1) / stride + 1;
    for (int64_t i = 0; i < count; i++)
        if (!backlog_at(buffer, i * stride)[0])
            return status_copy(status, &windowing->failure);
    for (int i = 0; i < windowing->base.width; i++) {
        Structure component = {1, buffer->structure->types + i, buffer->structure->shapes + i};
        if (!(out[i] = window_new(buffer, count, stride, &component, i, &windowing->kernels[i], status)))
            return -1;
    }
    return 1;
}

static int window_next(Iterator *iterator, Tensor **out, Status *status) {
    Windowing *windowing = (Windowing *)iterator;
    const Dataset *dataset = iterator->dataset;
    int64_t stride = dataset_int(dataset, "stride", 1), shift = dataset_int(dataset, "shift", 1);
    int64_t span = (dataset_int(dataset, "size", 1) - 1) * stride + 1;
    TRY(fill(windowing, span, status));
    if (windowing->buffer.count < (dataset_int(dataset, "drop_remainder", false) ? span : 1))
        return 0;
    int result = give_window(windowing, stride, out, status);
    iterator->position = MAX(shift - windowing->buffer.count, 0);
    backlog_drop(&windowing->buffer, shift);
    return result;
}

static int window_archive(Iterator *iterator, Archive *archive) {
    TRY(archive_status(archive, &((Windowing *)iterator)->failure));
    return backlog_archive_with_gaps(&((Windowing *)iterator)->buffer, archive,
                                     ((Windowing *)iterator)->failure.code != STATUS_OK);
}

static const DatasetKind kind = {
    "Window",    false,        true,          window_prepare, ITERATOR(Windowing), .open = window_open,
    window_next, window_close, window_archive};

OP_TABLE(DATASET("WindowDataset", SOURCE ", size: int64, shift: int64, stride: int64, drop_remainder: bool",
                 ELEMENTS METADATA, kind));
