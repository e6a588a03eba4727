#include "daemon/master/step-call.h"

#include "kernels/tensor-proto.h"

typedef struct Callable {
    Object object;
    Program *program;
    RunOptions options;
} Callable;

static int fill_step_response(RpcCall *call, const RunStepRequest *request, Run *run, Tensor **tensors,
                              RunStepResponse *response, Status *status) {
    Arena *arena = rpc_arena(call);
    if (!(response->tensor = proto_new_list(arena, named_tensor_proto, request->n_fetch, status)))
        return -1;
    for (size_t i = 0; i < request->n_fetch; i++) {
        response->tensor[i]->name = request->fetch[i];
        if (!(response->tensor[i]->tensor = tensor_to_proto(tensors[i], arena, status)))
            return status_prefix(status, "Cannot fetch '%s'", request->fetch[i]);
    }
    response->n_tensor = request->n_fetch;
    return run ? run_metadata(run, arena, &response->metadata, status) : 0;
}

void step_call_answer(RpcCall *call, const RunStepRequest *request, Run *run, Tensor **tensors, const Status *error) {
    RunStepResponse response = RUN_STEP_RESPONSE__INIT;
    STATUS(status);
    if (!error && fill_step_response(call, request, run, tensors, &response, &status) == 0) {
        rpc_reply(call, &response);
        return;
    }
    error = error ?: &status;
    if (!request->store_errors_in_response_body) {
        rpc_fail(call, error);
        return;
    }
    /* This matters most for UNAVAILABLE: as a gRPC status it would make the client send the step again. */
    RunStepResponse failure = RUN_STEP_RESPONSE__INIT;
    failure.status_code = (int32_t)error->code;
    failure.status_error_message = error->message;
    rpc_reply_copy(call, &failure);
}

static void answer_step(void *call, Run *run, const Status *status) {
    step_call_answer(call, rpc_request(call), run, run->results, status->code ? status : NULL);
}

static void start(Run *run, RpcCall *call, const Status *feeding) {
    if (feeding->code) {
        run_abort(run, feeding);
        return;
    }
    /* On a worker the step may run for long before run_start() returns. On the RPC thread it is usually over by then.
     */
    bool watch_first = !workers_on_rpc_thread();
    if (watch_first)
        rpc_on_cancel(call, run_cancel, run);
    run_start(run);
    if (run->parts.over && run->program->n_remote == 0)
        rpc_loop_expect_more();
    if (!watch_first)
        rpc_on_cancel(call, run_cancel, run);
}

int step_call_run(Session *session, Program *program, RpcCall *call, const RunStepRequest *request, Status *status) {
    _unref_ Run *run =
        run_new(session, program, &(RunSetup){request->options, rpc_deadline(call), call, answer_step}, status);
    if (!run)
        return -1;
    for (size_t i = 0; i < request->n_feed && run_feed(run, i, request->feed[i]->tensor, status) == 0; i++)
        ;
    start(run, call, status);
    return 0;
}

static void callable_destroy(Object *object) {
    object_unref(((Callable *)object)->program);
    g_free(object);
}

int64_t callable_create(Session *session, const CallableOptions *options, Status *status) {
    ARENA(arena);
    size_t count = options->n_tensor_connection;
    StepSpec spec = {{options->feed, options->n_feed},
                     {options->fetch, options->n_fetch},
                     {options->target, options->n_target},
                     {arena_new(&arena, const char *, count, status), count},
                     {arena_new(&arena, const char *, count, status), count}};
    if (!spec.aliases.items || !spec.alias_sources.items)
        return -1;
    for (size_t i = 0; i < count; i++) {
        spec.aliases.items[i] = options->tensor_connection[i]->to_tensor;
        spec.alias_sources.items[i] = options->tensor_connection[i]->from_tensor;
    }
    Program *program = session_get_program(session, &spec, status);
    if (!program)
        return -1;
    _unref_ Callable *callable = g_new(Callable, 1);
    *callable = (Callable){
        {1, callable_destroy}, program, options->run_options ? *options->run_options : (RunOptions)RUN_OPTIONS__INIT};
    return session_hold(session, HELD_CALLABLE, callable, status);
}

static int reply_to_callable(RpcCall *call, Run *run, Status *status) {
    Arena *arena = rpc_arena(call);
    RunCallableResponse response = RUN_CALLABLE_RESPONSE__INIT;
    response.n_fetch = run->program->spec.fetches.count;
    if (!(response.fetch = arena_new(arena, TensorProto *, response.n_fetch, status)))
        return -1;
    for (size_t i = 0; i < response.n_fetch; i++)
        if (!(response.fetch[i] = tensor_to_proto(run->results[i], arena, status)))
            return -1;
    TRY(run_metadata(run, arena, &response.metadata, status));
    return rpc_reply(call, &response);
}

static void answer_callable(void *call, Run *run, const Status *outcome) {
    STATUS(status);
    if (outcome->code || reply_to_callable(call, run, &status) < 0)
        rpc_fail(call, outcome->code ? outcome : &status);
}

int step_call_run_callable(Session *session, RpcCall *call, const RunCallableRequest *request, Status *status) {
    _unref_ Callable *callable = session_held(session, HELD_CALLABLE, request->handle);
    if (!callable)
        return status_invalid(status, "No such callable handle: %" PRId64, request->handle);
    if (request->n_feed != callable->program->spec.feeds.count)
        return status_invalid(status, "Expected %zu feed tensors, but got %zu", callable->program->spec.feeds.count,
                              request->n_feed);
    _unref_ Run *run = run_new(session, callable->program,
                               &(RunSetup){&callable->options, rpc_deadline(call), call, answer_callable}, status);
    if (!run)
        return -1;
    for (size_t i = 0; i < request->n_feed && run_feed(run, i, request->feed[i], status) == 0; i++)
        ;
    start(run, call, status);
    return 0;
}
