#include "daemon/coordination/group-internal.h"

static int compare(const void *a, const void *b) {
    return *(const int *)a - *(const int *)b;
}

GArray *task_set_new(const Group *group, GArray *tasks) {
    if (!tasks || !tasks->len)
        return NULL;
    g_array_sort(tasks, compare);
    GArray *set = g_array_sized_new(FALSE, FALSE, sizeof(int), MIN(tasks->len, (guint)group->size));
    for (size_t i = 0; i < tasks->len; i++)
        if (i == 0 || g_array_index(tasks, int, i) != g_array_index(tasks, int, i - 1))
            g_array_append_val(set, g_array_index(tasks, int, i));
    if ((int)set->len == group->size)
        g_clear_pointer(&set, g_array_unref);
    return set;
}

void task_set_free(GArray *set) {
    if (set)
        g_array_unref(set);
}

bool task_set_has(GArray *set, int task) {
    return !set || g_array_binary_search(set, &task, compare, NULL);
}

bool task_set_equal(const GArray *a, const GArray *b) {
    return a && b ? a->len == b->len && memcmp(a->data, b->data, a->len * sizeof(int)) == 0 : a == b;
}

char *group_describe_tasks(const Group *group, const GArray *set, unsigned few) {
    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < MIN(set->len, few); i++)
        g_string_append_printf(text, "%s%s", i ? ", " : "", group->names[g_array_index(set, int, i)]);
    if (set->len > few)
        g_string_append_printf(text, " and %u more", set->len - few);
    return g_string_free(text, FALSE);
}
