#include "kernels/data/archive.h"

#include "kernels/collections/variant.h"
#include "kernels/data/dataset-graph.h"

void archive_clear(Archive *archive) {
    items_clear(&archive->tensors);
    buffer_clear(&archive->numbers);
}

static int mismatch(Archive *archive, const char *detail) {
    return status_set(
        archive->status, STATUS_NOT_FOUND,
        "The saved iterator does not fit this dataset%s. Make sure the dataset definition has not changed", detail);
}

int archive_damaged(Archive *archive) {
    return status_set(archive->status, STATUS_DATA_LOSS,
                      "The saved iterator is damaged, or is for a dataset with other parameters");
}

int archive_begin_saving(Archive *archive) {
    TRY(items_append(&archive->tensors, NULL, archive->status));
    return archive_number(archive, &(int64_t){ARCHIVE_VERSION});
}

Tensor *archive_end_saving(Archive *archive) {
    Tensor *numbers = tensor_new(DT_INT64, SHAPE(archive->numbers.size / sizeof(int64_t)), archive->status);
    if (!numbers)
        return NULL;
    memcpy(numbers->data, archive->numbers.data, archive->numbers.size);
    archive->tensors.at[0] = numbers;
    _unref_ Variant *variant = variant_new(VARIANT_ITERATOR, NULL, archive->status);
    Tensor *state = variant ? tensor_new(DT_VARIANT, SHAPE(1), archive->status) : NULL;
    if (!state)
        return NULL;
    variant->items = archive->tensors;
    archive->tensors = (Items){0};
    tensor_set_object(state, 0, g_steal_pointer(&variant));
    return state;
}

int archive_begin_restoring(Archive *archive, const Tensor *state) {
    if (state->count != 1)
        return status_invalid(archive->status, "A saved iterator is one variant, but this has shape %s",
                              SHAPE_TEXT(&state->shape));
    const Variant *variant = variant_at(state, 0, VARIANT_ITERATOR, archive->status);
    if (!variant)
        return -1;
    TRY(items_extend(&archive->tensors, &variant->items, archive->status));
    if (archive->tensors.count == 0 || archive->tensors.at[0]->dtype != DT_INT64)
        return archive_damaged(archive);
    archive->restoring = true;
    archive->next_tensor = 1;
    int64_t version;
    TRY(archive_number(archive, &version));
    if (version == ARCHIVE_VERSION)
        return 0;
    return status_set(archive->status, STATUS_FAILED_PRECONDITION,
                      "The iterator was saved in format %" PRId64 ", and this flowd reads only format %d", version,
                      ARCHIVE_VERSION);
}

int archive_end_restoring(Archive *archive) {
    bool all_read =
        archive->next_tensor == archive->tensors.count && archive->next_number == archive->tensors.at[0]->count;
    return all_read ? 0 : mismatch(archive, "");
}

int archive_number(Archive *archive, int64_t *number) {
    if (!archive->restoring) {
        buffer_append(&archive->numbers, number, sizeof *number);
        return archive->numbers.failed ? -1 : 0;
    }
    if (archive->next_number == archive->tensors.at[0]->count)
        return mismatch(archive, "");
    *number = tensor_index(archive->tensors.at[0], archive->next_number++);
    return 0;
}

int archive_count(Archive *archive, int64_t *count, int64_t most) {
    if (!archive->restoring)
        return archive_number(archive, count);
    int64_t saved;
    TRY(archive_number(archive, &saved));
    if (saved < 0 || saved > most)
        return archive_damaged(archive);
    *count = saved;
    return 0;
}

int archive_flag(Archive *archive, bool *flag) {
    int64_t number = *flag;
    TRY(archive_count(archive, &number, 1));
    if (archive->restoring)
        *flag = number;
    return 0;
}

static int archive_plain(Archive *archive, Tensor **tensor, DType dtype) {
    if (!archive->restoring)
        return items_append(&archive->tensors, *tensor, archive->status);
    if (archive->next_tensor == archive->tensors.count || archive->tensors.at[archive->next_tensor]->dtype != dtype)
        return mismatch(archive, "");
    tensor_unref(*tensor);
    *tensor = tensor_ref(archive->tensors.at[archive->next_tensor++]);
    return 0;
}

/* `text` is what to save. The result is what was saved, and belongs to the archive. */
static const char *archive_text(Archive *archive, const char *text) {
    _cleanup_(tensor_unrefp) Tensor *tensor = tensor_new(DT_STRING, SHAPE(), archive->status);
    if (!tensor || tensor_set_string(tensor, 0, text, strlen(text), archive->status) < 0 ||
        archive_plain(archive, &tensor, DT_STRING) < 0)
        return NULL;
    return tensor->count == 1 ? string_data(tensor_object(tensor, 0)) : "";
}

int archive_label(Archive *archive, const char *label) {
    TRY(strand_check(archive->status));
    const char *saved = archive_text(archive, label);
    if (!saved || g_str_equal(saved, label))
        return saved ? 0 : -1;
    g_autofree char *shown = g_strescape(saved, NULL);
    g_autofree char *detail = g_strdup_printf(": it has %.100s in place of %s", shown, label);
    return mismatch(archive, detail);
}

int archive_status(Archive *archive, Status *saved) {
    int64_t code = saved->code;
    TRY(archive_count(archive, &code, STATUS_UNAUTHENTICATED));
    const char *message = code ? archive_text(archive, saved->message ?: "") : "";
    if (message && code && archive->restoring)
        status_set(saved, (StatusCode)code, "%s", message);
    return message ? 0 : -1;
}

static int save_datasets(Archive *archive, const Tensor *datasets) {
    _cleanup_(tensor_unrefp) Tensor *graphs = tensor_new(DT_STRING, &datasets->shape, archive->status);
    for (int64_t i = 0; graphs && i < datasets->count; i++) {
        if (!dataset_at(datasets, i))
            return status_invalid(archive->status, "Cannot save a tensor that mixes datasets with other variants");
        String *graph = dataset_to_graph(dataset_at(datasets, i), archive->status);
        if (!graph)
            return -1;
        tensor_set_object(graphs, i, graph);
    }
    return graphs ? archive_plain(archive, &graphs, DT_STRING) : -1;
}

static int restore_datasets(Archive *archive, Tensor **datasets) {
    _cleanup_(tensor_unrefp) Tensor *graphs = NULL;
    TRY(archive_plain(archive, &graphs, DT_STRING));
    tensor_unref(*datasets);
    if (!(*datasets = tensor_new(DT_VARIANT, &graphs->shape, archive->status)))
        return -1;
    for (int64_t i = 0; i < graphs->count; i++) {
        _cleanup_(tensor_unrefp) Tensor *one =
            dataset_from_graph(tensor_object(graphs, i), archive->device, archive->scope, archive->status);
        if (!one)
            return -1;
        tensor_set_object(*datasets, i, object_ref(tensor_object(one, 0)));
    }
    return 0;
}

int archive_tensor(Archive *archive, Tensor **tensor, DType dtype) {
    bool has_datasets = !archive->restoring && (*tensor)->count > 0 && dataset_at(*tensor, 0);
    if (dtype == DT_VARIANT)
        TRY(archive_flag(archive, &has_datasets));
    if (!has_datasets)
        return archive_plain(archive, tensor, dtype);
    return archive->restoring ? restore_datasets(archive, tensor) : save_datasets(archive, *tensor);
}

int archive_element(Archive *archive, Tensor **element, const Structure *structure) {
    for (int i = 0; i < structure->width; i++)
        TRY(archive_tensor(archive, &element[i], structure->types[i]));
    return 0;
}
