/* What the leader knows about one generation's use of NCCL: how many turns it has given, and how the set-up stands.
 * That ends when all tasks are ready or one has failed, and the outcome never changes. */
#pragma once

#include "daemon/collective/device-group.h"

typedef struct CliqueRecord {
    TurnCount turns;
    GpuCliqueId id;
    bool has_id;
    char *failure;
    int n_tasks;
    bool ready[]; /* By the task's rank. */
} CliqueRecord;

CliqueRecord *clique_record_new(const DeviceGroup *group);
void clique_record_free(CliqueRecord *record);
/* `ret` refers to the record. */
int clique_record_update(CliqueRecord *record, const CliqueReport *report, CliqueNews *ret, Status *status);
