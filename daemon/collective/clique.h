/* This task's NCCL communicators for one generation of a group. Its tasks set them up in the group's first turn, each
 * reporting to the leader until that has an outcome for all of them. */
#pragma once

#include "daemon/collective/instance.h"
#include "kernels/gpu/local-ranks.h"

#define REPORT_CLIQUE_PATH "/flowd.Worker/ReportClique"

typedef enum CliqueOutcome { CLIQUE_UNDECIDED, CLIQUE_READY, CLIQUE_FAILED } CliqueOutcome;

typedef struct Clique {
    Object object;
    Collectives *collectives;
    DeviceGroup *group;
    int task_rank;
    uint64_t turns_taken;

    Peer *leader; /* NULL if that is this task. */
    PeerCall *asking;
    int64_t next_report_at;
    Status refusal; /* From the leader, when the generation has ended. */
    GpuCliqueId id;
    bool has_id;
    CliqueOutcome outcome;
    char *failure;

    /* These belong to the thread that takes the turns. */
    LocalRanks ranks;
    Status trouble; /* Why this task could not connect. */
    int64_t connect_by;
} Clique;

Clique *clique_new(const Instance *instance, Status *status);
/* Fails once the generation is over. */
int clique_check(const Clique *clique, Status *status);

/* The rest is for the thread that takes the turns, without the lock. */

/* Returns the outcome, at once if there is one. `members` are this task's instances in the order of their ranks. */
int clique_set_up(Clique *clique, Instance *const *members, Status *status);
/* Leaves the results in the members' `work`. */
int clique_run(Clique *clique, Instance *const *members, Status *status);
void clique_close(Clique *clique);
