#include "daemon/collective/clique-record.h"

#include <string.h>

CliqueRecord *clique_record_new(const DeviceGroup *group) {
    CliqueRecord *record = g_malloc0(sizeof *record + group->n_tasks);
    turn_count__init(&record->turns);
    record->turns.generation = group->generation;
    record->n_tasks = group->n_tasks;
    return record;
}

void clique_record_free(CliqueRecord *record) {
    if (record)
        g_free(record->failure);
    g_free(record);
}

static bool all_ready(const CliqueRecord *record) {
    return !memchr(record->ready, false, record->n_tasks);
}

int clique_record_update(CliqueRecord *record, const CliqueReport *report, CliqueNews *ret, Status *status) {
    if (report->task_rank >= (uint32_t)record->n_tasks || (report->id.len > 0 && report->id.len != sizeof record->id))
        return status_invalid(status, "The report on group %d has a bad rank or id", report->group_key);
    if (!record->failure && !all_ready(record)) {
        record->ready[report->task_rank] |= report->ready && !*report->failure;
        record->failure = *report->failure ? g_strdup(report->failure) : NULL;
    }
    if (report->id.len > 0 && !record->has_id) {
        memcpy(&record->id, report->id.data, sizeof record->id);
        record->has_id = true;
    }
    ret->id = (ProtobufCBinaryData){record->has_id ? sizeof record->id : 0, record->id.bytes};
    ret->ready = all_ready(record);
    ret->failure = record->failure ?: "";
    return 0;
}
