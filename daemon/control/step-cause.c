#include "daemon/control/step-cause.h"

typedef struct Search {
    const Query *query;
    PartList parts;
    const Survey *survey;
    StepDetail *detail;
} Search;

static const StepPart *part_on(const Search *search, const char *task) {
    for (size_t i = 0; i < search->parts.count; i++)
        if (g_str_equal(search->parts.items[i]->task, task))
            return search->parts.items[i];
    return NULL;
}

/* NULL if the task has told us its steps. */
static const char *why_unseen(const Search *search, const char *task) {
    for (size_t i = 0; i < search->survey->n_answers; i++) {
        const Answer *answer = search->survey->answers[i];
        if (!answer->code || !g_str_equal(answer->task->name, task))
            continue;
        if (answer->code == STATUS_UNIMPLEMENTED)
            return "is not flowd and cannot say why";
        return report_printf(search->query, "%s: %s", answer->code == STATUS_UNAVAILABLE ? "is down" : "refuses",
                             answer->cause);
    }
    return NULL;
}

/* Of a part that has ended only the longest wait is known, which may have had little to do with a delay. */
static const Wait *past_wait(const StepPart *part, double delay_seconds) {
    return part->n_waits > 0 && part->waits[0]->seconds >= delay_seconds / 2 ? part->waits[0] : NULL;
}

static const Wait *wait_holding(const StepPart *part, const Wait *receive) {
    if (part->ended)
        return past_wait(part, receive->seconds);
    for (size_t i = 0; i < part->n_waits; i++)
        for (size_t j = 0; j < part->waits[i]->n_holds_up; j++)
            if (g_str_equal(part->waits[i]->holds_up[j], receive->tensor))
                return part->waits[i];
    return NULL;
}

/* False if it is in the chain already. */
static bool extend_chain(const Search *search, const StepPart *part, const Wait *wait) {
    for (size_t i = 0; i < search->detail->n_chain; i++)
        if (search->detail->chain[i]->node == wait->node)
            return false;
    ChainLink *link = REPORT_ADD(search->query, search->detail, chain, chain_link);
    if (!link)
        return false;
    link->task = part->task;
    link->node = wait->node;
    link->op = wait->op;
    link->waits_for = wait->waits_for;
    link->seconds = wait->seconds;
    return true;
}

static const char *computing(const Search *search, const StepPart *part) {
    if (part->ended)
        return report_printf(search->query, "%s had no long wait, so see 'top' there", part->task);
    return report_printf(search->query, "%s is computing %s", part->task, part->computes);
}

static const char *follow(const Search *search, const StepPart *part, const Wait *wait) {
    while (extend_chain(search, part, wait) && *wait->from_task) {
        const StepPart *source = part_on(search, wait->from_task);
        const char *unseen = source || part->ended ? NULL : why_unseen(search, wait->from_task);
        if (unseen)
            return report_printf(search->query, "%s waits for tensor '%s' from %s, which %s", part->task, wait->tensor,
                                 wait->from_task, unseen);
        const Wait *next = source && source->ended == part->ended ? wait_holding(source, wait) : NULL;
        if (!next && source && (part->ended ? source->ended : *source->computes))
            return computing(search, source);
        if (!next)
            break;
        part = source;
        wait = next;
    }
    return report_printf(search->query, "%s %s for %s", part->task, part->ended ? "waited" : "waits", wait->waits_for);
}

/* How surely a wait is the cause: one for something local is, and so is one for a task that is down. */
static int weight(const Search *search, const Wait *wait) {
    if (!*wait->from_task)
        return 2;
    return !part_on(search, wait->from_task) && why_unseen(search, wait->from_task);
}

static const Wait *weightiest(const Search *search, const StepPart *part) {
    const Wait *best = NULL;
    for (size_t i = 0; i < part->n_waits; i++)
        if (!best || weight(search, part->waits[i]) > weight(search, best))
            best = part->waits[i];
    return best;
}

const char *step_find_cause(const Query *query, PartList parts, const Survey *survey, StepDetail *detail) {
    Search search = {query, parts, survey, detail};
    const StepPart *head = parts.items[0];
    /* A master whose own share is done waits for its workers. */
    for (size_t i = 0; i < parts.count; i++) {
        const StepPart *part = parts.items[i];
        if (*part->computes)
            return computing(&search, part);
        const Wait *wait = part->ended ? past_wait(part, head->seconds) : weightiest(&search, part);
        if (wait && part->ended == head->ended)
            return follow(&search, part, wait);
    }
    for (size_t i = 0; i < head->n_workers; i++) {
        const char *unseen = why_unseen(&search, head->workers[i]);
        if (unseen)
            return report_printf(query, "%s waits for %s, which %s", head->task, head->workers[i], unseen);
    }
    if (head->ended)
        return computing(&search, head);
    return head->n_workers > 0 ? "Its messages are on their way" : "It waits for its client";
}
