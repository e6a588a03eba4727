#include "daemon/eager/execution.h"

#include "daemon/eager/results.h"
#include "daemon/exec/transfer-ops.h"
#include "daemon/log.h"
#include "kernels/gpu/gpu.h"
#include "kernels/tensor-proto.h"

static void drop_results(Execution *execution) {
    for (int i = 0; i < execution->routine->n_outputs; i++)
        tensor_unref(g_steal_pointer(&execution->results[i]));
}

static void execution_destroy(Object *object) {
    Execution *execution = (Execution *)object;
    drop_results(execution);
    g_free(execution->results);
    object_unref(execution->parts.remote);
    object_unref(execution->inbox);
    object_unref(execution->step);
    object_unref(execution->rendezvous);
    object_unref(execution->order.call);
    object_unref(execution->routine);
    object_unref(execution->context);
    g_free(execution);
}

StepView execution_view(const Execution *execution) {
    const Routine *routine = execution->routine;
    return (StepView){execution->step_id,           execution->started_at,
                      execution->context->handle,   routine->view->roster->cluster,
                      routine->view->task,          execution->step,
                      execution->scope.master_task, execution->order.component ? NULL : &routine->work};
}

static void count_and_unlist(Execution *execution, const Status *outcome) {
    Context *context = execution->context;
    int64_t microseconds = g_get_monotonic_time() - execution->started_at;
    execution->routine->n_runs++;
    execution->routine->total_microseconds += microseconds;
    StepView view = execution_view(execution);
    step_view_ended(&view, microseconds, outcome);
    if (outcome->code)
        log_failed_step(context->handle, execution->step_id, outcome);
    LOCKED(&context->lock);
    LIST_REMOVE(execution, link);
    context->n_steps++;
    context->n_failed_steps += outcome->code != STATUS_OK;
}

/* ClusterCoordinator tells a lost ps from a lost worker by the words with which TensorFlow marks a failed call. They go
 * first, since a long message is cut. */
static void word_failure(const Execution *execution, const Status *cause, Status *ret) {
    const Routine *routine = execution->routine;
    status_copy(ret, cause);
    if (execution->order.component) {
        status_blame_task(ret, routine->view->task);
        return;
    }
    g_autofree char *blamed = status_blamed_task(cause);
    if (blamed && !g_str_equal(blamed, routine->view->task))
        status_prefix(ret, "GRPC error information from remote target %s", blamed);
    if (routine->is_function)
        status_set(ret, ret->code, "{{function_node %s}} %s", routine->name, ret->message);
}

/* After a failure the client knows nothing of the outputs that other tasks have kept. */
static void clean_up_component(const Execution *execution, const Component *component, bool failed) {
    ARENA(arena);
    STATUS(ignored);
    size_t n_outputs = failed ? component->n_outputs : 0;
    EnqueueItem **items = proto_new_list(&arena, enqueue_item, 1 + n_outputs, &ignored);
    RemoteTensor **outputs = proto_new_list(&arena, remote_tensor, n_outputs, &ignored);
    if (!items || !outputs)
        return;
    CleanupGraphRequest cleanup = CLEANUP_GRAPH_REQUEST__INIT;
    cleanup.step_id = execution->step_id;
    items[0]->item_case = ENQUEUE_ITEM__ITEM_CLEANUP_FUNCTION;
    items[0]->cleanup_function = &cleanup;
    for (size_t i = 0; i < n_outputs; i++) {
        outputs[i]->op_id = execution->order.operation->id;
        outputs[i]->output_num = component->outputs[i];
        items[1 + i]->item_case = ENQUEUE_ITEM__ITEM_HANDLE_TO_DECREF;
        items[1 + i]->handle_to_decref = outputs[i];
    }
    routine_notify(execution->routine, component, items, 1 + n_outputs);
}

static void end_on_all_tasks(Execution *execution, const Status *outcome) {
    if (outcome->code)
        fanout_cancel(execution->parts.remote);
    step_table_close(execution->context->task->steps, execution->step_id,
                     outcome->code ? outcome : &(Status){STATUS_ABORTED, "The function has ended"});
    for (int i = 0; execution->parts.remote && i < execution->routine->n_components; i++)
        if (outcome->code || !((OperationResult *)fanout_response(execution->parts.remote, i))->cleans_up_unasked)
            clean_up_component(execution, &execution->routine->components[i], outcome->code != STATUS_OK);
}

/* What a component or a _Send has sent stays until it is fetched, which may be after the answer. */
static void leave_step(Execution *execution, const Status *outcome) {
    const RunComponentRequest *component = execution->order.component;
    if (execution->routine->n_components > 0)
        end_on_all_tasks(execution, outcome);
    else if (component && outcome->code)
        rendezvous_abort(execution->rendezvous, outcome);
    else if (execution->entered && (!component || component->clean_up_unasked))
        step_table_leave(execution->context->task->steps, execution->step_id, execution->rendezvous);
    inbox_close(execution->inbox);
}

