#include "daemon/worker/graph-run.h"

#include "daemon/collective/collectives.h"
#include "daemon/exec/trace.h"
#include "daemon/log.h"
#include "daemon/task/inbox.h"
#include "kernels/tensor-proto.h"

typedef struct Reply Reply;

/* A partial run spans several calls. Any other has exactly one. */
typedef struct GraphRun {
    Object object;
    WorkerSession *session;
    int64_t step_id, started_at;
    Rendezvous *rendezvous;
    Inbox *inbox;
    Step *step;
    CollectiveScope scope;

    GMutex lock;
    bool ended;
    Status status;
    Reply *last; /* The call that waits for the end. */
} GraphRun;

struct Reply {
    Object object;
    GraphRun *run;
    RpcCall *call;
    const RunGraphRequest *request;
};

void graph_run_fail_call(RpcCall *call, const RunGraphRequest *request, const Status *status) {
    RunGraphResponse response = RUN_GRAPH_RESPONSE__INIT;
    response.status_code = (int32_t)status->code;
    response.status_error_message = status->message;
    if (request->store_errors_in_response_body)
        rpc_reply_copy(call, &response);
    else
        rpc_fail(call, status);
}

static void run_destroy(Object *object) {
    GraphRun *run = (GraphRun *)object;
    object_unref(run->step);
    object_unref(run->inbox);
    object_unref(run->rendezvous);
    object_unref(run->session);
    status_clear(&run->status);
    g_free(run);
}

static void reply_destroy(Object *object) {
    Reply *reply = (Reply *)object;
    object_unref(reply->run);
    object_unref(reply->call);
    g_free(reply);
}

static bool is_last(const RunGraphRequest *request) {
    return !request->is_partial || request->is_last_partial_run;
}

static int fill_response(const Reply *reply, Tensor **tensors, RunGraphResponse *response, Status *status) {
    const RunGraphRequest *request = reply->request;
    const Step *step = reply->run->step;
    Arena *arena = rpc_arena(reply->call);
    if (!(response->recv = proto_new_list(arena, named_tensor_proto, response->n_recv = request->n_recv_key, status)))
        return -1;
    for (size_t i = 0; i < request->n_recv_key; i++) {
        response->recv[i]->name = request->recv_key[i];
        if (!(response->recv[i]->tensor = tensor_to_proto(tensors[i], arena, status)))
            return -1;
    }
    if (step->timings && is_last(request) && request->exec_opts && request->exec_opts->record_timeline &&
        !(response->step_stats = trace_export(step, arena, status)))
        return -1;
    if (request->exec_opts && request->exec_opts->record_partition_graphs) {
        if (!(response->partition_graph = arena_new(arena, GraphDef *, response->n_partition_graph = 1, status)) ||
            !(response->partition_graph[0] = graph_export(step->plan->graph, arena, status)))
            return -1;
    }
    response->cleans_up_unasked = request->clean_up_unasked && is_last(request);
    return 0;
}

static void send_reply(void *owner, Tensor **tensors, const Status *error) {
    const Reply *reply = owner;
    const GraphRun *run = reply->run;
    RunGraphResponse response = RUN_GRAPH_RESPONSE__INIT;
    STATUS(status);
    if (error || fill_response(reply, tensors, &response, &status) < 0)
        graph_run_fail_call(reply->call, reply->request, error ?: &status);
    else
        rpc_reply(reply->call, &response);
    if (response.cleans_up_unasked)
        step_table_leave(run->session->task->steps, run->step_id, run->rendezvous);
}

static void forget(GraphRun *run) {
    g_mutex_lock(&run->session->lock);
    bool was_listed = g_hash_table_steal(run->session->runs, run);
    g_mutex_unlock(&run->session->lock);
    if (was_listed)
        object_unref(run);
}

static void answer(Reply *reply) {
    GraphRun *run = reply->run;
    if (is_last(reply->request) && run->status.code)
        send_reply(reply, NULL, &run->status);
    else
        rendezvous_gather(run->rendezvous, reply->request->recv_key, reply->request->n_recv_key, send_reply, reply);
    if (is_last(reply->request))
        forget(run);
}

static StepView view_of(const GraphRun *run) {
    const WorkerSession *session = run->session;
    return (StepView){run->step_id,  run->started_at, session->handle,     session->cluster,
                      session->name, run->step,       session->master_task};
}

static void end(GraphRun *run, const Status *status) {
    _unref_ Reply *last = NULL;
    {
        LOCKED(&run->lock);
        if (run->ended)
            return;
        run->ended = true;
        if (status->code)
            status_copy(&run->status, status);
        last = g_steal_pointer(&run->last);
    }
    StepView view = view_of(run);
    step_view_ended(&view, g_get_monotonic_time() - run->started_at, status);
    if (status->code) {
        step_cancel(run->step);
        collectives_drop_abandoned(run->session->task->collectives, status);
    }
    if (last)
        answer(last);
    if (status->code)
        rendezvous_abort(run->rendezvous, status);
    inbox_close(run->inbox);
}

