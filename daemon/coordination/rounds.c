/* What operators are shown of barriers. */
#include "daemon/coordination/group-internal.h"

static void round_destroy(Object *object) {
    Round *round = (Round *)object;
    g_free(round->id);
    g_array_unref(round->arrivals);
    g_array_unref(round->missing);
    status_clear(&round->outcome);
    g_free(round);
}

static int compare_times(const void *a, const void *b) {
    int64_t first = ((const Arrival *)a)->at, second = ((const Arrival *)b)->at;
    return (first > second) - (first < second);
}

Round *round_new(const Group *group, const char *id, GArray *tasks, GArray *arrivals) {
    Round round = {{1, round_destroy}, g_strdup(id), .arrivals = arrivals, g_array_new(FALSE, FALSE, sizeof(int))};
    g_array_sort(arrivals, compare_times);
    if (arrivals->len < (tasks ? tasks->len : (guint)group->size)) {
        g_autofree bool *arrived = g_new0(bool, group->size);
        for (size_t i = 0; i < arrivals->len; i++)
            arrived[g_array_index(arrivals, Arrival, i).task] = true;
        FOR_EACH_IN_SET (task, group, tasks)
            if (!arrived[task])
                g_array_append_val(round.missing, task);
    }
    return g_memdup2(&round, sizeof round);
}

void rounds_add_recent(Group *group, Round *round) {
    round->ended = group->now;
    g_queue_push_head(&group->recent_rounds, round);
    if (group->recent_rounds.length > RECENT_ROUNDS)
        object_unref(g_queue_pop_tail(&group->recent_rounds));
}

GPtrArray *group_rounds(const Group *group) {
    GPtrArray *rounds = g_ptr_array_new_with_free_func(object_unref);
    barriers_add_open_rounds(group, rounds);
    for (GList *link = group->recent_rounds.head; link; link = link->next)
        g_ptr_array_add(rounds, object_ref(link->data));
    return rounds;
}