static void end(Execution *listed, const Status *cause) {
    if (!parts_claim_end(&listed->parts))
        return;
    _unref_ Execution *execution = listed; /* The context's reference. */
    _unref_ void *owner = execution->order.owner;
    STATUS(outcome);
    if (cause->code) {
        word_failure(execution, cause, &outcome);
        if (execution->step)
            step_cancel(execution->step);
        collectives_drop_abandoned(execution->scope.collectives, cause);
    } else {
        results_deliver(execution, &outcome);
        drop_results(execution);
    }
    count_and_unlist(execution, &outcome);
    execution->order.ended(owner, &outcome);
    leave_step(execution, &outcome);
}

void execution_abort(Execution *execution, const Status *reason) {
    end(execution, reason);
}

void execution_abandon(Execution *execution) {
    static const Status reason = {STATUS_CANCELLED, "The client cancelled the operation"};
    end(execution, &reason);
    if (execution->order.component)
        step_table_close(execution->context->task->steps, execution->step_id, &reason);
}

static void part_ended(Execution *execution, const Status *status) {
    if (parts_finish_one(&execution->parts, status))
        end(execution, status);
}

static void on_step_done(void *owner, Step *step) {
    Execution *execution = owner;
    for (int i = 0; !step->status.code && i < MIN(step->plan->n_results, execution->routine->n_outputs); i++)
        execution->results[i] = g_steal_pointer(&step->results[i]);
    part_ended(execution, &step->status);
}

static void on_components_done(void *execution, Fanout *fanout, const Status *status) {
    part_ended(execution, status);
}

static void ask_to_run(const Execution *execution, const Component *component, Fanout *fanout) {
    const Operation *whole = execution->order.operation;
    g_autofree OperationInput **inputs = g_new(OperationInput *, component->n_inputs);
    for (size_t i = 0; i < component->n_inputs; i++)
        inputs[i] = whole->op_inputs[component->inputs[i]];
    Operation operation = OPERATION__INIT;
    operation.id = whole->id;
    operation.name = component_name(component);
    operation.device = component->device;
    operation.is_function = operation.is_component_function = true;
    operation.func_step_id = execution->step_id;
    operation.op_inputs = inputs;
    operation.n_op_inputs = component->n_inputs;
    RunComponentRequest request = RUN_COMPONENT_REQUEST__INIT;
    request.context_id = execution->context->id;
    request.operation = &operation;
    request.output_num = component->outputs;
    request.n_output_num = component->n_outputs;
    request.clean_up_unasked = true;
    request.calling_task = execution->routine->view->task;
    fanout_add(fanout, component->peer,
               &(PeerRequest){EAGER_METHOD("RunComponentFunction"), &request, NULL, &operation_result__descriptor,
                              .in_every_step = true});
}

static void start_parts(Execution *execution) {
    const Routine *routine = execution->routine;
    if (routine->n_components > 0) {
        _unref_ Fanout *fanout = fanout_new(&(FanoutOptions){execution, on_components_done});
        for (int i = 0; i < routine->n_components; i++)
            ask_to_run(execution, &routine->components[i], fanout);
        parts_start_remote(&execution->parts, fanout);
    }
    if (execution->step)
        step_start(execution->step);
}

static void on_registered(void *owner, Fanout *fanout, const Status *status) {
    Execution *execution = owner;
    if (status->code) {
        end(execution, status);
        return;
    }
    execution->routine->registered = true;
    start_parts(execution);
}

void execution_start(Execution *execution) {
    const Routine *routine = execution->routine;
    if (routine->n_components == 0 || routine->registered) {
        start_parts(execution);
        return;
    }
    _unref_ Fanout *fanout = fanout_new(&(FanoutOptions){execution, on_registered});
    for (const Component *it = routine->components; it < routine->components + routine->n_components; it++) {
        EnqueueItem item = {PROTOBUF_C_MESSAGE_INIT(&enqueue_item__descriptor), ENQUEUE_ITEM__ITEM_REGISTER_FUNCTION,
                            .register_function = it->registration};
        EnqueueRequest request = {PROTOBUF_C_MESSAGE_INIT(&enqueue_request__descriptor), routine->context_id, 1,
                                  &(EnqueueItem *){&item}};
        fanout_add(fanout, it->peer,
                   &(PeerRequest){EAGER_METHOD("Enqueue"), &request, it->memory, &enqueue_response__descriptor});
    }
    parts_start_remote(&execution->parts, fanout);
}

/* A copy between tasks is a _Send here and a _Recv there, under the context's id as their step's. That step never ends,
 * so a receive takes only its own tensor, into a rendezvous that a failure may abort. */
static void join_step(Execution *execution, StepOptions *options) {
    Context *context = execution->context;
    const Routine *routine = execution->routine;
    const RunComponentRequest *component = execution->order.component;
    bool fetches_one = routine->transfer && transfer_source_task(routine->transfer);
    execution->step_id = component               ? component->operation->func_step_id
                         : routine->transfer     ? (int64_t)context->id
                         : routine->n_components ? task_random_step_id()
                                                 : task_local_step_id(context->task);
    execution->entered = !fetches_one && (component || routine->transfer || routine->n_components > 0);
    if (!execution->entered && !fetches_one)
        return;
    options->rendezvous = execution->rendezvous =
        fetches_one ? rendezvous_new() : step_table_enter(context->task->steps, execution->step_id, context);
    /* A stock caller makes a component for each device, and a batch would take the others' tensors too. */
    bool has_siblings = component && !component->clean_up_unasked && context->task->n_cpu_devices + gpu_count > 1;
    options->want = fetches_one || has_siblings ? inbox_want_alone : inbox_want;
    options->want_context = execution->inbox =
        inbox_new(context->task, routine->view->roster->cluster, routine->view->task, execution->step_id,
                  execution->rendezvous, routine->plan);
}

