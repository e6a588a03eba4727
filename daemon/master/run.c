#include "daemon/master/run.h"

#include "daemon/exec/timer.h"
#include "daemon/log.h"
#include "kernels/tensor-proto.h"
#include "proto/master.pb-c.h"
#include "proto/worker.pb-c.h"

#define CLEANUP_TIMEOUT_MS 2000

static void drop_results(Run *run) {
    for (size_t i = 0; i < run->program->spec.fetches.count; i++)
        tensor_unref(g_steal_pointer(&run->results[i]));
}

static void run_destroy(Object *object) {
    Run *run = (Run *)object;
    drop_results(run);
    g_free(run->results);
    status_clear(&run->failure);
    object_unref(run->parts.remote);
    object_unref(run->inbox);
    object_unref(run->step);
    object_unref(run->rendezvous);
    object_unref(run->program);
    object_unref(run->session);
    g_free(run);
}

static void clean_up_remote(Run *run, bool succeeded) {
    CleanupGraphRequest request = CLEANUP_GRAPH_REQUEST__INIT;
    request.step_id = run->id;
    for (int i = 0; i < run->program->n_remote; i++)
        if (!succeeded || !((RunGraphResponse *)fanout_response(run->parts.remote, i))->cleans_up_unasked)
            peer_notify(run->program->remote[i].peer, WORKER_METHOD("CleanupGraph"), &request);
}

StepView run_view(const Run *run) {
    const Session *session = run->session;
    const char *task = ((ClusterTask *)session->roster->tasks->pdata[0])->name;
    return (StepView){run->id, run->started_at,    session->handle, session->roster->cluster, task, run->step,
                      task,    &run->program->spec};
}

static void count_and_unlist(Run *run, const Status *outcome) {
    Session *session = run->session;
    int64_t now = g_get_monotonic_time();
    run->program->n_runs++;
    run->program->total_microseconds += now - run->started_at;
    StepView view = run_view(run);
    view.remote = run->parts.remote;
    view.n_remote = run->program->n_remote;
    step_view_ended(&view, now - run->started_at, outcome);
    LOCKED(&session->lock);
    LIST_REMOVE(run, link);
    session->n_steps++;
    session->n_failed_steps += outcome->code != STATUS_OK;
    session->used_at = now;
}

void run_halt(Run *run) {
    if (run->step)
        step_cancel(run->step);
}

static void on_cleaned_up(void *pointer, Fanout *fanout, const Status *ignored) {
    Run *run = pointer;
    _unref_ void *owner = run->owner;
    run->ended(owner, run, &run->failure);
}

/* The client's next step could otherwise meet this one's buffers on a task that has not heard of the failure yet. Takes
 * the reference to `owner`. */
static void end_everywhere_first(Run *run, void *owner, const Status *status) {
    run->owner = owner;
    status_copy(&run->failure, status);
    collectives_drop_abandoned(run->scope.collectives, status);
    fanout_cancel(run->parts.remote);
    step_table_close(run->session->task->steps, run->id, status);
    inbox_close(run->inbox);

    CleanupGraphRequest request = CLEANUP_GRAPH_REQUEST__INIT;
    request.step_id = run->id;
    _unref_ Fanout *fanout = fanout_new(&(FanoutOptions){run, on_cleaned_up, .patient = true});
    for (int i = 0; i < run->program->n_remote; i++)
        fanout_add(
            fanout, run->program->remote[i].peer,
            &(PeerRequest){WORKER_METHOD("CleanupGraph"), &request, NULL, &empty__descriptor, CLEANUP_TIMEOUT_MS});
    fanout_start(fanout);
}

