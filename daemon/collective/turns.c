/* NCCL pairs operations by their order, and deadlocks if two tasks take two groups in different orders. So the leader
 * gives an instance a turn once all its members have come and agree, and says how many turns of each group it gave
 * before. One thread takes this task's turns in that order, each to its end, and makes every call to NCCL. */
#include <pthread.h>

#include "daemon/collective/clique.h"

bool turns_apply_to(const Instance *instance) {
    const CollectiveSpec *spec = &instance->spec;
    /* NCCL's minimum and maximum drop a NaN. */
    bool can_merge = !spec->merge_name || spec->merge == FORMULA_ADD || (spec->merge == FORMULA_MUL && !spec->divides);
    return instance->group->suits_nccl && spec->kind != COLLECTIVE_ALL_TO_ALL && can_merge &&
           dtype_in(spec->dtype, TYPES_ON_GPU) && shape_product(&spec->shape, 0, spec->shape.rank) > 0;
}

static Clique *clique_of(const Collectives *collectives, uint64_t generation) {
    for (size_t i = 0; i < collectives->cliques->len; i++)
        if (((Clique *)collectives->cliques->pdata[i])->group->generation == generation)
            return collectives->cliques->pdata[i];
    return NULL;
}

/* A generation without a clique has ended, or has no member here. */
static bool is_due(const Instance *instance) {
    for (const TurnCount *given = instance->earlier_turns; given < instance->earlier_turns + instance->n_earlier_turns;
         given++) {
        const Clique *clique = clique_of(instance->collectives, given->generation);
        if (clique && clique->turns_taken < given->count)
            return false;
    }
    return true;
}

/* References to the clique's members in the order of their ranks, if its next turn is due for all of them. */
static GPtrArray *members_due(const Clique *clique) {
    Instance *members[GPU_MAX_COUNT] = {0}, *instance;
    int count = 0;
    LIST_FOREACH (instance, &clique->collectives->instances, link)
        if (instance->phase == PHASE_QUEUED && instance->group == clique->group && is_due(instance)) {
            Instance **member = &members[instance->rank - clique->group->task_starts[clique->task_rank]];
            count += !*member;
            *member = instance;
        }
    if (count < clique->ranks.count)
        return NULL;
    GPtrArray *list = g_ptr_array_new_with_free_func(object_unref);
    for (int i = 0; i < count; i++)
        g_ptr_array_add(list, object_ref(members[i]));
    return list;
}

static void take_turn(Clique *clique, const GPtrArray *members) {
    STATUS(status);
    int outcome = clique_set_up(clique, (Instance **)members->pdata, &status);
    if (outcome == CLIQUE_READY && clique_run(clique, (Instance **)members->pdata, &status) < 0)
        outcome = -1;
    REC_LOCKED(&clique->collectives->lock);
    clique->turns_taken++;
    if (outcome < 0) {
        status_blame_task(&status, clique->collectives->task->name);
        status_copy(&clique->refusal, &status);
        return;
    }
    for (size_t i = 0; i < members->len; i++)
        (outcome == CLIQUE_READY ? instance_confirm_result : exchange_post)(members->pdata[i]);
}

static void end_generation(const Clique *clique, const Status *reason) {
    g_autoptr(GPtrArray) instances = instances_list(clique->collectives);
    for (size_t i = 0; i < instances->len; i++)
        if (((Instance *)instances->pdata[i])->group == clique->group)
            instance_fail(instances->pdata[i], reason);
    /* With no instance to fail, it would go on without its clique. */
    const Membership *membership = membership_for(clique->collectives, clique->group->key);
    _unref_ Cluster *cluster = task_cluster(clique->collectives->task);
    if (membership->group == clique->group && !membership->ended && !clique->collectives->stopped.code)
        group_abort(clique->collectives, cluster, clique->group, reason);
}

/* A clique whose turn is due, or without `members` one that is over and has been taken off the list. */
static Clique *next_to_serve(Collectives *collectives, GPtrArray **members) {
    REC_LOCKED(&collectives->lock);
    GPtrArray *cliques = collectives->cliques;
    for (size_t i = 0; i < cliques->len; i++) {
        STATUS(reason);
        if (clique_check(cliques->pdata[i], &reason) < 0) {
            end_generation(cliques->pdata[i], &reason);
            return g_ptr_array_steal_index(cliques, i);
        }
    }
    for (size_t i = 0; i < cliques->len; i++)
        if ((*members = members_due(cliques->pdata[i])))
            return object_ref(cliques->pdata[i]);
    return NULL;
}

static void serve(void *token, void *collectives) {
    pthread_setname_np(pthread_self(), "flowd-nccl");
    for (;;) {
        g_autoptr(GPtrArray) members = NULL;
        _unref_ Clique *clique = next_to_serve(collectives, &members);
        if (!clique)
            return;
        if (members)
            take_turn(clique, members);
        else
            clique_close(clique);
    }
}

int turns_expect(Instance *instance, Status *status) {
    Collectives *collectives = instance->collectives;
    if (clique_of(collectives, instance->group->generation))
        return 0;
    if (!collectives->turn_taker && !(collectives->turn_taker = g_thread_pool_new(serve, collectives, 1, TRUE, NULL)))
        return status_set(status, STATUS_RESOURCE_EXHAUSTED, "Cannot start a thread for NCCL");
    Clique *clique = clique_new(instance, status);
    if (!clique)
        return -1;
    g_ptr_array_add(collectives->cliques, clique);
    return 0;
}

void turns_wake(Collectives *collectives) {
    if (collectives->cliques->len > 0 && g_thread_pool_unprocessed(collectives->turn_taker) == 0)
        g_thread_pool_push(collectives->turn_taker, collectives, NULL);
}
