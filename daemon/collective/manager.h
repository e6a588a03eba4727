/* The collective executor of each step, and the sequences from which steps with collectives take their ids. Masters
 * that never talk to each other arrive at the same id by starting from the leader's and counting their successful
 * steps. Thread-safe. */
#pragma once

#include "kernels/object.h"
#include "proto/collective.pb-c.h"

#define STEP_ID_INVALID (-1)
#define STEP_SEQUENCE_MASK (((uint64_t)1 << 57) - 1)

/* Where the members that run one step on this task leave buffers for the others. Its user locks it. */
typedef struct Executor {
    Object object;
    int64_t step_id;
    GHashTable *slots; /* By key. It owns neither. */
} Executor;

typedef struct Manager Manager;

Manager *manager_new(void);
void manager_free(Manager *manager);

/* A new reference. */
Executor *manager_find_or_create(Manager *manager, int64_t step_id);
void manager_clean_up(Manager *manager, int64_t step_id);

/* STEP_ID_INVALID until the sequence has been refreshed or adopted. */
int64_t manager_next_step_id(Manager *manager, int64_t graph_key);
/* Advances the sequence, if it still stands at `step_id`. */
void manager_retire_step_id(Manager *manager, int64_t graph_key, int64_t step_id);
/* On the leader: moves the sequence to a random point. */
void manager_refresh(Manager *manager, int64_t graph_key);
/* On the leader: the next id, of a sequence that is refreshed first if it is new. */
int64_t manager_step_sequence(Manager *manager, int64_t graph_key);
/* On the others: starts the sequences that are new from the leader's answer. */
void manager_adopt(Manager *manager, const GetStepSequenceResponse *response);