static int make(Context *context, const Order *order, Routine *routine, Tensor **inputs, Execution **ret,
                Status *status) {
    const View *view = routine->view;
    _unref_ Execution *execution = g_new(Execution, 1);
    *execution = (Execution){
        .object = {1, execution_destroy},
        .context = object_ref(context),
        .routine = object_ref(routine),
        .order = *order,
        .started_at = g_get_monotonic_time(),
        .results = g_new0(Tensor *, routine->n_outputs),
        .scope = {context->task->collectives, view->roster->cluster, view->task,
                  order->component ? order->component->calling_task : view->task},
        .parts.unfinished = (routine->plan != NULL) + (routine->n_components > 0),
    };
    object_ref(order->call);
    StepOptions options = {context->containers,
                           .deadline = rpc_deadline(order->call),
                           .trace = step_watch != WATCH_NOTHING,
                           .leaves_gpu_busy = true,
                           .owner = execution,
                           .done = on_step_done,
                           .collective_scope = &execution->scope};
    LOCKED(&context->lock);
    if (context->closed.code)
        return status_copy(status, &context->closed);
    join_step(execution, &options);
    execution->scope.step_id = execution->step_id;
    if (routine->plan &&
        !(execution->step = step_new(routine->plan, &options, order->operation->n_op_inputs, status))) {
        if (execution->entered)
            step_table_leave(context->task->steps, execution->step_id, execution->rendezvous);
        return -1;
    }
    for (size_t i = 0; execution->step && i < order->operation->n_op_inputs; i++)
        execution->step->arguments[i] = g_steal_pointer(&inputs[i]);
    object_ref(order->owner);
    LIST_INSERT_HEAD(&context->executions, execution, link);
    object_ref(execution);
    *ret = g_steal_pointer(&execution);
    return 0;
}

static bool is_own_device(const View *view, const char *name) {
    const Device *device = g_hash_table_lookup(view->devices_by_name, name);
    return device && device->task == 0;
}

/* A copy keeps the device of its origin as `op_device`, so either name can make a handle this task's. */
static int resolve_input(Context *context, const RoutineSpec *spec, size_t index, Tensor **ret, Status *status) {
    const OperationInput *input = spec->operation->op_inputs[index];
    spec->input_devices[index] = spec->device;
    if (input->item_case != OPERATION_INPUT__ITEM_REMOTE_HANDLE)
        return (*ret = tensor_from_proto(input->tensor, status)) ? 0 : -1;
    const RemoteTensor *handle = input->remote_handle;
    TensorId id = {handle->op_id, handle->output_num};
    if (is_own_device(spec->view, handle->device) || is_own_device(spec->view, handle->op_device))
        return (*ret = tensor_store_get(context->tensors, id, status)) ? 0 : -1;
    if (!(spec->input_devices[index] =
              view_device(spec->view, *handle->device ? handle->device : handle->op_device, status)))
        return -1;
    /* The client expects this task to remember the resource's type, and tells it when to forget. */
    return handle->n_resource_dtypes_and_shapes > 0 ? tensor_store_put(context->tensors, id, NULL, status) : 0;
}

static bool is_quick_to_compile(const Operation *operation) {
    for (size_t i = 0; i < operation->n_attrs; i++)
        if (operation->attrs[i]->value && operation->attrs[i]->value->value_case == ATTR_VALUE__VALUE_FUNC)
            return false;
    return op_find(operation->name) != NULL;
}

int execution_new(Context *context, const Order *order, Execution **ret, Status *status) {
    const Operation *operation = order->operation;
    _unref_ View *view = context_view(context);
    g_autofree const Device **input_devices = g_new(const Device *, operation->n_op_inputs);
    RoutineSpec spec = {context->id, view, operation, view_own_device(view, operation->device, status), input_devices};
    if (!spec.device)
        return -1;
    g_autoptr(GPtrArray) inputs = g_ptr_array_new_with_free_func(tensor_release);
    g_ptr_array_set_size(inputs, (int)operation->n_op_inputs);
    for (size_t i = 0; i < operation->n_op_inputs; i++)
        TRY(resolve_input(context, &spec, i, (Tensor **)&inputs->pdata[i], status));

    _unref_ Routine *routine = catalog_cached(context->catalog, &spec);
    if (!routine && workers_on_rpc_thread() && !is_quick_to_compile(operation))
        return EXECUTION_NEEDS_WORKER;
    if (!routine && !(routine = catalog_compile(context->catalog, &spec, status)))
        return -1;
    return make(context, order, routine, (Tensor **)inputs->pdata, ret, status);
}
