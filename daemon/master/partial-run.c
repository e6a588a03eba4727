#include "daemon/master/partial-run.h"

typedef struct Installment Installment;

typedef struct PartialRun {
    Object object;
    Program *program;

    GMutex lock;
    bool *fed, *fetched;
    size_t n_left;
    Run *run;          /* From the first call on. */
    Installment *last; /* The call that waits for the end. */
    Status failure;
} PartialRun;

/* One call. */
struct Installment {
    Object object;
    RpcCall *call;
    Run *run;
    bool is_last;
    Tensor **tensors;
    size_t *feeds, *fetches; /* Positions in the program. */
};

static void partial_destroy(Object *object) {
    PartialRun *partial = (PartialRun *)object;
    object_unref(partial->run);
    object_unref(partial->program);
    status_clear(&partial->failure);
    g_free(partial->fed);
    g_free(partial->fetched);
    g_free(partial);
}

int64_t partial_run_create(Session *session, const PartialRunSetupRequest *request, Status *status) {
    StepSpec spec = {{request->feed, request->n_feed},
                     {request->fetch, request->n_fetch},
                     {request->target, request->n_target},
                     .partial = true};
    Program *program = session_get_program(session, &spec, status);
    if (!program)
        return -1;
    _unref_ PartialRun *partial = g_new(PartialRun, 1);
    *partial = (PartialRun){{1, partial_destroy},
                            program,
                            .fed = g_new0(bool, request->n_feed),
                            .fetched = g_new0(bool, request->n_fetch),
                            .n_left = request->n_feed + request->n_fetch};
    return session_hold(session, HELD_PARTIAL_RUN, partial, status);
}

static void installment_destroy(Object *object) {
    Installment *installment = (Installment *)object;
    const RunStepRequest *request = rpc_request(installment->call);
    for (size_t i = 0; i < request->n_fetch; i++)
        tensor_unref(installment->tensors[i]);
    g_free(installment->tensors);
    g_free(installment->feeds);
    g_free(installment->fetches);
    object_unref(installment->run);
    object_unref(installment->call);
    g_free(installment);
}

/* Ticks the name off in `used`. Clients match on how these messages end. */
static int use_name(Names names, bool *used, const char *name, bool is_feed, size_t *ret, Status *status) {
    const char *what = is_feed ? "Feed" : "Fetch";
    bool known = false;
    for (size_t i = 0; i < names.count; i++) {
        if (!g_str_equal(names.items[i], name))
            continue;
        known = true;
        if (!used[i]) {
            used[ *ret = i] = true;
            return 0;
        }
    }
    if (known)
        return status_invalid(status, "%s %s has already been %s.", what, name, is_feed ? "fed" : "fetched");
    return status_invalid(status, "%s %s was not specified in partial_run_setup.", what, name);
}

/* Such a fetch would wait for ever. */
static int check_computable(Session *session, const Program *program, const bool *fed, const char *fetch,
                            Status *status) {
    LOCKED(&session->graph_lock);
    int missing = graph_find_needed_feed(session->graph, fetch, program->spec.feeds, fed, status);
    TRY(missing);
    if ((size_t)missing < program->spec.feeds.count)
        return status_invalid(status, "Fetch %s can't be computed from the feeds that have been fed so far.", fetch);
    return 0;
}

/* Changes nothing unless the whole request is in order. The lock is held. */
static int accept_request(Session *session, PartialRun *partial, Installment *installment, Status *status) {
    const RunStepRequest *request = rpc_request(installment->call);
    const StepSpec *spec = &partial->program->spec;
    if (partial->failure.code)
        return status_copy(status, &partial->failure);
    g_autofree bool *fed = g_memdup2(partial->fed, spec->feeds.count);
    g_autofree bool *fetched = g_memdup2(partial->fetched, spec->fetches.count);
    for (size_t i = 0; i < request->n_feed; i++)
        TRY(use_name(spec->feeds, fed, request->feed[i]->name, true, &installment->feeds[i], status));
    for (size_t i = 0; i < request->n_fetch; i++) {
        TRY(use_name(spec->fetches, fetched, request->fetch[i], false, &installment->fetches[i], status));
        TRY(check_computable(session, partial->program, fed, request->fetch[i], status));
    }
    g_free(partial->fed);
    g_free(partial->fetched);
    partial->fed = g_steal_pointer(&fed);
    partial->fetched = g_steal_pointer(&fetched);
    partial->n_left -= request->n_feed + request->n_fetch;
    installment->is_last = partial->n_left == 0;
    return 0;
}