static void on_step_done(void *owner, Step *step) {
    GraphRun *run = owner;
    /* The error may reach the master by way of other tasks, so it has to say here where it happened. */
    if (step->status.code) {
        status_blame_task(&step->status, run->session->name);
        log_failed_step(run->session->handle, run->step_id, &step->status);
    }
    end(run, &step->status);
}

static void on_cancel(void *owner) {
    const Reply *reply = owner;
    const Status reason = {STATUS_CANCELLED, "RunGraph was cancelled"};
    end(reply->run, &reason);
    forget(reply->run);
    /* A master that has died sends no CleanupGraph. */
    step_table_close(reply->run->session->task->steps, reply->run->step_id, &reason);
}

static GPtrArray *find_runs(WorkerSession *session, const int64_t *step_id) {
    GPtrArray *found = g_ptr_array_new_with_free_func(object_unref);
    LOCKED(&session->lock);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, session->runs);
    for (GraphRun *run; g_hash_table_iter_next(&iterator, (void **)&run, NULL);)
        if (!step_id || run->step_id == *step_id)
            g_ptr_array_add(found, object_ref(run));
    return found;
}

void graph_runs_abort(WorkerSession *session, const int64_t *step_id, const Status *reason) {
    g_autoptr(GPtrArray) runs = find_runs(session, step_id);
    for (size_t i = 0; i < runs->len; i++) {
        end(runs->pdata[i], reason);
        forget(runs->pdata[i]);
    }
}

void graph_runs_visit(WorkerSession *session, void (*visit)(void *context, const StepView *view), void *context) {
    g_autoptr(GPtrArray) runs = find_runs(session, NULL);
    for (size_t i = 0; i < runs->len; i++) {
        StepView view = view_of(runs->pdata[i]);
        visit(context, &view);
    }
}

static GraphRun *run_new(WorkerSession *session, const RunGraphRequest *request, Status *status) {
    _unref_ Plan *plan = worker_session_plan(session, request->graph_handle, status);
    if (!plan)
        return NULL;
    _unref_ GraphRun *run = g_new(GraphRun, 1);
    *run = (GraphRun){{1, run_destroy}, object_ref(session), request->step_id, g_get_monotonic_time()};
    LOCKED(&session->lock);
    if (session->closed) {
        status_set(status, STATUS_ABORTED, "The worker session is closed");
        return NULL;
    }
    run->rendezvous = step_table_enter(session->task->steps, request->step_id, session);
    run->inbox = inbox_new(session->task, session->cluster, session->name, run->step_id, run->rendezvous, plan);
    bool trace = request->exec_opts && request->exec_opts->record_timeline;
    StepOptions options = {session->containers, run->rendezvous, inbox_want,          run->inbox,
                           .trace = trace,      .owner = run,    .done = on_step_done};
    run->scope = (CollectiveScope){session->task->collectives, session->cluster, session->name, session->master_task,
                                   request->collective_step_id ?: request->step_id};
    options.collective_scope = &run->scope;
    options.trace |= step_watch != WATCH_NOTHING;
    if (!(run->step = step_new(plan, &options, 0, status)))
        return NULL;
    g_hash_table_add(session->runs, object_ref(run));
    return g_steal_pointer(&run);
}

static int send_feeds(GraphRun *run, const RunGraphRequest *request, Status *status) {
    for (size_t i = 0; i < request->n_send; i++) {
        _cleanup_(tensor_unrefp) Tensor *tensor = tensor_from_proto(request->send[i]->tensor, status);
        if (!tensor)
            return -1;
        TRY(rendezvous_send(run->rendezvous, request->send[i]->name, tensor, status));
    }
    return 0;
}

static bool defer_until_end(GraphRun *run, Reply *reply) {
    LOCKED(&run->lock);
    if (run->ended || run->last)
        return false;
    run->last = object_ref(reply);
    return true;
}

int graph_run_start(WorkerSession *session, RpcCall *call, const RunGraphRequest *request, Status *status) {
    g_autoptr(GPtrArray) earlier = request->is_partial ? find_runs(session, &request->step_id) : NULL;
    bool continues = earlier && earlier->len > 0;
    GraphRun *run = continues ? object_ref(earlier->pdata[0]) : run_new(session, request, status);
    if (!run)
        return -1;
    _unref_ Reply *reply = g_memdup2(&(Reply){{1, reply_destroy}, run, object_ref(call), request}, sizeof(Reply));
    if (send_feeds(run, request, status) < 0) {
        end(run, status);
        forget(run);
        return -1;
    }
    if (!is_last(request) || !defer_until_end(run, reply))
        answer(reply);
    rpc_on_cancel(call, on_cancel, reply);
    if (!continues)
        step_start(run->step);
    return 0;
}
