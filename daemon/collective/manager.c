#include "daemon/collective/manager.h"

#include <stdlib.h>

typedef struct Sequence {
    int64_t graph_key, next;
} Sequence;

struct Manager {
    GRecMutex lock;
    GHashTable *executors, *sequences;
};

Manager *manager_new(void) {
    Manager *manager = g_new0(Manager, 1);
    g_rec_mutex_init(&manager->lock);
    manager->executors = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, object_unref);
    manager->sequences = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free);
    return manager;
}

void manager_free(Manager *manager) {
    g_hash_table_destroy(manager->executors);
    g_hash_table_destroy(manager->sequences);
    g_rec_mutex_clear(&manager->lock);
    g_free(manager);
}

static void executor_destroy(Object *object) {
    g_hash_table_destroy(((Executor *)object)->slots);
    g_free(object);
}

Executor *manager_find_or_create(Manager *manager, int64_t step_id) {
    REC_LOCKED(&manager->lock);
    Executor *executor = g_hash_table_lookup(manager->executors, &step_id);
    if (!executor) {
        executor = g_new(Executor, 1);
        *executor = (Executor){{1, executor_destroy}, step_id, g_hash_table_new(g_str_hash, g_str_equal)};
        g_hash_table_insert(manager->executors, &executor->step_id, executor);
    }
    return object_ref(executor);
}

void manager_clean_up(Manager *manager, int64_t step_id) {
    REC_LOCKED(&manager->lock);
    g_hash_table_remove(manager->executors, &step_id);
}

int64_t manager_next_step_id(Manager *manager, int64_t graph_key) {
    REC_LOCKED(&manager->lock);
    const Sequence *sequence = g_hash_table_lookup(manager->sequences, &graph_key);
    return sequence ? sequence->next : STEP_ID_INVALID;
}

static void set_next(Manager *manager, int64_t graph_key, uint64_t next) {
    Sequence *sequence = g_memdup2(&(Sequence){graph_key, (int64_t)(next & STEP_SEQUENCE_MASK)}, sizeof *sequence);
    REC_LOCKED(&manager->lock);
    g_hash_table_replace(manager->sequences, &sequence->graph_key, sequence);
}

void manager_retire_step_id(Manager *manager, int64_t graph_key, int64_t step_id) {
    REC_LOCKED(&manager->lock);
    if (step_id != STEP_ID_INVALID && manager_next_step_id(manager, graph_key) == step_id)
        set_next(manager, graph_key, (uint64_t)step_id + 1);
}

void manager_refresh(Manager *manager, int64_t graph_key) {
    uint64_t next;
    arc4random_buf(&next, sizeof next);
    set_next(manager, graph_key, next);
}

int64_t manager_step_sequence(Manager *manager, int64_t graph_key) {
    REC_LOCKED(&manager->lock);
    if (manager_next_step_id(manager, graph_key) == STEP_ID_INVALID)
        manager_refresh(manager, graph_key);
    return manager_next_step_id(manager, graph_key);
}

void manager_adopt(Manager *manager, const GetStepSequenceResponse *response) {
    REC_LOCKED(&manager->lock);
    for (size_t i = 0; i < response->n_step_sequence; i++) {
        const StepSequence *sequence = response->step_sequence[i];
        if (manager_next_step_id(manager, sequence->graph_key) == STEP_ID_INVALID)
            set_next(manager, sequence->graph_key, sequence->next_step_id);
    }
}
