#include "daemon/eager/batch.h"

#include "daemon/eager/execution.h"
#include "kernels/tensor-proto.h"

typedef struct Batch {
    Object object;
    Context *context;
    RpcCall *call;
    const RunComponentRequest *component;
    EnqueueItem *const *items;
    EnqueueResponse response;
    size_t next;
    Job job;
    /* Of an execution's start and its end, whichever is second goes on with the batch. */
    atomic_int to_go;
    Status status;

    GMutex lock;
    Execution *current;
    bool cancelled;
} Batch;

/* What an item returns if the batch will go on elsewhere. */
#define CONTINUES_ELSEWHERE 1

static void batch_destroy(Object *object) {
    Batch *batch = (Batch *)object;
    status_clear(&batch->status);
    object_unref(batch->current);
    object_unref(batch->call);
    object_unref(batch->context);
    g_free(batch);
}

/* Takes the reference to `execution`, which may be NULL. Returns whether the client still waits. */
static bool set_current(Batch *batch, Execution *execution) {
    _unref_ Execution *previous = NULL;
    LOCKED(&batch->lock);
    previous = batch->current;
    batch->current = execution;
    return !batch->cancelled;
}

static void on_cancel(void *owner) {
    Batch *batch = owner;
    g_mutex_lock(&batch->lock);
    batch->cancelled = true;
    _unref_ Execution *execution = object_ref(batch->current);
    g_mutex_unlock(&batch->lock);
    if (execution)
        execution_abandon(execution);
}

static void advance(Batch *batch);

static void on_ended(void *owner, const Status *status) {
    Batch *batch = owner;
    if (status->code)
        status_copy(&batch->status, status);
    set_current(batch, NULL);
    if (--batch->to_go == 0)
        advance(batch);
}

static void advance_on_worker(Job *job) {
    _unref_ Batch *batch = container_of(job, Batch, job);
    advance(batch);
}

static int run_operation(Batch *batch, const Operation *operation, OperationResult *result) {
    _unref_ Execution *execution = NULL;
    Order order = {batch->call, operation, batch->component, result, batch, on_ended};
    batch->to_go = 2;
    int made = execution_new(batch->context, &order, &execution, &batch->status);
    TRY(made);
    if (made == EXECUTION_NEEDS_WORKER) {
        batch->next--;
        workers_post(&((Batch *)object_ref(batch))->job);
        return CONTINUES_ELSEWHERE;
    }
    if (!set_current(batch, object_ref(execution)))
        execution_abandon(execution);
    execution_start(execution);
    if (--batch->to_go > 0)
        return CONTINUES_ELSEWHERE;
    set_current(batch, NULL); /* It may have been aborted before it was the current one. */
    return 0;
}

static int store_tensors(Context *context, const SendTensorOp *sent, Status *status) {
    for (size_t i = 0; i < sent->n_tensors; i++) {
        _cleanup_(tensor_unrefp) Tensor *tensor = tensor_from_proto(sent->tensors[i], status);
        if (!tensor)
            return -1;
        TRY(tensor_store_put(context->tensors, (TensorId){sent->op_id, (int32_t)i}, tensor, status));
    }
    return 0;
}

static int clean_up_step(Context *context, int64_t step_id) {
    static const Status reason = {STATUS_ABORTED, "The function's caller has ended the step"};
    context_abort_executions(context, &step_id, &reason);
    step_table_close(context->task->steps, step_id, &reason);
    return 0;
}

static int run_item(Batch *batch, const EnqueueItem *item, OperationResult *result) {
    Context *context = batch->context;
    Status *status = &batch->status;
    switch (item->item_case) {
    case ENQUEUE_ITEM__ITEM_OPERATION: return run_operation(batch, item->operation, result);
    case ENQUEUE_ITEM__ITEM_SEND_TENSOR: return store_tensors(context, item->send_tensor, status);
    case ENQUEUE_ITEM__ITEM_HANDLE_TO_DECREF:
        return tensor_store_release(
            context->tensors, (TensorId){item->handle_to_decref->op_id, item->handle_to_decref->output_num}, status);
    case ENQUEUE_ITEM__ITEM_REGISTER_FUNCTION:
        return catalog_register(context->catalog, item->register_function, rpc_memory(batch->call), status);
    case ENQUEUE_ITEM__ITEM_REMOVE_FUNCTION:
        return catalog_remove(context->catalog, item->remove_function->function_name, status);
    case ENQUEUE_ITEM__ITEM_CLEANUP_FUNCTION: return clean_up_step(context, item->cleanup_function->step_id);
    case ENQUEUE_ITEM__ITEM_SYNC_REMOTE_EXECUTOR_FOR_STREAM: return 0;
    default: return status_set(status, STATUS_UNIMPLEMENTED, "flowd does not know this kind of queue item");
    }
}

static void advance(Batch *batch) {
    OperationResult **results = batch->response.queue_response;
    while (!batch->status.code && batch->next < batch->response.n_queue_response) {
        size_t index = batch->next++;
        if ((batch->component ? run_operation(batch, batch->component->operation, results[index])
                              : run_item(batch, batch->items[index], results[index])) == CONTINUES_ELSEWHERE)
            return;
    }
    if (batch->status.code)
        rpc_fail(batch->call, &batch->status);
    else
        rpc_reply(batch->call, batch->component ? (void *)results[0] : &batch->response);
}

static int start(Batch prepared, size_t count, Status *status) {
    prepared.object = (Object){1, batch_destroy};
    prepared.job.run = advance_on_worker;
    prepared.response = (EnqueueResponse){PROTOBUF_C_MESSAGE_INIT(&enqueue_response__descriptor), count,
                                          proto_new_list(rpc_arena(prepared.call), operation_result, count, status)};
    if (!prepared.response.queue_response)
        return -1;
    object_ref(prepared.context);
    object_ref(prepared.call);
    _unref_ Batch *batch = g_memdup2(&prepared, sizeof prepared);
    advance(batch);
    rpc_on_cancel(batch->call, on_cancel, batch);
    return 0;
}

int batch_enqueue(Context *context, RpcCall *call, const EnqueueRequest *request, Status *status) {
    return start((Batch){.context = context, .call = call, .items = request->queue}, request->n_queue, status);
}

int batch_run_component(Context *context, RpcCall *call, const RunComponentRequest *request, Status *status) {
    if (!request->operation || !request->operation->is_function || !request->operation->is_component_function)
        return status_set(status, STATUS_INTERNAL, "RunComponentFunction runs only component functions");
    return start((Batch){.context = context, .call = call, .component = request}, 1, status);
}
