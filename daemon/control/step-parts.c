#include "daemon/control/step-parts.h"

#include "daemon/eager/execution.h"
#include "daemon/exec/transfer-ops.h"
#include "daemon/log.h"
#include "daemon/master/run.h"
#include "daemon/worker/graph-run.h"

/* Besides those that hold up a tensor for another task. */
#define WAITS_MAX 16

typedef struct Collection {
    const Query *query;
    const int64_t *id;
    StepParts *parts;
    Survey *survey;
    Cluster *last_cluster;
} Collection;

typedef struct Blocked {
    const Query *query;
    GHashTable *by_kernel;
    GPtrArray *waits;
} Blocked;

int step_id_parse(const char *text, int64_t *ret, Status *status) {
    if (!g_ascii_string_to_signed(text, 10, INT64_MIN, INT64_MAX, ret, NULL))
        return status_invalid(status, "'%s' is not a step id, which is a decimal number", text);
    return 0;
}

static Wait *wait_new(const Query *query, const Kernel *kernel, const char *waits_for, double seconds) {
    Wait *wait = proto_new(query->arena, wait, query->status);
    if (!wait)
        return NULL;
    wait->node = report_text(query, kernel->name);
    wait->op = kernel->op->name;
    wait->waits_for = report_text(query, waits_for);
    wait->seconds = seconds;
    wait->tensor = report_text(query, transfer_tensor_name(kernel) ?: "");
    wait->from_task = report_text(query, transfer_source_task(kernel) ?: "");
    return wait;
}

static void see_blocked(void *context, const Kernel *kernel, const char *waits_for, int64_t since) {
    const Blocked *blocked = context;
    Wait *wait = wait_new(blocked->query, kernel, waits_for, seconds_since(since));
    if (!wait)
        return;
    g_hash_table_insert(blocked->by_kernel, (void *)kernel, wait);
    g_ptr_array_add(blocked->waits, wait);
}

/* A wait for something on this task is a root cause, so those come first, and then the longest. */
static int compare_waits(const void *a, const void *b) {
    const Wait *left = *(Wait *const *)a, *right = *(Wait *const *)b;
    if (!*left->from_task != !*right->from_task)
        return *left->from_task ? 1 : -1;
    return (left->seconds < right->seconds) - (left->seconds > right->seconds);
}

/* Gives each _Send to the first of the waits that it depends on. */
static int find_held_tensors(const Plan *plan, const Blocked *blocked) {
    g_autofree bool *reached = g_new0(bool, plan->n_instructions);
    g_autofree const Instruction **stack = g_new(const Instruction *, plan->n_instructions + 1);
    g_autoptr(GHashTable) instructions = g_hash_table_new(NULL, NULL);
    for (int i = 0; i < plan->n_instructions; i++)
        g_hash_table_insert(instructions, g_hash_table_lookup(blocked->by_kernel, plan->instructions[i].kernel),
                            &plan->instructions[i]);
    for (size_t i = 0; i < blocked->waits->len; i++) {
        Wait *wait = blocked->waits->pdata[i];
        stack[0] = g_hash_table_lookup(instructions, wait);
        for (int depth = stack[0] ? 1 : 0; depth > 0;) {
            const Instruction *instruction = stack[--depth];
            if (instruction->role == ROLE_SEND)
                TRY(REPORT_APPEND(blocked->query, wait, holds_up,
                                  report_text(blocked->query, transfer_tensor_name(instruction->kernel))));
            for (const Route *route = instruction->routes; route < instruction->routes + instruction->n_routes; route++)
                if (!reached[route->target]) {
                    reached[route->target] = true;
                    stack[depth++] = &plan->instructions[route->target];
                }
        }
    }
    return 0;
}

static int describe_execution(const Query *query, Step *step, StepPart *part) {
    g_autoptr(GHashTable) by_kernel = g_hash_table_new(NULL, NULL);
    g_autoptr(GPtrArray) waits = g_ptr_array_new();
    Blocked blocked = {query, by_kernel, waits};
    step_visit_blocked(step, see_blocked, &blocked);
    const Kernel *current = step_latest_kernel(step);
    if (current)
        part->computes = report_printf(query, "'%s' (%s)", current->name, current->op->name);
    g_ptr_array_sort(waits, compare_waits);
    if (waits->len > 0 && step->options.rendezvous)
        TRY(find_held_tensors(step->plan, &blocked));
    part->blocked_ops = (int)waits->len;
    for (size_t i = 0; i < waits->len; i++)
        if (i < WAITS_MAX || ((Wait *)waits->pdata[i])->n_holds_up > 0)
            TRY(REPORT_APPEND(query, part, waits, waits->pdata[i]));
    return 0;
}

static StepPart *add_part(const Collection *collection, int64_t id, const char *session, const char *task,
                          const char *master_task, const char *work) {
    const Query *query = collection->query;
    StepPart *part =
        collection->id && *collection->id != id ? NULL : REPORT_ADD(query, collection->parts, parts, step_part);
    if (!part)
        return NULL;
    part->id = id;
    part->session = report_text(query, session);
    part->task = report_text(query, task);
    part->master_task = report_text(query, master_task);
    part->work = report_text(query, work);
    return part;
}

