#include "kernels/data/iterator.h"

#include "common/limits.h"
#include "common/memory.h"

#define ARGUMENTS_ON_STACK 32
#define FUNCTION_FAILED "Error in user-defined function"

static size_t struct_size(const DatasetKind *kind) {
    return kind->size ?: sizeof(Iterator);
}

static void end(Iterator *iterator) {
    if (iterator->ended)
        return;
    iterator->ended = true;
    if (iterator->kind->close)
        iterator->kind->close(iterator);
    g_clear_pointer(&iterator->input, iterator_free);
}

void iterator_free(Iterator *iterator) {
    if (!iterator)
        return;
    end(iterator);
    object_unref(iterator->dataset);
    memory_free(iterator, struct_size(iterator->kind) + iterator->n_pulled * sizeof(Tensor *));
}

static int start(Iterator *iterator, Status *status) {
    const DatasetNode *node = iterator->dataset->node;
    TRY(limit_check(LIMIT_CALL_DEPTH, ++iterator->scope.functions.depth, status));
    TRY(strand_check(status));
    for (int i = 0; i < node->n_functions; i++)
        if (!(iterator->plans[i] = function_plan(node->functions[i], iterator->scope.functions.plans, status)))
            return -1;
    if (node->n_sources > 0 && !iterator->kind->opens_sources)
        TRY(iterator_reopen_input(iterator, status));
    return iterator->kind->open ? iterator->kind->open(iterator, status) : 0;
}

static Iterator *open_as(const DatasetKind *kind, Dataset *dataset, const IteratorScope *scope, Status *status) {
    int n_pulled = kind->over                     ? dataset->structure->width
                   : dataset->node->n_sources > 0 ? dataset_source(dataset, 0)->structure->width
                                                  : 0;
    size_t size = struct_size(kind) + n_pulled * sizeof(Tensor *);
    Iterator *iterator = memory_alloc(size, status);
    if (!iterator)
        return NULL;
    memset(iterator, 0, size);
    *iterator = (Iterator){kind,
                           object_ref(dataset),
                           *scope,
                           dataset->structure->width,
                           .pulled = (Tensor **)((char *)iterator + struct_size(kind)),
                           n_pulled};
    if (start(iterator, status) == 0)
        return iterator;
    iterator_free(iterator);
    return NULL;
}

Iterator *iterator_open(Dataset *dataset, const IteratorScope *scope, Status *status) {
    while (!dataset->kind->next)
        dataset = dataset_source(dataset, 0);
    return open_as(dataset->kind, dataset, scope, status);
}

int iterator_reopen_input(Iterator *iterator, Status *status) {
    g_clear_pointer(&iterator->input, iterator_free);
    iterator->input = iterator->kind->over
                          ? open_as(iterator->kind->over, iterator->dataset, &iterator->scope, status)
                          : iterator_open(dataset_source(iterator->dataset, 0), &iterator->scope, status);
    return iterator->input ? 0 : -1;
}

int iterator_next(Iterator *iterator, Tensor **out, Status *status) {
    if (iterator->ended)
        return 0;
    TRY(strand_check(status));
    int result = iterator->kind->next(iterator, out, status);
    element_clear(iterator->pulled, iterator->n_pulled);
    if (G_LIKELY(result > 0))
        return 1;
    element_clear(out, iterator->width);
    if (result == 0)
        end(iterator);
    return result;
}

int iterator_pull(Iterator *iterator, Status *status) {
    element_clear(iterator->pulled, iterator->n_pulled);
    return iterator_next(iterator->input, iterator->pulled, status);
}

int iterator_archive(Iterator *iterator, Archive *archive) {
    bool ended = iterator->ended, has_input = iterator->input;
    TRY(archive_label(archive, iterator->kind->name));
    TRY(archive_flag(archive, &ended));
    if (ended) {
        end(iterator);
        return 0;
    }
    TRY(archive_count(archive, &iterator->position, INT64_MAX - 1));
    if (iterator->kind->archive)
        TRY(iterator->kind->archive(iterator, archive));
    TRY(archive_flag(archive, &has_input));
    if (has_input != (iterator->input != NULL))
        return archive_damaged(archive);
    return has_input ? iterator_archive(iterator->input, archive) : 0;
}

bool iterator_may_reorder(const Iterator *iterator) {
    const Dataset *dataset = iterator->dataset;
    const OpNode *def = &dataset->node->def;
    if (!attr_declared(def, "deterministic"))
        return dataset_flag(dataset, "sloppy") || dataset_int(dataset, "sloppy", false) ||
               (attr_declared(def, "sloppy") && iterator->scope.options.may_reorder);
    g_autofree char *wish = attr_string(def, "deterministic");
    return g_str_equal(wish, "false") || (g_str_equal(wish, "default") && iterator->scope.options.may_reorder);
}

int iterator_call(const Iterator *iterator, int index, Tensor **arguments, int count, Tensor **results,
                  Status *status) {
    const Dataset *dataset = iterator->dataset;
    if (plan_run(iterator->plans[index], &iterator->scope.functions, arguments, count, &dataset->captured[index],
                 results, status) == 0)
        return 0;
    if (strstr(status->message, FUNCTION_FAILED))
        return -1;
    return status_prefix(status, FUNCTION_FAILED " passed to %s transformation with iterator: Iterator::Root::%s",
                         dataset->kernel->name, iterator->kind->name);
}

int iterator_call_borrowing(const Iterator *iterator, int index, Tensor *const *arguments, int count, Tensor **results,
                            Status *status) {
    Tensor *few[ARGUMENTS_ON_STACK];
    ITEMS(many);
    if (count > ARGUMENTS_ON_STACK)
        TRY(items_resize(&many, count, status));
    element_share(many.at ?: few, arguments, count);
    return iterator_call(iterator, index, many.at ?: few, count, results, status);
}

int iterator_call_for_number(const Iterator *iterator, int index, Tensor *const *arguments, int count, int64_t *ret,
                             Status *status) {
    _cleanup_(tensor_unrefp) Tensor *result = NULL;
    TRY(iterator_call_borrowing(iterator, index, arguments, count, &result, status));
    if (result->count != 1)
        return status_invalid(status, "Function '%s' must return a scalar, but returned shape %s",
                              iterator->dataset->node->functions[index]->bound.name, SHAPE_TEXT(&result->shape));
    *ret = result->dtype == DT_BOOL ? *(bool *)result->data : tensor_index(result, 0);
    return 0;
}

Iterator *iterator_open_result(const Iterator *iterator, int index, Tensor *const *arguments, int count,
                               Status *status) {
    _cleanup_(tensor_unrefp) Tensor *result = NULL;
    if (iterator_call_borrowing(iterator, index, arguments, count, &result, status) < 0)
        return NULL;
    Dataset *dataset = dataset_from_tensor(result, status);
    if (!dataset || structure_check_types(iterator->dataset->structure, dataset->structure->types,
                                          dataset->structure->width, status) < 0)
        return NULL;
    return iterator_open(dataset, &iterator->scope, status);
}
