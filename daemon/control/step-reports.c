/* Steps as a whole. A step has one id on all its tasks, by which their parts are put together. */
#include <stdlib.h>

#include "daemon/control/step-cause.h"
#include "daemon/control/step-parts.h"
#include "proto/master.pb-c.h"

#define RECENT_MAX 32

/* By step, and within one the master's part first. */
static int compare_parts(const void *a, const void *b) {
    const StepPart *left = *(StepPart *const *)a, *right = *(StepPart *const *)b;
    if (left->id != right->id)
        return left->id < right->id ? -1 : 1;
    return right->on_master - left->on_master ?: left->ended - right->ended ?: strverscmp(left->task, right->task);
}

/* An empty id in `request` means all steps. */
static int gather(const Query *query, const StepRequest *request, const int64_t *id, StepParts *all, Survey *survey) {
    TRY(survey_add_own_cluster(query, survey));
    TRY(step_parts_collect(query, id, all, survey));
    TRY(survey_ask(query, survey, CONTROL_METHOD("ListStepParts"), request, &step_parts__descriptor));
    for (size_t i = 0; i < survey->n_answers; i++) {
        const StepParts *theirs = survey->answers[i]->response;
        for (size_t j = 0; theirs && j < theirs->n_parts; j++)
            TRY(REPORT_APPEND(query, all, parts, theirs->parts[j]));
    }
    if (all->n_parts > 0)
        qsort(all->parts, all->n_parts, sizeof(StepPart *), compare_parts);
    return 0;
}

static int gather_one(const Query *query, const StepRequest *request, PartList *ret, Survey *survey) {
    StepParts all = STEP_PARTS__INIT;
    int64_t id;
    TRY(step_id_parse(request->id, &id, query->status));
    TRY(gather(query, request, &id, &all, survey));
    if (all.n_parts == 0)
        return status_set(query->status, STATUS_NOT_FOUND, "Step %s is neither running nor among the recent ones",
                          request->id);
    *ret = (PartList){all.parts, all.n_parts};
    return 0;
}

static const char *state_of(const StepPart *part) {
    if (part->ended)
        return part->failed ? "failed" : "slow";
    return *part->computes ? "computing" : "waiting";
}

static const char *in_one_line(const Query *query, const char *text) {
    g_autofree char *line = g_strdelimit(g_strdup(text), "\n\t", ' ');
    return report_text(query, g_strstrip(line));
}

static int summarize(const Query *query, PartList parts, const Survey *survey, StepDetail *detail) {
    const StepPart *head = parts.items[0];
    StepSummary *summary = detail->step = proto_new(query->arena, step_summary, query->status);
    if (!summary)
        return -1;
    const char *cause = step_find_cause(query, parts, survey, detail);
    summary->id = report_printf(query, "%" PRId64, head->id);
    summary->master = head->master_task;
    summary->work = head->work;
    summary->state = state_of(head);
    summary->seconds = head->seconds;
    summary->ended_seconds = head->ended_seconds;
    summary->cause = head->failed ? in_one_line(query, head->error) : cause;
    detail->session = head->session;
    return 0;
}

/* The longest-running, or the latest to end, first. */
static int compare_steps(const void *a, const void *b) {
    const StepSummary *left = *(StepSummary *const *)a, *right = *(StepSummary *const *)b;
    return (left->ended_seconds > right->ended_seconds) - (left->ended_seconds < right->ended_seconds)
               ?: (left->seconds < right->seconds) - (left->seconds > right->seconds);
}

int report_steps(const Query *query, const void *request, void *message) {
    StepList *response = message;
    StepParts all = STEP_PARTS__INIT;
    Survey survey = {0};
    TRY(gather(query, &(StepRequest)STEP_REQUEST__INIT, NULL, &all, &survey));
    for (size_t first = 0, end = 0; first < all.n_parts; first = end) {
        while (end < all.n_parts && all.parts[end]->id == all.parts[first]->id)
            end++;
        StepDetail detail = STEP_DETAIL__INIT;
        TRY(summarize(query, (PartList){all.parts + first, end - first}, &survey, &detail));
        TRY(all.parts[first]->ended ? REPORT_APPEND(query, response, recent, detail.step)
                                    : REPORT_APPEND(query, response, running, detail.step));
    }
    if (response->n_running > 0)
        qsort(response->running, response->n_running, sizeof(StepSummary *), compare_steps);
    if (response->n_recent > 0)
        qsort(response->recent, response->n_recent, sizeof(StepSummary *), compare_steps);
    response->n_recent = MIN(response->n_recent, RECENT_MAX);
    for (size_t i = 0; i < survey.n_answers; i++)
        if (survey.answers[i]->code)
            TRY(REPORT_APPEND(query, response, unseen_tasks, survey.answers[i]->task->name));
    return 0;
}

int report_step(const Query *query, const void *request, void *message) {
    StepDetail *response = message;
    PartList parts;
    Survey survey = {0};
    TRY(gather_one(query, request, &parts, &survey));
    TRY(summarize(query, parts, &survey, response));
    for (size_t i = 0; i < parts.count; i++) {
        const StepPart *part = parts.items[i];
        PartSummary *row = REPORT_ADD(query, response, parts, part_summary);
        if (!row)
            return -1;
        row->task = part->task;
        row->state = state_of(part);
        row->seconds = part->seconds;
        row->blocked_ops = part->blocked_ops;
        row->detail = part->failed      ? in_one_line(query, part->error)
                      : *part->computes ? part->computes
                      : part->n_waits   ? part->waits[0]->waits_for
                                        : "";
    }
    return 0;
}

static bool runs_part(const Answer *answer, const StepPart *part) {
    const StepParts *theirs = answer->response;
    for (size_t i = 0; theirs && i < theirs->n_parts; i++)
        if (theirs->parts[i] == part)
            return true;
    return false;
}

/* The master can end the step everywhere, and any worker can make it do so. */
int cancel_step(const Query *query, const void *request, void *response) {
    PartList parts;
    Survey survey = {0};
    TRY(gather_one(query, request, &parts, &survey));
    if (parts.items[0]->ended)
        return status_set(query->status, STATUS_NOT_FOUND, "Step %" PRId64 " has already ended", parts.items[0]->id);
    for (size_t i = 0; i < survey.n_answers; i++) {
        Answer *answer = survey.answers[i];
        if (!runs_part(answer, parts.items[0]))
            continue;
        TRY(survey_ask(query, &(Survey){&answer, 1}, CONTROL_METHOD("CancelStepPart"), request, &empty__descriptor));
        if (answer->code)
            return status_set(query->status, STATUS_ABORTED, "%s did not cancel the step: %s", answer->task->name,
                              answer->cause);
    }
    return cancel_step_part(query, request, response);
}
