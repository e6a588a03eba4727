/* Eager contexts. Describing a resource waits for any update of it that is in progress. */
#include <stdlib.h>

#include "daemon/control/reports.h"
#include "daemon/eager/execution.h"
#include "daemon/log.h"
#include "proto/master.pb-c.h"

/* The largest handles, and the routines that have taken longest. */
#define ROWS_MAX 100

static Resource *resource_behind(const Tensor *tensor) {
    STATUS(not_a_handle);
    Handle *handle = tensor->dtype == DT_RESOURCE ? handle_from_tensor(tensor, &not_a_handle) : NULL;
    if (!handle)
        return NULL;
    LOCKED(&handle->lock);
    return object_ref(handle->resolved);
}

static void describe_handle(const Query *query, const StoredTensor *stored, Resource *resource, HandleSummary *row) {
    ResourceInfo info = {stored->tensor->dtype, stored->tensor->shape, (int64_t)tensor_bytes(stored->tensor)};
    if (resource)
        resource_describe(resource, &info);
    row->handle = report_printf(query, "%" PRId64 ":%d", stored->id.operation, stored->id.output);
    row->kind = resource ? resource->kind->name : "tensor";
    row->name = resource ? report_text(query, resource->id.name) : "";
    row->dtype = info.dtype ? dtype_name(info.dtype) : "";
    row->shape = info.dtype ? report_text(query, SHAPE_TEXT(&info.shape)) : "";
    row->bytes = info.bytes;
    row->state = report_text(query, info.state);
}

/* Several handles may stand for one resource, which counts once. */
static int add_handles(const Query *query, Context *context, ContextDetail *detail) {
    g_autoptr(GArray) stored = tensor_store_list(context->tensors);
    g_autoptr(GHashTable) counted = g_hash_table_new_full(NULL, NULL, object_unref, NULL);
    detail->context->handles = stored->len;
    for (size_t i = 0; i < stored->len; i++) {
        const StoredTensor *entry = &g_array_index(stored, StoredTensor, i);
        HandleSummary *row = REPORT_ADD(query, detail, handles, handle_summary);
        if (!row)
            return -1;
        _unref_ Resource *resource = resource_behind(entry->tensor);
        describe_handle(query, entry, resource, row);
        if (!resource || g_hash_table_add(counted, object_ref(resource)))
            detail->context->bytes += row->bytes;
    }
    return 0;
}

static int summarize(const Query *query, Context *context, ContextDetail *detail) {
    ContextSummary *summary = detail->context = proto_new(query->arena, context_summary, query->status);
    if (!summary || add_handles(query, context, detail) < 0)
        return -1;
    summary->handle = report_text(query, context->handle);
    summary->client = report_text(query, context->client);
    summary->age_seconds = seconds_since(context->created_at);
    summary->idle_seconds = seconds_since(context->used_at);
    summary->keep_alive_seconds = (double)context->keep_alive_seconds;
    summary->functions = (int64_t)catalog_count(context->catalog);
    LOCKED(&context->lock);
    summary->steps = context->n_steps;
    summary->failed_steps = context->n_failed_steps;
    Execution *execution;
    LIST_FOREACH (execution, &context->executions, link)
        summary->running_steps++;
    return 0;
}

int report_contexts(const Query *query, const void *request, void *response) {
    g_autoptr(GPtrArray) contexts = contexts_list(query->control->contexts);
    for (size_t i = 0; i < contexts->len; i++) {
        ContextDetail detail = CONTEXT_DETAIL__INIT;
        TRY(summarize(query, contexts->pdata[i], &detail));
        TRY(REPORT_APPEND(query, (ContextList *)response, contexts, detail.context));
    }
    return 0;
}

/* Looking does not keep a context alive. */
static Context *find_context(const Query *query, const SessionRequest *request) {
    g_autoptr(GPtrArray) contexts = contexts_list(query->control->contexts);
    for (size_t i = 0; i < contexts->len; i++)
        if (g_str_equal(((Context *)contexts->pdata[i])->handle, request->session_handle))
            return object_ref(contexts->pdata[i]);
    status_set(query->status, STATUS_NOT_FOUND, "There is no context '%s'", request->session_handle);
    return NULL;
}

static int add_routines(const Query *query, Context *context, ContextDetail *detail) {
    g_autoptr(GPtrArray) routines = catalog_routines(context->catalog);
    for (size_t i = 0; i < routines->len; i++) {
        const Routine *routine = routines->pdata[i];
        RoutineSummary *row = REPORT_ADD(query, detail, plans, routine_summary);
        if (!row)
            return -1;
        row->name = report_text(query, routine->name);
        row->instructions = routine->plan ? routine->plan->n_instructions : 0;
        row->other_tasks = routine->n_components;
        row->runs = routine->n_runs;
        row->mean_seconds = (double)routine->total_microseconds / 1e6 / (double)MAX(row->runs, 1);
    }
    return 0;
}

static int add_running(const Query *query, Context *context, ContextDetail *detail) {
    g_autoptr(GPtrArray) executions = context_executions(context, NULL);
    for (size_t i = 0; i < executions->len; i++) {
        const Execution *execution = executions->pdata[i];
        RunningOperation *row = REPORT_ADD(query, detail, running, running_operation);
        if (!row)
            return -1;
        row->step = report_printf(query, "%" PRId64, execution->step_id);
        row->name = report_text(query, execution->routine->name);
        row->seconds = seconds_since(execution->started_at);
    }
    return 0;
}

static int compare_handles(const void *a, const void *b) {
    const HandleSummary *left = *(HandleSummary *const *)a, *right = *(HandleSummary *const *)b;
    return (left->bytes < right->bytes) - (left->bytes > right->bytes) ?: strverscmp(left->handle, right->handle);
}

static int compare_routines(const void *a, const void *b) {
    const RoutineSummary *left = *(RoutineSummary *const *)a, *right = *(RoutineSummary *const *)b;
    double first = left->mean_seconds * (double)left->runs, second = right->mean_seconds * (double)right->runs;
    return (first < second) - (first > second);
}

static void keep_first_rows(void *rows, size_t *count, GCompareFunc compare) {
    if (*count > 0)
        qsort(rows, *count, sizeof(void *), compare);
    *count = MIN(*count, ROWS_MAX);
}

int report_context(const Query *query, const void *request, void *message) {
    ContextDetail *response = message;
    _unref_ Context *context = find_context(query, request);
    if (!context || summarize(query, context, response) < 0 || add_routines(query, context, response) < 0)
        return -1;
    keep_first_rows(response->handles, &response->n_handles, compare_handles);
    keep_first_rows(response->plans, &response->n_plans, compare_routines);
    return add_running(query, context, response);
}

int close_context(const Query *query, const void *request, void *response) {
    _unref_ Context *context = find_context(query, request);
    if (!context)
        return -1;
    g_autofree char *client = rpc_client(query->call);
    log_info("%s has closed the context %s", client, context->handle);
    contexts_close(query->control->contexts, context, &(Status){STATUS_ABORTED, "An operator closed the context"});
    return 0;
}
