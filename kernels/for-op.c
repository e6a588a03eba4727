/* For: a counted loop around a function, whose first argument is the count. */
#include "kernels/collections/join.h"
#include "kernels/function.h"

static int for_init(const OpNode *node, void *state, Status *status) {
    Function *body = *(Function **)state = function_new(node, attr_find(node, "body")->func, status);
    if (body && body->def && body->bound.n_outputs != node->n_outputs)
        return status_invalid(status, "For loop body returned %d arguments. Expected: %d", body->bound.n_outputs,
                              node->n_outputs);
    return body ? function_check_results(body, node->output_types, node->n_outputs, status) : -1;
}

static void for_destroy(void *state) {
    object_unref(*(Function **)state);
}

static int iterate(Call *call, Items *arguments, int64_t count) {
    ITEMS(results);
    TRY(items_resize(&results, call->n_out, call->status));
    tensor_unref(arguments->at[0]);
    if (!(arguments->at[0] = tensor_new(DT_INT32, SHAPE(), call->status)))
        return -1;
    tensor_set_index(arguments->at[0], 0, count);
    TRY(call_function(call, *(Function **)call->state, arguments->at, (int)arguments->count, results.at));
    for (int i = 0; i < call->n_out; i++)
        items_set(arguments, 1 + i, results.at[i]);
    return 0;
}

static int run_loop(Call *call) {
    int64_t start, limit, delta;
    TRY(call_input_index(call, 0, "start", &start));
    TRY(call_input_index(call, 1, "limit", &limit));
    TRY(call_input_index(call, 2, "delta", &delta));
    if (start != limit && (start < limit ? delta <= 0 : delta >= 0))
        return call_invalid(call, "Invalid start/limit/delta: %" PRId64 " %" PRId64 " %" PRId64, start, limit, delta);
    ITEMS(arguments); /* The count takes the place of delta. */
    TRY(items_extend(&arguments, &(Items){call->in + 2, call->n_in - 2}, call->status));
    for (int64_t count = start; start < limit ? count < limit : count > limit; count += delta)
        TRY(iterate(call, &arguments, count));
    for (int i = 0; i < call->n_out; i++)
        call_forward(call, i, arguments.at[1 + i]);
    return 0;
}

static int for_cpu(Call *call) {
    return call_on_strand(call, "the body of its loop", run_loop);
}

OP_TABLE({"For", "start: int32, limit: int32, delta: int32, input: T[] -> output: T[]", "body: func",
          .flags = OP_STATEFUL | OP_BLOCKS | OP_CALLS, OP_STATE(Function *, for_init), .destroy = for_destroy,
          .cpu = for_cpu});