static void end(Run *listed, const Status *status) {
    if (!parts_claim_end(&listed->parts))
        return;
    _unref_ Run *run = listed; /* The session's reference. */
    _unref_ void *owner = run->owner;
    timer_cancel(run->timer);
    if (status->code) {
        run_halt(run);
        log_failed_step(run->session->handle, run->id, status);
    }
    if (run->collective_key && !status->code)
        manager_retire_step_id(collectives_manager(run->scope.collectives), run->collective_key, run->scope.step_id);
    count_and_unlist(run, status);
    if (status->code && run->collective_key && run->inbox) {
        end_everywhere_first(run, g_steal_pointer(&owner), status);
        return;
    }
    if (status->code && run->program->collective_key)
        collectives_drop_abandoned(run->scope.collectives, status);
    run->ended(owner, run, status);

    if (status->code)
        fanout_cancel(run->parts.remote);
    else
        drop_results(run); /* Or the next update of a fetched variable would have to copy it. */
    if (run->rendezvous)
        step_table_close(run->session->task->steps, run->id,
                         status->code ? status : &(Status){STATUS_ABORTED, "The step has ended"});
    inbox_close(run->inbox);
    if (run->parts.remote && run->rendezvous)
        clean_up_remote(run, !status->code);
}

void run_abort(Run *run, const Status *reason) {
    end(run, reason);
}

void run_cancel(void *run) {
    end(run, &(Status){STATUS_CANCELLED, "The client cancelled the step"});
}

static gboolean on_timeout(void *run) {
    STATUS(status);
    status_set(&status, STATUS_DEADLINE_EXCEEDED, "The step did not end within %" PRId64 " ms",
               ((Run *)run)->timeout_ms);
    end(run, &status);
    return G_SOURCE_REMOVE;
}

static void part_ended(Run *run, const Status *status) {
    if (parts_finish_one(&run->parts, status))
        end(run, status);
}

void run_release(Run *run) {
    part_ended(run, &(Status){0});
}

static void on_step_done(void *owner, Step *step) {
    Run *run = owner;
    /* A queue turns away a call whose deadline has passed, which can be just before the timer fires. */
    if (step->status.code == STATUS_CANCELLED && step->context.deadline &&
        g_get_monotonic_time() >= step->context.deadline)
        status_set(&step->status, STATUS_DEADLINE_EXCEEDED, "The step's deadline has passed");
    if (step->status.code && run->program->n_remote > 0)
        status_blame_task(&step->status, ((ClusterTask *)run->program->roster->tasks->pdata[0])->name);
    /* The client's own graph may have further _Retval nodes. */
    for (size_t i = 0; !step->status.code && i < MIN((size_t)step->plan->n_results, run->program->spec.fetches.count);
         i++)
        run->results[i] = g_steal_pointer(&step->results[i]);
    part_ended(run, &step->status);
}

static int check_run_graph(const void *message, Status *status) {
    const RunGraphResponse *response = message;
    return response->status_code ? status_set(status, response->status_code, "%s", response->status_error_message) : 0;
}

static void on_remote_done(void *run, Fanout *fanout, const Status *status) {
    part_ended(run, status);
}

static void start_parts(Run *run) {
    const Program *program = run->program;
    if (program->n_remote > 0) {
        ExecutorOpts options = EXECUTOR_OPTS__INIT;
        options.record_timeline = run->trace || step_watch == WATCH_ALL_TASKS;
        options.record_partition_graphs = run->wants_graphs;
        RunGraphRequest request = RUN_GRAPH_REQUEST__INIT;
        request.session_handle = program->session_handle;
        request.create_worker_session_called = request.store_errors_in_response_body = request.clean_up_unasked = true;
        request.step_id = run->id;
        request.collective_step_id = run->collective_key ? run->scope.step_id : 0;
        request.exec_opts = &options;
        _unref_ Fanout *fanout = fanout_new(&(FanoutOptions){run, on_remote_done, check_run_graph});
        for (int i = 0; i < program->n_remote; i++) {
            request.graph_handle = program->remote[i].handle;
            fanout_add(fanout, program->remote[i].peer,
                       &(PeerRequest){WORKER_METHOD("RunGraph"), &request, NULL, &run_graph_response__descriptor,
                                      .in_every_step = true});
        }
        parts_start_remote(&run->parts, fanout);
    }
    if (run->step)
        step_start(run->step);
}

