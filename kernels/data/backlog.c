#include "kernels/data/backlog.h"

Tensor **backlog_add(Backlog *backlog, Status *status) {
    int64_t width = backlog->structure->width, needed = (backlog->first + backlog->count + 1) * width;
    if (needed > backlog->items.count && backlog->first > backlog->count) {
        element_move(backlog->items.at, backlog_at(backlog, 0), (int)(backlog->count * width));
        backlog->first = 0;
    } else if (needed > backlog->items.count && items_resize(&backlog->items, needed, status) < 0) {
        return NULL;
    }
    return backlog_at(backlog, backlog->count++);
}

int backlog_pull(Backlog *backlog, Iterator *input, Status *status) {
    Tensor **element = backlog_add(backlog, status);
    if (!element)
        return -1;
    int result = iterator_next(input, element, status);
    backlog->count -= result <= 0;
    return result;
}

void backlog_drop(Backlog *backlog, int64_t count) {
    count = MIN(count, backlog->count);
    if (count > 0)
        element_clear(backlog_at(backlog, 0), (int)(count * backlog->structure->width));
    backlog->count -= count;
    backlog->first = backlog->count > 0 ? backlog->first + count : 0;
}

void backlog_clear(Backlog *backlog) {
    items_clear(&backlog->items);
    backlog->first = backlog->count = 0;
}

Tensor *backlog_new_batch(const Backlog *rows, int component, const Shape *row, Status *status) {
    Shape shape = *SHAPE(rows->count);
    if (shape_extend(&shape, row, 0, row->rank, status) < 0)
        return NULL;
    return tensor_new(rows->structure->types[component], &shape, status);
}

int backlog_stack(const Backlog *rows, int component, Tensor **out, Status *status) {
    const Tensor *first = backlog_at(rows, 0)[component];
    size_t bytes = tensor_bytes(first);
    if (!(*out = backlog_new_batch(rows, component, &first->shape, status)))
        return -1;
    for (int64_t i = 0; i < rows->count; i++) {
        const Tensor *row = backlog_at(rows, i)[component];
        if (!shape_equal(&row->shape, &first->shape))
            return status_invalid(status,
                                  "Cannot batch tensors with different shapes in component %d. First element had shape "
                                  "%s and element %" PRId64 " had shape %s.",
                                  component, SHAPE_TEXT(&first->shape), i, SHAPE_TEXT(&row->shape));
        memcpy((char *)(*out)->data + i * bytes, row->data, bytes);
    }
    tensor_own_elements(*out);
    return 0;
}

int backlog_archive_with_gaps(Backlog *backlog, Archive *archive, bool may_have_gaps) {
    int64_t count = backlog->count;
    TRY(archive_count(archive, &count, INT32_MAX));
    if (archive->restoring)
        backlog_clear(backlog);
    for (int64_t i = 0; i < count; i++) {
        Tensor **element = archive->restoring ? backlog_add(backlog, archive->status) : backlog_at(backlog, i);
        if (!element)
            return -1;
        bool is_gap = may_have_gaps && !element[0];
        if (may_have_gaps)
            TRY(archive_flag(archive, &is_gap));
        if (!is_gap)
            TRY(archive_element(archive, element, backlog->structure));
    }
    return 0;
}