static void on_ended(void *owner, Run *run, const Status *status) {
    PartialRun *partial = owner;
    g_mutex_lock(&partial->lock);
    _unref_ Installment *last = g_steal_pointer(&partial->last);
    status_set(&partial->failure, status->code ?: STATUS_INVALID_ARGUMENT, "%s",
               status->message ?: "The partial run has ended");
    g_mutex_unlock(&partial->lock);
    if (last)
        step_call_answer(last->call, rpc_request(last->call), run, last->tensors, status->code ? status : NULL);
}

static void on_fetched(void *owner, Tensor **tensors, const Status *error) {
    Installment *installment = owner;
    const RunStepRequest *request = rpc_request(installment->call);
    if (!installment->is_last) {
        step_call_answer(installment->call, request, NULL, tensors, error);
    } else if (error) {
        run_abort(installment->run, error);
    } else {
        for (size_t i = 0; i < request->n_fetch; i++)
            installment->tensors[i] = tensor_ref(tensors[i]);
        run_release(installment->run);
    }
}

/* Returns 1 if this is the first call. */
static int join(Session *session, PartialRun *partial, Installment *installment, Status *status) {
    LOCKED(&partial->lock);
    TRY(accept_request(session, partial, installment, status));
    bool is_first = !partial->run;
    if (is_first &&
        !(partial->run = run_new(session, partial->program, &(RunSetup){.owner = partial, .ended = on_ended}, status)))
        return -1;
    installment->run = object_ref(partial->run);
    if (installment->is_last && !partial->last)
        partial->last = object_ref(installment);
    else if (installment->is_last)
        return status_invalid(status, "The partial run has nothing left to feed or fetch");
    return is_first;
}

int partial_run_continue(Session *session, RpcCall *call, const RunStepRequest *request, Status *status) {
    gint64 number = -1;
    g_ascii_string_to_signed(request->partial_run_handle, 10, 0, INT64_MAX, &number, NULL);
    _unref_ PartialRun *partial = session_held(session, HELD_PARTIAL_RUN, number);
    if (!partial)
        return status_invalid(status, "Must run PartialRunSetup before performing partial runs");
    _unref_ Installment *installment = g_new(Installment, 1);
    *installment = (Installment){{1, installment_destroy},
                                 object_ref(call),
                                 .tensors = g_new0(Tensor *, request->n_fetch),
                                 .feeds = g_new0(size_t, request->n_feed),
                                 .fetches = g_new0(size_t, request->n_fetch)};
    int is_first = join(session, partial, installment, status);
    if (installment->is_last)
        session_release(session, HELD_PARTIAL_RUN, number);
    TRY(is_first);

    Run *run = installment->run;
    rpc_on_cancel(call, run_cancel, run);
    for (size_t i = 0; i < request->n_feed; i++)
        if (run_feed(run, installment->feeds[i], request->feed[i]->tensor, status) < 0) {
            run_abort(run, status);
            return -1;
        }
    g_autoptr(GPtrArray) keys = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; i < request->n_fetch; i++)
        g_ptr_array_add(keys, run_partial_key(run, false, installment->fetches[i]));
    rendezvous_gather(run->rendezvous, (const char *const *)keys->pdata, keys->len, on_fetched, installment);
    if (is_first)
        run_start(run);
    return 0;
}
