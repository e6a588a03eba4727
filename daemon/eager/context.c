#include "daemon/eager/context.h"

#include "daemon/eager/execution.h"

static void context_destroy(Object *object) {
    Context *context = (Context *)object;
    object_unref(context->job);
    tensor_store_free(context->tensors);
    catalog_free(context->catalog);
    object_unref(context->containers);
    object_unref(context->view);
    status_clear(&context->closed);
    g_free(context->handle);
    g_free(context->client);
    g_free(context);
}

Context *context_new(Task *task, const CreateContextRequest *request, const char *client, Containers *containers,
                     Status *status) {
    View *view = view_new(task, request->server_def, request->cluster_device_attributes,
                          request->n_cluster_device_attributes, status);
    if (!view)
        return NULL;
    Context context = {
        .object = {1, context_destroy},
        .task = task,
        .id = request->context_id,
        .handle = g_strdup_printf("eager_%" PRIu64, request->context_id),
        .client = g_strdup(client),
        .created_at = g_get_monotonic_time(),
        .used_at = g_get_monotonic_time(),
        .keep_alive_seconds = CLAMP(request->keep_alive_secs, 0, INT32_MAX),
        .containers = object_ref(containers) ?: containers_new(request->server_def->job_name),
        .tensors = tensor_store_new(),
        .catalog = catalog_new(),
        .view = view,
        .view_id = request->context_view_id,
    };
    return g_memdup2(&context, sizeof context);
}

View *context_view(Context *context) {
    LOCKED(&context->lock);
    return object_ref(context->view);
}

uint64_t context_view_id(Context *context) {
    LOCKED(&context->lock);
    return context->view_id;
}

int context_update(Context *context, const UpdateContextRequest *request, Status *status) {
    _unref_ View *view = NULL;
    if (request->n_cluster_device_attributes > 0 &&
        !(view = view_new(context->task, request->server_def, request->cluster_device_attributes,
                          request->n_cluster_device_attributes, status)))
        return -1;
    {
        LOCKED(&context->lock);
        if (request->context_view_id != context->view_id + 1)
            return status_invalid(status, "Context %" PRIu64 " is at view %" PRIu64 ", and cannot go on to %" PRIu64,
                                  context->id, context->view_id, request->context_view_id);
        context->view_id++;
        if (!view)
            return 0;
        View *old = context->view;
        context->view = view;
        view = old;
    }
    catalog_drop_routines(context->catalog);
    return 0;
}

GPtrArray *context_executions(Context *context, const int64_t *step_id) {
    GPtrArray *found = g_ptr_array_new_with_free_func(object_unref);
    LOCKED(&context->lock);
    Execution *execution;
    LIST_FOREACH (execution, &context->executions, link)
        if (!step_id || execution->step_id == *step_id)
            g_ptr_array_add(found, object_ref(execution));
    return found;
}

void context_abort_executions(Context *context, const int64_t *step_id, const Status *reason) {
    g_autoptr(GPtrArray) executions = context_executions(context, step_id);
    for (size_t i = 0; i < executions->len; i++)
        execution_abort(executions->pdata[i], reason);
}

void context_close(Context *context, const Status *reason) {
    g_mutex_lock(&context->lock);
    status_copy(&context->closed, reason);
    g_mutex_unlock(&context->lock);
    context_abort_executions(context, NULL, reason);
    step_table_close_owned(context->task->steps, context, reason);
}
