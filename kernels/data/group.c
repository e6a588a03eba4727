/* Datasets that collect elements by a key. What is left at the end comes out in the order of the keys. */
#include "common/memory.h"
#include "kernels/data/window.h"

enum { KEY, WINDOW_REDUCE, WINDOW_SIZE };
enum { REDUCER_INIT = 1, REDUCER_REDUCE, REDUCER_FINALIZE };

typedef struct Group {
    int64_t key, size;
    Backlog elements; /* A reducer has one, its state. */
} Group;

typedef struct Grouping {
    Iterator base;
    GTree *groups;
    Structure structure; /* Of a group's elements. */
    Kernel *kernel;
    Tensor *window[2]; /* The key and the dataset that `flushing` was made from. */
    Iterator *flushing;
} Grouping;

static int compare_keys(const void *a, const void *b, void *unused) {
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

static void group_free(void *group) {
    backlog_clear(&((Group *)group)->elements);
    memory_free(group, sizeof(Group));
}

static Group *add_group(Grouping *grouping, int64_t key, int64_t size, Status *status) {
    Group *group = memory_alloc(sizeof *group, status);
    if (!group)
        return NULL;
    *group = (Group){key, size, {&grouping->structure}};
    g_tree_replace(grouping->groups, &group->key, group);
    return group;
}

static Group *first_group(const Grouping *grouping) {
    GTreeNode *first = g_tree_node_first(grouping->groups);
    return first ? g_tree_node_value(first) : NULL;
}

static void stop_flushing(Grouping *grouping) {
    g_clear_pointer(&grouping->flushing, iterator_free);
    element_clear(grouping->window, 2);
}

static void grouping_close(Iterator *iterator) {
    Grouping *grouping = (Grouping *)iterator;
    stop_flushing(grouping);
    g_clear_pointer(&grouping->groups, g_tree_destroy);
    object_unref(grouping->kernel);
    structure_clear(&grouping->structure);
}

static int archive_groups(Grouping *grouping, Archive *archive) {
    int64_t count = g_tree_nnodes(grouping->groups);
    TRY(archive_count(archive, &count, INT32_MAX));
    GTreeNode *node = g_tree_node_first(grouping->groups);
    for (; count > 0; count--, node = node ? g_tree_node_next(node) : NULL) {
        Group *group = node ? g_tree_node_value(node) : &(Group){0};
        TRY(archive_number(archive, &group->key));
        TRY(archive_count(archive, &group->size, INT64_MAX));
        if (!node && !(group = add_group(grouping, group->key, group->size, archive->status)))
            return -1;
        TRY(backlog_archive(&group->elements, archive));
        if (group->elements.count == 0)
            return archive_damaged(archive);
    }
    return 0;
}

static int grouping_archive(Iterator *iterator, Archive *archive) {
    Grouping *grouping = (Grouping *)iterator;
    bool flushing = grouping->flushing;
    TRY(archive_groups(grouping, archive));
    TRY(archive_flag(archive, &flushing));
    if (!flushing)
        return 0;
    if (iterator->dataset->node->n_functions > REDUCER_FINALIZE)
        return archive_damaged(archive);
    TRY(archive_tensor(archive, &grouping->window[0], DT_INT64));
    TRY(archive_tensor(archive, &grouping->window[1], DT_VARIANT));
    if (archive->restoring &&
        !(grouping->flushing = iterator_open_result(iterator, WINDOW_REDUCE, grouping->window, 2, archive->status)))
        return -1;
    return iterator_archive(grouping->flushing, archive);
}

/* Leaves the element in `pulled`. */
static int pull_keyed(Iterator *iterator, int64_t *key, Status *status) {
    TRY_NEXT(iterator_pull(iterator, status));
    return iterator_call_for_number(iterator, KEY, iterator->pulled, iterator->n_pulled, key, status) < 0 ? -1 : 1;
}

static int windows_prepare(Dataset *dataset, Status *status) {
    if (dataset_source(dataset, 0)->cardinality == CARDINALITY_INFINITE)
        dataset->cardinality = CARDINALITY_INFINITE;
    TRY(dataset_check_returns(dataset, KEY, DT_INT64, status));
    TRY(dataset_check_returns(dataset, WINDOW_REDUCE, DT_VARIANT, status));
    return dataset_check_returns(dataset, WINDOW_SIZE, DT_INT64, status);
}

static int windows_open(Iterator *iterator, Status *status) {
    Grouping *grouping = (Grouping *)iterator;
    grouping->groups = g_tree_new_full(compare_keys, NULL, NULL, group_free);
    return structure_copy(&grouping->structure, iterator->input->dataset->structure, status);
}

static int flush(Grouping *grouping, Group *group, Status *status) {
    Tensor **window = grouping->window;
    window[0] = scalar_new(DT_INT64, group->key, status);
    window[1] =
        window_new(&group->elements, group->elements.count, 1, &grouping->structure, 0, &grouping->kernel, status);
    g_tree_remove(grouping->groups, &group->key);
    if (window[0] && window[1])
        grouping->flushing = iterator_open_result(&grouping->base, WINDOW_REDUCE, window, 2, status);
    return grouping->flushing ? 0 : -1;
}

static Group *new_window(Grouping *grouping, int64_t key, Status *status) {
    _cleanup_(tensor_unrefp) Tensor *argument = scalar_new(DT_INT64, key, status);
    int64_t size;
    if (!argument || iterator_call_for_number(&grouping->base, WINDOW_SIZE, &argument, 1, &size, status) < 0)
        return NULL;
    if (size > 0)
        return add_group(grouping, key, size, status);
    status_invalid(status, "Window size must be greater than zero, but got %" PRId64 ".", size);
    return NULL;
}

/* Returns 1 once a window is being flushed. */
static int fill_windows(Grouping *grouping, Status *status) {
    Iterator *iterator = &grouping->base;
    int64_t key;
    for (int result; (result = pull_keyed(iterator, &key, status));) {
        TRY(result);
        Group *group = g_tree_lookup(grouping->groups, &key) ?: new_window(grouping, key, status);
        Tensor **element = group ? backlog_add(&group->elements, status) : NULL;
        if (!element)
            return -1;
        element_move(element, iterator->pulled, iterator->n_pulled);
        if (group->elements.count >= group->size)
            return flush(grouping, group, status) < 0 ? -1 : 1;
    }
    return !first_group(grouping) ? 0 : flush(grouping, first_group(grouping), status) < 0 ? -1 : 1;
}

static int windows_next(Iterator *iterator, Tensor **out, Status *status) {
    Grouping *grouping = (Grouping *)iterator;
    for (;;) {
        int result = grouping->flushing ? iterator_next(grouping->flushing, out, status) : 0;
        if (result != 0)
            return result;
        stop_flushing(grouping);
        TRY_NEXT(fill_windows(grouping, status));
    }
}

static int reducer_prepare(Dataset *dataset, Status *status) {
    const OpNode *init = &dataset->node->functions[REDUCER_INIT]->bound;
    if (init->n_outputs == 0)
        return status_invalid(status, "A reducer's state needs at least one component");
    TRY(dataset_check_returns(dataset, KEY, DT_INT64, status));
    TRY(function_check_results(dataset->node->functions[REDUCER_REDUCE], init->output_types, init->n_outputs, status));
    return dataset_check_returns_element(dataset, REDUCER_FINALIZE, status);
}

static int reducer_open(Iterator *iterator, Status *status) {
    Grouping *grouping = (Grouping *)iterator;
    const OpNode *init = &iterator->dataset->node->functions[REDUCER_INIT]->bound;
    grouping->groups = g_tree_new_full(compare_keys, NULL, NULL, group_free);
    return structure_init(&grouping->structure, init->output_types, init->n_outputs, status);
}

/* Folds the element in `pulled` into the state of its group. */
static int reduce_pulled(Grouping *grouping, int64_t key, Status *status) {
    Iterator *iterator = &grouping->base;
    int width = grouping->structure.width;
    Group *group = g_tree_lookup(grouping->groups, &key);
    ITEMS(arguments);
    ITEMS(results);
    TRY(items_resize(&arguments, width + iterator->n_pulled, status));
    TRY(items_resize(&results, width, status));
    element_move(arguments.at + width, iterator->pulled, iterator->n_pulled);
    Tensor *argument = group ? NULL : scalar_new(DT_INT64, key, status);
    if (group)
        element_share(arguments.at, backlog_at(&group->elements, 0), width);
    else if (!argument || iterator_call(iterator, REDUCER_INIT, &argument, 1, arguments.at, status) < 0)
        return -1;
    TRY(iterator_call(iterator, REDUCER_REDUCE, arguments.at, (int)arguments.count, results.at, status));
    if (!group && !(group = add_group(grouping, key, 1, status)))
        return -1;
    backlog_drop(&group->elements, 1);
    Tensor **state = backlog_add(&group->elements, status);
    if (state)
        element_move(state, results.at, width);
    else
        g_tree_remove(grouping->groups, &key);
    return state ? 0 : -1;
}

static int reducer_next(Iterator *iterator, Tensor **out, Status *status) {
    Grouping *grouping = (Grouping *)iterator;
    int64_t key;
    for (int result; (result = pull_keyed(iterator, &key, status));)
        if (result < 0 || reduce_pulled(grouping, key, status) < 0)
            return -1;
    Group *group = first_group(grouping);
    if (!group)
        return 0;
    int result = iterator_call(iterator, REDUCER_FINALIZE, backlog_at(&group->elements, 0), grouping->structure.width,
                               out, status);
    g_tree_remove(grouping->groups, &group->key);
    return result < 0 ? -1 : 1;
}

#define GROUPING ITERATOR(Grouping), .close = grouping_close, .archive = grouping_archive
static const DatasetKind windows = {"GroupByWindow", .prepare = windows_prepare, GROUPING, .open = windows_open,
                                    .next = windows_next},
                         reducer = {"GroupByReducer", .prepare = reducer_prepare, GROUPING, .open = reducer_open,
                                    .next = reducer_next};

#define CAPTURED(function) ", " function "_func_other_arguments: T" function "_func_other_arguments[]"
#define REDUCER_INPUTS SOURCE CAPTURED("key") CAPTURED("init") CAPTURED("reduce") CAPTURED("finalize")
#define REDUCER_ATTRS "key_func: func; init_func: func; reduce_func: func; finalize_func: func;" ELEMENTS

OP_TABLE(DATASET("GroupByWindowDataset", SOURCE CAPTURED("key") CAPTURED("reduce") CAPTURED("window_size"),
                 "key_func: func; reduce_func: func; window_size_func: func;" ELEMENTS METADATA, windows),
         DATASET("GroupByReducerDataset", REDUCER_INPUTS, REDUCER_ATTRS, reducer),
         DATASET("ExperimentalGroupByReducerDataset", REDUCER_INPUTS, REDUCER_ATTRS, reducer));
