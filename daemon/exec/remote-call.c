/* RemoteCall, to a device of this task. The function runs on the host, and its results go to a GPU when they are needed
 * there. */
#include "daemon/graph/device.h"
#include "kernels/function.h"

static int remote_call_init(const OpNode *node, void *state, Status *status) {
    Function *function = *(Function **)state = function_new(node, attr_find(node, "f")->func, status);
    return function ? function_check_results(function, node->output_types, node->n_outputs, status) : -1;
}

static void remote_call_destroy(void *state) {
    object_unref(*(Function **)state);
}

static int run_function(Call *call) {
    return call_function(call, *(Function **)call->state, call->in + 1, call->n_in - 1, call->out);
}

static int check_target(Call *call, const char *target) {
    if (g_str_equal(target, call->kernel->device))
        return 0;
    DeviceName wanted, own;
    TRY(device_name_parse(target, &wanted, call->status));
    TRY(device_name_parse(call->kernel->device, &own, call->status));
    own.type[0] = '\0';
    own.index = DEVICE_ANY;
    if (device_name_compatible(&wanted, &own))
        return 0;
    return status_set(call->status, STATUS_UNIMPLEMENTED,
                      "RemoteCall on %s can reach only the devices of its own task, and not %s", call->kernel->device,
                      target);
}

static int remote_call_cpu(Call *call) {
    TRY(tensor_check_rank(call->in[0], 0, "target", call->status));
    TRY(check_target(call, string_data(tensor_object(call->in[0], 0))));
    return call_on_strand(call, "the function that it calls", run_function);
}

OP_TABLE({"RemoteCall", "target: string, args: Tin[] -> output: Tout[]", "f: func",
          .flags = OP_STATEFUL | OP_BLOCKS | OP_CALLS, OP_STATE(Function *, remote_call_init),
          .destroy = remote_call_destroy, .cpu = remote_call_cpu});