static void open_rendezvous(Run *run, StepOptions *options) {
    const Roster *roster = run->session->roster;
    Task *task = run->session->task;
    options->rendezvous = run->rendezvous = step_table_enter(task->steps, run->id, run->session);
    if (run->program->n_remote > 0) {
        options->want = inbox_want;
        options->want_context = run->inbox =
            inbox_new(task, roster->cluster, ((ClusterTask *)roster->tasks->pdata[0])->name, run->id, run->rendezvous,
                      run->program->plan);
    }
}

/* A stock worker knows only one id for a step. Flowds get both, so that a failed step's late messages cannot hit the
 * next, which has the same collective id. */
static int take_step_id(Run *run, Status *status) {
    static GMutex choosing;
    LOCKED(&choosing);
    int64_t id = run->program->has_stock_member ? run->scope.step_id : task_random_step_id();
    _unref_ void *holder = step_table_owner(run->session->task->steps, id);
    LOCKED(&run->parts.lock);
    if (holder || run->parts.over)
        return status_set(status, STATUS_FAILED_PRECONDITION,
                          "Steps that run collectives on a stock task cannot overlap");
    run->id = id;
    open_rendezvous(run, run->step ? &run->step->options : &(StepOptions){0});
    if (run->step)
        object_ref(run->rendezvous);
    return 0;
}

static void start_with_collective_id(Run *run, int64_t id) {
    STATUS(status);
    run->scope.step_id = id;
    if (run->program->n_remote > 0 && take_step_id(run, &status) < 0)
        end(run, &status);
    else
        start_parts(run);
}

static void on_step_sequence(void *owner, Fanout *fanout, const Status *status) {
    Run *run = owner;
    Manager *manager = collectives_manager(run->scope.collectives);
    if (!status->code)
        manager_adopt(manager, fanout_response(fanout, 0));
    int64_t id = manager_next_step_id(manager, run->collective_key);
    if (status->code || id == STEP_ID_INVALID)
        end(run, status->code ? status : &(Status){STATUS_INTERNAL, "The collective leader gave no step id"});
    else
        start_with_collective_id(run, id);
}

static void find_collective_id(Run *run) {
    STATUS(status);
    Manager *manager = collectives_manager(run->scope.collectives);
    const ClusterTask *leader = collective_scope_leader(&run->scope, &status);
    if (!leader) {
        end(run, &status);
        return;
    }
    int64_t id = g_str_equal(leader->name, run->scope.task) ? manager_step_sequence(manager, run->collective_key)
                                                            : manager_next_step_id(manager, run->collective_key);
    if (id != STEP_ID_INVALID) {
        start_with_collective_id(run, id);
        return;
    }
    GetStepSequenceRequest request = GET_STEP_SEQUENCE_REQUEST__INIT;
    request.n_graph_key = 1;
    request.graph_key = &run->collective_key;
    _unref_ Peer *peer = peers_get(run->session->task->peers, leader->name, leader->address);
    _unref_ Fanout *fanout = fanout_new(&(FanoutOptions){run, on_step_sequence});
    fanout_add(fanout, peer,
               &(PeerRequest){WORKER_METHOD("GetStepSequence"), &request, NULL, &get_step_sequence_response__descriptor,
                              peers_timeout_ms(run->session->task->peers), .waits_for_peer = true});
    parts_start_remote(&run->parts, fanout);
}

static void start_registered(Run *run) {
    if (run->collective_key)
        find_collective_id(run);
    else
        start_parts(run);
}

static void on_registered(void *owner, Fanout *fanout, const Status *status) {
    Run *run = owner;
    if (status->code) {
        end(run, status);
        return;
    }
    program_note_registered(run->program, fanout);
    start_registered(run);
}

void run_start(Run *run) {
    if (run->timeout_ms) {
        LOCKED(&run->parts.lock);
        if (!run->parts.over)
            run->timer = timer_new(run->timeout_ms, on_timeout, object_ref(run), object_unref);
    }
    if (program_is_registered(run->program)) {
        start_registered(run);
        return;
    }
    _unref_ Fanout *fanout = fanout_new(&(FanoutOptions){run, on_registered});
    program_ask_to_register(run->program, !run->session->options.unoptimized, fanout);
    parts_start_remote(&run->parts, fanout);
}