static StepPart *add_running(Collection *collection, const StepView *view) {
    g_autofree char *work = step_view_work(view);
    StepPart *part = add_part(collection, view->id, view->session, view->task, view->master_task, work);
    if (!part)
        return NULL;
    part->on_master = view->spec != NULL;
    part->seconds = seconds_since(view->started_at);
    if (view->step)
        describe_execution(collection->query, view->step, part);
    if (collection->survey && view->cluster != collection->last_cluster &&
        survey_add_cluster(collection->query, collection->survey, view->cluster, view->task) == 0)
        collection->last_cluster = view->cluster;
    return part;
}

static void see_worker_part(void *collection, const StepView *view) {
    add_running(collection, view);
}

static void see_ended(void *context, const EndedStep *step) {
    const Query *query = ((Collection *)context)->query;
    StepPart *part = add_part(context, step->id, step->session, step->task, step->master_task, step->work);
    if (!part)
        return;
    part->on_master = step->on_master;
    part->seconds = (double)step->microseconds / 1e6;
    part->ended = true;
    part->ended_seconds = seconds_since(step->ended_at);
    part->failed = step->error != NULL;
    part->error = report_text(query, step->error ?: "");
    Wait *wait =
        step->kernel ? wait_new(query, step->kernel, step->waited_for, (double)step->waited_microseconds / 1e6) : NULL;
    if (wait)
        REPORT_APPEND(query, part, waits, wait);
}

static GPtrArray *list_runs(Master *master) {
    GPtrArray *runs = g_ptr_array_new_with_free_func(object_unref);
    g_autoptr(GPtrArray) sessions = master_list_sessions(master);
    for (size_t i = 0; i < sessions->len; i++) {
        Session *session = sessions->pdata[i];
        LOCKED(&session->lock);
        Run *run;
        LIST_FOREACH (run, &session->runs, link)
            g_ptr_array_add(runs, object_ref(run));
    }
    return runs;
}

static int add_executions(Collection *collection, Context *context) {
    const Query *query = collection->query;
    g_autoptr(GPtrArray) executions = context_executions(context, collection->id);
    for (size_t i = 0; i < executions->len; i++) {
        const Execution *execution = executions->pdata[i];
        StepView view = execution_view(execution);
        StepPart *part = add_running(collection, &view);
        for (int j = 0; part && j < execution->routine->n_components; j++)
            TRY(REPORT_APPEND(query, part, workers,
                              report_text(query, peer_task(execution->routine->components[j].peer))));
    }
    return 0;
}

int step_parts_collect(const Query *query, const int64_t *id, StepParts *parts, Survey *survey) {
    Collection collection = {query, id, parts, survey};
    g_autoptr(GPtrArray) runs = list_runs(query->control->master);
    for (size_t i = 0; i < runs->len; i++) {
        const Run *run = runs->pdata[i];
        StepView view = run_view(run);
        StepPart *part = add_running(&collection, &view);
        for (int j = 0; part && j < run->program->n_remote; j++)
            TRY(REPORT_APPEND(query, part, workers, report_text(query, peer_task(run->program->remote[j].peer))));
    }
    g_autoptr(GPtrArray) sessions = worker_sessions_list(query->control->worker_sessions);
    for (size_t i = 0; i < sessions->len; i++)
        graph_runs_visit(sessions->pdata[i], see_worker_part, &collection);
    g_autoptr(GPtrArray) contexts = contexts_list(query->control->contexts);
    for (size_t i = 0; i < contexts->len; i++)
        TRY(add_executions(&collection, contexts->pdata[i]));
    ended_steps_visit(see_ended, &collection);
    return query->status->code ? -1 : 0;
}

int report_step_parts(const Query *query, const void *request, void *response) {
    const char *text = ((const StepRequest *)request)->id;
    int64_t id;
    if (*text)
        TRY(step_id_parse(text, &id, query->status));
    return step_parts_collect(query, *text ? &id : NULL, response, NULL);
}

/* If this task is only a worker of the step, the error ends it on its master too. */
int cancel_step_part(const Query *query, const void *request, void *response) {
    static const Status reason = {STATUS_CANCELLED, "An operator cancelled the step"};
    int64_t id;
    TRY(step_id_parse(((const StepRequest *)request)->id, &id, query->status));
    g_autofree char *client = rpc_client(query->call);
    log_info("%s has cancelled step %" PRId64, client, id);
    g_autoptr(GPtrArray) runs = list_runs(query->control->master);
    for (size_t i = 0; i < runs->len; i++)
        if (((Run *)runs->pdata[i])->id == id)
            run_abort(runs->pdata[i], &reason);
    worker_sessions_abort_step(query->control->worker_sessions, id, &reason);
    /* ClusterCoordinator would take CANCELLED for a passing fault, and run the function again. */
    g_autoptr(GPtrArray) contexts = contexts_list(query->control->contexts);
    for (size_t i = 0; i < contexts->len; i++)
        context_abort_executions(contexts->pdata[i], &id, &(Status){STATUS_FAILED_PRECONDITION, reason.message});
    return 0;
}
