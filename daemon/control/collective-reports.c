/* The collectives that are pending anywhere in the cluster. */
#include "daemon/collective/roll-call.h"
#include "daemon/control/survey.h"
#include "proto/master.pb-c.h"

int report_collective_parts(const Query *query, const void *request, void *response) {
    const CollectiveParts *parts =
        collectives_list_parts(query->control->task->collectives, query->arena, query->status);
    if (!parts)
        return -1;
    *(CollectiveParts *)response = *parts;
    return 0;
}

static Testimony *hear_all(const Query *query, size_t *ret_count) {
    static const Empty no_request = EMPTY__INIT;
    Survey survey = {0};
    if (survey_add_own_cluster(query, &survey) < 0 ||
        survey_ask(query, &survey, LIST_COLLECTIVE_PARTS_PATH, &no_request, &collective_parts__descriptor) < 0)
        return NULL;
    const CollectiveParts *own = collectives_list_parts(query->control->task->collectives, query->arena, query->status);
    Testimony *testimonies = own ? arena_new(query->arena, Testimony, survey.n_answers, query->status) : NULL;
    for (size_t i = 0; testimonies && i < survey.n_answers; i++) {
        const Answer *answer = survey.answers[i];
        testimonies[i] = (Testimony){answer->task->name, answer->is_self ? own : answer->response};
    }
    *ret_count = survey.n_answers;
    return testimonies;
}

static bool is_listed(const CollectiveList *list, const CollectivePart *part) {
    for (size_t i = 0; i < list->n_pending; i++)
        if (list->pending[i]->group == part->group &&
            (part->any_instance || list->pending[i]->instance == part->instance))
            return true;
    return false;
}

static int add_pending(const Query *query, const Testimony *testimonies, size_t count, bool any_instance,
                       CollectiveList *list) {
    for (const Testimony *testimony = testimonies; testimony < testimonies + count; testimony++)
        for (size_t i = 0; testimony->parts && i < testimony->parts->n_parts; i++) {
            const CollectivePart *part = testimony->parts->parts[i];
            CollectiveDetail detail = COLLECTIVE_DETAIL__INIT;
            if (part->any_instance != any_instance || is_listed(list, part))
                continue;
            TRY(roll_call(testimonies, count, part->group, part->instance, query->arena, &detail, query->status));
            TRY(REPORT_APPEND(query, list, pending, detail.collective));
        }
    return 0;
}

int report_collectives(const Query *query, const void *request, void *message) {
    CollectiveList *response = message;
    size_t count;
    const Testimony *testimonies = hear_all(query, &count);
    if (!testimonies)
        return -1;
    for (size_t i = 0; i < count; i++)
        if (!testimonies[i].parts)
            TRY(REPORT_APPEND(query, response, unseen_tasks, testimonies[i].task));
    /* A group that only stock tasks wait for has no known instance, and comes last. */
    TRY(add_pending(query, testimonies, count, false, response));
    return add_pending(query, testimonies, count, true, response);
}

int report_collective(const Query *query, const void *message, void *response) {
    const CollectiveRequest *request = message;
    size_t count;
    const Testimony *testimonies = hear_all(query, &count);
    if (!testimonies)
        return -1;
    return roll_call(testimonies, count, request->group, request->instance, query->arena, response, query->status);
}