/* Stock clients turn their own time-out into the call's deadline, but know nothing of the server's default. */
static int64_t choose_deadline(Run *run, const RunSetup *setup) {
    int64_t timeout_ms = setup->options && setup->options->timeout_in_ms > 0
                             ? setup->options->timeout_in_ms
                             : run->session->options.operation_timeout_ms;
    if (timeout_ms <= 0 || timeout_ms > G_MAXUINT || run->program->spec.partial)
        return setup->deadline;
    int64_t deadline = run->started_at + timeout_ms * 1000;
    if (setup->deadline && setup->deadline <= deadline)
        return setup->deadline;
    run->timeout_ms = timeout_ms;
    return deadline;
}

/* A partial run is fed before it starts, so it cannot wait for an id from the leader. */
static void prepare_for_collectives(Run *run, const RunOptions *given, StepOptions *options) {
    const Roster *roster = run->session->roster;
    const char *task = ((ClusterTask *)roster->tasks->pdata[0])->name;
    run->scope = (CollectiveScope){run->session->task->collectives, roster->cluster, task, task};
    options->collective_scope = &run->scope;
    int64_t key = given && given->experimental ? given->experimental->collective_graph_key : 0;
    if (run->program->collective_key && !run->program->spec.partial)
        run->collective_key = key ?: run->program->collective_key;
}

Run *run_new(Session *session, Program *program, const RunSetup *setup, Status *status) {
    _unref_ Run *run = g_new(Run, 1);
    *run = (Run){
        .object = {1, run_destroy},
        .session = object_ref(session),
        .program = object_ref(program),
        .results = g_new0(Tensor *, program->spec.fetches.count),
        .id = task_local_step_id(session->task),
        .started_at = g_get_monotonic_time(),
        .trace = setup->options && setup->options->trace_level > 0,
        .wants_graphs = setup->options && setup->options->output_partition_graphs,
        .ended = setup->ended,
        .parts.unfinished = (program->plan != NULL) + (program->n_remote > 0) + program->spec.partial,
    };
    StepOptions options = {session->containers, .deadline = choose_deadline(run, setup),
                           .trace = run->trace || step_watch != WATCH_NOTHING, .owner = run, .done = on_step_done};
    LOCKED(&session->lock);
    if (session->closed.code) {
        status_copy(status, &session->closed);
        return NULL;
    }
    prepare_for_collectives(run, setup->options, &options);
    if ((program->n_remote > 0 && !run->collective_key) || program->spec.partial) {
        run->scope.step_id = run->id = task_random_step_id();
        open_rendezvous(run, &options);
    }
    if (program->plan && !(run->step = step_new(program->plan, &options, program->spec.feeds.count, status))) {
        if (run->rendezvous)
            step_table_leave(session->task->steps, run->id, run->rendezvous);
        return NULL;
    }
    run->owner = object_ref(setup->owner);
    LIST_INSERT_HEAD(&session->runs, run, link);
    object_ref(run);
    return g_steal_pointer(&run);
}

char *run_partial_key(const Run *run, bool is_feed, size_t index) {
    const Device *client = run->session->roster->devices->pdata[0];
    g_autofree char *name = partial_tensor_name(is_feed, index);
    g_autofree char *prefix = rendezvous_key_prefix(client->name, client->incarnation, client->name, name);
    return g_strconcat(prefix, "0:0", NULL);
}

int run_feed(Run *run, size_t index, const TensorProto *proto, Status *status) {
    _cleanup_(tensor_unrefp) Tensor *tensor = tensor_from_proto(proto, status);
    if (!tensor)
        return status_prefix(status, "Cannot feed '%s'", run->program->spec.feeds.items[index]);
    if (run->program->spec.partial) {
        g_autofree char *key = run_partial_key(run, true, index);
        return rendezvous_send(run->rendezvous, key, tensor, status);
    }
    if (run->step)
        run->step->arguments[index] = g_steal_pointer(&tensor);
    return 0;
}
