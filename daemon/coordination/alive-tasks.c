/* A barrier that leaves out whoever is not connected, so that the survivors agree on who they are. */
#include "daemon/coordination/group-internal.h"

typedef struct AliveRound {
    GArray *tasks;
    GHashTable *asked; /* From a task to the incarnation that asked. */
    Waiters waiters;
} AliveRound;

static void round_free(void *pointer) {
    AliveRound *round = pointer;
    task_set_free(round->tasks);
    g_hash_table_destroy(round->asked);
    g_free(round);
}

static void round_remove(Group *group, AliveRound *round) {
    g_queue_remove(&group->alive_rounds, round);
    round_free(round);
}

static void try_to_finish(Group *group, AliveRound *round) {
    if (!round->tasks && (int)g_hash_table_size(round->asked) < group->n_connected)
        return;
    g_autoptr(GArray) alive = g_array_new(FALSE, FALSE, sizeof(int));
    FOR_EACH_IN_SET (task, group, round->tasks) {
        const MemberView *view = &group->members[task].view;
        if (view->state != MEMBER_CONNECTED)
            continue;
        const uint64_t *asker = g_hash_table_lookup(round->asked, GINT_TO_POINTER(task));
        if (!asker || *asker != view->incarnation)
            return;
        g_array_append_val(alive, task);
    }
    group_answer_all(group, &round->waiters, &(Reply){.tasks = alive, .serial = ++group->n_alive_answers});
    round_remove(group, round);
}

static void on_withdrawn(Group *group, void *place) {
    if (LIST_EMPTY(&((AliveRound *)place)->waiters))
        round_remove(group, place);
}

int group_alive_tasks(Group *group, int task, GArray *tasks, Waiter *waiter, Status *status) {
    g_autoptr(GArray) set = task_set_new(group, tasks);
    if (!task_set_has(set, task))
        return status_invalid(status, "%s is not one of the tasks that it asks about", group->names[task]);
    TRY(group_check_room_to_wait(group, status));
    AliveRound *round = NULL;
    for (GList *link = group->alive_rounds.head; link && !round; link = link->next)
        if (task_set_equal(((AliveRound *)link->data)->tasks, set))
            round = link->data;
    if (!round) {
        round = g_new(AliveRound, 1);
        *round = (AliveRound){g_steal_pointer(&set), g_hash_table_new_full(NULL, NULL, NULL, g_free)};
        g_queue_push_tail(&group->alive_rounds, round);
    }
    g_hash_table_insert(round->asked, GINT_TO_POINTER(task),
                        g_memdup2(&group->members[task].view.incarnation, sizeof(uint64_t)));
    waiter->withdrawn = on_withdrawn;
    waiter->place = round;
    group_hold(group, waiter, &round->waiters);
    try_to_finish(group, round);
    return 0;
}

void alive_rounds_settle(Group *group) {
    for (GList *link = group->alive_rounds.head, *next; link; link = next) {
        next = link->next;
        try_to_finish(group, link->data);
    }
}

void alive_rounds_clear(Group *group) {
    g_queue_clear_full(&group->alive_rounds, round_free);
}
